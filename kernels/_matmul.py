"""Matrix multiplication."""

from __future__ import annotations

from typing import Any

import numpy as np

import loopcast as lc
from loopcast.kernels._common import Array, inside, require, summing_dtype

# A product that is thinner or smaller than this does not repay tiling.
THINNEST, _SMALLEST = 4, 16
# A result this small is a tile or two, so threads share its sum, in parts of this depth.
_FEW_RESULTS, _PART, _FEWEST_PARTS = 1 << 15, 1024, 4
# A symmetric product has bands of rows and blocks of columns. A small one is computed whole.
_BAND, _BLOCK, _SMALLEST_SYMMETRIC = 48, 384, 160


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


def is_worth_mirroring(rows: int, depth: int, dtype: np.dtype[Any]) -> bool:
    """Whether to compute half of `a @ a.T`. Narrower dtypes need taller tiles on some targets."""
    return dtype == np.float64 and rows >= _SMALLEST_SYMMETRIC and depth >= _SMALLEST_SYMMETRIC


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
def panel_product(a: Array, panels: Array, columns: int) -> Array:
    """`tiled_product` for a right operand that is packed already, as `[panels, depth, width]`."""
    rows, depth = a.shape
    width = panels.shape[-1]
    out = np.empty((rows, columns), a.dtype)
    for m, n in lc.tiles(rows, columns, size=(None, width)):
        acc = lc.zeros((m, n), out.dtype)
        for k in lc.tiles(depth):
            acc += lc.dot(a[m, k], panels[n.start // width, k, : n.stop - n.start])
        out[m, n] = acc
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


@lc.jit
def symmetric_product(a: Array, is_deep: bool) -> Array:
    """`a @ a.T`. Each band of rows starts at the diagonal, and the rest is its mirror image."""
    rows, depth = a.shape
    bands, count = (rows + _BAND - 1) // _BAND, (depth + _PART - 1) // _PART if is_deep else 1
    parts, length = np.empty((count, rows, rows), summing_dtype(a, a)), _PART if is_deep else depth
    # Long and short bands take turns, so that each thread gets about the same work.
    turns = np.arange(bands)
    firsts = np.where(turns % 2, bands - 1 - turns // 2, turns // 2) * _BAND
    blocks = (rows + _BLOCK - 1) // _BLOCK
    for part, turn, block in lc.parallel(count, bands, blocks, independent=True):
        first = inside(firsts[turn], rows)
        columns = range(max(first, block * _BLOCK), min(block * _BLOCK + _BLOCK, rows))
        for m, n in lc.tiles(range(first, min(first + _BAND, rows)), columns):
            acc = lc.zeros((m, n), parts.dtype)
            for k in lc.tiles(range(part * length, min(part * length + length, depth))):
                acc += lc.dot(a[m, k], a[n, k].T)
            parts[part, m, n] = acc
    upper, line = parts.sum(0, parts.dtype) if is_deep else parts[0], np.arange(rows)
    return np.where(line[:, None] <= line, upper, upper.T)
