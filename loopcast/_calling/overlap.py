"""Arguments that share memory, where one of them is written.

They are traced as views of one flat array, which orders their reads and writes as NumPy does.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from loopcast._calling.staging import stage
from loopcast.backends.arrays import describe, is_array
from loopcast.backends.arrays.numpy_kind import array_at
from loopcast.codegen.errors import UnsupportedError

# The numbers of the leaves in each set of arrays that overlap.
Clusters = tuple[tuple[int, ...], ...]
# With more, sorting the arrays is quicker than comparing each pair.
_FEW_WRITTEN = 2


def _overlap(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return _share_memory(a, b)
    first, second = describe(a), describe(b)
    (low, high), (other_low, other_high) = first.bounds, second.bounds
    if first.kind is not second.kind or max(low, other_low) >= min(high, other_high):
        return False
    # NumPy only compares the addresses, so they may be a device's.
    return _share_memory(array_at(first), array_at(second))


def _share_memory(a: Any, b: Any) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=1000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def check_distinct(written: Any) -> None:
    """What a write does to elements that share memory depends on the order of NumPy's loops."""
    if isinstance(written, np.ndarray) and written.flags.forc:
        return
    array = describe(written)
    steps = sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1)
    span, is_nested = array.itemsize, True
    for stride, count in steps:
        is_nested &= stride >= span
        span += stride * (count - 1)
    if is_nested or not array.size:
        return
    if array.size * array.itemsize <= span:
        offsets = sum(np.ix_(*(np.arange(count) * stride for stride, count in steps)))
        if np.diff(np.sort(offsets, axis=None)).min() >= array.itemsize:
            return
    raise UnsupportedError("an array that is written overlaps itself; pass a copy")


def find_clusters(leaves: Sequence[Any], written: Collection[int]) -> Clusters:
    clusters: list[set[int]] = []
    near = _neighbours(leaves) if len(written) > _FEW_WRITTEN else None
    for target in written:
        others = range(len(leaves)) if near is None else near[target]
        arrays = (n for n in others if is_array(leaves[n]))
        found = {n for n in arrays if n == target or _overlap(leaves[target], leaves[n])}
        if len(found) > 1:
            joined = found.union(*(cluster for cluster in clusters if cluster & found))
            clusters = [*(cluster for cluster in clusters if not cluster & found), joined]
    return tuple(sorted(tuple(sorted(cluster)) for cluster in clusters))


def _neighbours(leaves: Sequence[Any]) -> dict[int, list[int]]:
    """For each array, those in the same unbroken run of addresses. No other can overlap it."""
    spans = sorted((describe(leaf).bounds, n) for n, leaf in enumerate(leaves) if is_array(leaf))
    runs, run, end = {}, list[int](), 0
    for (low, high), number in spans:
        run = run if low < end else []
        run.append(number)
        runs[number], end = run, max(end, high)
    return runs


def shared_leaves(leaves: Sequence[Any], clusters: Clusters) -> list[Any]:
    """More leaves: for each cluster the flat array, and then where each member starts in it."""
    extra: list[Any] = []
    for cluster in clusters:
        if any(stage(leaves[number]) is not leaves[number] for number in cluster):
            raise UnsupportedError(
                "arguments that overlap must be aligned and in native byte order"
            )
        arrays = [describe(leaves[number]) for number in cluster]
        low, high = min(a.bounds[0] for a in arrays), max(a.bounds[1] for a in arrays)
        dtype, starts = arrays[0].dtype, [array.address - low for array in arrays]
        if any(a.dtype != dtype for a in arrays) or any(s % dtype.itemsize for s in starts):
            raise UnsupportedError(
                "an array that is written overlaps an argument of another dtype; pass a copy"
            )
        first, *_ = starts = [start // dtype.itemsize for start in starts]
        count = (high - low) // dtype.itemsize
        extra += [arrays[0].kind.view(leaves[cluster[0]], -first, [count], [1]), *starts]
    return extra
