"""Answers questions about symbolic numbers, and remembers what each answer took for granted."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from loopcast._symbolic.formulas import (
    Answer,
    Computed,
    Condition,
    Formula,
    Pin,
    Polynomial,
    Relation,
    find_symbols,
)
from loopcast._symbolic.formulas import Bindings as Bindings
from loopcast._symbolic.spans import OPERATIONS, Span
from loopcast.codegen.dtypes import I64
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.index import ZERO, Index, IndexLike, Symbol, maximum, minimum
from loopcast.codegen.ir.analysis import is_computed
from loopcast.codegen.ir.extremes import Extremes
from loopcast.codegen.ir.nodes import Range, Value

RUN_TIME_ONLY = (
    "this needs a number while compiling, but it depends on a loop variable or on array values; "
    "use a constant, a size or an argument, or else np.where or a loop"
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
        # In the order in which they were asked. One may rely on those before it.
        self.conditions: list[Condition] = []
        self._noted: set[Condition] = set()

    def hold(self, bindings: Bindings, count: int | None = None) -> bool:
        """Whether a call gets the traced call's answers: all of them, or the first `count`."""
        try:
            return all(condition.holds(bindings) for condition in self.conditions[:count])
        except (ArithmeticError, ValueError):
            return False  # tracing the call raises this again, from the user's line

    @property
    def symbols(self) -> frozenset[Symbol]:
        """Those that any condition reads."""
        direct = [c for c in self.conditions if isinstance(c, Relation)]
        formulas = [c.formula for c in self.conditions if not isinstance(c, Relation)]
        return find_symbols(formulas).union(*(condition.symbols for condition in direct))

    def add(self, condition: Condition) -> None:
        """Note a condition that holds for the example."""
        if condition not in self._noted:
            self._noted.add(condition)
            self.conditions.append(condition)

    def ask(self, question: Computed) -> Any:
        """Evaluate a formula that gives a bool, and keep to the calls that get the same."""
        answer = question(self.example)
        self.add(Answer(question, bool(answer)))
        return answer

    def compare(self, comparison: Callable[[Any, Any], Any], a: Formula, b: float) -> bool:
        """Apply a comparison of `operator` to a formula and a constant."""
        if isinstance(a, Polynomial) and isinstance(b, int):
            return self.relate(comparison, a.index, Index.of(b))
        if isinstance(a, Polynomial) and comparison is operator.eq and b % 1:
            return False
        return bool(self.ask(Computed(comparison, (a, b))))

    def relate(self, comparison: Callable[[Any, Any], Any], a: Index, b: Index) -> bool:
        """Apply a comparison of `operator` to two indices."""
        if comparison in (operator.eq, operator.ne):
            return self.equal(a, b) == (comparison is operator.eq)
        if comparison in (operator.ge, operator.lt):
            return self.at_least(a, b) == (comparison is operator.ge)
        return self.at_least(b, a) == (comparison is operator.le)

    def pin_formula(self, formula: Formula) -> Any:
        """Evaluate it, and keep to the calls in which it gives the same number."""
        number = formula(self.example)
        self.add(Pin(formula, number))
        return number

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
        has_values = is_computed(index)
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
        return int(self.pin_formula(Polynomial(index)))

    def at_least(self, a: IndexLike, b: IndexLike) -> bool:
        excess = Index.of(a) - b
        if excess.is_nonnegative() or (-excess - 1).is_nonnegative():
            return excess.is_nonnegative()
        if not self.is_known(excess):
            if self.proves(excess) or self.proves(-excess - 1):
                return self.proves(excess)
            raise UnsupportedError(RUN_TIME_ONLY)
        answer = self.hint(excess) >= 0
        self.add(Relation(excess if answer else -excess - 1, ">="))
        return answer

    def equal(self, a: IndexLike, b: IndexLike) -> bool:
        excess = Index.of(a) - b
        if excess == 0 or (excess - 1).is_nonnegative() or (-excess - 1).is_nonnegative():
            return excess == 0
        if not self.is_known(excess):
            return False
        answer = self.hint(excess) == 0
        self.add(Relation(excess, "==" if answer else "!="))
        return answer

    def dimension(self, length: Index) -> Index:
        """A length as a dimension, which is the constant 0, positive, or not known yet."""
        if not self.is_known(length):
            return self.greatest(length, ZERO)
        return length if self.at_least(length, 1) else ZERO

    def shape_text(self, shape: tuple[Index, ...]) -> str:
        return str(tuple(self.hint(size) if self.is_known(size) else size for size in shape))
