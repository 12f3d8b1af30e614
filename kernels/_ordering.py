"""Sorting and searching, in NumPy's order: NaN comes after every number."""

from __future__ import annotations

from typing import Any

import numpy as np

import loopcast as lc
from loopcast.kernels._common import Array, inside

# Up to this length, comparing every pair in vectors is faster than merging.
_RUN = 64


def _precedes(a: Any, b: Any) -> Any:
    return (a < b) | ((b != b) & (a == a))


def _bisect(ordered: Array, key: Any, is_right: bool) -> int:
    low, high = 0, len(ordered)
    while low < high:
        middle = inside((low + high) >> 1, len(ordered))
        item = ordered[middle].astype(key.dtype)
        is_beyond = ~_precedes(key, item) if is_right else _precedes(item, key)
        low, high = (middle + 1, high) if is_beyond else (low, middle)
    return low


@lc.jit
def search(ordered: Array, keys: Array, is_right: bool) -> Array:
    """`np.searchsorted`, which compares in the dtype of the keys."""
    out = np.empty(keys.shape, np.intp)
    for at in lc.parallel(keys.shape):
        out[at] = _bisect(ordered, keys[at], is_right)
    return out


@lc.jit
def true_positions(flags: Array) -> Array:
    """`np.flatnonzero`. It stores every position, since a branch would be hard to predict."""
    out, count = np.empty(len(flags), np.intp), 0
    for i in range(len(flags)):
        out[inside(count, len(out))] = i
        count += int(flags[i])
    return out[:count]


def _rank_run(line: Array, order: Array, start: int, stop: int) -> None:
    run = line[start:stop]
    for i in range(len(run)):
        item = run[i]
        is_tied_ahead = ~_precedes(item, run) & (np.arange(len(run)) < i)
        rank = np.count_nonzero(_precedes(run, item) | is_tied_ahead)
        order[inside(start + rank, len(order))] = start + i


def _merge_runs(line: Array, order: Array, width: int) -> None:
    merged = np.empty_like(order)
    for start in range(0, len(line), 2 * width):
        middle, stop = min(start + width, len(line)), min(start + 2 * width, len(line))
        left, right = start, middle
        for place in range(start, stop):
            a, b = order[inside(left, len(order))], order[inside(right, len(order))]
            is_ahead = _precedes(line[inside(b, len(line))], line[inside(a, len(line))])
            takes_right = (left >= middle) | ((right < stop) & is_ahead)
            merged[place] = np.where(takes_right, b, a)
            left, right = left + int(~takes_right), right + int(takes_right)
    order[:] = merged


@lc.jit
def stable_order(lines: Array) -> Array:
    """`np.argsort(lines, stable=True)`."""
    out, length = np.empty(lines.shape, np.intp), lines.shape[-1]
    for at in lc.parallel(lines.shape[:-1]):
        line, order = lines[at], out[at]
        if length <= _RUN:
            _rank_run(line, order, 0, length)
        else:
            for start in range(0, length, _RUN):
                _rank_run(line, order, start, start + _RUN)
            width = _RUN
            while width < length:
                _merge_runs(line, order, max(width, 1))
                width = min(2 * width, length)
    return out
