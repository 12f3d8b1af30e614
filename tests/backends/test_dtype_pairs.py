"""Every pair of dtypes through every back end, from NumPy code and against NumPy."""

import itertools

import numpy as np
import pytest

import loopcast as lc
from loopcast.codegen.dtypes import ARRAY_DTYPES, BF16, BOOL, I32, U64
from support.tools import require_module, sampled
from support.values import assert_same_bits, special_pairs, unsigned_zeros

BACKENDS = ("reference", "cpp", "llvm", "triton-interpret")
SAMPLE = {
    "reference": ARRAY_DTYPES,
    "cpp": (I32, BF16),
    "llvm": (BF16,),
    "triton-interpret": (U64,),
}
OPERATIONS = {
    "add": lambda a, b: a + b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "less": lambda a, b: a < b,
    "equal": lambda a, b: a == b,
    "maximum": lambda a, b: np.maximum(a, b),
    "where": lambda a, b: np.where(b, a, b),
}


def check(backend, function, arguments, labels):
    if backend == "triton-interpret":
        require_module("triton")
    with np.errstate(all="ignore"):
        expected = function(*arguments)
    actual = lc.jit(function, backend=backend)(*arguments)
    for label, ours, theirs in zip(labels, actual, expected, strict=True):
        if "maximum" in label:
            ours, theirs = unsigned_zeros(ours), unsigned_zeros(theirs)
        assert_same_bits(ours, theirs, label)


@pytest.mark.parametrize(
    ("backend", "first"),
    sampled(itertools.product(BACKENDS, ARRAY_DTYPES), lambda b, t: t in SAMPLE[b]),
)
def test_one_dtype_with_each_other(backend, first):
    def function(pairs):
        return [operation(a, b) for a, b in pairs for operation in OPERATIONS.values()]

    labels = [f"{name}({first}, {second})" for second in ARRAY_DTYPES for name in OPERATIONS]
    check(backend, function, [[special_pairs(first, t) for t in ARRAY_DTYPES]], labels)


@pytest.mark.parametrize(
    ("backend", "dtype"),
    sampled(itertools.product(BACKENDS, ARRAY_DTYPES), lambda b, t: t in SAMPLE[b]),
)
def test_python_scalars_and_sizes_are_weak(backend, dtype):
    operations = {
        "times 3": lambda x: x * 3,
        "plus 0.1": lambda x: x + 0.1,
        "plus True": lambda x: x + True,
        "over its size": lambda x: x / x.shape[0],
        "below 1000": lambda x: x < 1000,
        "above -1": lambda x: x > -1,
        "or else 0.1": lambda x: np.where(x > 1, x, 0.1),
        "unless 0.1": lambda x: np.where(x > 1, 0.1, x),
    }
    x, _ = special_pairs(dtype, BOOL)
    check(backend, lambda x: [f(x) for f in operations.values()], [x], operations)
