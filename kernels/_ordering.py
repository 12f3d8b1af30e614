"""Sorting and searching, in NumPy's order: NaN comes after every number.

The indices of `search` and `arrange` are not checked. They are in range whatever the arrays hold.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import loopcast as lc
from loopcast.kernels._common import Array, inside

# Up to this length, comparing every pair in vectors is faster than halving.
_RUN = 64
# That takes so many elements at once, so a line is followed by as many unused ones.
_LANES = 16
# The longer part of a partition waits, so at most one waits for each bit of the length.
_MOST_WAITING = 64

# The keys of a line, none of them NaN, and perhaps distinct numbers that break their ties.
Columns = tuple[Array, ...]


def _precedes(a: Any, b: Any) -> Any:
    return (a < b) | ((b != b) & (a == a))


def _is_passed(item: Any, key: Any, is_right: bool) -> Any:
    item = item.astype(key.dtype)
    return ~_precedes(key, item) if is_right else _precedes(item, key)


def _bisect(ordered: Array, key: Any, is_right: bool) -> Any:
    """Every key takes the same steps, with no branch to predict."""
    low, size = np.intp(0), len(ordered)
    while size > 0:
        half = (size + 1) >> 1
        low += half * _is_passed(ordered[low + half - 1], key, is_right)
        size -= half
    return low


@lc.jit
def search(ordered: Array, keys: Array, is_right: bool, has_known_length: bool) -> Array:
    """`np.searchsorted`, which compares in the dtype of the keys."""
    out = np.empty(keys.shape, np.intp)
    if has_known_length and len(ordered) <= _RUN:
        out[...] = _is_passed(ordered[:, *[None] * keys.ndim], keys, is_right).sum(0)
    else:
        for at in lc.parallel(keys.shape):
            out[at] = _bisect(ordered, keys[at], is_right)
    return out


@lc.jit
def compress(values: Array, flags: Array) -> Array:
    """`values[flags]`. It stores every element, since a branch would be hard to predict."""
    out, count = np.empty(len(flags), values.dtype), 0
    for i in range(len(flags)):
        out[inside(count, len(out))] = values[i]
        count += int(flags[i])
    return out[:count]


def _is_ahead(a: Sequence[Any], b: Sequence[Any]) -> Any:
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


def _get(columns: Columns, i: Any) -> list[Any]:
    return [column[i] for column in columns]


def _put(columns: Columns, i: Any, row: Sequence[Any]) -> None:
    for column, item in zip(columns, row, strict=True):
        column[i] = item


def _choose_pivot(columns: Columns, low: Any, high: Any, seed: Any) -> Any:
    """The median of three elements, whose places follow no pattern that data is likely to have."""
    third = (high - low) // 3
    first = low + (seed >> 33 & 0x7FFFFFFF) % third
    a, b, c = (_get(columns, first + k * third) for k in range(3))
    rises = _is_ahead(a, b)
    return first + third * np.where(rises == _is_ahead(b, c), 1, 2 * (rises == _is_ahead(a, c)))


def _split(columns: Columns, spare: Columns, low: Any, high: Any, chosen: Any) -> tuple[Any, Any]:
    """Partition a run. Gives where the part before the pivot ends, and where the other begins.

    Each element is stored on both sides, since a branch would be hard to predict.
    """
    pivot, start, stop = _get(columns, chosen), int(low), int(high - 1)
    _put(columns, chosen, _get(columns, stop))
    # Nothing in the run is less than what lies before it, so a pivot like that gathers its equals.
    is_least = (low > 0) & ~_is_ahead(_get(columns, np.maximum(low - 1, 0)), pivot)
    edge = low
    for i in range(start, stop):
        row = _get(columns, i)
        _put(columns, edge, row)
        _put(spare, i - edge, row)
        edge += _is_ahead(row, pivot) | (len(row) == 1 and is_least & (row[0] == pivot[0]))
    _put(columns, edge, pivot)
    for i in range(after := int(edge + 1), stop + 1):
        _put(columns, i, _get(spare, i - after))
    return np.where(is_least, low, edge)[()], edge + 1


def _rank(columns: Columns, spare: Columns, start: int, count: int) -> None:
    """Sort a short run, by counting what belongs before each element."""
    ranks = np.empty(_RUN, np.int64 if columns[0].itemsize == 8 else np.int32)
    for first in range(0, count, _LANES):
        rows = _get(columns, slice(start + first, start + first + _LANES))
        places, counts = np.arange(first, first + _LANES), np.zeros(_LANES, ranks.dtype)
        near = range(count)
        if len(columns) == 1:  # places break the ties, which takes a test only among the lanes
            near = range(first, min(first + _LANES, count))
            for j in range(first):
                counts += columns[0][start + j] <= rows[0]
            for j in range(first + _LANES, count):
                counts += columns[0][start + j] < rows[0]
        for j in near:
            counts += _is_ahead([*_get(columns, start + j), j][:2], [*rows, places][:2])
        ranks[first : first + _LANES] = counts
        _put(spare, slice(first, first + _LANES), rows)
    for i in range(count):
        _put(columns, start + ranks[i], _get(spare, i))


def _quicksort(columns: Columns, spare: Columns, length: int, wanted: Array | None) -> None:
    lows, highs = np.empty(_MOST_WAITING, np.intp), np.empty(_MOST_WAITING, np.intp)
    low: Any = np.intp(0)
    high, depth, seed = low + length, low, low
    lows[0], highs[0] = low, low
    while depth >= 0:
        is_wanted = wanted is None or ((wanted >= low) & (wanted < high)).any()
        if is_wanted & (high - low > _RUN):
            seed = seed * 6364136223846793005 + 1442695040888963407
            stop, start = _split(columns, spare, low, high, _choose_pivot(columns, low, high, seed))
            if stop - low < high - start:
                lows[depth], highs[depth], high = start, high, stop
            else:
                lows[depth], highs[depth], low = low, stop, start
            depth += 1
        else:
            if is_wanted:
                _rank(columns, spare, int(low), int(high - low))
            depth -= 1
            low, high = lows[np.maximum(depth, 0)], highs[np.maximum(depth, 0)]


@lc.jit
def arrange(lines: Array, wanted: Array | None, gives_order: bool) -> Array:
    """`np.partition(lines, wanted)` or else `np.argpartition`, in which ties keep their order.

    With no ranks wanted it sorts.
    """
    length, is_float = lines.shape[-1], lines.dtype.kind == "f"
    out = np.empty(lines.shape, np.intp if gives_order else lines.dtype)
    for at in lc.parallel(lines.shape[:-1]):
        line, keys = lines[at], np.zeros(length + _LANES, lines.dtype)
        keys[:length] = np.where(line == line, line, np.inf) if is_float else line
        columns: Columns = (keys,)
        if gives_order:
            columns = keys, np.arange(length + _LANES)
            columns[1][:length] += length * (line != line)
        spare = tuple(np.empty_like(column) for column in columns)
        if length <= _RUN:
            _rank(columns, spare, 0, length)
        else:
            _quicksort(columns, spare, length, wanted)
        result: Array = columns[-1][:length]
        if is_float and gives_order:
            result = np.where(result < length, result, result - length)
        elif is_float:
            result = np.where(np.arange(length) < (line == line).sum(), result, np.nan)
        out[at] = result
    return out
