"""Intervals that hold the true values of Python's ints, so that most need no test for overflow."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from loopcast.codegen.dtypes import I64, U64, DType
from loopcast.codegen.index import Bound

# A variable that starts below the first, and that a trip moves by no more than the second, takes
# over 2**53 trips to pass the third. That is months, so such a counter is not tested.
_LARGEST_START, _LARGEST_STEP, _COUNTER_LIMIT = 1 << 52, 256, 3 << 60
# Ends beyond this count as infinite, so that repeated squaring stays cheap.
_FARTHEST = 1 << 128


@dataclass(frozen=True)
class Span:
    low: Bound
    high: Bound
    # Whether its ends come of the limit of a counter, and so lie far beyond its real values.
    is_counted: bool = False

    @staticmethod
    def of(dtype: DType) -> Span:
        return Span(int(dtype.lowest), int(dtype.highest))

    @property
    def magnitude(self) -> Bound:
        return max(-self.low, self.high)

    @property
    def is_unsigned(self) -> bool:
        """Whether only a uint64 holds it."""
        return self.fits(U64) and not self.fits(I64)

    def fits(self, dtype: DType) -> bool:
        return dtype.lowest <= self.low and self.high <= dtype.highest

    def hull(self, other: Span) -> Span:
        return _between(self.low, self.high, other.low, other.high, sources=(self, other))

    def within(self, other: Span) -> Span:
        low, high = max(self.low, other.low), min(self.high, other.high)
        tighter = min(self, other, key=lambda span: span.magnitude)
        return _between(low, high, sources=(tighter,)) if low <= high else other

    def widened(self) -> Span:
        """The narrowest of a few spans that holds this one, so that a loop's guesses settle."""
        limit = _COUNTER_LIMIT + _LARGEST_STEP if self.is_counted else _LARGEST_START
        if self.magnitude <= limit:
            return Span(-_COUNTER_LIMIT if self.low < 0 else 0, _COUNTER_LIMIT, True)
        wide = (Span(0, int(I64.highest)), Span.of(I64), Span.of(U64), ANY)
        return next(span for span in wide if span.low <= self.low and self.high <= span.high)

    # What Python's operators give

    def __add__(self, other: Span | int) -> Span:
        other = _span(other)
        return _between(self.low + other.low, self.high + other.high, sources=(self, other))

    def __mul__(self, other: Span | int) -> Span:
        other = _span(other)
        ends = (
            a * b if a and b else 0 for a in (self.low, self.high) for b in (other.low, other.high)
        )
        return _between(*ends, sources=(self, other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Span:
        return self * -1

    def __pos__(self) -> Span:
        return self

    def __sub__(self, other: Span) -> Span:
        return self + -other

    def __invert__(self) -> Span:
        return -self + -1

    def __abs__(self) -> Span:
        return Span(0, self.magnitude, self.is_counted)

    def __floordiv__(self, other: Span) -> Span:
        if other.low < 0:
            is_minus_one = other.low <= -1 <= other.high
            return _between(
                -self.magnitude, self.magnitude - (not is_minus_one), 0, sources=(self,)
            )
        least = max(other.low, 1)
        ends = (end if math.isinf(end) else end // least for end in (self.low, self.high))
        return _between(*ends, 0, sources=(self,))

    def __mod__(self, other: Span) -> Span:
        return _between(min(other.low + 1, 0), max(other.high - 1, 0), sources=(other,))

    def __lshift__(self, other: Span) -> Span:
        return self * Span(0, 2) ** other

    def __rshift__(self, other: Span) -> Span:
        return self // Span(1 << int(min(max(other.low, 0), 64)), math.inf)

    def __pow__(self, other: Span) -> Span:
        is_huge = other.high > _FARTHEST.bit_length() and self.magnitude > 1
        top = math.inf if is_huge else max(self.magnitude, 1) ** int(min(max(other.high, 0), 129))
        return _between(-top if self.low < 0 else 0, top)

    def __and__(self, other: Span) -> Span:
        masks = [span for span in (self, other) if span.low >= 0]
        if not masks:
            return self | other
        mask = min(masks, key=lambda span: span.high)
        return Span(0, mask.high, mask.is_counted)

    def __or__(self, other: Span) -> Span:
        both = self.hull(other)
        if math.isinf(both.magnitude):
            return Span(min(both.low, 0) and -math.inf, math.inf)
        bits = int(max(-both.low - 1, both.high)).bit_length()
        return Span(-(1 << bits) if both.low < 0 else 0, (1 << bits) - 1)

    __xor__ = __or__


ANY = Span(-math.inf, math.inf)
# For `Index.evaluate`.
OPERATIONS: dict[str, Callable[[Span | int, Span | int], Span]] = {
    "//": lambda a, b: _span(a) // _span(b).within(Span(1, math.inf)),
    "%": lambda a, b: _span(a) % _span(b).within(Span(1, math.inf)),
    "min": lambda a, b: _extreme(min, _span(a), _span(b)),
    "max": lambda a, b: _extreme(max, _span(a), _span(b)),
}


def _span(number: Span | int) -> Span:
    return number if isinstance(number, Span) else Span(number, number)


def _extreme(pick: Callable[[Bound, Bound], Bound], a: Span, b: Span) -> Span:
    return _between(pick(a.low, b.low), pick(a.high, b.high), sources=(a, b))


def _between(*ends: Bound, sources: tuple[Span, ...] = ()) -> Span:
    low, high = min(ends), max(ends)
    low = -math.inf if low < -_FARTHEST else min(low, _FARTHEST)
    high = math.inf if high > _FARTHEST else max(high, -_FARTHEST)
    large = [span for span in sources if span.magnitude > _LARGEST_START]
    return Span(low, high, bool(large) and all(span.is_counted for span in large))
