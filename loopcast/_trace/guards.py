"""Answers questions about symbolic numbers, and remembers what each answer took for granted."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from loopcast.codegen.index import ZERO, Index, IndexLike, Symbol

T = TypeVar("T")
# The number that each symbol stands for in one call.
Bindings = Mapping[Symbol, Any]


class Guards:
    def __init__(self, example: Bindings) -> None:
        self.example = example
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
        return int(index.evaluate(self.example.__getitem__))

    def pin(self, index: Index) -> int:
        if index.constant is not None:
            return index.constant
        return int(self.observe(lambda b: index.evaluate(b.__getitem__), ("value", index)))

    def at_least(self, a: IndexLike, b: IndexLike) -> bool:
        excess = Index.of(a) - b
        if excess.is_nonnegative() or (-excess - 1).is_nonnegative():
            return excess.is_nonnegative()
        return bool(self.observe(lambda b: excess.evaluate(b.__getitem__) >= 0, (">=", excess)))

    def equal(self, a: IndexLike, b: IndexLike) -> bool:
        excess = Index.of(a) - b
        if excess == 0 or (excess - 1).is_nonnegative() or (-excess - 1).is_nonnegative():
            return excess == 0
        return bool(self.observe(lambda b: excess.evaluate(b.__getitem__) == 0, ("==", excess)))

    def dimension(self, length: Index) -> Index:
        """A length as a dimension, which is either the constant 0 or else positive."""
        return length if self.at_least(length, 1) else ZERO

    def shape_text(self, shape: tuple[Index, ...]) -> str:
        return str(tuple(map(self.hint, shape)))
