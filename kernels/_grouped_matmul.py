"""The products of a mixture of experts, whose groups of rows differ in size."""

import numpy as np

import loopcast as lc
from loopcast._numpy.value_checks import refuse_if
from loopcast.kernels._common import (
    Array,
    inside,
    require,
    require_integers,
    require_one_dtype,
    working_dtype,
)


@lc.jit
def grouped_matmul(x: Array, weights: Array, starts: Array) -> Array:
    """Rows `starts[e]` up to `starts[e + 1]` of `x`, times `weights[e]`, for each expert `e`."""
    require_one_dtype("x and weights", x, weights)
    require_integers("starts", starts)
    fits = x.ndim == 2 and weights.ndim == 3 and x.shape[1] == weights.shape[1]
    require(fits, "x is [rows, inputs] and weights is [experts, inputs, outputs]", x, weights)
    require(starts.shape == (len(weights) + 1,), "starts needs one more than the experts", starts)
    falls = (starts[0] != 0) | (starts[-1] != len(x)) | (starts[:-1] > starts[1:]).any()
    refuse_if(falls, "starts must rise from 0 to the number of rows")
    return _product(x, weights, starts)


@lc.custom_vjp
def _product(x: Array, weights: Array, starts: Array) -> Array:
    out = np.empty((len(x), weights.shape[2]), x.dtype)
    multiply_groups(x, weights, starts, out)
    return out


def _forward(x: Array, weights: Array, starts: Array) -> tuple[Array, tuple[Array, ...]]:
    return _product(x, weights, starts), (x, weights, starts)


def _backward(operands: tuple[Array, ...], grad: Array) -> tuple[Array, ...]:
    x, weights, starts = operands
    return _product(grad, weights.mT, starts), sum_groups(x.T, grad, starts), None


_product.defvjp(_forward, _backward)


@lc.jit
def multiply_groups(x: Array, weights: Array, starts: Array, out: Array) -> None:
    """Fill the rows of `out` that lie in a group. `starts` must not fall."""
    experts, inputs, outputs = weights.shape
    # The columns come first, so that threads get equal work however uneven the groups are.
    for n, expert in lc.tiles(outputs, experts, size=(None, 1), independent=True):
        e = expert.start
        for m in lc.tiles(_group(starts, e, len(x))):
            acc = lc.zeros((m, n), working_dtype(x))
            for k in lc.tiles(inputs):
                acc += lc.dot(x[m, k], weights[e, k, n])
            out[m, n] = acc


@lc.jit
def sum_groups(a: Array, b: Array, starts: Array) -> Array:
    """`a[:, group] @ b[group]` for each group, as the gradient of the weights is."""
    out = np.empty((len(starts) - 1, len(a), b.shape[1]), a.dtype)
    for m, n, expert in lc.tiles(len(a), b.shape[1], len(out), size=(None, None, 1)):
        e, acc = expert.start, lc.zeros((m, n), working_dtype(a))
        for k in lc.tiles(_group(starts, e, len(b))):
            acc += lc.dot(a[m, k], b[k, n])
        out[e, m, n] = acc
    return out


def _group(starts: Array, expert: int, rows: int) -> range:
    return range(inside(starts[expert], rows + 1), inside(starts[expert + 1], rows + 1))
