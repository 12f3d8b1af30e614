"""Matrix multiplication."""

from __future__ import annotations

import numpy as np

import loopcast as lc
from loopcast.kernels._common import Array, require, summing_dtype

# A product that is thinner or smaller than this does not repay tiling.
THINNEST, _SMALLEST = 4, 16


@lc.kernel
def matmul(a: Array, b: Array) -> Array:
    """`a @ b` for stacks of matrices. Floats keep their dtype, and int8 gives int32."""
    require(a.ndim > 1 and b.ndim > 1, "a and b need at least two dimensions", a, b)
    require(a.shape[-1] == b.shape[-2], "inner sizes must match", a, b)
    wide = summing_dtype(a, b)
    product = lc.dot(a, b)  # which comes back to `tiled_product`, if that is the best way
    return product.astype(np.result_type(a.dtype, b.dtype)) if wide.kind == "f" else product


def is_worth_tiling(rows: int, columns: int, depth: int) -> bool:
    """The others are sums of products, which get a reduction's schedule."""
    is_thin = rows < THINNEST or columns < THINNEST or depth < THINNEST
    return not is_thin and (rows >= _SMALLEST or columns >= _SMALLEST)


@lc.kernel
def tiled_product(a: Array, b: Array) -> Array:
    """Every large `@` becomes this. Both operands have the same leading dimensions."""
    *batches, rows, depth = a.shape
    columns = b.shape[-1]
    out = np.empty((*batches, rows, columns), summing_dtype(a, b))
    for batch in lc.parallel(batches):
        for m, n in lc.tiles(rows, columns):
            acc = lc.zeros((m, n), out.dtype)
            for k in lc.tiles(depth):
                acc += lc.dot(a[*batch, m, k], b[*batch, k, n])
            out[*batch, m, n] = acc
    return out
