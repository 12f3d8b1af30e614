"""Attention in which each query sees only the latest keys."""

import math

import numpy as np

import loopcast as lc
from loopcast.codegen.errors import InvalidValueError
from loopcast.kernels._attention import check_arguments, shared_head
from loopcast.kernels._common import (
    Array,
    require,
    working_dtype,
)
from loopcast.kernels._online_softmax import add_keys, no_keys


@lc.jit
def window_attention(
    q: Array, k: Array, v: Array, window: int, *, scale: float | None = None
) -> Array:
    """Like causal `attention`, but query `i` sees only keys `i - window + 1` to `i`."""
    check_arguments(q, k, v, None)
    require(q.shape[-2] == k.shape[-2], "q and k need the same length", q, k)
    if window < 1:
        raise InvalidValueError(f"the window must hold at least one key, not {window}")
    factor = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    window, out = min(window, q.shape[-2]), np.empty((*q.shape[:-1], v.shape[-1]), q.dtype)
    for batch in lc.parallel(q.shape[:-2]):
        shared = shared_head(batch, q, k)
        for m in lc.tiles(q.shape[-2]):
            query, rows = q[*batch, m].copy(), np.arange(m.start, m.stop, dtype=np.int32)
            sums = no_keys(m, v.shape[-1], working_dtype(q))
            # Only the keys that some query of this tile sees.
            for n in lc.tiles(range(max(m.start - window + 1, 0), m.stop)):
                age = rows[:, None] - np.arange(n.start, n.stop, dtype=np.int32)
                scores = lc.dot(query, k[*shared, n].T) * factor
                scores = np.where((age >= 0) & (age < window), scores, -np.inf)
                sums = add_keys(sums, scores, v[*shared, n])
            out[*batch, m] = sums[2] / sums[1][:, None]
    return out
