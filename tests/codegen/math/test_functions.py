import math

import numpy as np
import pytest

from loopcast.codegen.dtypes import F32, F64
from loopcast.codegen.math.routines import SPECIAL
from loopcast.codegen.operators import MATH_FUNCTIONS, OPERATORS

from .harness import (
    arguments,
    assert_same_bits,
    precise,
    random_bits,
    run,
    special_values,
    ulp_errors,
)

FUNCTIONS = sorted(MATH_FUNCTIONS)
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > 60

# Floats that lie very near a multiple of pi / 2, inside and outside the fast paths.
HARD_ANGLES = {
    F32: [16367173 * 2.0**72, 252.898208618164062, 4.71238898038469, 52516.43359375],
    F64: [6381956970095103 * 2.0**797, 45.553093477052, 1e22, 14461176.67027838],
}


@pytest.fixture(params=["avx2", "baseline"])
def target(request):
    """One with FMA and one without."""
    return request.param


@pytest.fixture(params=[F32, F64], ids=str)
def dtype(request):
    return request.param


def assert_accurate(function, target, *operands):
    if operands[0].dtype == np.float64 and not HAS_LONG_DOUBLE:
        pytest.skip("needs a long double that is wider than float64")
    errors = ulp_errors(run(function, target, *operands), precise(function, *operands))
    print(f"largest error: {errors.max():.2f} ulp")
    assert errors.max() <= 3, [operand[errors.argmax()] for operand in operands]


def special_operands(function, dtype):
    grids = np.meshgrid(*[special_values(dtype)] * OPERATORS[function].arity)
    return [grid.ravel() for grid in grids]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_within_three_ulp(function, dtype, target):
    # The interpreter's float64 FMA is slow, and so is mpmath.
    is_slow = dtype is F64 and (target == "avx2" or function == "erf")
    is_slow |= function in SPECIAL
    operands = arguments(function, dtype, np.random.default_rng(0), 200 if is_slow else 4000)
    assert_accurate(function, target, *operands)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_special_values(function, dtype, target):
    assert_accurate(function, target, *special_operands(function, dtype))


@pytest.mark.parametrize("function", ["sin", "cos", "tan"])
def test_angles_that_nearly_cancel(function, dtype, target):
    angles = np.outer(HARD_ANGLES[dtype], [1, -1, 2, -2]).astype(dtype.numpy)
    assert_accurate(function, target, angles.ravel())


@pytest.mark.parametrize("function", [*FUNCTIONS, "fmod"])
def test_a_lane_gives_what_a_scalar_gives(function):
    operands = arguments(function, F32, np.random.default_rng(1), 2)
    assert_same_bits(
        run(function, "avx2", *operands), run(function, "avx2", *operands, scalar=True)
    )


@pytest.mark.parametrize(
    ("function", "operands", "results"),
    [
        ("exp", [[0]], [1]),
        ("exp2", [range(-149, 128)], [2.0**n for n in range(-149, 128)]),
        ("log2", [[2.0**n for n in range(-149, 128)]], range(-149, 128)),
        ("log10", [[10.0**n for n in range(11)]], range(11)),
        ("cos", [[0, 1e-20, np.pi]], [1, 1, -1]),
        ("sin", [[np.pi / 2, -np.pi / 2]], [1, -1]),
        ("cosh", [[0]], [1]),
        ("tanh", [[25, np.inf, -np.inf]], [1, 1, -1]),
        ("erf", [[7, np.inf, -np.inf]], [1, 1, -1]),
        ("erfc", [[0, -7, np.inf]], [1, 2, 0]),
        ("lgamma", [[1, 2]], [0, 0]),
        ("gamma", [range(1, 24)], [math.factorial(n) for n in range(23)]),
        ("acos", [[1, 0, -1]], [0, np.pi / 2, np.pi]),
        ("asin", [[1, -1]], [np.pi / 2, -np.pi / 2]),
        ("hypot", [[3, 5], [4, 12]], [5, 13]),
        ("pow", [range(-99, 99), [3] * 198], [n**3 for n in range(-99, 99)]),
        ("pow", [[10] * 11, range(11)], [10**n for n in range(11)]),
    ],
)
def test_familiar_values_are_exact(function, operands, results, dtype, target):
    actual = run(function, target, *(np.array(operand, dtype.numpy) for operand in operands))
    assert_same_bits(actual, np.array(results, dtype.numpy))


@pytest.mark.parametrize(
    ("function", "low", "high"),
    [("sin", 1.5703, 1.5713), ("cos", 0, 5e-4), ("tanh", 7, 21), ("erf", 3, 7)],
)
def test_bounded_functions_never_pass_one(function, low, high, dtype, target):
    assert run(function, target, np.linspace(low, high, 500, dtype=dtype.numpy)).max() <= 1


def test_fmod_is_exact(dtype, target):
    count = 150 if (dtype, target) == (F64, "avx2") else 2000
    drawn = arguments("fmod", dtype, np.random.default_rng(2), count)
    for x, y in (drawn, special_operands("fmod", dtype)):
        with np.errstate(invalid="ignore"):
            assert_same_bits(run("fmod", target, x, y), np.fmod(x, y))


@pytest.mark.parametrize("function", ["floor", "ceil", "trunc", "rint"])
def test_rounding_without_an_instruction(function, dtype):
    quarters, last = np.arange(-20, 20) / 4, 2.0 ** np.finfo(dtype.numpy).nmant
    drawn = random_bits(np.random.default_rng(3), dtype, 5000)
    with np.errstate(invalid="ignore"):
        pieces = [drawn, special_values(dtype), quarters, quarters + last, quarters - last]
        x = np.concatenate(pieces, dtype=dtype.numpy)
        assert_same_bits(run(function, "baseline", x), getattr(np, function)(x))
