"""Attention with all that a training framework puts around its softmax.

The scores are `where(keep, q @ k.mT * scale + bias, fill)`. A row's highest score and the logarithm
of its total are kept apart, because their sum would lose the total where the scores are -1e9.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import loopcast as lc
from loopcast.kernels._attention import (
    attend,
    expected_slopes,
    gradients,
    masked,
    repeated_heads,
    whole_tile,
)
from loopcast.kernels._common import Array, working_dtype
from loopcast.kernels._online_softmax import narrowed
from loopcast.kernels._visibility import Batch, varying_batches, visible_blocks


class Weighting(NamedTuple):
    """How scores become weights. `bias` and `keep` have the shape of the scores, or are None."""

    scale: float
    bias: Array
    keep: Array
    fill: float
    causal: bool
    # The share of weights that are dropped. With no seed, none is.
    dropout: float
    seed: Array
    # Whether a row of -inf gives zeros, and not the NaN of the formula.
    is_safe: bool


@lc.jit
def tiled_attention(
    q: Array, k: Array, v: Array, how: Weighting, out: Array
) -> tuple[Array, Array]:
    """Fills `out`. Gives each row's highest score, and the logarithm of its total."""
    dtype = working_dtype(q)
    tops: Array = np.empty(q.shape[:-1], dtype)
    log_totals: Array = np.empty(q.shape[:-1], dtype)

    def adjust(scores: Array, batch: Batch, m: slice, n: slice) -> Array:
        return adjusted(scores, how, batch, m, n)

    def drop(weights: Array, batch: Batch, m: slice, n: slice) -> Array:
        return dropped(weights, how, q, k, batch, m, n)

    def finish(batch: Batch, m: slice, acc: Array, top: Array, total: Array) -> None:
        divisor = np.where(total == 0, 1, total) if how.is_safe else total
        out[*batch, m, :] = acc / divisor[:, None]
        tops[*batch, m] = np.where(top == -np.inf, 0, top)
        log_totals[*batch, m] = np.log(divisor)

    attend(q, k, v, dtype, adjust, finish, how.causal, visible_under(how, q, k), drop)
    return tops, log_totals


def whole_attention(
    q: Array, k: Array, v: Array, how: Weighting, out: Array
) -> tuple[Array, Array]:
    """The same without tiles or dropout, for a few queries."""
    k, v = repeated_heads(k, q), repeated_heads(v, q)
    scores = adjusted(lc.dot(q, k.mT), how, (...,), *whole_tile(q, k))
    top = scores.max(-1)
    top = np.where(top == -np.inf, 0, top)
    weights = np.exp(scores - top[..., None])
    total = weights.sum(-1)
    divisor = np.where(total == 0, 1, total) if how.is_safe else total
    out[...] = lc.dot(narrowed(weights, v), v) / divisor[..., None]
    return top, np.log(divisor)


@lc.jit
def attention_gradients(
    grad: Array,
    operands: tuple[Array, Array, Array],
    results: tuple[Array, Array, Array],
    how: Weighting,
    grad_bias: Array,
) -> tuple[Array, Array, Array]:
    """The gradients of `q`, `k` and `v`. `grad_bias`, unless None, gets that of each score."""
    q, k, v = operands
    out, tops, log_totals = results
    expected = expected_slopes(grad, out)

    def tile(batch: Batch, shared: Batch, m: slice, n: slice) -> tuple[Array, Array]:
        scores = adjusted(lc.dot(q[*batch, m, :], k[*shared, n, :].T), how, batch, m, n)
        weights = np.exp(scores - tops[*batch, m, None] - log_totals[*batch, m, None])
        kept = dropped(weights, how, q, k, batch, m, n)
        slopes = lc.dot(grad[*batch, m, :], v[*shared, n, :].T)
        grad_scores = kept * slopes - weights * expected[*batch, m, None]
        if how.keep is not None:
            grad_scores = np.where(how.keep[*batch, m, n], grad_scores, 0)
        return kept, grad_scores

    return gradients(
        grad, q, k, v, tile, how.scale, how.causal, visible_under(how, q, k), grad_bias
    )


def visible_under(how: Weighting, q: Array, k: Array) -> Array:
    def adjust(scores: Array, batch: Batch, m: slice, n: slice) -> Array:
        return adjusted(scores, how, batch, m, n)

    return visible_blocks(q, k, adjust, varying_batches(q, how.bias, how.keep))


def adjusted(products: Array, how: Weighting, batch: Any, m: slice, n: slice) -> Array:
    scores = products * how.scale
    if how.bias is not None:
        scores = scores + how.bias[*batch, m, n].astype(scores.dtype)
    if how.keep is not None:
        scores = np.where(how.keep[*batch, m, n], scores, how.fill)
    return masked(scores, None, how.causal, batch, m, n)


def dropped(
    weights: Array, how: Weighting, q: Array, k: Array, batch: Batch, m: slice, n: slice
) -> Array:
    if how.seed is None:
        return weights
    head = 0
    for place, size in tuple(zip(batch, q.shape[:-2], strict=True)):
        head = head * size + place
    rows = head * q.shape[-2] + np.arange(m.start, m.stop)
    counters = rows[:, None] * k.shape[-2] + np.arange(n.start, n.stop)
    return weights * survival(how.seed, counters, how.dropout, weights.dtype)


def survival(seed: Array, counters: Array, dropout: float, dtype: np.dtype[Any]) -> Array:
    """What dropout multiplies each element by."""
    gain = dtype.type(1 / (1 - dropout) if dropout < 1 else 0)
    return np.where(lc.random(seed, counters, np.float32) >= dropout, gain, 0)
