"""Holds a compiled function against its undecorated self, errors and arguments included."""

import copy
import warnings

import numpy as np
import pytest

import loopcast as lc

BACKENDS = ["llvm", "cpp", "reference", "triton-interpret"]


def calls(*argument_lists):
    """Marks a function as a test program, which is called with each list in turn."""

    def mark(function):
        function.calls = argument_lists
        return function

    return mark


def runs_of(namespace, every=1, backends=BACKENDS):
    """Every program on every back end. The default run has one in `every`, on LLVM."""
    programs = [value for value in namespace.values() if hasattr(value, "calls")]
    return [
        pytest.param(
            function,
            backend,
            id=f"{function.__name__}-{backend}",
            marks=[] if backend == "llvm" and number % every == 0 else [pytest.mark.exhaustive],
        )
        for number, function in enumerate(programs)
        for backend in backends
    ]


def outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            return function(*arguments), arguments
        except (ArithmeticError, AttributeError, IndexError, NameError, TypeError, ValueError) as e:
            return e, arguments


def assert_same(got, want):
    if isinstance(want, Exception):
        assert isinstance(got, type(want)), (got, want)
        assert isinstance(got, lc.LoopcastError)
        assert not isinstance(got, NotImplementedError)
    elif isinstance(got, Exception):
        raise got
    elif isinstance(want, tuple | list):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, np.ndarray):
        np.testing.assert_array_equal(got, want, strict=True)
    else:
        if isinstance(got, np.generic) and isinstance(want, np.generic):
            assert got.dtype == want.dtype
        got, want = (x.item() if isinstance(x, np.generic) else x for x in (got, want))
        assert got == want or (got != got and want != want)


def assert_agrees(function, backend):
    compiled = lc.kernel(function, backend=backend)
    for arguments in function.calls:
        assert_same(outcome(compiled, arguments), outcome(function, arguments))


def whole(*shape, dtype=np.float64):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(dtype)
