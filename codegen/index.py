"""Index algebra: integer polynomials, shared by shapes, guards and addresses.

The variables of a polynomial are symbols, and the terms `a // b`, `a % b`, `min` and `max` that
could not be simplified away. Every operation gives a canonical form, so `==` compares meaning as
far as that is cheap. Division and remainder round as Python's do, and divisors are positive.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

Bound = int | float  # an integer, or an infinity
# An int64 that has wrapped from no further than this lies outside every array.
HARMLESS_WRAP = 3 << 62
_serial = itertools.count()


class Symbol:
    """An integer variable with inclusive bounds. Symbols are compared by identity."""

    __slots__ = ("count", "high", "key", "low", "name")

    def __init__(
        self, name: str, low: Bound = -math.inf, high: Bound = math.inf, count: Index | None = None
    ) -> None:
        self.name, self.low, self.high = name, low, high
        # Set for a symbol that runs over range(count).
        self.count = count
        self.key: tuple[Any, ...] = (0, next(_serial))

    def __repr__(self) -> str:
        return self.name


CompoundKind = Literal["//", "%", "min", "max"]


class Compound:
    """A term that is not a polynomial."""

    __slots__ = ("_hash", "high", "key", "kind", "left", "low", "right")

    def __init__(self, kind: CompoundKind, left: Index, right: Index) -> None:
        self.kind, self.left, self.right = kind, left, right
        self.key: tuple[Any, ...] = (1, kind, left.key, right.key)
        self._hash = hash(self.key)
        self.low, self.high = _compound_bounds(kind, left, right)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Compound) and self.key == other.key

    def __hash__(self) -> int:
        return self._hash


Atom = Symbol | Compound
Monomial = tuple[Atom, ...]
IndexLike: TypeAlias = "Index | Symbol | int"
_atom_key = operator.attrgetter("key")


class Index:
    """A sum of integer multiples of monomials. Immutable."""

    __slots__ = ("_bounds", "_hash", "_symbols", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms if all(terms.values()) else {m: c for m, c in terms.items() if c}
        self._hash: int | None = None
        self._bounds: tuple[Bound, Bound] | None = None
        self._symbols: frozenset[Symbol] | None = None

    @staticmethod
    def of(value: IndexLike | Compound) -> Index:
        if isinstance(value, Index):
            return value
        return Index({(): value} if isinstance(value, int) else {(value,): 1})

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            return self.constant == other
        return isinstance(other, Index) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            constant = self.constant
            self._hash = hash(frozenset(self.terms.items()) if constant is None else constant)
        return self._hash

    def __repr__(self) -> str:
        return self.render(lambda symbol: symbol.name)

    @property
    def key(self) -> tuple[Any, ...]:
        return tuple(sorted((tuple(a.key for a in m), c) for m, c in self.terms.items()))

    # Questions

    @property
    def constant(self) -> int | None:
        if not self.terms:
            return 0
        return self.terms.get(()) if len(self.terms) == 1 else None

    @property
    def atom(self) -> Atom | None:
        """The one atom that this is, if it is one."""
        if len(self.terms) == 1:
            [(monomial, coefficient)] = self.terms.items()
            if coefficient == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    @property
    def symbols(self) -> frozenset[Symbol]:
        if self._symbols is None:
            self._symbols = frozenset([s for m in self.terms for a in m for s in _symbols(a)])
        return self._symbols

    @property
    def compounds(self) -> list[Compound]:
        return [a for m in self.terms for a in m if isinstance(a, Compound)]

    @property
    def bounds(self) -> tuple[Bound, Bound]:
        if self._bounds is None:
            low: Bound = 0
            high: Bound = 0
            for monomial, coefficient in self.terms.items():
                span: tuple[Bound, Bound] = (coefficient, coefficient)
                for atom in monomial:
                    corners = [x * y if x and y else 0 for x in span for y in (atom.low, atom.high)]
                    span = min(corners), max(corners)
                low, high = low + span[0], high + span[1]
            self._bounds = low, high
        return self._bounds

    def is_nonnegative(self) -> bool:
        """True if this is provably at least 0. False means only that no proof was found."""
        low, high = self.bounds
        if low >= 0 or high < 0:
            return low >= 0
        # Intervals lose the link between j and n in n - 1 - j, so put j at its worst.
        for symbol in sorted(self.symbols, key=_atom_key, reverse=True):
            stride = self.stride(symbol) if symbol.count is not None else None
            if symbol.count is not None and stride is not None and stride.bounds[1] <= 0:
                return self.substitute({symbol: symbol.count - 1}).is_nonnegative()
        if self.compounds:
            return False
        # Likewise for n * m - n: counted from their lower bounds, no term is negative.
        shifted = {
            s: Index.of(Symbol(s.name, 0, s.high - s.low)) + s.low
            for s in self.symbols
            if isinstance(s.low, int) and s.low > 0
        }
        return bool(shifted) and self.substitute(shifted).bounds[0] >= 0

    def is_within(self, count: IndexLike) -> bool:
        """True if this provably lies in range(count)."""
        return self.is_nonnegative() and (count - self - 1).is_nonnegative()

    def stride(self, symbol: Symbol) -> Index | None:
        """How much this grows with each step of `symbol`, or None if that is not constant."""
        terms: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms.items():
            holders = [atom for atom in monomial if symbol in _symbols(atom)]
            if holders == [symbol]:
                terms[tuple(atom for atom in monomial if atom is not symbol)] = coefficient
            elif holders:
                return None
        return Index(terms)

    # Arithmetic

    def __add__(self, other: IndexLike) -> Index:
        return total((self, Index.of(other)))

    def __neg__(self) -> Index:
        return Index({m: -c for m, c in self.terms.items()})

    def __sub__(self, other: IndexLike) -> Index:
        return self + -Index.of(other)

    def __rsub__(self, other: IndexLike) -> Index:
        return -self + other

    def __mul__(self, other: IndexLike) -> Index:
        if (other := Index.of(other)).terms == ONE.terms:
            return self
        terms: dict[Monomial, int] = {}
        for (m1, c1), (m2, c2) in itertools.product(self.terms.items(), other.terms.items()):
            monomial = tuple(sorted(m1 + m2, key=_atom_key)) if m1 and m2 else m1 + m2
            terms[monomial] = terms.get(monomial, 0) + c1 * c2
        return Index(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, other: IndexLike) -> Index:
        divisor = Index.of(other)
        if divisor == 1:
            return self
        quotient, rest = self._divide(divisor)
        if rest == 0 or rest.is_within(divisor):
            return quotient
        if (factor := _common_factor(rest, divisor)) > 1:
            return quotient + rest // factor // (divisor // factor)
        if digits := rest._digits(divisor):
            return quotient + digits.high // digits.radix
        inner = rest.atom
        if isinstance(inner, Compound) and inner.kind == "//":
            return quotient + inner.left // (inner.right * divisor)
        return quotient + Index.of(Compound("//", rest, divisor))

    def __mod__(self, other: IndexLike) -> Index:
        divisor = Index.of(other)
        _, rest = self._divide(divisor)
        if rest == 0 or rest.is_within(divisor):
            return rest
        if digits := rest._digits(divisor):
            return digits.unit * (digits.high % digits.radix) + digits.low
        return Index.of(Compound("%", rest, divisor))

    def ceil_div(self, other: IndexLike) -> Index:
        return (self + other - 1) // other

    def _digits(self, divisor: Index) -> _Digits | None:
        """Split a reshape's digits: `(6 * i + j) // 24` is `i // 4` if j is below 6."""
        if len(divisor.terms) != 1:
            return None
        [(atoms, scale)] = divisor.terms.items()
        for monomial, coefficient in self.terms.items():
            shared = tuple((Counter(atoms) & Counter(monomial)).elements())
            unit = Index({shared: math.gcd(scale, coefficient)})
            if unit not in (ONE, divisor):
                high, low = self._divide(unit)
                if low.terms and low.is_within(unit):
                    return _Digits(high, unit, low, divisor._divide(unit)[0])
        return None

    def _divide(self, divisor: Index) -> tuple[Index, Index]:
        """Split this into quotient * divisor + rest, taking the terms that divide exactly."""
        if not divisor.terms:  # only in code that never runs: an empty array has no elements
            return ZERO, ZERO
        lead = max(divisor.terms, key=lambda m: (len(m), [atom.key for atom in m]))
        factor, quotient, rest = divisor.terms[lead], ZERO, self
        for monomial in sorted(self.terms, key=len, reverse=True):
            coefficient, left = rest.terms.get(monomial, 0), _without(monomial, lead)
            if left is not None and (coefficient % factor == 0 or not monomial):
                step = Index({left: coefficient // factor})
                if len((smaller := rest - step * divisor).terms) <= len(rest.terms):
                    quotient, rest = quotient + step, smaller
        return quotient, rest

    # Rewriting

    def substitute(self, mapping: Mapping[Symbol, Index]) -> Index:
        if mapping.keys().isdisjoint(self.symbols):
            return self

        def replace(atom: Atom) -> Index:
            if isinstance(atom, Symbol):
                return mapping[atom] if atom in mapping else Index.of(atom)
            return combine(atom.kind, atom.left.substitute(mapping), atom.right.substitute(mapping))

        return self._map_atoms(replace)

    def recombined(self) -> Index:
        """This with `n * (k // n) + k % n` turned back into `k`, where that makes it simpler."""

        def expand(atom: Atom) -> Index:
            if isinstance(atom, Compound) and atom.kind == "%":
                return atom.left - atom.right * (atom.left // atom.right)
            return Index.of(atom)

        expanded = self._map_atoms(expand) if self.compounds else self
        return expanded if len(expanded.compounds) < len(self.compounds) else self

    def _map_atoms(self, replace: Callable[[Atom], Index]) -> Index:
        terms: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms.items():
            image = replace(monomial[0]) if len(monomial) == 1 else product(map(replace, monomial))
            for new, factor in image.terms.items():
                terms[new] = terms.get(new, 0) + factor * coefficient
        return Index(terms)

    def evaluate(
        self, value_of: Callable[[Symbol], Any], operations: _Operations | None = None
    ) -> Any:
        """The value, given that of each symbol: an integer, or an array of them.

        For any other kind of number, `operations` says what the compound terms mean.
        """
        operations = operations or _EVALUATE
        result: Any = 0
        for monomial, term in self.terms.items():
            for atom in monomial:
                if isinstance(atom, Symbol):
                    term = term * value_of(atom)
                else:
                    left = atom.left.evaluate(value_of, operations)
                    right = atom.right.evaluate(value_of, operations)
                    term = term * operations[atom.kind](left, right)
            result = result + term
        return result

    def render(
        self,
        name_of: Callable[[Symbol], str],
        spell: Callable[[Compound, str, str], str] | None = None,
    ) -> str:
        """Print it as an expression. `spell` writes a compound, tightly bound, from its sides."""

        def atom_text(atom: Atom) -> str:
            if isinstance(atom, Symbol):
                return name_of(atom)
            left, right = atom.left.render(name_of, spell), atom.right.render(name_of, spell)
            return (spell or spell_in_python)(atom, left, right)

        # Ordered by text, so that it does not depend on when each symbol was made.
        terms = [(sorted(map(atom_text, m)), c) for m, c in self.terms.items()]
        terms.sort(key=lambda t: (t[1] < 0, not t[0], -len(t[0]), -abs(t[1]), t[0]))
        text = ""
        for factors, coefficient in terms:
            scale = [str(abs(coefficient))] if abs(coefficient) != 1 or not factors else []
            sign = (" - " if text else "-") if coefficient < 0 else " + " if text else ""
            text += sign + " * ".join(scale + factors)
        return text or "0"


class _Digits(NamedTuple):
    """An index as `high * unit + low`, with `low` below `unit`, and a divisor as `radix * unit`."""

    high: Index
    unit: Index
    low: Index
    radix: Index


ZERO, ONE = Index.of(0), Index.of(1)


def total(parts: Iterable[Index]) -> Index:
    terms: dict[Monomial, int] = {}
    for part in parts:
        for monomial, coefficient in part.terms.items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
    return Index(terms)


def product(factors: Iterable[Index]) -> Index:
    result = ONE
    for factor in factors:
        result = factor if result is ONE else result * factor
    return result


def minimum(a: IndexLike, b: IndexLike) -> Index:
    return combine("min", Index.of(a), Index.of(b))


def maximum(a: IndexLike, b: IndexLike) -> Index:
    return combine("max", Index.of(a), Index.of(b))


def combine(kind: CompoundKind, left: Index, right: Index) -> Index:
    if kind in ("//", "%"):
        return left // right if kind == "//" else left % right
    for lesser, greater in ((left, right), (right, left)):
        if (greater - lesser).is_nonnegative():
            return lesser if kind == "min" else greater
    return Index.of(Compound(kind, left, right))


def symbols_of(indices: Iterable[Index]) -> set[Symbol]:
    return {symbol for index in indices for symbol in index.symbols}


def atom_count(index: Index) -> int:
    """How long it is when written out."""
    inner = sum(atom_count(term.left) + atom_count(term.right) for term in index.compounds)
    return inner + sum(map(len, index.terms))


def estimate(index: Index) -> int:
    """A typical value, for cost models. A size that is not known is taken to be large.

    So is a difference such as `n - skip`: any one symbol may be small, if that makes it larger.
    """

    def guess(small: Symbol | None, least: int = 64) -> int:
        def value_of(symbol: Symbol) -> int:
            return int(min(max(symbol.low, least if symbol is small else 1024), symbol.high))

        return int(index.evaluate(value_of, _ESTIMATE))

    plain = guess(None)
    largest = max(map(guess, index.symbols), default=plain)
    if largest == plain == 0:  # as between two numbers that are clamped to below 64
        return max((guess(symbol, 0) for symbol in index.symbols), default=0)
    return largest if largest > abs(plain) else plain


def power_of_two_above(number: float) -> int:
    return 1 << max(math.ceil(number) - 1, 0).bit_length()


def power_of_two_below(number: float) -> int:
    return 1 << max(int(number), 1).bit_length() - 1


def spell_in_python(term: Compound, left: str, right: str) -> str:
    if term.kind in ("min", "max"):
        return f"{term.kind}({left}, {right})"
    return f"({bracket(term.left, left)} {term.kind} {bracket(term.right, right)})"


def bracket(index: Index, text: str) -> str:
    """The text of `index`, in parentheses unless it is an atom or a natural number."""
    return text if index.atom is not None or text.isdigit() else f"({text})"


_Operations = dict[str, Callable[[Any, Any], Any]]
# Written without branches, so that they take arrays too.
_EVALUATE: _Operations = {
    "//": operator.floordiv,
    "%": operator.mod,
    "min": lambda a, b: b + (a - b) * (a < b),
    "max": lambda a, b: b + (a - b) * (a > b),
}
# Unknown sizes may get the same guess, so a divisor such as `m - n` can come out as zero.
_ESTIMATE: _Operations = _EVALUATE | {
    "//": lambda a, b: a // (b or 1),
    "%": lambda a, b: a % (b or 1),
}


def _symbols(atom: Atom) -> Collection[Symbol]:
    if isinstance(atom, Symbol):
        return (atom,)
    return atom.left.symbols | atom.right.symbols


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _common_factor(a: Index, b: Index) -> int:
    return math.gcd(*a.terms.values(), *b.terms.values())


def _compound_bounds(kind: CompoundKind, left: Index, right: Index) -> tuple[Bound, Bound]:
    (a_low, a_high), (b_low, b_high) = left.bounds, right.bounds
    if kind == "min":
        return min(a_low, b_low), min(a_high, b_high)
    if kind == "max":
        return max(a_low, b_low), max(a_high, b_high)
    if kind == "%":
        return 0, min(b_high - 1, a_high if a_low >= 0 else math.inf)
    corners = [
        a if abs(a) == math.inf else -(a < 0) if b == math.inf else a // b
        for a in (a_low, a_high)
        for b in (max(b_low, 1), max(b_high, 1))
    ]
    return min(corners), max(corners)
