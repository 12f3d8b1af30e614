"""Follows which part of which argument a kernel's variable shows, so that it can be returned.

A variable that is chosen between arrays as the program runs holds a copy. The caller could tell,
by writing to it. So if one that may show an argument is returned, the function is traced again,
and each such variable then carries numbers that say where its array lies.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopcast._symbolic import context
from loopcast._symbolic.array import Storage, TracedArray
from loopcast._symbolic.run_time import python_int
from loopcast.backends import arrays
from loopcast.codegen.dtypes import I64
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.index import ZERO, Index

NO_LEAF = -1


class AliasesNeededError(Exception):
    """The function has to be traced again, with `follows_aliases`."""


class Alias(NamedTuple):
    """The offset and the strides count elements, from the leaf's first."""

    leaf: Any
    is_writeable: Any
    offset: Any
    strides: Sequence[Any]

    @staticmethod
    def of(numbers: Sequence[Any]) -> Alias:
        return Alias(numbers[0], numbers[1], numbers[2], numbers[3:])

    @property
    def numbers(self) -> list[Any]:
        return [self.leaf, self.is_writeable, self.offset, *self.strides]


def begin(variable: TracedArray) -> None:
    """For the new memory of a variable."""
    trace = context.current()
    # No array outlives the parallel loop that made it.
    if trace.follows_aliases and variable.ndim and not getattr(trace.scope, "is_parallel", False):
        zeros = (trace.graph.copy(trace.graph.constant(0), I64) for _ in range(3 + variable.ndim))
        variable.storage.alias = [TracedArray.holding(zero, False) for zero in zeros]


def assign(pairs: Sequence[tuple[TracedArray, Any]]) -> None:
    """Notes what each variable is given, all at once."""
    cells: list[tuple[TracedArray, Any]] = []
    for variable, value in pairs:
        storage = variable.storage
        is_array = isinstance(value, TracedArray) and value.ndim == variable.ndim > 0
        if is_shown := is_array and value.element is variable.element:
            storage.shown.add(value.storage)
            storage.is_swapped = value.storage.is_swapped
        if storage.alias:
            numbers = alias_of(value).numbers if is_shown else [NO_LEAF]
            cells += zip(storage.alias, numbers, strict=False)
    for cell, number in cells:
        cell[...] = number


def may_show_argument(storage: Storage) -> bool:
    """Whether it is a variable's copy of what may be part of an argument."""
    while storage.base is not None:
        storage = storage.base.storage
    return bool(storage.shown) and reaches_argument(storage)


def reaches_argument(storage: Storage) -> bool:
    return any(_leaf_of(other) is not None for other in shown_by(storage))


def shown_by(storage: Storage) -> Iterator[Storage]:
    pending, seen = [storage], set()
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            yield each
            pending += [*each.shown, *([] if each.base is None else [each.base.storage])]


def _leaf_of(storage: Storage) -> int | None:
    source = storage.trace.sources.get(storage.input) if storage.input else None
    return source if isinstance(source, int) else None


def alias_of(array: TracedArray) -> Alias:
    """Its numbers are Python's, or scalars that the running program has."""
    storage, window, leaf = array.storage, array.window, _leaf_of(array.storage)
    offset, strides = python_int(window.offset), list(map(python_int, window.strides))
    if storage.has_other_strides or (storage.base is not None and reaches_argument(storage)):
        raise UnsupportedError(
            "a variable that is returned cannot be chosen between views of another dtype, or of "
            "an unaligned or byte-swapped argument with gaps; give it a .copy()"
        )
    if not storage.alias:
        return Alias(NO_LEAF if leaf is None else leaf, int(array.is_writeable), offset, strides)
    whole = Alias.of([cell[()] for cell in storage.alias])
    is_writeable = whole.is_writeable * int(array.is_writeable)
    steps = [[c.stride(axis) for c in window.coordinates] for axis in window.axes]
    if any(step is None for row in steps for step in row):
        # A reshape has joined dimensions, for which NumPy copies an array that has gaps.
        is_dense: Any = True
        for found, dense, size in zip(whole.strides, storage.strides, storage.shape, strict=True):
            is_dense &= (found == python_int(dense)) | (size == 1)
        leaf_or_none = np.where(is_dense, whole.leaf, NO_LEAF)[()]
        return Alias(leaf_or_none, is_writeable, whole.offset + offset, strides)

    def distance(place: Sequence[Index | None]) -> Any:
        return sum(s * python_int(c or ZERO) for s, c in zip(whole.strides, place, strict=True))

    first = distance(window.at([ZERO] * array.ndim))
    return Alias(whole.leaf, is_writeable, whole.offset + first, list(map(distance, steps)))


def shown_part(copy: Any, numbers: Sequence[int], given: Sequence[Any]) -> Any:
    """The part of an argument that a variable's copy stands for, if there is one."""
    if (alias := Alias.of(numbers)).leaf == NO_LEAF:
        return copy
    whole = given[alias.leaf]
    kind = arrays.kind_of(whole)
    view = kind.view(whole, alias.offset, copy.shape, alias.strides)
    if isinstance(view, np.ndarray):
        view.flags.writeable = bool(alias.is_writeable)
        if view.flags.writeable != whole.flags.writeable:
            return view
    return whole if kind.describe(view) == kind.describe(whole) else view
