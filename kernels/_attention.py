"""Flash attention: the scores are made one tile at a time, and never stored.

`q` is `[..., heads, queries, depth]`, `k` is `[..., heads, keys, depth]` and `v` is
`[..., heads, keys, features]`. `k` and `v` may have fewer heads, each shared by a group of `q`'s.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import loopcast as lc
from loopcast.codegen.errors import InvalidTypeError
from loopcast.kernels._common import Array, require, working_dtype

Batch = tuple[int, ...]
# Takes a tile, its batch, its queries and its keys.
TileStep = Callable[[Array, Batch, slice, slice], Array]


@lc.jit
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    return_lse: bool = False,
) -> Any:
    """`softmax(q @ k.mT * scale + mask) @ v`.

    A boolean mask is true where a key takes part. With `causal`, query `i` sees keys 0 to `i`.
    `scale` is `1 / sqrt(depth)` by default. With `return_lse`, each row's log-sum-exp comes too.
    """
    check_arguments(q, k, v, mask)
    factor = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    masks = None if mask is None else np.broadcast_to(mask, (*q.shape[:-1], k.shape[-2]))

    def adjust(scores: Array, batch: Batch, m: slice, n: slice) -> Array:
        return masked(scores * factor, masks, causal, batch, m, n)

    out: Array = np.empty((*q.shape[:-1], v.shape[-1]), q.dtype)
    lse: Array = np.empty(q.shape[:-1], working_dtype(q)) if return_lse else None

    def finish(batch: Batch, m: slice, acc: Array, top: Array, total: Array) -> None:
        out[*batch, m, :] = acc / total[:, None] if k.shape[-2] > 0 else 0
        if lse is not None:
            lse[*batch, m] = top + np.log(total)

    attend(q, k, v, working_dtype(q), adjust, finish, causal)
    return (out, lse) if return_lse else out


def attend(
    q: Array,
    k: Array,
    v: Array,
    dtype: np.dtype[Any],
    adjust: TileStep,
    finish: Callable[[Batch, slice, Array, Array, Array], None],
    causal: bool,
    drop: TileStep | None = None,
) -> None:
    """Every kind of attention. `adjust` changes the scores, and `drop` the weights."""
    queries, keys = q.shape[-2], k.shape[-2]
    for batch in lc.parallel(q.shape[:-2]):
        shared = shared_head(batch, q, k)
        for m in lc.tiles(queries):
            query = q[*batch, m, :].copy()
            # For each query: the highest score so far, and the sums of weights relative to it.
            top = lc.zeros(m, dtype) - np.inf
            total = lc.zeros(m, dtype)
            acc = lc.zeros((m, v.shape[-1]), dtype)
            for n in lc.tiles(min(m.stop, keys) if causal else keys):
                scores = adjust(lc.dot(query, k[*shared, n, :].T), batch, m, n).astype(dtype)
                new_top = np.maximum(top, scores.max(1))
                # A row that is all masked so far must not subtract one infinity from another.
                base = np.where(new_top == -np.inf, 0, new_top)
                weights = np.exp(scores - base[:, None])
                decay = np.exp(top - base)
                total = total * decay + weights.sum(1)
                kept = weights if drop is None else drop(weights, batch, m, n)
                acc = acc * decay[:, None] + lc.dot(narrowed(kept, v), v[*shared, n, :])
                top = new_top
            finish(batch, m, acc, top, total)


@lc.jit
def attention_backward(
    grad: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    mask: Array = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> tuple[Array, Array, Array]:
    """The gradients of `q`, `k` and `v`, from that of `out`. `out` and `lse` are `attention`'s."""
    check_arguments(q, k, v, mask)
    shape = (*q.shape[:-1], v.shape[-1])
    require(
        grad.shape == out.shape == shape and lse.shape == shape[:-1],
        "grad, out and lse must be the forward pass's",
        grad,
        out,
        lse,
    )
    keys, dtype = k.shape[-2], working_dtype(q)
    factor = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    masks = None if mask is None else np.broadcast_to(mask, (*q.shape[:-1], keys))
    expected = (grad.astype(dtype) * out.astype(dtype)).sum(-1)

    def weigh(batch: Batch, shared: Batch, m: slice, n: slice) -> Array:
        scores = lc.dot(q[*batch, m, :], k[*shared, n, :].T) * factor
        scores = masked(scores, masks, causal, batch, m, n).astype(dtype)
        return np.exp(scores - lse[*batch, m, None]).astype(dtype)

    # Where a mask adds -1e9 to a whole row, its log-sum-exp has lost the total to rounding.
    totals = None if mask is None or mask.dtype == bool else row_totals(q, k, weigh, causal)

    def tile(batch: Batch, shared: Batch, m: slice, n: slice) -> tuple[Array, Array]:
        """The weights, made again from the log-sum-exp, and the gradient of the scores."""
        weights = weigh(batch, shared, m, n)
        if totals is not None:
            weights = weights * (1 / totals[*batch, m, None])
        slopes = lc.dot(grad[*batch, m, :], v[*shared, n, :].T) - expected[*batch, m, None]
        return weights, (weights * slopes).astype(dtype)

    return gradients(grad, q, k, v, tile, factor, causal)


def row_totals(
    q: Array, k: Array, weigh: Callable[[Batch, Batch, slice, slice], Array], causal: bool
) -> Array:
    keys, totals = k.shape[-2], np.empty(q.shape[:-1], working_dtype(q))
    for batch in lc.parallel(q.shape[:-2]):
        for m in lc.tiles(q.shape[-2]):
            total = lc.zeros(m, totals.dtype)
            for n in lc.tiles(min(m.stop, keys) if causal else keys):
                total += weigh(batch, shared_head(batch, q, k), m, n).sum(1)
            totals[*batch, m] = total
    return totals


def gradients(
    grad: Array,
    q: Array,
    k: Array,
    v: Array,
    tile: Callable[[Batch, Batch, slice, slice], tuple[Array, Array]],
    factor: float,
    causal: bool,
    grad_bias: Array = None,
) -> tuple[Array, Array, Array]:
    """The gradients of `q`, `k` and `v`. `tile` gives the weights, and the scores' gradient."""
    queries, keys, dtype = q.shape[-2], k.shape[-2], working_dtype(q)
    # Two passes, so that each gradient is summed by one iteration and needs no atomics.
    grad_q = np.empty(q.shape, q.dtype)
    for batch in lc.parallel(q.shape[:-2]):
        shared = shared_head(batch, q, k)
        for m in lc.tiles(queries):
            acc = lc.zeros((m, q.shape[-1]), dtype)
            for n in lc.tiles(min(m.stop, keys) if causal else keys):
                grad_scores = tile(batch, shared, m, n)[1]
                if grad_bias is not None:
                    grad_bias[*batch, m, n] = grad_scores
                acc += lc.dot(narrowed(grad_scores, q), k[*shared, n, :])
            grad_q[*batch, m, :] = acc * factor

    grad_k, grad_v = np.empty(k.shape, k.dtype), np.empty(v.shape, v.dtype)
    group = group_size(q, k)
    for shared in lc.parallel(k.shape[:-2]):
        for n in lc.tiles(keys):
            acc_k = lc.zeros((n, k.shape[-1]), dtype)
            acc_v = lc.zeros((n, v.shape[-1]), dtype)
            for member in range(group):
                batch = (*shared[:-1], shared[-1] * group + member) if shared else ()
                for m in lc.tiles(range(n.start if causal else 0, queries)):
                    weights, grad_scores = tile(batch, shared, m, n)
                    acc_v += lc.dot(narrowed(weights, q).T, grad[*batch, m, :])
                    acc_k += lc.dot(narrowed(grad_scores, q).T, q[*batch, m, :])
            grad_k[*shared, n, :] = acc_k * factor
            grad_v[*shared, n, :] = acc_v
    return grad_q, grad_k, grad_v


def masked(scores: Array, masks: Array, causal: bool, batch: Batch, m: slice, n: slice) -> Array:
    if masks is not None:
        mask = masks[*batch, m, n]
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        rows = np.arange(m.start, m.stop, dtype=np.int32)
        columns = np.arange(n.start, n.stop, dtype=np.int32)
        scores = np.where(rows[:, None] >= columns, scores, -np.inf)
    return scores


def group_size(q: Array, k: Array) -> Any:
    """How many of `q`'s heads share one of `k`'s."""
    return q.shape[-3] // k.shape[-3] if q.ndim > 2 and k.shape[-3] > 0 else 1


def shared_head(batch: Batch, q: Array, k: Array) -> Batch:
    return (*batch[:-1], batch[-1] // group_size(q, k)) if batch else ()


def narrowed(x: Array, like: Array) -> Array:
    """Cast to a 16-bit dtype of `like`: matrix instructions want both operands in 16 bits."""
    return x.astype(like.dtype) if like.dtype.itemsize == 2 else x


def check_arguments(q: Array, k: Array, v: Array, mask: Array) -> None:
    working_dtype(q)
    if not q.dtype == k.dtype == v.dtype:
        given = f"{q.dtype}, {k.dtype} and {v.dtype}"
        raise InvalidTypeError(f"q, k and v need one dtype, not {given}; convert them with astype")
    # Ones and zeros would be added to the scores, and mask nothing.
    if mask is not None and mask.dtype.kind in "iu":
        raise InvalidTypeError(f"a mask holds bools or floats, not {mask.dtype}; use astype(bool)")
    require(q.ndim == k.ndim == v.ndim > 1, "q, k and v need the same rank, of at least 2", q, k, v)
    require(q.shape[-1] == k.shape[-1], "q and k need the same depth", q, k)
    require(k.shape[:-1] == v.shape[:-1], "k and v need the same heads and keys", k, v)
    require(q.shape[-1] > 0, "q and k need a depth of at least 1", q, k)
    require(q.shape[:-3] == k.shape[:-3], "q and k need the same batch dimensions", q, k)
    is_grouped = q.ndim == 2 or group_size(q, k) * k.shape[-3] == q.shape[-3]
    require(is_grouped, "k's heads must divide q's", q, k)
