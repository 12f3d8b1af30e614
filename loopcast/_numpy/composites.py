"""Functions that NumPy itself writes in terms of others. These follow its steps, for its dtypes."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from loopcast._numpy.creation import arange
from loopcast._numpy.elementwise import deliver, where
from loopcast._numpy.external import in_numpy
from loopcast._numpy.indexing import along, confine
from loopcast._numpy.reductions import squared_modulus
from loopcast._numpy.shapes import broadcast_to, concatenate, moveaxis, reshape
from loopcast._symbolic import context, scalars
from loopcast._symbolic.array import TracedArray, implements
from loopcast._symbolic.operands import (
    as_array,
    as_dimension,
    as_dimensions,
    as_indices,
    as_returned,
    as_shape,
    choose_dimension,
    common_dtype,
    joining,
    require,
)
from loopcast._symbolic.run_time import RunTimeNumber, python_int
from loopcast.codegen import installed_numpy
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError
from loopcast.codegen.index import ONE


def _integers(values: Any, role: str) -> list[Any]:
    return list(map(python_int, as_indices(values, role)))


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    order: Any = python_int(scalars.as_index(n, "the order"))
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
        a = subtract(along(a, d, 1, None), along(a, d, None, -1))
    return a


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if axis is None:
        return reshape(roll(a.ravel(), shift, 0), a.shape)
    shifts, axes = _integers(shift, "a shift"), _integers(axis, "an axis")
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise InvalidValueError("shift and axis must have the same length, or be single numbers")
    result, count = np.empty_like(a), len(axes) if len(shifts) == 1 else len(shifts)
    for number in range(count):
        d = as_dimension(axes[number % len(axes)], a.ndim)
        if a.extents[d] != 0:
            length = python_int(context.guards().greatest(a.extents[d], ONE))
            cut = length - shifts[number % len(shifts)] % length
            a = concatenate([along(a, d, cut, None), along(a, d, None, cut)], d)
    result[...] = a
    return result


def _shift_halves(sign: int, x: TracedArray, axes: Any = None) -> Any:
    dimensions = as_dimensions(axes, x.ndim)
    return roll(x, [sign * (x.shape[d] // 2) for d in dimensions], dimensions)


implements(np.fft.fftshift)(functools.partial(_shift_halves, 1))
implements(np.fft.ifftshift)(functools.partial(_shift_halves, -1))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    a, counts = as_array(A), list(map(python_int, as_shape(reps)))
    a = a[(*[None] * (len(counts) - a.ndim), ...)]
    pairs = list(zip([1] * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    spaced = a[(*[None, slice(None)] * a.ndim, ...)]
    repeated = broadcast_to(spaced, [size for pair in pairs for size in pair]).copy()
    return reshape(repeated, [count * size for count, size in pairs])


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> TracedArray:
    return concatenate([as_array(arr), as_array(values)], axis)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    is_one = not isinstance(obj, slice | list | tuple) and not as_array(obj).ndim
    if not (is_one and as_array(obj).element.is_integer):
        return in_numpy(np.delete)(arr, obj, axis)
    a, d = choose_dimension(arr, axis)
    place = python_int(context.scope().position(scalars.as_index(obj, "an index"), a.extents[d], d))
    is_before = as_array(arange(a.shape[d] - 1))[(..., *[None] * (a.ndim - 1 - d))] < place
    return where(is_before, along(a, d, None, -1), along(a, d, 1, None)).astype(a.dtype)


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
    return as_returned(x)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    def is_weak(value: Any) -> bool:
        return isinstance(getattr(value, "example", value), int | float | complex)

    x, y = (value if is_weak(value) else as_array(value) for value in (a, b))
    y = y * 1.0 if is_weak(y) else y.astype(np.result_type(y.dtype, 1.0))
    close = (abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return close | np.isnan(x) & np.isnan(y) if equal_nan else close


def _triangle(is_lower: bool, m: Any, k: Any = 0) -> Any:
    a, diagonal = as_array(m), python_int(scalars.as_index(k, "a diagonal"))
    if not a.ndim:
        raise InvalidValueError("a triangle needs at least one dimension")
    rows, columns = arange(a.shape[-2:][0])[:, None] + diagonal, arange(a.shape[-1])
    return where(rows >= columns if is_lower else rows <= columns, a, a.dtype.type(0))


implements(np.tril)(functools.partial(_triangle, True))
implements(np.triu)(functools.partial(_triangle, False))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    a = x if x.dtype.kind in "fc" else x.astype(np.float64)
    count = len(as_dimensions(axis, a.ndim))
    if count not in (1, 2) and not (axis is None and ord is None):
        raise InvalidValueError("a norm is taken over one dimension or two")
    if ord is None or ord in (("fro", "f") if count == 2 else (2,)):
        return np.sqrt(squared_modulus(a).sum(axis, keepdims=keepdims))
    if count == 2:
        return _matrix_norm(a, ord, axis, keepdims)
    if not scalars.is_number(ord):
        raise InvalidValueError(f"invalid norm order {ord!r} for vectors")
    if ord == np.inf:
        return abs(a).max(axis, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return abs(a).min(axis, keepdims=keepdims)
    if ord == 0:
        return (a != 0).astype(a.real.dtype).sum(axis, keepdims=keepdims)
    if ord == 1:
        return abs(a).sum(axis, keepdims=keepdims)
    total = (abs(a) ** ord).astype(a.real.dtype).sum(axis, keepdims=keepdims)
    return total ** np.reciprocal(total.dtype.type(ord))


def _matrix_norm(a: TracedArray, ord: Any, axis: Any, keepdims: Any) -> Any:
    rows, columns = as_dimensions(axis, a.ndim)
    if ord in (2, "nuc"):
        s = np.linalg.svdvals(moveaxis(a, (rows, columns), (-2, -1)))
        result = s.max(-1, initial=0) if ord == 2 else s.sum(-1)
        return np.expand_dims(result, (rows, columns)) if keepdims else result
    if ord not in (1, -1, np.inf, -np.inf):
        return in_numpy(np.linalg.norm)(a, ord, axis, keepdims)
    sums = abs(a).sum(rows if ord in (1, -1) else columns, keepdims=True)
    if ord > 0:
        return sums.max((rows, columns), keepdims=keepdims, initial=0)
    return sums.min((rows, columns), keepdims=keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: TracedArray, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: TracedArray, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    dimensions = as_dimensions(axis, x.ndim)
    kept = [size for d, size in enumerate(x.shape) if d not in dimensions]
    moved = moveaxis(x, dimensions, range(len(kept), x.ndim))
    result = norm(moved.reshape(*kept, np.size(x, tuple(dimensions))), ord, -1)
    return np.expand_dims(result, dimensions) if keepdims else result


@implements(np.allclose)
def allclose(*args: Any, **kwargs: Any) -> RunTimeNumber:
    return RunTimeNumber(np.isclose(*args, **kwargs).all())


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    a, b = as_array(a1), as_array(a2)
    if a.shape != b.shape:
        return False
    return RunTimeNumber(((a == b) | (a != a) & (b != b) if equal_nan else a == b).all())


implements(np.isposinf)(lambda x, out=None: np.logical_and(np.isinf(x), x > 0, out=out))
implements(np.isneginf)(lambda x, out=None: np.logical_and(np.isinf(x), x < 0, out=out))
implements(np.fix)(lambda x, out=None: np.trunc(x, out=out))


@implements(np.apply_over_axes)
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    for axis in _integers(axes, "an axis"):
        result = func(a, d := as_dimension(axis, a.ndim))
        if a.ndim - result.ndim not in (0, 1):
            raise InvalidValueError("the function must keep the axis, or drop only that")
        a = result if result.ndim == a.ndim else np.expand_dims(result, d)
    return a


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions = list(map(as_array, condlist))
    choices = [x if scalars.is_number(x) else as_array(x) for x in (*choicelist, default)]
    if not conditions or len(conditions) != len(choices) - 1:
        raise InvalidValueError("np.select takes at least one condition, and a choice for each")
    if not all(condition.element.is_bool for condition in conditions):
        raise InvalidTypeError("the conditions of np.select must be bool")
    dtype = common_dtype(*choices)
    *others, result = (as_array(x).astype(dtype) for x in choices)
    for condition, choice in zip(conditions[::-1], others[::-1], strict=True):
        result = where(condition, choice, result)
    return result


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = as_array(x)
    is_one = not isinstance(condlist, list | tuple) and as_array(condlist).ndim == x.ndim
    conditions = [as_array(c).astype(bool) for c in ([condlist] if is_one else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~functools.reduce(np.logical_or, conditions))
    if len(funclist) != len(conditions):
        raise InvalidValueError("np.piecewise takes a function for each condition, or one more")
    y = np.zeros_like(x)
    for mask, function in zip(conditions, funclist, strict=True):
        y[mask] = function(x[mask], *args, **kw) if callable(function) else function
    return y


@implements(np.choose, method="choose")
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    options = list(choices)
    which = confine(as_array(a), len(options), mode)
    if which.element.is_inexact:
        raise InvalidTypeError(f"np.choose takes integers, not {which.dtype}; use astype")
    require(((which >= 0) & (which < len(options))).all(), "invalid entry in choice array")
    dtype = common_dtype(*options)
    options = [joining(x, dtype, installed_numpy.CHOOSE_CHECKS_INTS) for x in options]
    chosen = select([which == number for number in range(len(options))], options, False)
    return deliver(chosen.read(), out, "unsafe")


@implements(np.unravel_index)
def unravel_index(indices: TracedArray, shape: Any, order: Any = "C") -> tuple[Any, ...]:
    sizes = list(map(python_int, as_shape(shape)))
    if indices.element.is_inexact:
        raise InvalidTypeError(f"np.unravel_index takes integers, not {indices.dtype}")
    if order == "F":
        return unravel_index(indices, sizes[::-1])[::-1]
    flat = indices.astype(np.intp)
    is_inside = ((flat >= 0) & (flat < math.prod(sizes))).all()
    require(is_inside, "an index is out of bounds for the shape")
    return tuple(flat // math.prod(sizes[d + 1 :]) % size for d, size in enumerate(sizes))
