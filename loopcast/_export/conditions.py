"""Sorts a trace's conditions into those that C tests directly, and those that need a program."""

from __future__ import annotations

from loopcast._symbolic.formulas import (
    Answer,
    Computed,
    Condition,
    HasType,
    Pin,
    Polynomial,
    Relation,
    is_same,
    outgrows_int64,
)

# A number with no more values than this may be compiled in: each value gets a case.
_MOST_PINNED_VALUES = 16


def is_pin(condition: Condition) -> bool:
    """Whether it holds for only one of a number's many values."""
    match condition:
        case Pin(Polynomial(index)):
            return index.bounds[1] - index.bounds[0] >= _MOST_PINNED_VALUES
    return isinstance(condition, Pin)


def restate(condition: Condition) -> Relation | Answer | HasType | None:
    """The condition in a form that can be compiled, or None if it always holds in C."""
    match condition:
        case Pin(Polynomial(index), number):
            return Relation(index - int(number), "==")
        case Pin(formula, number):
            return Answer(Computed(is_same, (formula, number)), True)
        case Answer(Computed(function), False) if function is outgrows_int64:
            return None
    return condition
