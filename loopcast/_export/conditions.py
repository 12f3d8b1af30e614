"""A trace's guards and scalar parameters, as data that can be compiled.

The tracer keeps them as Python closures. This is the only module that looks inside those, and it
refuses one that it does not know, so that no guard is ever dropped.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from loopcast._numpy import number_calls
from loopcast._symbolic.guards import Bindings, Guards
from loopcast._symbolic.naming import name_of
from loopcast._symbolic.scalars import NumpyInteger, Scalar, Size
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph.nodes import Parameter
from loopcast.codegen.index import Index, Symbol

Evaluator = Callable[[Bindings], Any]
# A number with no more values than this may be compiled in: each value gets a case.
_MOST_PINNED_VALUES = 16


@dataclass(frozen=True, eq=False)
class Given:
    """A number that C has at hand: a scalar argument, or an index over sizes and integers."""

    source: Index | Symbol
    example: Any


@dataclass(frozen=True, eq=False)
class Computed:
    """What Python would compute. An operand is a formula or a plain number."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]
    example: Any


Formula = Given | Computed


class Relation(NamedTuple):
    """How an index compares with 0."""

    excess: Index
    sign: Literal[">=", "==", "!="]

    def holds(self, numbers: Bindings) -> bool:
        try:
            excess = self.excess.evaluate(numbers.__getitem__)
        except ZeroDivisionError:
            return False
        return bool(excess >= 0 if self.sign == ">=" else (excess == 0) == (self.sign == "=="))


class Answer(NamedTuple):
    """The formula does not raise, and if it is a bool it has its example's value."""

    formula: Computed


Condition = Relation | Answer


class Guard(NamedTuple):
    """One of the tracer's, and the conditions that say the same."""

    ask: Evaluator
    answer: object
    conditions: list[Condition]
    # Whether it holds for one of a number's many values only.
    is_pin: bool = False


class Reader:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        # By the id of its evaluator, which the trace keeps alive.
        self._formulas: dict[int, Formula] = {}

    def formula(self, evaluate: Evaluator) -> Formula:
        if id(evaluate) not in self._formulas:
            example = evaluate(self._guards.example)
            match _captured(evaluate):
                case {"function": function, "operands": operands}:
                    parts = (
                        self.formula(x.evaluate) if isinstance(x, Scalar) else x for x in operands
                    )
                    self._formulas[id(evaluate)] = Computed(_plain(function), tuple(parts), example)
                case {"index": Index() as source} | {"symbol": Symbol() as source}:
                    self._formulas[id(evaluate)] = Given(source, example)
                case _:
                    raise _unknown(evaluate)
        return self._formulas[id(evaluate)]

    def guards(self) -> Iterator[Guard]:
        for key, (ask, answer) in self._guards._conditions.items():
            yield self._guard(key, ask, answer)

    def _guard(self, key: Hashable, ask: Evaluator, answer: Any) -> Guard:
        guard = functools.partial(Guard, ask, answer)
        match key:
            case (">=", Index() as index):
                return guard([Relation(index if answer else -index - 1, ">=")])
            case ("==", Index() as index):
                return guard([Relation(index, "==" if answer else "!=")])
            case ("value", Index() as index):
                low, high = index.bounds
                return guard([Relation(index - answer, "==")], high - low >= _MOST_PINNED_VALUES)
        match _captured(ask):
            case {"function": _, "operands": _}:  # a comparison
                return guard([self._answer(ask)])
            case {"evaluate": evaluate}:  # it does not raise, and keeps its type
                return guard([self._answer(evaluate)])
            case {"self": Scalar()} if answer is False:  # it fits 64 bits, as every formula must
                return guard([])
            case {"self": Scalar() as scalar} if isinstance(scalar, Size | NumpyInteger):
                return guard([Relation(scalar.index - int(scalar.example), "==")], True)
            case {"self": Scalar() as scalar}:
                pinned = Computed(_is_same, (self.formula(scalar.evaluate), scalar.example), True)
                return guard([Answer(pinned)], True)
            case {"dtype": dtype, "value": scalar}:  # an integer array can hold it
                probe = _Probe(self.formula(scalar.evaluate))
                _ = dtype.lowest - 1 < probe < dtype.highest + 1
                return guard(probe.conditions)
            case {"question": question, "node": Parameter() as node, "trace": trace}:
                number = self.formula(trace.parameters[node])
                return guard(_Probe(number).asked(question), question is int)
            case {"question": question, "node": node}:
                number = Given(node.index, self._guards.hint(node.index))
                return guard(_Probe(number).asked(question), question is int)
        raise _unknown(ask)

    def _answer(self, evaluate: Evaluator) -> Answer:
        formula = self.formula(evaluate)
        assert isinstance(formula, Computed)
        return Answer(formula)


class _Probe:
    """Stands for a number in a question, and notes each comparison that the question makes."""

    def __init__(self, number: Formula) -> None:
        self._number = number
        self.conditions: list[Condition] = []

    def asked(self, question: Callable[[Any], Any]) -> list[Condition]:
        if isinstance(table := getattr(question, "__self__", None), dict):
            any(self._compare(operator.eq, key) for key in table)
        elif question is int:
            self._compare(operator.eq, self._number.example)
        else:
            question(self)
        return self.conditions

    def __lt__(self, other: Any) -> bool:
        return self._compare(operator.lt, other)

    def __gt__(self, other: Any) -> bool:
        return self._compare(operator.gt, other)

    def _compare(self, function: Callable[[Any, Any], Any], other: Any) -> bool:
        number = self._number
        answer = bool(function(number.example, other))
        if not (isinstance(number, Given) and isinstance(number.source, Index)):
            self.conditions.append(Answer(Computed(function, (number, other), answer)))
        elif function is not operator.eq:
            margin = (number.source - other) * (1 if function is operator.gt else -1)
            self.conditions.append(Relation(margin - 1 if answer else -margin, ">="))
        elif isinstance(other, int):
            self.conditions.append(Relation(number.source - other, "==" if answer else "!="))
        return answer


def _is_same(number: Any, pinned: Any) -> Any:
    """As their texts would compare: 0.0 is not -0.0, and NaN is NaN."""
    if pinned != pinned:
        return number != number
    return (number == pinned) & (np.signbit(number * 1.0) == np.signbit(pinned * 1.0))


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    """A call of one of NumPy's functions, in a form that takes any stand-ins for its numbers."""
    match _captured(function):
        case {"function": inner, "args": args, "kwargs": kwargs}:

            def call(*numbers: Any) -> Any:
                remaining = iter(numbers)
                given = [args, list(kwargs.values())]
                plain, values = number_calls.resolved(given, lambda _: next(remaining))
                return number_calls.call(inner, *plain, **dict(zip(kwargs, values, strict=True)))

            return call
    return function


def _captured(function: Callable[..., Any]) -> dict[str, Any]:
    """A closure's variables, or a callable object's fields."""
    if inspect.isfunction(function):
        return dict(inspect.getclosurevars(function).nonlocals)
    return {name.lstrip("_"): x for name, x in getattr(function, "__dict__", {}).items()}


def _unknown(function: Callable[..., Any]) -> UnsupportedError:
    return UnsupportedError(
        f"what {name_of(function)} asks of a size or a scalar cannot be checked in C; "
        "write numbers for them in the signature"
    )
