"""The epilogue of a call: the writes and calls that the function made on Python's objects, and its
result. Each is a tree of fillers, which one call's `Outcome` turns into real values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from loopcast._symbolic.guards import Bindings
from loopcast.codegen.operators import Array


@dataclass(slots=True)
class Outcome:
    """What one call has produced so far."""

    # The leaves as the caller has them, and not their copies: see `staging`.
    given: Sequence[Any]
    # What each step of the prologue gave.
    objects: Sequence[Any]
    bindings: Bindings = field(default_factory=dict)
    outputs: Sequence[Any] = ()
    sizes: Sequence[int] = ()
    # Copies a constant, as an array of the call's kind.
    copy_constant: Callable[[Array], Any] = lambda array: array.copy("K")
    heap: Any = None
    made: dict[Called, Any] = field(default_factory=dict)


Filler = Callable[[Outcome], Any]


@dataclass(frozen=True, slots=True)
class Output:
    """An array that the program has filled."""

    number: int

    def __call__(self, outcome: Outcome) -> Any:
        return outcome.outputs[self.number]


@dataclass(frozen=True, slots=True)
class Given:
    """An array that the prologue has found."""

    leaf: int

    def __call__(self, outcome: Outcome) -> Any:
        return outcome.given[self.leaf]


@dataclass(frozen=True, slots=True)
class Found:
    """Any other object that the prologue has found."""

    place: int

    def __call__(self, outcome: Outcome) -> Any:
        return outcome.objects[self.place]


@dataclass(frozen=True, slots=True, eq=False)
class Constant:
    value: Any

    def __call__(self, outcome: Outcome) -> Any:
        return self.value


@dataclass(frozen=True, slots=True)
class Element:
    """The scalar in a 0-d array."""

    array: Filler

    def __call__(self, outcome: Outcome) -> Any:
        return self.array(outcome)[()]


@dataclass(frozen=True, slots=True)
class Tuple:
    parts: Sequence[Filler]

    def __call__(self, outcome: Outcome) -> Any:
        return tuple([fill(outcome) for fill in self.parts])


@dataclass(frozen=True, slots=True, eq=False)
class Called:
    """What a function gives, which is called once however many others use it."""

    function: Callable[..., Any]
    operands: Sequence[Filler]

    def __call__(self, outcome: Outcome) -> Any:
        if self not in outcome.made:
            outcome.made[self] = self.function(*[fill(outcome) for fill in self.operands])
        return outcome.made[self]


@dataclass(frozen=True, slots=True)
class Epilogue:
    """Makes the writes and the calls in order, and then gives the result."""

    effects: Sequence[Filler]
    result: Filler

    def __call__(self, outcome: Outcome) -> Any:
        for effect in self.effects:
            effect(outcome)
        return self.result(outcome)


def is_plain(fill: Filler) -> bool:
    """Whether native code can do what it does."""
    if isinstance(fill, Tuple):
        return all(map(is_plain, fill.parts))
    if isinstance(fill, Element):
        return isinstance(fill.array, Output)
    return isinstance(fill, Output | Given | Constant)
