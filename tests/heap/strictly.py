"""Holds a compiled function against Python's own run of it: types, order and errors included."""

import collections
import copy
import functools

import numpy as np

import loopcast as lc

from ..kernel import agreeing
from ..kernel.agreeing import calls as calls

BACKENDS = ["llvm", "cpp", "reference"]
RAISED = (
    *(ArithmeticError, AssertionError, LookupError, MemoryError),
    *(RuntimeError, TypeError, ValueError),
)


runs_of = functools.partial(agreeing.runs_of, every=2, backends=BACKENDS)


def outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    try:
        with np.errstate(all="ignore"):
            return function(*arguments), arguments
    except RAISED as error:
        if isinstance(error, NotImplementedError):
            raise
        return error, arguments


def assert_same(got, want):
    if isinstance(want, Exception):
        assert isinstance(got, MemoryError if isinstance(want, MemoryError) else type(want)), got
        return
    if isinstance(got, Exception):
        raise got
    assert type(got) is type(want), (got, want)
    if isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()))
    elif isinstance(want, set):
        assert_same(sorted(got), sorted(want))
    elif isinstance(want, tuple | list | collections.deque):
        assert len(got) == len(want), (got, want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, np.random.Generator):
        np.testing.assert_equal(got.bit_generator.state, want.bit_generator.state)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def assert_agrees(function, backend):
    compiled = lc.jit(function, backend=backend)
    for arguments in function.calls:
        assert_same(outcome(compiled, arguments), outcome(function, arguments))


def ints(count, high=20, dtype=np.int64):
    return np.random.default_rng(count).integers(0, high, count).astype(dtype)


def reals(*shape, dtype=np.float64):
    """Eighths, whose sums are exact in any order."""
    return (np.random.default_rng(sum(shape)).integers(-40, 40, shape) / 8).astype(dtype)
