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
from loopcast.kernels._common import Array, require, require_one_dtype, working_dtype
from loopcast.kernels._online_softmax import Sums, add_keys, narrowed, no_keys
from loopcast.kernels._visibility import (
    Batch,
    TileStep,
    fold_visible,
    varying_batches,
    visible_blocks,
)

Pair = tuple[Array, Array]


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
    out, lse = _attention(q, k, v, mask, scale_of(q, scale), causal, return_lse)
    return (out, lse) if return_lse else out


def scale_of(q: Array, scale: float | None) -> float:
    return 1 / math.sqrt(q.shape[-1]) if scale is None else scale


def _flash(
    q: Array, k: Array, v: Array, mask: Array, factor: float, causal: bool, return_lse: bool
) -> Pair:
    masks = None if mask is None else np.broadcast_to(mask, (*q.shape[:-1], k.shape[-2]))

    def adjust(scores: Array, batch: Batch, m: slice, n: slice) -> Array:
        return masked(scores * factor, masks, causal, batch, m, n)

    out: Array = np.empty((*q.shape[:-1], v.shape[-1]), q.dtype)
    lse: Array = np.empty(q.shape[:-1], working_dtype(q)) if return_lse else None

    def finish(batch: Batch, m: slice, acc: Array, top: Array, total: Array) -> None:
        out[*batch, m, :] = acc / total[:, None] if k.shape[-2] > 0 else 0
        if lse is not None:
            lse[*batch, m] = top + np.log(total)

    visible = visible_blocks(q, k, adjust, varying_batches(q, masks))
    attend(q, k, v, working_dtype(q), adjust, finish, causal, visible)
    return out, lse


def _forward(
    q: Array, k: Array, v: Array, mask: Array, factor: float, causal: bool, return_lse: bool
) -> Any:
    out, lse = _flash(q, k, v, mask, factor, causal, True)
    return (out, lse if return_lse else None), (q, k, v, mask, factor, out, lse)


def _backward(causal: bool, return_lse: bool, residuals: Any, grads: Pair) -> tuple[Array, ...]:
    (q, k, v, mask, factor, out, lse), grad = residuals, grads[0]
    expected = expected_slopes(grad, out)
    expected = expected - grads[1] if return_lse else expected
    found = _flash_backward(grad, q, k, v, expected, lse, mask, causal, factor)
    # These store the scores, but are computed only for a mask or a scale that needs a gradient.
    products = lc.dot(q, repeated_heads(k, q).mT)
    scores = masked(products * factor, None, causal, (), *whole_tile(q, k))
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    grad_scores = score_gradients(grad, q, v, scores, expected)
    grad_mask = None if mask is None else summed_to(grad_scores, mask.shape)
    return *found, grad_mask, (grad_scores * products).sum()


_attention = lc.custom_vjp(_flash, nondiff_argnums=(5, 6))
_attention.defvjp(_forward, _backward)


def expected_slopes(grad: Array, out: Array) -> Array:
    """For each query, the gradient of its weights, averaged by those weights."""
    return (grad.astype(working_dtype(out)) * out.astype(working_dtype(out))).sum(-1)


def score_gradients(grad: Array, q: Array, v: Array, scores: Array, expected: Array) -> Array:
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    slopes = lc.dot(grad, repeated_heads(v, q).mT) - expected[..., None]
    return weights / weights.sum(-1, keepdims=True) * slopes


def summed_to(x: Array, shape: tuple[int, ...]) -> Array:
    """Undo a broadcast."""
    total = x.sum(tuple(range(x.ndim - len(shape))))
    return total.sum(tuple([d for d, size in enumerate(shape) if size == 1]), keepdims=True)


def whole_tile(q: Array, k: Array) -> tuple[slice, slice]:
    return slice(0, q.shape[-2]), slice(0, k.shape[-2])


def repeated_heads(x: Array, q: Array) -> Array:
    if q.ndim == 2:
        return x
    shape = (*x.shape[:-2], group_size(q, x), *x.shape[-2:])
    return np.broadcast_to(x[..., None, :, :], shape).reshape(*q.shape[:-2], *x.shape[-2:])


def attend(
    q: Array,
    k: Array,
    v: Array,
    dtype: np.dtype[Any],
    adjust: TileStep,
    finish: Callable[[Batch, slice, Array, Array, Array], None],
    causal: bool,
    visible: Array,
    drop: TileStep | None = None,
) -> None:
    """Every kind of attention. `adjust` changes the scores, and `drop` the weights."""
    keys = k.shape[-2]

    def attend_rows(batch: Batch, m: slice) -> None:
        shared, query = shared_head(batch, q, k), q[*batch, m, :].copy()

        def add_tile(sums: Sums, n: slice) -> Sums:
            scores = adjust(lc.dot(query, k[*shared, n, :].T), batch, m, n)
            dropping = None if drop is None else lambda weights: drop(weights, batch, m, n)
            return add_keys(sums, scores, v[*shared, n, :], dropping)

        span, seen = (0, min(m.stop, keys) if causal else keys), of_batch(visible, batch)
        top, total, acc = fold_visible(add_tile, no_keys(m, v.shape[-1], dtype), span, seen, m)
        finish(batch, m, acc, top, total)

    for batch in lc.parallel(q.shape[:-2]):
        for m in lc.tiles(q.shape[-2]):
            attend_rows(batch, m)


def of_batch(visible: Array, batch: Batch) -> Array:
    return None if visible is None else visible[batch]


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
    expected = expected_slopes(grad, out)
    return _flash_backward(grad, q, k, v, expected, lse, mask, causal, scale_of(q, scale))


def _flash_backward(
    grad: Array,
    q: Array,
    k: Array,
    v: Array,
    expected: Array,
    lse: Array,
    mask: Array,
    causal: bool,
    factor: float,
) -> tuple[Array, Array, Array]:
    dtype = working_dtype(q)
    masks = None if mask is None else np.broadcast_to(mask, (*q.shape[:-1], k.shape[-2]))

    def adjust(scores: Array, batch: Batch, m: slice, n: slice) -> Array:
        return masked(scores * factor, masks, causal, batch, m, n)

    def weigh(batch: Batch, shared: Batch, m: slice, n: slice) -> Array:
        scores = adjust(lc.dot(q[*batch, m, :], k[*shared, n, :].T), batch, m, n).astype(dtype)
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

    visible = visible_blocks(q, k, adjust, varying_batches(q, masks))
    return gradients(grad, q, k, v, tile, factor, causal, visible)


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
    visible: Array,
    grad_bias: Array = None,
    window: int | None = None,
) -> tuple[Array, Array, Array]:
    """The gradients of `q`, `k` and `v`. `tile` gives the weights, and the scores' gradient."""
    queries, keys, dtype = q.shape[-2], k.shape[-2], working_dtype(q)
    group = group_size(q, k)

    def of_queries(batch: Batch, m: slice) -> Array:
        shared = shared_head(batch, q, k)

        def add_tile(acc: Array, n: slice) -> Array:
            grad_scores = tile(batch, shared, m, n)[1]
            if grad_bias is not None:
                grad_bias[*batch, m, n] = grad_scores
            return acc + lc.dot(narrowed(grad_scores, q), k[*shared, n, :])

        first = 0 if window is None else max(m.start - window + 1, 0)
        span, seen = (first, min(m.stop, keys) if causal else keys), of_batch(visible, batch)
        return fold_visible(add_tile, lc.zeros((m, q.shape[-1]), dtype), span, seen, m)

    def of_keys(sums: Pair, batch: Batch, shared: Batch, n: slice) -> Pair:
        def add_tile(so_far: Pair, m: slice) -> Pair:
            weights, grad_scores = tile(batch, shared, m, n)
            acc_v = so_far[1] + lc.dot(narrowed(weights, q).T, grad[*batch, m, :])
            return so_far[0] + lc.dot(narrowed(grad_scores, q).T, q[*batch, m, :]), acc_v

        seen = None if visible is None else visible[batch].T
        stop = queries if window is None else min(n.stop + window - 1, queries)
        return fold_visible(add_tile, sums, (n.start if causal else 0, stop), seen, n)

    # Two passes, so that each gradient is summed by one iteration and needs no atomics.
    grad_q = np.empty(q.shape, q.dtype)
    for batch in lc.parallel(q.shape[:-2]):
        for m in lc.tiles(queries):
            grad_q[*batch, m, :] = of_queries(batch, m) * factor

    grad_k, grad_v = np.empty(k.shape, k.dtype), np.empty(v.shape, v.dtype)
    for shared in lc.parallel(k.shape[:-2]):
        for n in lc.tiles(keys):
            sums = lc.zeros((n, k.shape[-1]), dtype), lc.zeros((n, v.shape[-1]), dtype)
            # A short `range` would be unrolled, and its copies would not fit a GPU's registers.
            for member in lc.tiles(group, size=1):
                batch = (*shared[:-1], shared[-1] * group + member.start) if shared else ()
                sums = of_keys(sums, batch, shared, n)
            grad_k[*shared, n, :] = sums[0] * factor
            grad_v[*shared, n, :] = sums[1]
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


def check_arguments(q: Array, k: Array, v: Array, mask: Array) -> None:
    working_dtype(q)
    require_one_dtype("q, k and v", q, k, v)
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
