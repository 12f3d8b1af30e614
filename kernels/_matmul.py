"""Matrix multiplication."""

from __future__ import annotations

import numpy as np

import loopcast as lc
from loopcast.kernels._common import Array, require, summing_dtype

# A product that is thinner or smaller than this does not repay tiling.
THINNEST, _SMALLEST = 4, 16
# A result this small is a tile or two, so threads share its sum, in parts of this depth.
_FEW_RESULTS, _PART, _FEWEST_PARTS = 1 << 15, 1024, 4


@lc.jit
def matmul(a: Array, b: Array) -> Array:
    """`a @ b` for stacks of matrices. Floats keep their dtype, and int8 gives int32."""
    require(a.ndim > 1 and b.ndim > 1, "a and b need at least two dimensions", a, b)
    require(a.shape[-1] == b.shape[-2], "inner sizes must match", a, b)
    wide = summing_dtype(a, b)
    product = lc.dot(a, b)  # which comes back to a kernel below, if tiling is the best way
    return product.astype(np.result_type(a.dtype, b.dtype)) if wide.kind == "f" else product


def is_worth_tiling(rows: int, columns: int, depth: int) -> bool:
    """Whether to tile a product. If not it is a sum of products, with a reduction's schedule."""
    is_thin = rows < THINNEST or columns < THINNEST or depth < THINNEST
    return not is_thin and (rows >= _SMALLEST or columns >= _SMALLEST)


def is_worth_splitting(results: int, depth: int) -> bool:
    return results <= _FEW_RESULTS and depth >= _FEWEST_PARTS * _PART


@lc.jit
def tiled_product(a: Array, b: Array) -> Array:
    """A large `@` becomes this or `deep_product`. The operands' leading dimensions are equal."""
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


@lc.jit
def deep_product(a: Array, b: Array) -> Array:
    """`tiled_product` for a small result of a long sum, as in `x.T @ x`."""
    *batches, rows, depth = a.shape
    columns, count = b.shape[-1], (depth + _PART - 1) // _PART
    parts = np.empty((count, *batches, rows, columns), summing_dtype(a, b))
    for part in lc.parallel(count):
        for batch in lc.parallel(batches):
            for m, n in lc.tiles(rows, columns):
                acc = lc.zeros((m, n), parts.dtype)
                for k in lc.tiles(range(part * _PART, min(part * _PART + _PART, depth))):
                    acc += lc.dot(a[*batch, m, k], b[*batch, k, n])
                parts[part, *batch, m, n] = acc
    return parts.sum(0, parts.dtype)
