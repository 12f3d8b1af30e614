"""Matrix products. One with a vector is a plain sum of products."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from loopcast._numpy.elementwise import deliver, without_bfloat16
from loopcast._numpy.external import in_numpy
from loopcast._numpy.shapes import moveaxis
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray, implements
from loopcast._symbolic.operands import as_array, broadcast_nodes
from loopcast._symbolic.window import broadcast_shapes
from loopcast.codegen import promotion
from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.graph.layout import dense_layout
from loopcast.codegen.graph.nodes import Node


def _check_inner(a: TracedArray, b: TracedArray) -> None:
    guards = context.guards()
    if not (a.ndim and b.ndim and context.scope().agree(a.extents[-1], b.extents[-min(b.ndim, 2)])):
        shapes = " and ".join(guards.shape_text(x.extents) for x in (a, b))
        raise InvalidValueError(f"shapes {shapes} cannot be multiplied: their inner sizes differ")


def _contract(left: Any, right: Any, back: int, dtype: DType, out: Any) -> TracedArray:
    """The sum of `left * right` along the dimension `-back`."""
    graph, working = context.graph(), promotion.accumulator_dtype(dtype)
    terms = graph.apply("mul", *(graph.cast(x, working) for x in broadcast_nodes(left, right)))
    total = graph.reduce("add", terms, [len(terms.shape) - back])
    return deliver(graph.copy(total, dtype, dense_layout(total.shape)), out)


def _promote(a: TracedArray, b: TracedArray) -> DType:
    return promotion.common_dtype([a.element, b.element], context.graph().policy)


def of_matrices(a: TracedArray, b: TracedArray, dtype: DType) -> Node:
    """The product of two stacks of matrices, taken in `dtype` and summed in a wider one."""
    _check_inner(a, b)
    graph, scope = context.graph(), context.scope()
    batch = broadcast_shapes([a.extents[:-2], b.extents[:-2]], scope)
    left, right = a.read((*batch, *a.extents[-2:])), b.read((*batch, a.extents[-1], b.extents[-1]))
    return graph.matmul(graph.cast(left, dtype), graph.cast(right, dtype))


def matmul(left: Any, right: Any, out: Any = None) -> TracedArray:
    a, b = as_array(left), as_array(right)
    _check_inner(a, b)
    dtype = without_bfloat16(_promote(a, b))
    if min(a.ndim, b.ndim) > 1 and not dtype.is_bool:
        return deliver(context.graph().cast(of_matrices(a, b, dtype), dtype), out)
    if b.ndim == 1:
        return _contract(a, b, 1, dtype, out)
    return _contract(a[..., None], b if a.ndim == 1 else b[..., None, :, :], 2, dtype, out)


@implements(np.dot, method="dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if not (a.ndim and b.ndim):
        return np.multiply(a, b, out=out)
    _check_inner(a, b)
    if b.ndim == 1:
        return _contract(a, b, 1, _promote(a, b), out)
    if a.ndim > 1 and b.ndim == 2 and not (dtype := _promote(a, b)).is_bool:
        return deliver(context.graph().cast(of_matrices(a, b, dtype), dtype), out)
    rows = a[(..., *[None] * (b.ndim - 2), slice(None), None)]
    return _contract(rows, b, 2, _promote(a, b), out)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(as_array(a).ravel()[:, None], as_array(b).ravel(), out=out)


implements(np.linalg.outer)(lambda x1, x2: outer(x1, x2))
implements(np.linalg.matmul)(lambda x1, x2: matmul(x1, x2))
implements(np.linalg.multi_dot)(lambda arrays: functools.reduce(dot, arrays))
implements(np.vdot)(lambda a, b: dot(as_array(a).ravel().conj(), as_array(b).ravel()))


def vecdot(left: Any, right: Any, out: Any = None, axis: Any = -1) -> TracedArray:
    a, b = (moveaxis(as_array(x), axis, -1) for x in (left, right))
    _check_inner(a, b[..., None])
    return _contract(a.conj(), b, 1, without_bfloat16(_promote(a, b)), out)


implements(np.linalg.vecdot)(lambda x1, x2, *, axis=-1: vecdot(x1, x2, None, axis))


@implements(np.linalg.matrix_power)
def matrix_power(a: TracedArray, n: Any) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or not operator.index(n) > 0:
        return in_numpy(np.linalg.matrix_power)(a, n)
    if n == 1:
        return a
    square = matrix_power(matmul(a, a), n // 2)
    return matmul(square, a) if n % 2 else square


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = moveaxis(as_array(a), axisa, -1), moveaxis(as_array(b), axisb, -1)
    if u.shape[-1] != 3 or v.shape[-1] != 3:
        return in_numpy(np.cross)(a, b, axisa, axisb, axisc)
    parts = [u[..., i] * v[..., j] - u[..., j] * v[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.moveaxis(np.stack(parts, -1), -1, axisc)


implements(np.linalg.cross)(lambda x1, x2, *, axis=-1: cross(x1, x2, axis=axis))
