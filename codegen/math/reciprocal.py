"""Reciprocals in two parts, with which `fma(x, high, x * low)` is the rounded quotient.

With `p` bits of precision, that sum is within `2 ** (2 - 2p)` of the quotient, relatively, before
it is rounded. So the two round alike unless the quotient lies as near to a tie. Few significands
put it there, and each of them is tried.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from fractions import Fraction

import numpy as np

from loopcast.codegen.dtypes import DType

# With a divisor this near to 1, no product of an integer is subnormal.
_LARGEST_DIVISOR = 2.0**32
# The error of the sum, in the units of `_near_ties`.
_WIDEST_GAP = 8


@functools.lru_cache(maxsize=256)
def split_reciprocal(divisor: float, dtype: DType) -> tuple[float, float] | None:
    """A reciprocal's first bits and the rest, or None if those would get any quotient wrong.

    They have one sign and neither is zero, so zero and infinity come out right.
    """
    if not 1 / _LARGEST_DIVISOR <= abs(divisor) <= _LARGEST_DIVISOR:
        return None
    precision = int(np.finfo(dtype.numpy).nmant) + 1

    def rounded(number: Fraction, to_integer: Callable[[Fraction], int] = round) -> Fraction:
        exponent = number.numerator.bit_length() - number.denominator.bit_length()
        exponent += number >= Fraction(2) ** exponent
        last_place = Fraction(2) ** (exponent - precision)
        return to_integer(number / last_place) * last_place

    exact = 1 / Fraction(abs(divisor))
    high = rounded(exact, math.trunc)
    low = rounded(exact - high)
    risky = _near_ties(int(math.ldexp(math.frexp(abs(divisor))[0], precision)), precision)
    if not low or any(rounded(x * high + rounded(x * low)) != rounded(x * exact) for x in risky):
        return None
    return math.copysign(high, divisor), math.copysign(low, divisor)


def _near_ties(significand: int, precision: int) -> Iterator[int]:
    """Each x for which `x * 2 ** shift` is within the widest gap of a multiple of the significand.

    A tie is an odd number over `2 ** shift`, where the shift is one more for a quotient below 1.
    """
    twos = significand & -significand
    odd = significand // twos
    for gap in range(twos, _WIDEST_GAP + 1, twos):
        for shift in (precision, precision + 1):
            root = gap // twos * pow(2**shift // twos, -1, odd)
            yield from range(root % odd, 2**precision, odd)
            yield from range(-root % odd, 2**precision, odd)
