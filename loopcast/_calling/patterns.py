"""Patterns: what a trace takes the sizes, strides and numbers of its leaves to be."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopcast._calling.staging import origin_of
from loopcast._symbolic.guards import Bindings
from loopcast.backends.arrays import NUMPY, Layout, describe, is_array
from loopcast.backends.arrays.numpy_kind import is_frozen
from loopcast.codegen.dtypes import I32, I64, exact_text
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.operators import Array

# It leaves room in 32 bits for a position plus a tile's width.
USUAL_BOUND = 1 << 30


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


def needs_grad(leaf: Any) -> bool:
    """Whether an abstract leaf is a tensor whose uses autograd is recording."""
    return isinstance(leaf, Layout) and leaf.needs_grad


def type_of(leaf: Any) -> object:
    """The type of an abstract leaf: all in it that no pattern can leave open."""
    if isinstance(leaf, np.ndarray | Layout):
        return (
            leaf.kind if isinstance(leaf, Layout) else NUMPY,
            origin_of(leaf),
            leaf.dtype,
            leaf.ndim,
            is_writeable(leaf),
            needs_grad(leaf),
            is_frozen(leaf) and (leaf.shape, leaf.strides),
        )
    return leaf if type(leaf) is int and abs(leaf) > I64.highest else type(leaf)


def element_strides(array: Array | Layout) -> list[int | None]:
    """None where a stride is never used."""
    pairs = zip(array.shape, array.strides, strict=True)
    return [stride // array.itemsize if n > 1 and array.size else None for n, stride in pairs]


def integer(name: str, examples: Sequence[int], low: int | None = None) -> Index:
    """Where 32 bits are enough, lanes of indices are narrower."""
    largest = max(map(abs, examples))
    high = next((bound for bound in (USUAL_BOUND, I32.highest) if largest <= bound), I64.highest)
    return Index.of(Symbol(name, -high if low is None else low, high))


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
