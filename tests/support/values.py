"""Inputs that are hard for a dtype, and comparisons of results."""

import numpy as np

from loopcast._agreement import differing_bits, special_values
from loopcast.codegen import dtypes
from loopcast.codegen.math.routines import SPECIAL


def random_values(dtype, shape, seed=0):
    """Any bits for an integer, and moderate sizes for a float."""
    rng = np.random.default_rng(seed)
    if dtype.is_float:
        return rng.normal(0, 2, shape).astype(dtype.numpy)
    return rng.integers(dtype.lowest, dtype.highest, shape, dtype.numpy, endpoint=True)


def special_pairs(first, second, random=100):
    """Each special value of one dtype beside each of the other, and then random ones."""
    a, b = (grid.ravel() for grid in np.meshgrid(special_values(first), special_values(second)))
    return (
        np.concatenate([a, random_values(first, random, 1)]),
        np.concatenate([b, random_values(second, random, 2)]),
    )


def near_ties(dtype):
    """Halfway between two floats of each precision, and one step off: two roundings fail there."""
    exponents = [-130, -20, 0, 7, 8, 15, 16, 25, 30, 31, 32, 55, 62, 63, 64]
    steps = [odd * 2.0**-precision for precision in (8, 11, 24) for odd in (0, 1, 3)]
    ties = [2.0**exponent * (1 + step) for exponent in exponents for step in steps]
    ties += [-tie for tie in ties] + [65520.0, 2.0**-25, 2.0**-134]
    if not dtype.is_float:
        ties = [int(tie) for tie in ties if dtype.lowest <= tie <= dtype.highest]
    with np.errstate(over="ignore"):
        bits = np.array(ties).astype(dtype.numpy).view(dtypes.unsigned(dtype.bits).numpy)
    return np.concatenate([bits, bits + 1, bits - 1]).view(dtype.numpy)


def assert_same_bits(actual, expected, label="", operands=()):
    """But for the payloads of NaNs."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    wrong = differing_bits(actual, expected)
    at = "".join(f", at {operand[wrong][:5]}" for operand in operands)
    assert not wrong.any(), f"{label}: {actual[wrong][:5]} for {expected[wrong][:5]}{at}"


def refined(operator, x, rough):
    """The reference has Python's special functions, whose last bits of float64 are not right."""
    if operator not in SPECIAL or rough.itemsize < 8:
        return rough
    import mpmath  # which a machine that only runs the GPU's tests may lack

    function = getattr(mpmath, operator.replace("lgamma", "loggamma"))
    is_plain = np.isfinite(rough) & ((rough != 0) | (operator == "lgamma"))
    is_plain &= (abs(x) < 99) | (operator != "erfc")
    precise = rough.copy()
    with mpmath.workdps(40):
        precise[is_plain] = [rough.dtype.type(str(function(t).real)) for t in x[is_plain].tolist()]
    return precise


def assert_function_is_accurate(operator, x, actual, reference, label):
    """Within 3 ulp, which near the negative zeros of lgamma are those of 1/64."""
    expected = refined(operator, x, reference)
    with np.errstate(invalid="ignore"):
        is_near = (operator == "lgamma") & (x < -2) & (abs(expected) < 1 / 64)
    assert_within_ulps(actual[~is_near], expected[~is_near], 3, label)
    assert (abs(actual[is_near] - expected[is_near]) <= 3 * np.spacing(x.dtype.type(1 / 64))).all()


def assert_within_ulps(actual, expected, ulps, label=""):
    """Zeros, infinities and NaNs must match."""
    ordinary = np.isfinite(expected) & (expected != 0)
    assert_same_bits(actual[~ordinary], expected[~ordinary], label)
    ours, theirs = (x[ordinary].view(f"i{x.itemsize}").astype(object) for x in (actual, expected))
    assert np.abs(ours - theirs).max(initial=0) <= ulps, label


def unsigned_zeros(array):
    """For `max` and `min`, where the sign of a zero is unspecified."""
    with np.errstate(invalid="ignore"):
        return np.where(array == 0, np.zeros_like(array), array)
