"""Division by a constant gives the divider's bits, whether or not it goes through products."""

import math

import numpy as np
import pytest

import loopcast as lc
from loopcast.codegen.dtypes import F32, F64
from loopcast.codegen.math.reciprocal import _near_ties, split_reciprocal
from support.values import assert_same_bits

# The last two would get a quotient wrong, so they are left to the divider.
DIVISORS = [0.1, 0.2, -0.3, 1e-3, 3.0, 255.0, math.pi, 9.81, 1 - 2**-53, 4e9, 0.33, 0.85]


def test_only_divisors_whose_every_quotient_is_right_are_split():
    """Every float32 significand is tried, in a long double where that holds the sum exactly."""
    if np.finfo(np.longdouble).nmant < 63:
        pytest.skip("needs a processor with long doubles")
    x = np.arange(2**23, 2**24).astype(np.float32)
    divisors = np.random.default_rng(0).uniform(1, 2, 200).astype(np.float32)
    parts = {divisor: split_reciprocal(float(divisor), F32) for divisor in divisors}
    assert None in parts.values()
    for divisor, (high, low) in [pair for pair in parts.items() if pair[1]][:4]:
        fused = x.astype(np.longdouble) * high + x * np.float32(low)
        assert_same_bits(fused.astype(np.float32), x / divisor, f"by {divisor}")


@pytest.mark.parametrize("divisor", [0.0, 0.5, 1e-300, 1e300, math.inf, math.nan])
def test_some_divisors_have_no_two_parts(divisor):
    assert split_reciprocal(divisor, F64) is None


def test_quotients_of_integers_near_ties_and_at_the_ends_of_the_range():
    rng = np.random.default_rng(0)
    significands = [int(math.ldexp(math.frexp(abs(d))[0], 53)) for d in DIVISORS]
    risky = [x for significand in significands for x in _near_ties(significand, 53)]
    scaled = np.array(risky)[:, None] << np.arange(11)
    x = np.concatenate([[0, 1, 2**63 - 1], scaled.ravel(), rng.integers(0, 2**63, 50_000)])
    x = np.concatenate([x, -x])

    @lc.jit
    def quotients(x):
        return [x / divisor for divisor in DIVISORS]

    with np.errstate(all="ignore"):
        for divisor, quotient in zip(DIVISORS, quotients(x), strict=True):
            assert_same_bits(quotient, x / divisor, f"by {divisor}")
