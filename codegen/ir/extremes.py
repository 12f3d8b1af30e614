"""How low or high an index can get, over all the values of the loop variables in it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from loopcast.codegen.index import ZERO, Compound, Index, Symbol, maximum, minimum, product, total
from loopcast.codegen.ir.nodes import Range

# Each `min` and `max` doubles the cases. Past this many, the rest get the bounds of intervals.
_MOST_CASES = 400


class Extremes:
    """Bounds in terms of the symbols that are `known`. None is where no bound was found."""

    def __init__(self, loops: Mapping[Symbol, Range], known: Callable[[Symbol], bool]) -> None:
        self._loops, self._known = loops, known
        # The answers so far, while one question is being answered.
        self._found: dict[Index, Index | None] | None = None

    def is_known(self, index: Index) -> bool:
        return all(map(self._known, index.symbols))

    def highest(self, index: Index) -> Index | None:
        negated = self.lowest(-index)
        return None if negated is None else -negated

    def lowest(self, index: Index) -> Index | None:
        if self.is_known(index):
            return index
        if self._found is not None:
            return self._remembered(index, self._found)
        try:
            self._found = {}
            return self._remembered(index, self._found)
        finally:
            self._found = None

    def _remembered(self, index: Index, found: dict[Index, Index | None]) -> Index | None:
        if index not in found:
            low = index.bounds[0]
            found[index] = Index.of(low) if isinstance(low, int) else None
            if len(found) <= _MOST_CASES:
                found[index] = self._search(index)
        return found[index]

    def _search(self, index: Index) -> Index | None:
        # The newest symbol is the innermost, whose range may depend on the others.
        symbol = max((s for s in index.symbols if not self._known(s)), key=lambda s: s.key)
        stride = index.stride(symbol)
        # Its limit may cancel the compound terms, as in `min(i + 64, n) - j`.
        goes_first = symbol in self._loops and stride is not None and stride.constant
        for monomial, factor in () if goes_first else index.terms.items():
            [term, *others] = monomial or [None]
            if isinstance(term, Compound) and not others and not self.is_known(Index.of(term)):
                return self._without(term, factor, index - Index.of(term) * factor)
        if stride is None or not (stride.is_nonnegative() or (-stride).is_nonnegative()):
            return self._term_by_term(index)
        end = self._end(symbol, upper=not stride.is_nonnegative())
        return None if end is None else self.lowest(index.substitute({symbol: end}))

    def _end(self, symbol: Symbol, upper: bool) -> Index | None:
        if (span := self._loops.get(symbol)) is not None:
            is_stepped = span.axis is None and self.is_known(span.stop - span.start)
            last = span.start + (span.trips - 1) * span.stride if is_stepped else span.stop - 1
            return last if upper else span.start
        if upper and symbol.count is not None:
            return symbol.count - 1
        bound = symbol.high if upper else symbol.low
        return Index.of(bound) if isinstance(bound, int) else None

    def _without(self, term: Compound, factor: int, rest: Index) -> Index | None:
        if term.kind == "%":
            return self.lowest(rest + (ZERO if factor > 0 else term.right - 1) * factor)
        if term.kind == "//":
            left = self.lowest(term.left) if factor > 0 else self.highest(term.left)
            if left is None or not self.is_known(term.right):
                return None
            return self.lowest(rest + left // term.right * factor)
        a, b = (self.lowest(rest + side * factor) for side in (term.left, term.right))
        if (term.kind == "min") == (factor > 0):
            return None if a is None or b is None else minimum(a, b)
        return maximum(a, b) if a is not None and b is not None else a or b

    def _term_by_term(self, index: Index) -> Index | None:
        terms = []
        for monomial, factor in index.terms.items():
            atoms = [Index.of(atom) for atom in monomial]
            ends = [self.lowest(a) if factor > 0 else self.highest(a) for a in atoms]
            # One negative factor only lowers a product, so an upper bound still holds.
            if None in ends or sum(map(self._may_be_negative, atoms)) > (factor < 0):
                return None
            terms.append(product(maximum(end or ZERO, 0) for end in ends) * factor)
        return total(terms)

    def _may_be_negative(self, index: Index) -> bool:
        low = index if index.is_nonnegative() else self.lowest(index)
        return low is None or not low.is_nonnegative()
