"""Linear layers with int8 weights.

`weight` is `[outputs, inputs]`, and stands for `weight * scale[:, None]`. `x` is `[..., inputs]`.
The casts before each product, and the scaling after it, are fused into it.
"""

from __future__ import annotations

import math

import numpy as np

import loopcast as lc
from loopcast.codegen.errors import InvalidTypeError
from loopcast.kernels._common import Array, require, require_vectors, working_dtype
from loopcast.kernels._rows import affine


@lc.jit
def linear_int8(x: Array, weight: Array, scale: Array, bias: Array = None) -> Array:
    """Quantises each row of `x` to int8 too, so that the product is of integers."""
    rows = as_rows(x, weight, scale, bias)
    steps = np.empty(rows.shape[0], working_dtype(x))
    quantized = np.empty(rows.shape, np.int8)
    for i in lc.parallel(rows.shape[0]):
        values = rows[i].astype(steps.dtype)
        largest = np.abs(values).max(initial=0)
        step = largest / 127 if largest != 0 else 1.0
        quantized[i] = np.clip(np.rint(values / step), -127, 127)
        steps[i] = step
    product = lc.dot(quantized, weight.T).astype(steps.dtype) * steps[:, None]
    return affine(product, scale, bias).astype(x.dtype).reshape(*x.shape[:-1], weight.shape[0])


@lc.jit
def linear_weight_only(x: Array, weight: Array, scale: Array, bias: Array = None) -> Array:
    """Leaves `x` as it is. The weights are converted as they are read."""
    product = lc.dot(as_rows(x, weight, scale, bias), weight.T.astype(x.dtype))
    return affine(product, scale, bias).astype(x.dtype).reshape(*x.shape[:-1], weight.shape[0])


def as_rows(x: Array, weight: Array, *vectors: Array) -> Array:
    """`x` as a matrix, once the arguments have been checked."""
    working_dtype(x)
    if weight.dtype != np.int8:
        raise InvalidTypeError(f"the weights must be int8, not {weight.dtype}")
    fits = weight.ndim == 2 and x.ndim > 0 and x.shape[-1] == weight.shape[1]
    require(fits, "x is [..., inputs] and weight is [outputs, inputs]", x, weight)
    require_vectors(
        weight.shape[0], "scale and bias need a number for each output", weight, *vectors
    )
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
