"""Values that a variable's memory holds as a few ints, such as a view by its start and length."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from loopcast._symbolic import context, scalars
from loopcast._symbolic.array import Storage, TracedArray
from loopcast._symbolic.run_time import python_int
from loopcast._symbolic.scope import Memory
from loopcast._symbolic.spans import Span
from loopcast._symbolic.window import Window
from loopcast.codegen.graph.layout import new_axes, point
from loopcast.codegen.index import ZERO, Index, maximum, minimum, product, total
from loopcast.codegen.ir.nodes import MOST_IN_POOL


class Form:
    """Takes such values apart, and when it is called on their parts puts one together."""

    # Whether the first part is the handle of an object on the heap.
    has_handle = False

    @property
    def count(self) -> int:
        raise NotImplementedError

    @property
    def key(self) -> object:
        """Equal for forms that hold their values alike."""
        return self

    def joined(self, other: Form) -> Form:
        """One that serves for the values of both."""
        raise NotImplementedError

    def parts(self, value: Any, sharers: Callable[[Memory], int]) -> list[Any]:
        """`sharers` counts the variables that show a piece of memory."""
        raise NotImplementedError

    def __call__(self, parts: Any) -> Any:
        raise NotImplementedError


def is_kept_alike(a: Sequence[Index | None], b: Sequence[Index | None]) -> tuple[Index | None, ...]:
    """Each number that both have, and None where they differ."""
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def as_length(number: Index) -> Index:
    context.guards().bound(number, Span(0, MOST_IN_POOL))
    return maximum(number, ZERO)


def view_numbers(array: TracedArray) -> list[Index] | None:
    """Its lengths, and each coordinate's start and steps. None if those do not describe it."""
    window, numbers = array.window, list(array.extents)
    for coordinate in window.coordinates:
        coordinate = ZERO if window.is_empty else coordinate
        steps = [coordinate.stride(axis) for axis in window.axes]
        if any(step is None or not step.symbols.isdisjoint(window.axes) for step in steps):
            return None
        numbers += [
            coordinate.substitute(dict.fromkeys(window.axes, ZERO)),
            *(s or ZERO for s in steps),
        ]
    return numbers


@dataclasses.dataclass(frozen=True)
class ViewForm(Form):
    """A view of a storage that outlasts the variable, as those of its `view_numbers` that vary."""

    storage: Storage
    rank: int
    # None for each number that varies.
    fixed: tuple[Index | None, ...]
    is_writeable: bool

    @property
    def count(self) -> int:
        return self.fixed.count(None)

    @property
    def lengths(self) -> tuple[Index | None, ...]:
        return self.fixed[: self.rank]

    def shows_same(self, other: Form) -> bool:
        return isinstance(other, ViewForm) and self == dataclasses.replace(other, fixed=self.fixed)

    def joined(self, other: Form) -> Form:
        assert isinstance(other, ViewForm)
        return dataclasses.replace(self, fixed=is_kept_alike(self.fixed, other.fixed))

    def parts(self, value: Any, sharers: Callable[[Memory], int]) -> list[Any]:
        pairs = zip(view_numbers(value) or (), self.fixed, strict=True)
        return [python_int(number) for number, fixed in pairs if fixed is None]

    def __call__(self, parts: Any) -> TracedArray:
        storage, rank, given = self.storage, self.rank, iter(parts)
        numbers = [scalars.as_index(next(given), "a word") if n is None else n for n in self.fixed]
        # A temporary of its size then has a bound.
        most = product(storage.shape)
        pairs = zip(numbers, self.lengths, strict=False)
        axes = new_axes(tuple(minimum(as_length(n), most) if k is None else k for n, k in pairs))
        rows = [numbers[at : at + rank + 1] for at in range(rank, len(numbers), rank + 1)]
        place = [
            row[0] + total(s * i for s, i in zip(row[1:], point(axes), strict=True)) for row in rows
        ]
        window = Window.whole(storage.shape, storage.strides).through(axes, place)
        return TracedArray(storage, window, self.is_writeable)
