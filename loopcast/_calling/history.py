"""Decides which of a call's numbers are compiled in, and which stay symbolic.

A size, stride or scalar is a constant until two calls have differed in it. Sizes that have been
equal in every call share a symbol. A number that is pinned is a constant whatever came before.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from loopcast._calling.patterns import ArrayPattern, Pattern, element_strides, integer, type_of
from loopcast.backends.arrays import Layout
from loopcast.codegen.dtypes import I64, exact_text
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.index import ONE, Index, Symbol
from loopcast.codegen.operators import Array

# For each leaf, by its name and type: what it was in the calls that needed a trace.
History = dict[Hashable, tuple[Any, ...]]
Pins = frozenset[int]
NO_PINS = Pins()


class Generaliser:
    """Gives the leaves of one trace their patterns. `seen` is the history, with this call in it."""

    def __init__(self, history: History, pins: Pins = NO_PINS) -> None:
        self._history, self._pins, self.seen = history, pins, History()
        self._sizes: dict[tuple[int, ...], Index] = {}
        self._names = Counter[str]()

    def note_data(self, name: str) -> None:
        """Note a string whose characters the program reads, so that it need not be a constant."""
        self.seen[name] = ()

    def is_data(self, name: str) -> bool:
        return name in self._history

    def generalise(self, name: str, leaf: Any) -> Pattern:
        """A pattern that fits the leaf, and as many of the earlier ones as it easily can."""
        self._names[name] += 1
        key, is_array = (
            (name, self._names[name], type_of(leaf)),
            isinstance(leaf, np.ndarray | Layout),
        )
        now: Any = (leaf.shape, element_strides(leaf)) if is_array else leaf
        self.seen[key] = seen = (*self._history.get(key, ()), now)
        if is_array:
            histories = zip(*(shape for shape, _ in seen), strict=True)
            shape = tuple(map(self._size, histories))
            return ArrayPattern(
                shape, _strides(leaf, shape, [strides for _, strides in seen], self._pins)
            )
        is_pinned = (type(leaf) is int or _is_numpy_index(leaf)) and int(leaf) in self._pins
        is_steady = is_pinned or len(set(map(exact_text, seen))) == 1
        if type(leaf) is int and abs(leaf) <= I64.highest:
            return Index.of(leaf) if is_steady else integer("k", seen)
        if is_steady:
            return exact_text(leaf)
        return integer("k", list(map(int, seen))) if _is_numpy_index(leaf) else Symbol("scalar")

    def _size(self, history: tuple[int, ...]) -> Index:
        if len(set(history)) == 1 or history[-1] == 0 or history[-1] in self._pins:
            return Index.of(history[-1])
        if history not in (sizes := self._sizes):
            sizes[history] = integer("nm"[len(sizes)] if len(sizes) < 2 else "n", history, low=1)
        return sizes[history]


def _is_numpy_index(leaf: Any) -> bool:
    return (
        isinstance(leaf, np.integer) and leaf.dtype.kind in "iu" and abs(int(leaf)) <= I64.highest
    )


def _strides(
    array: Array | Layout, shape: Shape, history: list[list[int | None]], pins: Pins
) -> Shape:
    """Each is a product of inner sizes, if that is what it is now."""
    now, inward = history[-1], list(range(array.ndim))
    if not _is_row_major(array.shape, now):
        inward.sort(key=lambda d: -abs(array.strides[d]))
    strides, dense, dense_now = [ONE] * array.ndim, ONE, 1
    for d in reversed(inward):
        stride, seen = now[d], [s for call in history if (s := call[d]) is not None]
        if stride is None or stride == dense_now:
            strides[d], stride = dense, dense_now
        elif abs(stride) <= 1 or len(set(seen)) == 1 or stride in pins:
            strides[d] = Index.of(stride)
        else:
            strides[d] = integer("stride", seen, low=2 if stride > 0 else None)
        if stride:
            dense, dense_now = strides[d] * shape[d], stride * array.shape[d]
    return tuple(strides)


def _is_row_major(shape: tuple[int, ...], strides: list[int | None]) -> bool:
    return all(s is None or s == math.prod(shape[d + 1 :]) for d, s in enumerate(strides))
