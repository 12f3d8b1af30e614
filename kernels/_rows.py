"""Kernels that work along the last dimension, one row at a time. 16-bit rows widen to float32."""

from __future__ import annotations

import numpy as np

import loopcast as lc
from loopcast.codegen.errors import InvalidValueError
from loopcast.kernels._common import (
    Array,
    require,
    require_integers,
    require_vectors,
    working_dtype,
)


@lc.jit
def softmax(x: Array) -> Array:
    out = empty_rows(x)
    for row in lc.parallel(x.shape[:-1]):
        scores = x[row].astype(working_dtype(x))
        weights = np.exp(scores - scores.max(initial=-np.inf))
        out[row] = weights * (1 / weights.sum())
    return out


@lc.jit
def layer_norm(x: Array, weight: Array = None, bias: Array = None, eps: float = 1e-5) -> Array:
    out = empty_rows(x, weight, bias)
    for row in lc.parallel(x.shape[:-1]):
        values = x[row].astype(working_dtype(x))
        centred = values - mean(values)
        normal = centred * (1 / np.sqrt(mean(centred * centred) + eps))
        out[row] = affine(normal, weight, bias)
    return out


@lc.jit
def rms_norm(x: Array, weight: Array = None, eps: float = 1e-6) -> Array:
    out = empty_rows(x, weight)
    for row in lc.parallel(x.shape[:-1]):
        values = x[row].astype(working_dtype(x))
        out[row] = affine(values * (1 / np.sqrt(mean(values * values) + eps)), weight, None)
    return out


def empty_rows(x: Array, *vectors: Array) -> Array:
    """Room for the result, once the arguments have been checked."""
    working_dtype(x)
    require(x.ndim > 0, "x needs at least one dimension", x)
    require_vectors(x.shape[-1], "weight and bias need a number for each column", x, *vectors)
    return np.empty(x.shape, x.dtype)


def mean(row: Array) -> Array:
    """The mean of a row. Unlike NumPy's, it does not warn of an empty one."""
    return row.sum() / row.size


def affine(x: Array, weight: Array, bias: Array) -> Array:
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


@lc.jit
def cross_entropy(
    logits: Array, labels: Array, reduction: str = "mean", ignore_index: int = -100
) -> Array:
    """`-log(softmax(logits))` at each row's label, and then their "mean", their "sum" or "none".

    A row whose label is `ignore_index` has a loss of 0, and does not count towards the mean.
    """
    require_integers("the labels", labels)
    require(logits.ndim > 0 and logits.shape[-1] > 0, "logits need at least one class", logits)
    require(labels.shape == logits.shape[:-1], "each row of logits needs one label", logits, labels)
    losses = np.empty(labels.shape, working_dtype(logits))
    for row in lc.parallel(labels.shape):
        if labels[row] == ignore_index:
            losses[row] = 0
        else:
            scores = logits[row].astype(losses.dtype)
            top = scores.max()
            losses[row] = np.log(np.exp(scores - top).sum()) + (top - logits[*row, labels[row]])
    return reduced(losses, labels != ignore_index, reduction)


def reduced(losses: Array, is_counted: Array, reduction: str) -> Array:
    if reduction not in ("mean", "sum", "none"):
        raise InvalidValueError(f"unknown reduction {reduction!r}; use mean, sum or none")
    if reduction == "mean":
        return losses.sum() / is_counted.sum().astype(losses.dtype)
    return losses.sum() if reduction == "sum" else losses
