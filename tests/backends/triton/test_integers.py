"""Integer code that Triton's interpreter gets right and its compiler does not.

The values are checked in the interpreter, and the compiler's own output for the forms it mistakes.
"""

import re

import numpy as np
import pytest

import loopcast as lc
from benchmarks.triton_cases import Case
from loopcast.backends.triton import TritonBackend
from loopcast.codegen.dtypes import I8, I16, I32, I64, U64

from .harness import Lowered, kernel, sampled


def compiled(function, *arguments):
    """The function's one kernel, once the interpreter has given NumPy's values."""
    actual = lc.jit(function, backend="triton-interpret")(*arguments)
    np.testing.assert_array_equal(actual, function(*arguments), strict=True)
    [only] = Case(lc.jit(function), lambda _: arguments, {}).compile(TritonBackend())
    return only


def sources(ttir, operation):
    """For each of these operations on a block, the operation that gives its first operand."""
    defined_by = dict(re.findall(r"(%\w+) = (\S+)", ttir))
    return [defined_by[x] for x in re.findall(rf"arith\.{operation} (%\w+).*tensor<", ttir)]


DIVISIONS = {
    "mod": lambda ramp: ramp % 360,
    "mod_negative": lambda ramp: ramp % -48,
    "floor_divide": lambda ramp: ramp // 48,
    "floor_divide_negative": lambda ramp: ramp // -48,
    "fmod": lambda ramp: np.fmod(ramp, 48),
    "bytes": lambda ramp: ramp.astype(np.int8) % 48,
}


@pytest.mark.parametrize("name", sampled(DIVISIONS, ["mod", "mod_negative"]))
def test_a_ramp_through_zero_is_not_divided_as_it_is(name):
    """Triton gives an aligned run of consecutive dividends one quotient, even below zero."""
    divide = DIVISIONS[name]
    ttir = compiled(lambda x: x + divide(np.arange(len(x)) - 720), np.zeros(2048)).asm["ttir"]
    assert re.search(r"arith\.(div|rem)", ttir)
    assert set(sources(ttir, "(?:div|rem)si")) <= {"arith.xori"}


@pytest.mark.parametrize("operator", ["//", "%"])
def test_nor_is_an_index(operator):
    body = f"axis i = n\nv: i64 = index (i - k) {operator} 48\nstore y[i] = v"
    lowered = Lowered(kernel("size n, size k, out y: i64[n]", body))
    lowered.check(300, 144, np.zeros(300, np.int64))
    [only] = lowered.compile(aligned=True)
    assert sources(only.asm["ttir"], "(?:div|rem)si") == ["arith.xori"]


@pytest.mark.parametrize("dtype", sampled([I8, I16], [I8]))
def test_a_narrowed_ramp_is_not_taken_for_consecutive(dtype):
    def function(x):
        return x + (np.arange(len(x)).astype(dtype.numpy) < 0)

    assert sources(compiled(function, np.zeros(2048)).asm["ttir"], "trunci") == ["arith.andi"]


@pytest.mark.parametrize(
    "case", sampled([(I64, "left"), (U64, "left"), (U64, "right"), (I32, "left")], [(I64, "left")])
)
def test_a_shift_is_given_only_counts_below_its_width(case):
    """LLVM drops a guard around a shift, and PTX's shift reads only 32 bits of its count."""
    dtype, shift = case[0], getattr(np, f"{case[1]}_shift")
    counts = np.array([0, 1, 31, 32, 63, 64, -1, 2**32, 2**32 + 1, -(2**63)]).astype(dtype.numpy)
    llir = compiled(lambda a, b: shift(a, b), np.full(10, 5, dtype.numpy), counts).asm["llir"]
    masked = re.findall(rf"(%\w+) = and i{dtype.bits} %\w+, {dtype.bits - 1}\b", llir)
    variable = re.findall(rf"= (?:shl|lshr) (?:\w+ )*i{dtype.bits} %\w+, (%\w+)", llir)
    assert variable and set(variable) <= set(masked)
