"""Arguments that share memory, where one of them is written.

They are traced as views of one flat array, which orders their reads and writes as NumPy does.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.operators import Array

# The numbers of the leaves in each set of arrays that overlap.
Clusters = tuple[tuple[int, ...], ...]


def _overlap(a: Array, b: Array) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=1000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def check_distinct(array: Array) -> None:
    """What a write does to elements that share memory depends on the order of NumPy's loops."""
    if array.flags.forc:
        return
    steps = sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1)
    span, is_nested = array.itemsize, True
    for stride, count in steps:
        is_nested &= stride >= span
        span += stride * (count - 1)
    if is_nested:
        return
    if array.nbytes <= span:
        offsets = sum(np.ix_(*(np.arange(count) * stride for stride, count in steps)))
        if np.diff(np.sort(offsets, axis=None)).min() >= array.itemsize:
            return
    raise UnsupportedError("an array that is written overlaps itself; pass a copy")


def find_clusters(leaves: Sequence[Any], written: Collection[int]) -> Clusters:
    clusters: list[set[int]] = []
    for target in written:
        arrays = ((n, leaf) for n, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray))
        found = {n for n, array in arrays if n == target or _overlap(leaves[target], array)}
        if len(found) > 1:
            joined = found.union(*(cluster for cluster in clusters if cluster & found))
            clusters = [*(cluster for cluster in clusters if not cluster & found), joined]
    return tuple(sorted(tuple(sorted(cluster)) for cluster in clusters))


def shared_leaves(leaves: Sequence[Any], clusters: Clusters) -> list[Any]:
    """More leaves: for each cluster the flat array, and then where each member starts in it."""
    extra: list[Any] = []
    for cluster in clusters:
        arrays = [leaves[number] for number in cluster]
        low = min(byte_bounds(array)[0] for array in arrays)
        high = max(byte_bounds(array)[1] for array in arrays)
        dtype, starts = arrays[0].dtype, [array.ctypes.data - low for array in arrays]
        if any(a.dtype != dtype for a in arrays) or any(s % dtype.itemsize for s in starts):
            raise UnsupportedError(
                "an array that is written overlaps an argument of another dtype; pass a copy"
            )
        interface = {"version": 3, "data": (low, False), "shape": (high - low,), "typestr": "|u1"}
        memory = SimpleNamespace(__array_interface__=interface, owners=arrays)
        extra += [np.asarray(memory).view(dtype), *(start // dtype.itemsize for start in starts)]
    return extra
