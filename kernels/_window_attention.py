"""Attention in which each query sees only the latest keys."""

from typing import Any

import numpy as np

import loopcast as lc
from loopcast.codegen.errors import InvalidValueError
from loopcast.kernels._attention import (
    check_arguments,
    expected_slopes,
    gradients,
    repeated_heads,
    scale_of,
    score_gradients,
    shared_head,
    whole_tile,
)
from loopcast.kernels._common import Array, require, working_dtype
from loopcast.kernels._online_softmax import add_keys, no_keys
from loopcast.kernels._visibility import Batch


@lc.jit
def window_attention(
    q: Array, k: Array, v: Array, window: int, *, scale: float | None = None
) -> Array:
    """Like causal `attention`, but query `i` sees only keys `i - window + 1` to `i`."""
    check_arguments(q, k, v, None)
    require(q.shape[-2] == k.shape[-2], "q and k need the same length", q, k)
    if window < 1:
        raise InvalidValueError(f"the window must hold at least one key, not {window}")
    return _window_attention(q, k, v, scale_of(q, scale), min(window, q.shape[-2]))


def _attend(q: Array, k: Array, v: Array, factor: float, window: int, lse: Array = None) -> Array:
    out = np.empty((*q.shape[:-1], v.shape[-1]), q.dtype)
    for batch in lc.parallel(q.shape[:-2]):
        shared = shared_head(batch, q, k)
        for m in lc.tiles(q.shape[-2]):
            query, sums = q[*batch, m].copy(), no_keys(m, v.shape[-1], working_dtype(q))
            # Only the keys that some query of this tile sees.
            for n in lc.tiles(range(max(m.start - window + 1, 0), m.stop)):
                scores = _windowed(lc.dot(query, k[*shared, n].T) * factor, window, m, n)
                sums = add_keys(sums, scores, v[*shared, n])
            out[*batch, m] = sums[2] / sums[1][:, None]
            if lse is not None:
                lse[*batch, m] = sums[0] + np.log(sums[1])
    return out


def _windowed(scores: Array, window: int, m: slice, n: slice) -> Array:
    rows = np.arange(m.start, m.stop, dtype=np.int32)
    age = rows[:, None] - np.arange(n.start, n.stop, dtype=np.int32)
    return np.where((age >= 0) & (age < window), scores, -np.inf)


def _forward(q: Array, k: Array, v: Array, factor: float, window: int, _: None) -> Any:
    lse = np.empty(q.shape[:-1], working_dtype(q))
    out = _attend(q, k, v, factor, window, lse)
    return out, (q, k, v, factor, out, lse)


def _backward(window: int, _: None, residuals: Any, grad: Array) -> tuple[Array, ...]:
    q, k, v, factor, out, lse = residuals
    expected = expected_slopes(grad, out)

    def tile(batch: Batch, shared: Batch, m: slice, n: slice) -> tuple[Array, Array]:
        scores = _windowed(lc.dot(q[*batch, m], k[*shared, n].T) * factor, window, m, n)
        weights = np.exp(scores - lse[*batch, m, None]).astype(lse.dtype)
        slopes = lc.dot(grad[*batch, m], v[*shared, n].T) - expected[*batch, m, None]
        return weights, weights * slopes

    found = gradients(grad, q, k, v, tile, factor, True, None, window=window)
    # This stores the scores, but is computed only for a scale that needs a gradient.
    products = lc.dot(q, repeated_heads(k, q).mT)
    scores = _windowed(products * factor, window, *whole_tile(q, k))
    return *found, (score_gradients(grad, q, v, scores, expected) * products).sum()


_window_attention = lc.custom_vjp(_attend, nondiff_argnums=(4, 5))
_window_attention.defvjp(_forward, _backward)
