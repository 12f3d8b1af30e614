"""Frees the objects of a heap that a loop has made and can no longer reach."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from loopcast._calling.heap import HEADER, HEADERS, Field, Heap, Word
from loopcast.codegen.operators import Array

# Blocks that have more elements on average are moved one by one, and shorter ones through a mask.
_LONG = 256


def collect(heap: Heap, since: int, roots: Sequence[int]) -> None:
    """Keep what is older than a birth, what the roots are handles of, and all that those hold.

    A handle may be any number, since a variable may not have been assigned. Handles stay as they
    are, and blocks move.
    """
    state = heap.state
    headers = heap.array(HEADERS)[: state[Word.HEADERS] * HEADER].reshape(-1, HEADER)
    is_used = headers[:, Field.TENANT] >= 0
    is_used[0] = False
    is_live = is_used & (headers[:, Field.BIRTH] < since)
    found = [np.array(roots, np.int64), *_held_by(heap, headers[is_live])]
    while len(rows := np.unique(np.concatenate(found) // HEADER)):
        rows = rows[(rows > 0) & (rows < len(headers))]
        rows = rows[is_used[rows] & ~is_live[rows]]
        is_live[rows] = True
        found = [rows[:0], *_held_by(heap, headers[rows])]

    count = 1 + np.flatnonzero(is_live).max(initial=0)
    free = np.flatnonzero(~is_live[1:count]) + 1
    links = np.append(free * HEADER, 0)
    headers[free, Field.TENANT], headers[free, Field.START] = -1, links[1:]
    state[Word.HEADERS], state[Word.FREE] = count, links[0]
    state[Word.BYTES] = headers[0].nbytes * is_live.sum()

    live = np.flatnonzero(is_live & (headers[:, Field.CAPACITY] > 0))
    pools = np.array([tenant.pool for tenant in heap.record.tenants])[headers[live, Field.TENANT]]
    for pool, top in heap.record.tops.items():
        state[top] = _compact(heap.array(pool), headers, live[pools == pool])
        state[Word.BYTES] += state[top] * heap.record.dtypes[pool].itemsize
    headers[headers[:, Field.ROWS] == 0, Field.SLOTS] = 0
    # A block with no room may lie beyond the top.
    headers[is_live & (headers[:, Field.CAPACITY] == 0), Field.START] = 0


def _held_by(heap: Heap, headers: Array) -> list[Array]:
    """The handles in the rows of some objects."""
    found = []
    for number, (pool, width, handles) in enumerate(heap.record.tenants):
        if handles:
            own = headers[headers[:, Field.TENANT] == number]
            counts = np.maximum(own[:, Field.LENGTH], own[:, Field.ROWS])
            firsts = own[:, Field.START] - (counts.cumsum() - counts) * width
            rows = firsts.repeat(counts) + np.arange(counts.sum()) * width
            found += [heap.array(pool)[rows + column] for column in handles]
    return found


def _compact(data: Array, headers: Array, rows: Array) -> int:
    """Move the blocks of some headers together, in their order. Gives where they end."""
    rows = rows[np.argsort(headers[rows, Field.START])]
    starts, sizes = headers[rows, Field.START], headers[rows, Field.CAPACITY]
    headers[rows, Field.START] = places = sizes.cumsum() - sizes
    moves = starts != places
    if sizes[moves].sum() > _LONG * moves.sum():
        for place, start, size in np.stack([places, starts, sizes], 1)[moves].tolist():
            data[place : place + size] = data[start : start + size]
    elif moves.any():
        first, starts, sizes = places[moves][0], starts[moves], sizes[moves]
        gaps = starts - np.append(first, (starts + sizes)[:-1])
        is_kept = np.tile([False, True], len(sizes)).repeat(np.stack([gaps, sizes], 1).ravel())
        data[first : first + sizes.sum()] = data[first : first + len(is_kept)][is_kept]
        return int(first + sizes.sum())
    return int(sizes.sum())
