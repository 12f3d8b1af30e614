"""The interpreter is the judge of all other tests, so it answers to NumPy and to the manual."""

import functools

import numpy as np
import pytest

from loopcast.codegen import operators
from loopcast.codegen.dtypes import ARRAY_DTYPES, F16, F32, F64, I64, U64
from loopcast.codegen.errors import OutOfRangeError
from loopcast.codegen.ir.parser import parse
from support.programs import RAGGED_SIZES, SAMPLES, check_sample, kernel, outputs, sample
from support.values import assert_same_bits

INTEGERS = [dtype for dtype in ARRAY_DTYPES if dtype.is_integer]


@pytest.mark.parametrize("name", SAMPLES)
def test_programs_against_numpy(name):
    for sizes in RAGGED_SIZES[name]:
        check_sample(name, sizes, functools.partial(outputs, sample(name)))


@pytest.mark.parametrize("index", ["i + 1", "i - 1"])
def test_an_access_outside_its_buffer_is_reported(index):
    text = kernel("inout x: f32[4]", f"axis i = 4\na = load x[{index}]\nstore x[i] = a")
    with pytest.raises(OutOfRangeError, match=r"is outside x, of size 4\n +a = load"):
        outputs(parse(text), [np.zeros(4, np.float32)])


def test_a_masked_lane_is_not_read_and_gives_zero():
    body = "axis i = 4\np = nonnegative 1 - i\na = load x[i + 2] if p\nstore x[i] = a"
    [x] = outputs(parse(kernel("inout x: i8[4]", body)), [np.int8([1, 2, 3, 4])])
    assert x.tolist() == [3, 4, 0, 0]


@pytest.mark.parametrize("reducer", ["argmax", "argmin"])
def test_positions_are_numpys(reducer):
    body = f"""axis i = 3
        axis j = 4
        a = load x[i, j]
        place = index j
        best, found = reduce {reducer}(a, place) over j
        store y[i] = found"""
    x = np.float32([[1, 5, 5, 1], [9, np.nan, 0, np.nan], [-np.inf] * 4])
    [y] = outputs(parse(kernel("in x: f32[3, 4], out y: i64[3]", body)), [x, np.zeros(3, np.int64)])
    np.testing.assert_array_equal(y, getattr(x, reducer)(1))


@pytest.mark.parametrize("target", INTEGERS, ids=str)
def test_casts_to_integers_truncate_and_saturate(target):
    for source in (F16, F32, F64):
        x = np.array([np.nan, np.inf, -np.inf, 2.9, -0.9, 60000, -60000], source.numpy)
        clamped = [min(60000, target.highest), max(-60000, target.lowest)]
        expected = [0, target.highest, target.lowest, 2, 0, *clamped]
        assert operators.cast(x, target).tolist() == expected


def test_a_negative_integer_power_rounds_toward_zero():
    base, exponent = np.int64([2, 1, -1, -1, 0, -7]), np.int64([-1, -5, -3, -2, -1, -1])
    assert operators.evaluate("pow", [base, exponent], I64).tolist() == [0, 1, -1, 1, 0, 0]


def test_int64_and_uint64_compare_by_value():
    body = "axis i = 3\na = load x[i]\nb = load u[i]\np = lt(a, b)\nstore y[i] = p"
    x, u = np.int64([-1, I64.highest, 5]), np.uint64([U64.highest, I64.highest + 1, 5])
    text = kernel("in x: i64[3], in u: u64[3], out y: bool[3]", body)
    assert_same_bits(*outputs(parse(text), [x, u, np.zeros(3, bool)]), x < u)
