"""Functions that make arrays.

Most take no array, so NumPy would not hand them over: see `stand_ins`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast._numpy import number_calls
from loopcast._numpy.indexing import read_step
from loopcast._numpy.shapes import astype, layout_for
from loopcast._numpy.value_checks import check_stored
from loopcast._symbolic import context, limits, scalars, small_arrays
from loopcast._symbolic.array import TracedArray, implements
from loopcast._symbolic.operands import as_array, as_dtype, as_shape, filling, is_weak
from loopcast._symbolic.python_errors import fail_if
from loopcast._symbolic.run_time import is_run_time, python_int
from loopcast._symbolic.scalars import Scalar, Size
from loopcast.codegen.dtypes import F64, I64, U64
from loopcast.codegen.errors import InvalidValueError, UnsupportedError
from loopcast.codegen.graph.layout import Layout, Shape, dense_layout, following
from loopcast.codegen.graph.nodes import Node


def _make(shape: Shape, value: Any, dtype: Any, layout: Layout | None) -> TracedArray:
    graph, element, layout = context.graph(), as_dtype(dtype), layout or dense_layout(shape)
    if scalars.is_number(value) and not isinstance(getattr(value, "example", value), int):
        value = as_array(value)  # unlike an assignment, this casts whatever it is given
    node: Node = (
        graph.empty(element, shape, layout)
        if value is None
        else graph.copy(filling(value, shape, element), element, layout)
    )
    return TracedArray.holding(node, False).in_byte_order(np.dtype(dtype))


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> TracedArray:
    sizes, dtype = as_shape(shape), as_array(fill_value).dtype if dtype is None else dtype
    return _make(sizes, fill_value, dtype, layout_for(order, sizes))


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = True,
    shape: Any = None,
) -> TracedArray:
    like = as_array(a)
    sizes = like.extents if shape is None else as_shape(shape)
    layout = layout_for(order, sizes)
    if layout is None and len(sizes) == like.ndim:
        layout = following(sizes, [like.window.layout(context.guards())])
    return _make(sizes, fill_value, like.dtype if dtype is None else dtype, layout)


def _register_filled(plain: Callable[..., Any], like: Callable[..., Any], value: Any) -> None:
    implements(plain)(
        lambda shape, dtype=None, order="C": full(shape, value, np.dtype(dtype), order)
    )
    implements(like)(
        lambda a, dtype=None, order="K", subok=True, shape=None: full_like(
            a, value, dtype, order, subok, shape
        )
    )


_register_filled(np.empty, np.empty_like, None)
_register_filled(np.zeros, np.zeros_like, 0)
_register_filled(np.ones, np.ones_like, 1)


@implements(np.arange)
def arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> TracedArray:
    if stop is None:
        start, stop = 0, start
    graph, guards = context.graph(), context.guards()
    if not all(map(_is_whole, (start, stop, step))):
        if any(map(is_run_time, (start, stop, step))) and dtype is None:
            return _float_range(start, stop, step)
        # How a float range rounds, and where it ends, is NumPy's to say.
        plain = number_calls.resolve([start, stop, step])
        return as_array(np.arange(*plain, dtype=dtype)).copy()  # type: ignore[no-any-return]
    first, last, stride = (scalars.as_index(x, "a bound") for x in (start, stop, step))
    stride, is_back, jump = read_step(stride, "the step of np.arange cannot be zero")
    count = guards.dimension(((last - first) * (1 - 2 * is_back)).ceil_div(jump))
    node = graph.arange(first, stride, count)
    dtype = I64.numpy if dtype is None else dtype
    return TracedArray.holding(graph.cast(node, as_dtype(dtype))).in_byte_order(np.dtype(dtype))


def _float_range(*bounds: Any) -> TracedArray:
    start, stop, step = arrays = [as_array(x) for x in bounds]
    if any(x.ndim or (x.element.is_inexact and x.element is not F64) for x in arrays):
        raise UnsupportedError("here np.arange takes only ints and float64; convert its bounds")
    start, stop, step = (x.astype(np.float64)[()] for x in arrays)
    count = np.ceil((stop - start) / step)
    is_lost = (step == 0) | ~(abs(count) < I64.highest)
    fail_if(is_lost, "np.arange cannot compute its length", InvalidValueError, guards_memory=True)
    places = arange(np.where(is_lost, 0, count).astype(np.int64)[()])
    # NumPy goes on by the difference of the first two, as they were rounded.
    later = start + places * ((start + step) - start)
    result: Any = np.where(places == 0, start, np.where(places == 1, start + step, later))
    return result  # type: ignore[no-any-return]


def _is_whole(number: Any) -> bool:
    if isinstance(number, TracedArray):
        return number.ndim == 0 and number.element.is_integer and number.element is not U64
    is_run_time = isinstance(number, Scalar) and not number.is_known
    return isinstance(number.example if is_run_time else number, int | Size)


def _is_traced(contents: Any) -> bool:
    found = list(limits.elements(contents))
    if any(isinstance(x, TracedArray) for x in found):
        return True
    return any(isinstance(x, Scalar) for x in found) and small_arrays.should_trace(is_symbolic=True)


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Any:
    given = N, N if M is None else M, k
    if not _is_traced(given):
        as_shape(given[:2])
        rows, columns, diagonal = number_calls.resolve(given)
        return number_calls.made_from_numbers(np.eye(rows, columns, diagonal, dtype, order))
    rows, columns = map(python_int, as_shape(given[:2]))
    diagonal = python_int(scalars.as_index(k, "a diagonal"))
    return astype(arange(rows)[:, None] + diagonal == arange(columns), np.dtype(dtype), order)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    [count] = map(python_int, as_shape(num))
    if not _is_traced([start, stop, num]):
        plain = number_calls.resolve([start, stop, num, endpoint, retstep, dtype, axis])
        return number_calls.made_from_numbers(np.linspace(*plain))
    ends = [x if scalars.is_number(x) else as_array(x) for x in (start, stop)]
    working = np.result_type(*(getattr(x, "dtype", 1.0) for x in ends), 1.0)
    first, last = (as_array(x).astype(working) for x in ends)
    span, gaps = last - first, count - 1 if endpoint else count
    places = arange(count)[(..., *[None] * span.ndim)]
    steps, step = places.astype(working), span / gaps if gaps > 0 else np.nan
    # A step may underflow where the span does not.
    y: Any = (
        np.where(np.any(step == 0), steps / gaps * span, steps * step) if gaps > 0 else steps * span
    )
    y = np.where(places == gaps, last, y + first) if endpoint and count > 1 else y + first
    y = np.moveaxis(y, 0, axis)
    if dtype is not None:
        y = (np.floor(y) if as_dtype(dtype).is_integer else y).astype(dtype)
    elif len(typed := [x.dtype for x in ends if not is_weak(x)]) == 1 and typed[0].kind == "f":
        y = y.astype(typed[0], copy=False)  # with nothing to promote, the byte order stays
    return (y, step) if retstep else y


implements(np.identity)(lambda n, dtype=None: eye(n, dtype=dtype))


@implements(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = None, ndmin: int = 0
) -> Any:
    if not _is_traced(object):
        real = np.array(
            number_calls.resolve(object), dtype, copy=copy, order=order or "K", ndmin=ndmin
        )
        return real if isinstance(object, np.ndarray) else number_calls.made_from_numbers(real)
    if isinstance(object, list | tuple) and dtype is not None:
        for element in limits.elements(object):
            check_stored(element, as_dtype(dtype))
    a = as_array(object)
    a = a[...] if a.is_scalar else a
    a = astype(a, a.dtype if dtype is None else dtype, order or "K", copy=copy)
    if copy is False and a is not object:
        raise InvalidValueError("this array cannot be made without a copy; leave out copy=False")
    return a[(None,) * (ndmin - a.ndim)] if ndmin > a.ndim else a


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


implements(np.ascontiguousarray)(
    lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1)
)
implements(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))

UNDISPATCHED = (
    *(np.empty, np.zeros, np.ones, np.full, np.arange, np.linspace, np.eye, np.identity),
    *(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray),
)
