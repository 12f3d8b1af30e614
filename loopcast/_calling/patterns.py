"""Which of a call's numbers are compiled in, and which stay symbolic.

A size, stride or scalar is a constant until two calls have differed in it. Sizes that have been
equal in every call share a symbol.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopcast._calling.staging import origin_of
from loopcast._symbolic.guards import Bindings
from loopcast.backends.arrays import NUMPY, Layout, describe, is_array
from loopcast.codegen.dtypes import I32, I64, exact_text
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.index import ONE, Index, Symbol
from loopcast.codegen.operators import Array


class ArrayPattern(NamedTuple):
    shape: Shape
    strides: Shape


# A Python int is an index, as is a NumPy integer that varies. Any other number is a symbol, or else
# the text of its one value.
Pattern = ArrayPattern | Index | Symbol | str


def abstract(leaf: Any) -> Any:
    """Give a leaf as patterns take it: another library's array is replaced by its layout."""
    return describe(leaf) if is_array(leaf) and not isinstance(leaf, np.ndarray) else leaf


def is_writeable(array: Array | Layout) -> bool:
    return array.is_writeable if isinstance(array, Layout) else array.flags.writeable


def type_of(leaf: Any) -> object:
    """The type of an abstract leaf: all in it that no pattern can leave open."""
    if isinstance(leaf, np.ndarray | Layout):
        return (
            leaf.kind if isinstance(leaf, Layout) else NUMPY,
            origin_of(leaf),
            leaf.dtype,
            leaf.ndim,
            is_writeable(leaf),
        )
    return leaf if type(leaf) is int and abs(leaf) > I64.highest else type(leaf)


def element_strides(array: Array | Layout) -> list[int | None]:
    """None where a stride is never used."""
    pairs = zip(array.shape, array.strides, strict=True)
    return [stride // array.itemsize if n > 1 and array.size else None for n, stride in pairs]


class History:
    """The calls that have needed a trace, among those with leaves of the same kinds."""

    def __init__(self) -> None:
        self._calls: list[list[Any]] = []
        # Whether the latest patterns have a symbol.
        self.has_varied = False

    def generalise(self, leaves: Sequence[Any]) -> list[Pattern]:
        """Patterns that fit this call, and as many of the earlier ones as they easily can."""
        self._calls.append([
            (leaf.shape, element_strides(leaf)) if isinstance(leaf, np.ndarray | Layout) else leaf
            for leaf in leaves
        ])  # fmt: skip
        sizes: dict[tuple[int, ...], Index] = {}
        patterns: list[Pattern] = []
        for leaf, seen in zip(leaves, zip(*self._calls, strict=True), strict=True):
            if isinstance(leaf, np.ndarray | Layout):
                histories = zip(*(shape for shape, _ in seen), strict=True)
                shape = tuple(_size(history, sizes) for history in histories)
                patterns.append(ArrayPattern(shape, _strides(leaf, shape, [s for _, s in seen])))
            elif type(leaf) is int and abs(leaf) <= I64.highest:
                patterns.append(Index.of(leaf) if len(set(seen)) == 1 else integer("k", seen))
            elif _is_numpy_index(leaf) and len(set(seen)) > 1:
                patterns.append(integer("k", list(map(int, seen))))
            else:
                patterns.append(
                    exact_text(leaf) if len(set(map(exact_text, seen))) == 1 else Symbol("scalar")
                )
        self.has_varied = any(isinstance(p, Symbol) for p in patterns) or bool(sizes_in(patterns))
        return patterns


def _is_numpy_index(leaf: Any) -> bool:
    return (
        isinstance(leaf, np.integer) and leaf.dtype.kind in "iu" and abs(int(leaf)) <= I64.highest
    )


def integer(name: str, examples: Sequence[int], low: int | None = None) -> Index:
    """Where 32 bits are enough, lanes of indices are narrower."""
    high = I32.highest if max(map(abs, examples)) <= I32.highest else I64.highest
    return Index.of(Symbol(name, -high if low is None else low, high))


def _size(history: tuple[int, ...], sizes: dict[tuple[int, ...], Index]) -> Index:
    if len(set(history)) == 1 or history[-1] == 0:
        return Index.of(history[-1])
    if history not in sizes:
        sizes[history] = integer("nm"[len(sizes)] if len(sizes) < 2 else "n", history, low=1)
    return sizes[history]


def _strides(array: Array | Layout, shape: Shape, history: list[list[int | None]]) -> Shape:
    """Each is a product of inner sizes, if that is what it is now."""
    now, inward = history[-1], list(range(array.ndim))
    if not _is_row_major(array.shape, now):
        inward.sort(key=lambda d: -abs(array.strides[d]))
    strides, dense, dense_now = [ONE] * array.ndim, ONE, 1
    for d in reversed(inward):
        stride, seen = now[d], [s for call in history if (s := call[d]) is not None]
        if stride is None or stride == dense_now:
            strides[d], stride = dense, dense_now
        elif abs(stride) <= 1 or len(set(seen)) == 1:
            strides[d] = Index.of(stride)
        else:
            strides[d] = integer("stride", seen, low=2 if stride > 0 else None)
        if stride:
            dense, dense_now = strides[d] * shape[d], stride * array.shape[d]
    return tuple(strides)


def _is_row_major(shape: tuple[int, ...], strides: list[int | None]) -> bool:
    return all(s is None or s == math.prod(shape[d + 1 :]) for d, s in enumerate(strides))


def _slots(patterns: Sequence[Pattern], leaves: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    for pattern, leaf in zip(patterns, leaves, strict=True):
        if isinstance(pattern, ArrayPattern):
            yield from zip(pattern.shape, leaf.shape, strict=True)
            yield from zip(pattern.strides, element_strides(leaf), strict=True)
        else:
            yield pattern, leaf


def match(patterns: Sequence[Pattern], leaves: Sequence[Any]) -> Bindings | None:
    """The value of each symbol, if the leaves fit the patterns."""
    slots = list(_slots(patterns, leaves))
    bindings: dict[Symbol, Any] = {}
    for pattern, number in sorted(slots, key=lambda slot: slot[1] is None):
        if isinstance(pattern, Symbol):
            bindings[pattern] = number
        elif isinstance(pattern, Index) and isinstance(symbol := pattern.atom, Symbol):
            number = min(symbol.high, I64.highest) if number is None else int(number)
            number = bindings.setdefault(symbol, number)
            if not symbol.low <= number <= symbol.high:
                return None
    for pattern, number in slots:
        if isinstance(pattern, str) and pattern != exact_text(number):
            return None
        if isinstance(pattern, Index) and number not in (
            None,
            pattern.evaluate(bindings.__getitem__),
        ):
            return None
    return bindings


def sizes_in(patterns: Sequence[Pattern]) -> tuple[Symbol, ...]:
    indices = (
        index
        for pattern in patterns
        for index in (
            pattern.shape + pattern.strides if isinstance(pattern, ArrayPattern) else [pattern]
        )
        if isinstance(index, Index)
    )
    return tuple(
        sorted({symbol for index in indices for symbol in index.symbols}, key=lambda s: s.key)
    )
