"""Finds the blocks of attention's scores that a mask hides, and walks the others.

A mask is whatever is done to the scores, so long as each step only rises or only falls with them.
A block is hidden if its highest possible score is so far below each row's top that its weights are
exactly zero. So a row that is all masked hides nothing, and gives what the formula gives.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

import loopcast as lc
from loopcast.kernels._common import Array, inside, summing_dtype

State = TypeVar("State")
Batch = tuple[int, ...]
# Takes a tile, its batch, its queries and its keys.
TileStep = Callable[[Array, Batch, slice, slice], Array]

_BLOCK = 64
# With fewer keys or queries, looking costs more than it can save.
_FEWEST_KEYS, _FEWEST_QUERIES = 256, 64
# `exp` of less than minus this is 0 in every dtype.
_VANISHING = 750


def varying_batches(q: Array, *masks: Array) -> Batch | None:
    """The batch's shape, with 1 where no mask varies. None if none varies along the keys."""
    given = [mask for mask in masks if mask is not None]
    moves = [[d for d, stride in enumerate(mask.strides) if stride != 0] for mask in given]
    varying = {d for each in moves for d in each}
    batches = [n if d in varying else 1 for d, n in enumerate(q.shape[:-2])]
    return tuple(batches) if q.ndim - 1 in varying else None


def visible_blocks(q: Array, k: Array, adjust: TileStep, batches: Batch | None) -> Array:
    """Bools of shape `[..., blocks of queries, blocks of keys]`. None stands for all of them."""
    keys, dtype = k.shape[-2], summing_dtype(q, k)
    if batches is None or not _is_worth_looking(q, k) or q.size == 0:
        return None
    # No product of a query and a key is further from zero, whatever its rounding.
    reach = np.abs(q.astype(dtype)).max() * np.abs(k.astype(dtype)).max() * (2 * q.shape[-1])

    def mark(row: Array, batch: Batch, m: slice) -> None:
        floor, ceilings = lc.full(m, -np.inf), np.empty(_blocks(keys))
        for n in lc.tiles(keys, size=_BLOCK):
            one = adjust(lc.full((m, n), reach), batch, m, n)
            other = adjust(lc.full((m, n), -reach), batch, m, n)
            floor = np.maximum(floor, np.minimum(one, other).max(1))
            ceilings[n.start // _BLOCK] = np.maximum(one, other).max()
        row[:] = ~(ceilings < floor.min() - _VANISHING)

    return _by_rows_of_blocks(mark, q, k, batches)


def kept_blocks(
    q: Array, k: Array, kept: Callable[[Batch, slice, slice], Array], batches: Batch
) -> Array:
    """Like `visible_blocks`, for a mask of bools under which a hidden row has no weights."""

    def mark(row: Array, batch: Batch, m: slice) -> None:
        for n in lc.tiles(k.shape[-2], size=_BLOCK):
            row[n.start // _BLOCK] = kept(batch, m, n).any()

    return _by_rows_of_blocks(mark, q, k, batches) if _is_worth_looking(q, k) else None


def _is_worth_looking(q: Array, k: Array) -> bool:
    return bool(k.shape[-2] >= _FEWEST_KEYS and q.shape[-2] >= _FEWEST_QUERIES)


def _by_rows_of_blocks(
    mark: Callable[[Array, Batch, slice], None], q: Array, k: Array, batches: Batch
) -> Array:
    """Have `mark` fill in each row of blocks, given its batch and its queries."""
    queries = q.shape[-2]
    visible = np.empty((*batches, _blocks(queries), _blocks(k.shape[-2])), bool)
    for point in lc.parallel(visible.shape[:-1]):
        first = point[-1] * _BLOCK
        for m in lc.tiles(range(first, min(first + _BLOCK, queries)), size=_BLOCK):
            mark(visible[point], point[:-1], m)
    return np.broadcast_to(visible, (*q.shape[:-2], *visible.shape[-2:]))


def fold_visible(
    step: Callable[[State, slice], State], state: State, span: Any, visible: Array, rows: slice
) -> State:
    """Take each tile of a range through `step`, but for those that are hidden from all `rows`.

    `visible` is None, or a matrix of blocks. Tiles follow each other within a run of blocks, so
    that a GPU can load ahead.
    """
    start, stop = span
    if visible is None:
        for n in lc.tiles(range(start, stop)):
            state = step(state, n)
        return state

    last, (down, across) = start // _BLOCK, visible.shape
    while last < _blocks(stop):
        first = last
        for block in range(last, _blocks(stop)):
            is_seen = False
            for row in range(rows.start // _BLOCK, _blocks(rows.stop)):
                if visible[inside(row, down), inside(block, across)]:
                    is_seen = True
            if not is_seen and last > first:
                break
            first, last = first if is_seen else block + 1, block + 1
        low, high = inside(first, across + 1) * _BLOCK, inside(last, across + 1) * _BLOCK
        for n in lc.tiles(range(max(low, start), min(high, stop))):
            state = step(state, n)
    return state


def _blocks(length: int) -> int:
    return (length + _BLOCK - 1) // _BLOCK
