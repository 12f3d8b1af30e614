"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopcast._numpy.complex_numbers import from_parts
from loopcast._numpy.products import of_matrices
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast.codegen.graph.nodes import MatMul
from loopcast.codegen.index import estimate
from loopcast.kernels._grouped_matmul import multiply_groups, sum_groups
from loopcast.kernels._lowerings import as_library, multiply_in_tiles
from loopcast.kernels._matmul import is_worth_tiling
from loopcast.torch._lowerings.table import Array, Category, lowers
from loopcast.torch._lowerings.working import cast, fill, is_nonempty, refuse


def _are_operands(*operands: Any, **_: Any) -> Any:
    a, b = operands[-2:]
    return a.dtype == b.dtype


@lowers("_int_mm", Category.PRODUCT, when=_are_operands)
def multiply_wide(a: Array, b: Array) -> Array:
    """Multiply matrices, and leave the product in the dtype that it is summed in."""
    trace, sizes = context.current(), (a.extents[-2], b.extents[-1], a.extents[-1])
    if all(size.constant is not None for size in sizes):
        return TracedArray.holding(of_matrices(a, b, a.element))
    if a.element.is_complex:
        real = multiply_wide(a.real, b.real) - multiply_wide(a.imag, b.imag)
        return from_parts(real, multiply_wide(a.real, b.imag) + multiply_wide(a.imag, b.real))
    # The tensor graph would choose anew for each call's sizes, and so compile more than once.
    if is_worth_tiling(*map(estimate, sizes)):
        with as_library():
            return multiply_in_tiles(a, b)
    product = of_matrices(a, b, a.element)
    assert isinstance(product, MatMul)
    return TracedArray.holding(trace.graph.sum_of_products(product))


@lowers("mm", Category.PRODUCT, when=_are_operands)
@lowers("bmm", Category.BATCHED_PRODUCT, when=_are_operands)
def _multiply(a: Array, b: Array) -> Array:
    return cast(multiply_wide(a, b), a.element)


@lowers("addmm baddbmm", Category.PRODUCT, when=_are_operands)
def _multiply_add(addend: Array, a: Array, b: Array, beta: Any, alpha: Any) -> Array:
    result = multiply_wide(a, b)
    if alpha != 1:
        result = result * cast(alpha, result.element)
    # With a beta of 0, not even a NaN is added.
    if beta != 0:
        addend = cast(addend, result.element)
        result = result + (addend if beta == 1 else addend * cast(beta, result.element))
    return cast(result, a.element)


def _are_groups(a: Any, b: Any, ends: Any, bias: Any, dtype: Any) -> bool:
    is_plain = bias is None and a.dtype == b.dtype == (dtype or a.dtype)
    return is_plain and ends is not None and a.ndim == 2 and is_nonempty(a, b, ends)


@lowers("_grouped_mm", Category.PRODUCT, when=_are_groups, checks=True)
def _multiply_groups(a: Array, b: Array, ends: Array, *_: Any) -> Array:
    starts = np.concatenate([fill((1,), 0, ends.element), ends])
    refuse(starts[:-1] > starts[1:], "the offsets of a grouped product must not fall")
    with as_library():
        if b.ndim == 2:
            return sum_groups(a, b, starts)
        # Eager leaves the rows after the last group unwritten.
        out = fill((a.shape[0], b.shape[2]), 0, a.element).copy()
        multiply_groups(a, b, starts, out)
    return out
