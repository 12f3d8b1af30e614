"""How each call computes a number from its symbols, and the conditions that a trace sets on them.

Both are records. A call evaluates them, the export compiles them, and `str` prints them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from loopcast._symbolic.naming import name_of
from loopcast.codegen.dtypes import I64, exact_text
from loopcast.codegen.index import Index, Symbol

# The number that each symbol stands for in one call. Symbols may be added, but never changed.
Bindings = Mapping[Symbol, Any]
# How many steps back a formula is printed. Steps are shared, so all of it could be exponential.
_DEEPEST_TEXT = 4


@dataclass(frozen=True)
class Symbolic:
    """A symbol's own value, which may be any kind of number."""

    symbol: Symbol

    def __call__(self, bindings: Bindings) -> Any:
        return bindings[self.symbol]

    def __str__(self) -> str:
        return self.symbol.name

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset([self.symbol])


@dataclass(frozen=True)
class Polynomial:
    """An index's value, as a Python int or as one of NumPy's integers."""

    index: Index
    kind: type = int

    def __call__(self, bindings: Bindings) -> Any:
        return self.kind(self.index.evaluate(bindings.__getitem__))

    def __str__(self) -> str:
        return str(self.index) if self.kind is int else f"{self.kind.__name__}({self.index})"

    @property
    def symbols(self) -> frozenset[Symbol]:
        return self.index.symbols


@dataclass(frozen=True, eq=False, repr=False)
class Computed:
    """One step of Python's arithmetic. Each operand is a formula or a constant."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]
    # The latest bindings, and its value for them. Conditions ask for each step in turn, which
    # would otherwise repeat all the steps before it.
    _latest: tuple[Bindings | None, Any] = field(default=(None, None), init=False)

    def __call__(self, bindings: Bindings) -> Any:
        values: dict[Formula, Any] = {}
        # It does not recurse, since `t += dt` in a loop makes long chains.
        pending = [self]
        while pending:
            step = pending.pop()
            known, value = step._latest
            if known is not bindings:
                earlier = (x for x in step.operands if isinstance(x, Computed))
                if missing := [x for x in earlier if x not in values]:
                    pending += [step, *missing]
                    continue
                value = step.function(*(_evaluate(x, bindings, values) for x in step.operands))
                object.__setattr__(step, "_latest", (bindings, value))
            values[step] = value
        return values[self]

    def __repr__(self) -> str:
        return _print(self, _DEEPEST_TEXT)

    @property
    def symbols(self) -> frozenset[Symbol]:
        return find_symbols([self])


Formula = Symbolic | Polynomial | Computed


def _evaluate(operand: Any, bindings: Bindings, steps: Mapping[Formula, Any]) -> Any:
    if isinstance(operand, Computed):
        return steps[operand]
    return operand(bindings) if isinstance(operand, Formula) else operand


def _print(operand: Any, depth: int) -> str:
    if not isinstance(operand, Computed):
        return str(operand)
    inside = ", ".join(_print(x, depth - 1) for x in operand.operands) if depth else "..."
    return f"{name_of(operand.function).strip('_')}({inside})"


def list_parts(formulas: Iterable[Formula]) -> list[Formula]:
    """The formulas and all their parts, each once and after its operands."""
    found: dict[Formula, None] = {}
    pending = list(formulas)[::-1]
    while pending:
        formula = pending.pop()
        operands = formula.operands if isinstance(formula, Computed) else ()
        if missing := [x for x in operands if isinstance(x, Formula) and x not in found]:
            pending += [formula, *missing]
        else:
            found[formula] = None
    return list(found)


def find_symbols(formulas: Iterable[Formula]) -> frozenset[Symbol]:
    """The symbols that any of the formulas reads."""
    leaves = (part for part in list_parts(formulas) if not isinstance(part, Computed))
    return frozenset(symbol for leaf in leaves for symbol in leaf.symbols)


def outgrows_int64(number: int) -> bool:
    return abs(number) > I64.highest


def is_same(a: Any, b: Any) -> Any:
    """Whether two numbers are one: 0.0 is not -0.0, and NaN is NaN. It also takes stand-ins."""
    are_equal = (a == b) | ((a != a) & (b != b))
    return are_equal & (np.signbit(a * 1.0) == np.signbit(b * 1.0))


# Conditions. `holds` raises what Python's arithmetic raises.


@dataclass(frozen=True)
class Relation:
    """How an index compares with 0."""

    excess: Index
    sign: Literal[">=", "==", "!="]

    def holds(self, bindings: Bindings) -> bool:
        try:
            excess = self.excess.evaluate(bindings.__getitem__)
        except ZeroDivisionError:
            return False
        return bool(excess >= 0 if self.sign == ">=" else (excess == 0) == (self.sign == "=="))

    def __str__(self) -> str:
        return f" {self.sign} ".join(map(str, self.sides))

    @property
    def sides(self) -> tuple[Index, Index]:
        """What it compares, with no negative term on either side."""
        positive = Index({m: c for m, c in self.excess.terms.items() if c > 0})
        return positive, positive - self.excess

    @property
    def symbols(self) -> frozenset[Symbol]:
        return self.excess.symbols


@dataclass(frozen=True)
class _OnFormula:
    formula: Formula

    @property
    def symbols(self) -> frozenset[Symbol]:
        return self.formula.symbols


@dataclass(frozen=True)
class Answer(_OnFormula):
    """A formula that gives a bool gives this one."""

    truth: bool

    def holds(self, bindings: Bindings) -> bool:
        return bool(self.formula(bindings) == self.truth)

    def __str__(self) -> str:
        return f"{'' if self.truth else 'not '}{self.formula}"


@dataclass(frozen=True)
class HasType(_OnFormula):
    """A formula gives a number of this type: `2 ** k` may be a float, and `1 / k` may raise."""

    kind: type

    def holds(self, bindings: Bindings) -> bool:
        return type(self.formula(bindings)) is self.kind

    def __str__(self) -> str:
        return f"type({self.formula}) is {self.kind.__name__}"


@dataclass(frozen=True)
class Pin(_OnFormula):
    """A formula gives exactly this number, which the trace has compiled in."""

    number: Any

    def holds(self, bindings: Bindings) -> bool:
        return exact_text(self.formula(bindings)) == exact_text(self.number)

    def __str__(self) -> str:
        return f"{self.formula} is {exact_text(self.number)}"


Condition = Relation | Answer | HasType | Pin
