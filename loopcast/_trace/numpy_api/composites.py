"""Functions that NumPy itself writes in terms of others. These follow its steps, for its dtypes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from loopcast._trace import scalars
from loopcast._trace.array import TracedArray, implements, unsupported
from loopcast._trace.numpy_api.creation import arange
from loopcast._trace.numpy_api.elementwise import where
from loopcast._trace.numpy_api.shapes import broadcast_to, concatenate, reshape
from loopcast._trace.operands import as_array, as_dimension, as_dimensions, as_indices, as_shape
from loopcast.codegen.errors import InvalidValueError


def _along(a: TracedArray, dimension: int, start: Any, stop: Any) -> Any:
    return a[(*[slice(None)] * dimension, slice(start, stop))]


def _integers(values: Any, role: str) -> list[Any]:
    return list(map(scalars.size, as_indices(values, role)))


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    order: Any = scalars.size(scalars.as_index(n, "the order"))
    if order == 0:
        return a
    a = as_array(a)
    if order < 0 or not a.ndim:
        raise InvalidValueError("np.diff needs an order of at least 0, and at least one dimension")
    d = as_dimension(axis, a.ndim)
    if prepend is not None or append is not None:
        edge = (*a.shape[:d], 1, *a.shape[d + 1 :])
        parts = [as_array(part) for part in (prepend, a, append) if part is not None]
        a = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], d)
    subtract = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(order):
        a = subtract(_along(a, d, 1, None), _along(a, d, None, -1))
    return a


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if axis is None:
        return reshape(roll(a.ravel(), shift, 0), a.shape)
    shifts, axes = _integers(shift, "a shift"), _integers(axis, "an axis")
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise InvalidValueError("shift and axis must have the same length, or be single numbers")
    count = len(axes) if len(shifts) == 1 else len(shifts)
    for number in range(count):
        d = as_dimension(axes[number % len(axes)], a.ndim)
        if length := a.shape[d]:
            cut = length - shifts[number % len(shifts)] % length
            a = concatenate([_along(a, d, cut, None), _along(a, d, None, cut)], d)
    return a.copy("K")


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    a, counts = as_array(A), list(map(scalars.size, as_shape(reps)))
    a = a[(*[None] * (len(counts) - a.ndim), ...)]
    pairs = list(zip([1] * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    spaced = a[(*[None, slice(None)] * a.ndim, ...)]
    repeated = broadcast_to(spaced, [size for pair in pairs for size in pair]).copy()
    return reshape(repeated, [count * size for count, size in pairs])


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> TracedArray:
    return concatenate([arr, values], axis)


@implements(np.column_stack)
def column_stack(tup: Any) -> TracedArray:
    return concatenate(
        [a if a.ndim > 1 else reshape(a, (a.size, 1)) for a in map(as_array, tup)], 1
    )


@implements(np.nan_to_num)
def nan_to_num(
    x: TracedArray, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = x[...].copy("K") if copy or x.is_scalar else x
    # NumPy leaves bfloat16 alone, as it does integers.
    if x.dtype.kind == "f":
        limits = np.finfo(x.dtype)
        replacements = (
            (np.isnan(x), nan),
            (x == np.inf, limits.max if posinf is None else posinf),
            (x == -np.inf, limits.min if neginf is None else neginf),
        )
        for mask, value in replacements:
            x[...] = where(mask, as_array(value).astype(x.dtype), x)
    return x if x.ndim else x[()]


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    def is_weak(value: Any) -> bool:
        return isinstance(getattr(value, "example", value), int | float)

    x, y = (value if is_weak(value) else as_array(value) for value in (a, b))
    y = y * 1.0 if is_weak(y) else y.astype(np.result_type(y.dtype, 1.0))
    close = (abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return close | np.isnan(x) & np.isnan(y) if equal_nan else close


def _triangle(is_lower: bool, m: Any, k: Any = 0) -> TracedArray:
    a, diagonal = as_array(m), scalars.size(scalars.as_index(k, "a diagonal"))
    if not a.ndim:
        raise InvalidValueError("a triangle needs at least one dimension")
    rows, columns = arange(a.shape[-2:][0])[:, None] + diagonal, arange(a.shape[-1])
    return where(rows >= columns if is_lower else rows <= columns, a, a.dtype.type(0))


implements(np.tril)(functools.partial(_triangle, True))
implements(np.triu)(functools.partial(_triangle, False))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    a = x if x.dtype.kind == "f" else x.astype(np.float64)
    count = len(as_dimensions(axis, a.ndim))
    if count not in (1, 2) and not (axis is None and ord is None):
        raise InvalidValueError("a norm is taken over one dimension or two")
    if ord is None or ord in (("fro", "f") if count == 2 else (2,)):
        return np.sqrt((a * a).sum(axis, keepdims=keepdims))
    if count == 2:
        raise unsupported(f"the matrix norm of order {ord!r}")
    if not scalars.is_number(ord):
        raise InvalidValueError(f"invalid norm order {ord!r} for vectors")
    if ord == np.inf:
        return abs(a).max(axis, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return abs(a).min(axis, keepdims=keepdims)
    if ord == 0:
        return (a != 0).astype(a.dtype).sum(axis, keepdims=keepdims)
    if ord == 1:
        return abs(a).sum(axis, keepdims=keepdims)
    total = (abs(a) ** ord).astype(a.dtype).sum(axis, keepdims=keepdims)
    return total ** np.reciprocal(a.dtype.type(ord))
