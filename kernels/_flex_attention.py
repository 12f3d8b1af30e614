"""Attention whose scores and mask are functions of the batch, the head, the query and the key."""

from collections.abc import Callable
from typing import Any

import numpy as np

import loopcast as lc
from loopcast.kernels._attention import attend
from loopcast.kernels._common import Array, working_dtype
from loopcast.kernels._visibility import Batch, kept_blocks


@lc.jit
def scored_attention(
    q: Array,
    k: Array,
    v: Array,
    scale: float,
    change: Callable[..., Array],
    keeps: Callable[..., Array],
    varies: tuple[bool, ...],
) -> tuple[Array, Array, Array]:
    """Gives the result, and each row's log-sum-exp and highest score. A hidden row gives zeros.

    `change` takes a tile of scores and `keeps` its shape, and then each takes the four coordinates.
    `varies` says which of those `keeps` reads.
    """
    dtype = working_dtype(q)
    out: Array = np.empty((*q.shape[:-1], v.shape[-1]), q.dtype)
    lse: Array = np.empty(q.shape[:-1], dtype)
    tops: Array = np.empty(q.shape[:-1], dtype)

    def kept(batch: Batch, m: slice, n: slice) -> Array:
        return keeps(lc.zeros((m, n), bool).shape, *_coordinates(batch, m, n))

    def adjust(scores: Array, batch: Batch, m: slice, n: slice) -> Array:
        changed = change(scores * scale, *_coordinates(batch, m, n))
        return np.where(kept(batch, m, n), changed, -np.inf)

    def finish(batch: Batch, m: slice, acc: Array, top: Array, total: Array) -> None:
        out[*batch, m, :] = acc / np.where(total == 0, 1, total)[:, None]
        lse[*batch, m] = top + np.log(total)
        tops[*batch, m] = np.where(total == 0, -np.inf, top)

    batches = tuple([n if varies[d] else 1 for d, n in enumerate(q.shape[:2])])
    visible = kept_blocks(q, k, kept, batches) if varies[3] else None
    attend(q, k, v, dtype, adjust, finish, False, visible)
    return out, lse, tops


def _coordinates(batch: Batch, m: slice, n: slice) -> tuple[Any, ...]:
    rows = np.arange(m.start, m.stop, dtype=np.int32)
    return *batch, rows[:, None], np.arange(n.start, n.stop, dtype=np.int32)
