"""Kernels that work along the last dimension, one row at a time. 16-bit rows widen to float32."""

from __future__ import annotations

import numpy as np

import loopcast as lc
from loopcast.codegen.errors import InvalidValueError
from loopcast.kernels._common import Array, require, working_dtype


@lc.kernel
def softmax(x: Array) -> Array:
    out = np.empty(x.shape, x.dtype)
    for row in lc.parallel(x.shape[:-1]):
        scores = x[row].astype(working_dtype(x))
        weights = np.exp(scores - scores.max())
        out[row] = weights * (1 / weights.sum())
    return out


@lc.kernel
def layer_norm(x: Array, weight: Array = None, bias: Array = None, eps: float = 1e-5) -> Array:
    out = np.empty(x.shape, x.dtype)
    for row in lc.parallel(x.shape[:-1]):
        values = x[row].astype(working_dtype(x))
        centred = values - values.mean()
        normal = centred * (1 / np.sqrt((centred * centred).mean() + eps))
        out[row] = affine(normal, weight, bias)
    return out


@lc.kernel
def rms_norm(x: Array, weight: Array = None, eps: float = 1e-6) -> Array:
    out = np.empty(x.shape, x.dtype)
    for row in lc.parallel(x.shape[:-1]):
        values = x[row].astype(working_dtype(x))
        out[row] = affine(values * (1 / np.sqrt((values * values).mean() + eps)), weight, None)
    return out


def affine(x: Array, weight: Array, bias: Array) -> Array:
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


@lc.kernel
def cross_entropy(logits: Array, labels: Array, reduction: str = "mean") -> Array:
    """`-log(softmax(logits))` at each row's label, and then their "mean", their "sum" or "none"."""
    require(labels.shape == logits.shape[:-1], "each row of logits needs one label", logits, labels)
    if reduction not in ("mean", "sum", "none"):
        raise InvalidValueError(f"unknown reduction {reduction!r}; use mean, sum or none")
    losses = np.empty(labels.shape, working_dtype(logits))
    for row in lc.parallel(labels.shape):
        scores = logits[row].astype(losses.dtype)
        top = scores.max()
        losses[row] = np.log(np.exp(scores - top).sum()) + (top - logits[*row, labels[row]])
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()
