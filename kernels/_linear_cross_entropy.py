"""The last layer of a language model and its loss, without the logits in memory."""

import numpy as np

import loopcast as lc
from loopcast.kernels._common import (
    Array,
    require,
    require_integers,
    require_one_dtype,
    working_dtype,
)
from loopcast.kernels._online_softmax import narrowed
from loopcast.kernels._rows import reduced

# The classes are cut into parts of this many, so that a few rows still make a large grid.
_PART = 2048


@lc.jit
def linear_cross_entropy(
    x: Array, weight: Array, labels: Array, reduction: str = "mean", ignore_index: int = -100
) -> Array:
    """`cross_entropy(x @ weight.T, labels)`. `x` is `[rows, inputs]`."""
    dtype = working_dtype(x)
    require_one_dtype("x and weight", x, weight)
    require_integers("the labels", labels)
    fits = x.ndim == weight.ndim == 2 and x.shape[1] == weight.shape[1] and len(weight) > 0
    require(fits, "x is [rows, inputs] and weight is [classes, inputs]", x, weight)
    require(labels.shape == x.shape[:1], "each row of x needs one label", x, labels)

    is_counted = labels != ignore_index
    chosen = (x.astype(dtype) * weight[np.where(is_counted, labels, 0)].astype(dtype)).sum(1)
    top, log_total = _log_sum_exp(x, weight)
    return reduced(np.where(is_counted, log_total + (top - chosen), 0), is_counted, reduction)


@lc.custom_vjp
def _log_sum_exp(x: Array, weight: Array) -> tuple[Array, Array]:
    """That of each row of logits, as two terms. The gradient is right only for their sum."""
    dtype = working_dtype(x)
    log_totals = np.empty(((len(weight) + _PART - 1) // _PART, len(x)), dtype)
    for part in lc.parallel(len(log_totals)):
        for m in lc.tiles(len(x)):
            top, total = lc.full(m, -np.inf, dtype), lc.zeros(m, dtype)
            for n in lc.tiles(range(part * _PART, min(part * _PART + _PART, len(weight)))):
                logits = lc.zeros((m, n), dtype)
                for k in lc.tiles(x.shape[1]):
                    logits += lc.dot(x[m, k], weight[n, k].T)
                new_top = np.maximum(top, logits.max(1))
                total = total * np.exp(top - new_top) + np.exp(logits - new_top[:, None]).sum(1)
                top = new_top
            log_totals[part, m] = top + np.log(total)
    top = log_totals.max(0)
    return top, np.log(np.exp(log_totals - top).sum(0))


def _forward(x: Array, weight: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    top, log_total = _log_sum_exp(x, weight)
    return (top, log_total), (x, weight, top, log_total)


def _backward(residuals: tuple[Array, ...], grads: tuple[Array, Array]) -> tuple[Array, Array]:
    """The logits are made again, for one part of the classes at a time."""
    x, weight, top, log_total = residuals
    grad_x, grad_weight = np.zeros(x.shape, top.dtype), np.empty(weight.shape, top.dtype)
    for first in range(0, len(weight), _PART):
        part = weight[first : first + _PART]
        shares = np.exp(lc.dot(x, part.T) - top[:, None] - log_total[:, None])
        grad_logits = narrowed(shares * grads[1][:, None], x)
        grad_x += lc.dot(grad_logits, part)
        grad_weight[first : first + _PART] = lc.dot(grad_logits.T, x)
    return grad_x, grad_weight


_log_sum_exp.defvjp(_forward, _backward)
