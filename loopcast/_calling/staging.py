"""Copies of the arguments that native code cannot address: unaligned and byte-swapped ones.

The function must not be able to tell. So a copy remembers its argument's dtype, and has gaps where
that has, since gaps decide whether `ravel`, `reshape` and `ascontiguousarray` give views.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from loopcast._symbolic.operands import NUMPY_DTYPES
from loopcast.backends import arrays
from loopcast.backends.arrays import NUMPY, is_array, kind_of
from loopcast.codegen.dtypes import native
from loopcast.codegen.operators import Array


class Origin(NamedTuple):
    """How an argument differs from its copy."""

    is_swapped: bool
    has_other_strides: bool


class Staged(np.ndarray):
    origin: Origin


def origin_of(leaf: Any) -> Origin | None:
    return leaf.origin if type(leaf) is Staged else None


def stage(leaf: Any) -> Any:
    """Refuse an array that no program can take, and copy one that native code cannot address."""
    if is_array(leaf):
        kind_of(leaf).check(leaf)
    return addressable(leaf)


def copy_with_strides(leaf: Any) -> Any:
    """Copy an array, keeping its strides."""
    layout = arrays.describe(array := arrays.imported(leaf))
    if 0 in layout.shape:
        return array
    memory = arrays.relocated(array, layout.kind.copy)
    return layout.kind.view(memory, 0, layout.shape, [s // layout.itemsize for s in layout.strides])


def addressable(leaf: Any) -> Any:
    """The leaf itself, or else a `Staged` copy."""
    if not (isinstance(leaf, np.ndarray) and _needs_copy(leaf)):
        return leaf
    if (dtype := native(leaf.dtype)) not in NUMPY_DTYPES:
        return leaf  # tracing refuses it by name
    strides = _similar_strides(leaf)
    reaches = [stride * max(n - 1, 0) for stride, n in zip(strides, leaf.shape, strict=True)]
    memory = np.empty(1 + sum(map(abs, reaches)), dtype)
    start = -sum(reach for reach in reaches if reach < 0)
    copy = NUMPY.view(memory, start, leaf.shape, strides).view(Staged)
    copy[...] = leaf
    copy.flags.writeable = leaf.flags.writeable
    copy.origin = Origin(not leaf.dtype.isnative, copy.strides != leaf.strides)
    return copy


def _needs_copy(array: Array) -> bool:
    is_whole = not any(stride % (array.itemsize or 1) for stride in array.strides)
    return not (array.dtype.isnative and array.flags.aligned and is_whole)


def _similar_strides(array: Array) -> list[int]:
    """In elements. A gap that no slice can step over evenly is cut to the least such one."""
    strides = [stride // array.itemsize for stride in array.strides]
    walked = [d for d in range(array.ndim) if array.shape[d] > 1 and array.strides[d]]
    inner_bytes, inner, inner_count = array.itemsize, 1, 1
    for d in sorted(walked, key=lambda d: abs(array.strides[d])):
        ratio, rest = divmod(abs(array.strides[d]), inner_bytes)
        inner *= ratio if not rest and inner_count <= ratio < 2 * inner_count else 2 * inner_count
        inner_bytes, inner_count = abs(array.strides[d]), array.shape[d]
        strides[d] = inner if array.strides[d] > 0 else -inner
    return strides
