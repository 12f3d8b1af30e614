"""`softmax(scores) @ values`, from one tile of keys after another."""

from collections.abc import Callable
from typing import Any

import numpy as np

import loopcast as lc
from loopcast.kernels._common import Array

# For each query: the highest score so far, and relative to that the sum of the weights, and the
# weighted sum of the values.
Sums = tuple[Array, Array, Array]


def no_keys(queries: Any, features: int, dtype: np.dtype[Any]) -> Sums:
    """`queries` is a tile or a count."""
    top = lc.full(queries, -np.inf, dtype)
    return top, lc.zeros(queries, dtype), lc.zeros((queries, features), dtype)


def add_keys(
    sums: Sums, scores: Array, values: Array, drop: Callable[[Array], Array] | None = None
) -> Sums:
    """`drop` changes the weights of the values, but not their total."""
    top, total, acc = sums
    scores = scores.astype(top.dtype)
    new_top = np.maximum(top, scores.max(1))
    # A row that is all masked so far must not subtract one infinity from another.
    base = np.where(new_top == -np.inf, 0, new_top)
    weights = np.exp(scores - base[:, None])
    decay = np.exp(top - base)
    total = total * decay + weights.sum(1)
    kept = weights if drop is None else drop(weights)
    return new_top, total, acc * decay[:, None] + lc.dot(narrowed(kept, values), values)


def narrowed(x: Array, like: Array) -> Array:
    """Cast to a 16-bit dtype of `like`: matrix instructions want both operands in 16 bits."""
    return x.astype(like.dtype) if like.dtype.itemsize == 2 else x
