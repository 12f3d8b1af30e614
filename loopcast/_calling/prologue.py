"""The prologue of a call: the reads and the outside calls that a trace made on Python's state.

Each call makes them again. If every step finds what the trace found, the trace is right for the
call, and the arrays and numbers that the steps gave, which are called leaves, are its arguments.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loopcast._calling.epilogue import Filler, Outcome
from loopcast._calling.patterns import Pattern, abstract, match, type_of
from loopcast._calling.staging import addressable
from loopcast._symbolic.guards import Bindings, Guards
from loopcast.backends import arrays

# What a lookup gives where there is nothing.
MISSING: Any = object()
# The places, among a call's objects, of those that it starts with. Each step then adds one.
FUNCTION, ARGUMENTS, KEYWORDS, FIRST_STEP = range(4)


class Finding(enum.Enum):
    """What a step has to find, in terms of its `expected`."""

    LEAF = "an array or a number"
    IDENTICAL = "that very object"
    EQUAL = "an equal value of the same type"
    INSTANCE = "an object of exactly that type"
    ALIAS = "the object at that place"
    ANY = "anything but an exception"
    ERROR = "an exception of that type"


class Raised(NamedTuple):
    error: Exception


@dataclass(frozen=True, slots=True)
class Step:
    # How the source spells what it gives, such as "self.layers[0]".
    name: str
    function: Callable[..., Any]
    operands: tuple[Filler, ...]
    finding: Finding
    expected: Any
    # Set for a call, which may have effects: how many of the trace's guards lead up to it.
    guard_count: int | None = None


class Invocation:
    """One call of a compiled function, which may try several prologues and traces.

    It makes each outside call only once, and remembers what was read before that call.
    """

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.roots = function, args, kwargs
        self.results: list[Any] = []
        self._names: list[str] = []
        self.remembers = False
        # The context managers that a trace has entered and not left.
        self.entered: dict[int, Any] = {}
        # What external calls have given, or None if this call cannot be run to find that out.
        self.lessons: dict[Hashable, Any] | None = None
        # How often its programs have printed or logged.
        self.reports_made = 0
        self._reads: dict[Hashable, tuple[Any, Sequence[Any]]] = {}

    def read(self, calls_made: int, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        if not self.remembers:
            return _attempt(function, operands)
        key = calls_made, function, *(x if type(x) in (int, str) else (id(x),) for x in operands)
        if key not in self._reads:
            self._reads[key] = _attempt(function, operands), operands
        return self._reads[key][0]

    def has_made(self, number: int, name: str) -> bool:
        """Whether an earlier prologue has made this call. Its program may have drawn instead."""
        return number < len(self.results) and self._names[number] == name

    def call(
        self, number: int, name: str, function: Callable[..., Any], operands: Sequence[Any]
    ) -> None:
        self._names.insert(number, name)
        self.results.insert(number, _attempt(function, operands))


def _attempt(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    try:
        return function(*operands)
    except Exception as error:
        return Raised(error)


@dataclass(frozen=True)
class Prologue:
    steps: tuple[Step, ...]
    # What the trace takes each leaf to be, and its guards. They are tested before an outside call.
    types: Sequence[object]
    patterns: Sequence[Pattern]
    guards: Guards

    @functools.cached_property
    def makes_calls(self) -> bool:
        return any(step.guard_count is not None for step in self.steps)

    def run(self, invocation: Invocation) -> Outcome | None:
        """Make the steps. Gives their leaves and objects, or None at the first that differs."""
        leaves: list[Any] = []
        objects, calls_made = [*invocation.roots], 0
        outcome, invocation.remembers = (
            Outcome(leaves, objects),
            invocation.remembers or self.makes_calls,
        )
        for step in self.steps:
            if step.guard_count is None:
                operands = [fill(outcome) for fill in step.operands]
                value = invocation.read(calls_made, step.function, operands)
            else:
                if not invocation.has_made(calls_made, step.name):
                    # The uncompiled code might not get this far.
                    if (bindings := self._bind(leaves, step.guard_count)) is None:
                        return None
                    known = Outcome(leaves, objects, bindings)
                    given = [fill(known) for fill in step.operands]
                    invocation.call(calls_made, step.name, step.function, given)
                value, calls_made = invocation.results[calls_made], calls_made + 1
            if not _is_found(step, value, objects):
                return None
            objects.append(value)
            if step.finding is Finding.LEAF:
                leaves.append(value)
        return outcome

    def _bind(self, given: Sequence[Any], guard_count: int) -> Bindings | None:
        """The value of each symbol, if the leaves so far and the first guards are the trace's."""
        leaves = [abstract(addressable(arrays.imported(leaf))) for leaf in given]
        if list(map(type_of, leaves)) != self.types[: len(leaves)]:
            return None
        bindings = match(self.patterns[: len(leaves)], leaves)
        needed = (condition.symbols for condition in self.guards.conditions[:guard_count])
        if bindings is None or not all(symbols <= bindings.keys() for symbols in needed):
            return None
        return bindings if self.guards.hold(bindings, guard_count) else None


def _is_found(step: Step, value: Any, objects: Sequence[Any]) -> bool:
    finding, expected = step.finding, step.expected
    if finding is Finding.IDENTICAL:
        return value is expected
    if finding is Finding.LEAF:
        return is_leaf(value)
    if finding is Finding.INSTANCE:
        return type(value) is expected
    if finding is Finding.EQUAL:
        return type(value) is type(expected) and bool(value == expected)
    if finding is Finding.ALIAS:
        return value is objects[expected]
    if finding is Finding.ANY:
        return type(value) is not Raised
    return type(value) is Raised and type(value.error) is expected


def is_leaf(value: object) -> bool:
    kind: type = type(value)
    return _is_leaf_type(kind)


@functools.lru_cache(4096)
def _is_leaf_type(kind: type) -> bool:
    is_array = arrays.is_array_type(kind) or arrays.is_foreign_type(kind)
    is_bfloat16 = issubclass(kind, np.generic) and kind.__name__ == "bfloat16"
    is_real = kind is int or issubclass(kind, float | np.integer | np.floating)
    return is_array or is_bfloat16 or is_real


# The lookups that Python has no function for. None of them runs any of the user's code.


def itself(value: Any) -> Any:
    return value


def class_attribute(kind: type, name: str) -> Any:
    """Find a name in a class or its bases, without binding it."""
    for base in kind.__mro__:
        if name in (attributes := vars(base)):
            return attributes[name]
    return MISSING


def own_attributes(owner: object) -> Any:
    """An object's `__dict__`."""
    return object.__getattribute__(owner, "__dict__")


def are_distinct(*objects: object) -> bool:
    return len(set(map(id, objects))) == len(objects)
