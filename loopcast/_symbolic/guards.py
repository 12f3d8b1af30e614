"""Answers questions about symbolic numbers, and remembers what each answer took for granted."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from loopcast._symbolic.spans import OPERATIONS, Span
from loopcast.codegen.dtypes import I64
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.index import ZERO, Index, IndexLike, Symbol, maximum, minimum
from loopcast.codegen.ir.extremes import Extremes
from loopcast.codegen.ir.nodes import Range, Value

T = TypeVar("T")
# The number that each symbol stands for in one call.
Bindings = Mapping[Symbol, Any]
RUN_TIME_ONLY = (
    "this needs a number while compiling, but it depends on a loop variable or on array values; "
    "use a constant, a size or an argument, or else np.where or a loop in lc.kernel"
)


class Guards:
    def __init__(self, example: Bindings) -> None:
        self.example = example
        # What is known about the numbers that only the running program has: the range of each
        # loop variable, and indices that the branches around the current line make nonnegative.
        self.loops: dict[Symbol, Range] = {}
        self.facts: list[Index] = []
        self._spans: dict[Symbol, Span] = {}
        self.extremes = Extremes(self.loops, example.__contains__)
        self._conditions: dict[Hashable, tuple[Callable[[Bindings], object], object]] = {}

    def hold(self, bindings: Bindings) -> bool:
        """Whether a call would get every answer that the traced one got."""
        try:
            return all(ask(bindings) == answer for ask, answer in self._conditions.values())
        except (ArithmeticError, ValueError):
            return False  # tracing the call raises this again, from the user's line

    def observe(self, ask: Callable[[Bindings], T], key: Hashable = None) -> T:
        answer = ask(self.example)
        self._conditions[key or ask] = ask, answer
        return answer

    def hint(self, index: Index) -> int:
        """Its value in the traced call. For messages and for choices that change no result."""
        return int(index.evaluate(lambda symbol: self.example.get(symbol, 1)))

    def is_known(self, *indices: Index) -> bool:
        """Whether they depend on the call's arguments alone."""
        return all(map(self.extremes.is_known, indices))

    def proves(self, index: Index) -> bool:
        """Whether it is nonnegative, whatever the running program's numbers are."""
        if index.is_nonnegative():
            return True
        has_values = any(isinstance(symbol, Value) for symbol in index.symbols)
        if has_values and any(self.span(index - fact).low >= 0 for fact in (ZERO, *self.facts)):
            return True
        lows = (self.extremes.lowest(index - fact) for fact in (ZERO, *self.facts))
        return any(
            low is not None and self.hint(low) >= 0 and self.at_least(low, 0) for low in lows
        )

    def bound(self, index: Index, span: Span) -> None:
        """Note what holds a value of the running program, on every path.

        The index algebra is not told, since no pass would keep what it had been simplified by.
        """
        if isinstance(value := index.atom, Value):
            self._spans[value] = self._span(value).within(span)

    def span(self, index: Index) -> Span:
        """What holds its true value, whatever the call and the path."""
        found: Span = index.evaluate(self._span, OPERATIONS) + Span(0, 0)
        return found

    def _span(self, symbol: Symbol) -> Span:
        if symbol not in self._spans:
            span = Span(symbol.low, symbol.high).within(Span.of(I64))
            if (loop := self.loops.get(symbol)) is not None:
                span = span.within(self.span(loop.start).hull(self.span(loop.stop - 1)))
                span = span.within(Span(self.span(loop.start).low, math.inf))
            self._spans[symbol] = span
        return self._spans[symbol]

    def decides(self, index: Index) -> bool | None:
        """Whether it is nonnegative. None if only the running program can tell."""
        if self.is_known(index):
            return self.at_least(index, 0)
        return True if self.proves(index) else False if self.proves(-index - 1) else None

    def least(self, a: Index, b: Index) -> Index:
        if self.is_known(a - b):
            return a if self.at_least(b, a) else b
        return a if self.proves(b - a) else b if self.proves(a - b) else minimum(a, b)

    def greatest(self, a: Index, b: Index) -> Index:
        if self.is_known(a - b):
            return a if self.at_least(a, b) else b
        return a if self.proves(a - b) else b if self.proves(b - a) else maximum(a, b)

    def from_end(self, index: Index, size: Index) -> Index:
        """The index, or `index + size` where it is negative."""
        if self.is_known(index):
            return index if self.at_least(index, 0) else index + size
        if self.proves(index) or self.proves(-index - 1):
            return index if self.proves(index) else index + size
        return index - size * maximum(minimum(index, 0), -1)

    def pin(self, index: Index) -> int:
        if index.constant is not None:
            return index.constant
        if not self.is_known(index):
            raise UnsupportedError(RUN_TIME_ONLY)
        return int(self.observe(lambda b: index.evaluate(b.__getitem__), ("value", index)))

    def at_least(self, a: IndexLike, b: IndexLike) -> bool:
        excess = Index.of(a) - b
        if excess.is_nonnegative() or (-excess - 1).is_nonnegative():
            return excess.is_nonnegative()
        if not self.is_known(excess):
            if self.proves(excess) or self.proves(-excess - 1):
                return self.proves(excess)
            raise UnsupportedError(RUN_TIME_ONLY)
        return bool(self.observe(lambda b: excess.evaluate(b.__getitem__) >= 0, (">=", excess)))

    def equal(self, a: IndexLike, b: IndexLike) -> bool:
        excess = Index.of(a) - b
        if excess == 0 or (excess - 1).is_nonnegative() or (-excess - 1).is_nonnegative():
            return excess == 0
        if not self.is_known(excess):
            return False
        return bool(self.observe(lambda b: excess.evaluate(b.__getitem__) == 0, ("==", excess)))

    def dimension(self, length: Index) -> Index:
        """A length as a dimension, which is the constant 0, positive, or not known yet."""
        if not self.is_known(length):
            return self.greatest(length, ZERO)
        return length if self.at_least(length, 1) else ZERO

    def shape_text(self, shape: tuple[Index, ...]) -> str:
        return str(tuple(self.hint(size) if self.is_known(size) else size for size in shape))
