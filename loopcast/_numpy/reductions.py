"""Reductions and scans."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._numpy import float_products
from loopcast._numpy.elementwise import apply, deliver
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray, implements
from loopcast._symbolic.operands import (
    as_array,
    as_dimension,
    as_dimensions,
    choose_dimension,
    filling,
    number_node,
    optional_dtype,
)
from loopcast.codegen import promotion
from loopcast.codegen.dtypes import BOOL, DType, complex_holding
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from loopcast.codegen.graph.layout import dense_layout, memory_order
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.index import ONE
from loopcast.codegen.ir.reducers import identity

NO_IDENTITY = "zero-size array to reduction operation {}, which has no identity"


def _reduce(
    a: Any, axis: Any, out: Any, keepdims: Any, build: Callable[[Node, Sequence[int]], Node]
) -> TracedArray:
    array = as_array(a)
    # NumPy lets a 0-d array be reduced along the one axis that it would have if it were 1-d.
    is_lenient = not array.ndim and type(axis) is int and axis in (0, -1)
    dimensions = sorted(as_dimensions(None if is_lenient else axis, array.ndim))
    node = build(array.read(), dimensions)
    if keepdims and array.ndim:
        shape = tuple(ONE if d in dimensions else size for d, size in enumerate(array.extents))
        kept = [d for d in range(array.ndim) if d not in dimensions]
        spread = context.graph().spread(node, shape, kept)
        node = context.graph().copy(
            spread, node.dtype, dense_layout(shape, memory_order([spread.layout]))
        )
    return deliver_reduction(node, out)


def deliver_reduction(node: Node, out: Any) -> TracedArray:
    if isinstance(out, TracedArray):
        guards = context.guards()
        if out.ndim != len(node.shape) or not all(
            map(context.scope().agree, out.extents, node.shape)
        ):
            raise InvalidValueError(f"out must have shape {guards.shape_text(node.shape)}")
    return deliver(node, out, "unsafe")


def _mask_terms(x: Node, where: Any, reducer: str) -> Node:
    if where is True:
        return x
    neutral = context.graph().constant(identity(reducer, [x.dtype])[0], x.dtype)
    return apply("select", filling(where, x.shape, BOOL), x, neutral)


def _add_initial(initial: Any, reducer: str, result: Node) -> Node:
    return result if initial is None else apply(reducer, result, filling(initial, (), result.dtype))


def _check_not_empty(x: Node, dimensions: Sequence[int], name: str) -> None:
    cause = NO_IDENTITY.format(name)
    for length in (x.shape[d] for d in dimensions):
        if length == 0:
            raise InvalidValueError(cause)
        if not context.guards().is_known(length):
            context.scope().require(length - 1, cause)


def _total(
    reducer: str,
    /,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> TracedArray:
    def build(x: Node, dimensions: Sequence[int]) -> Node:
        graph, terms = context.graph(), _mask_terms(x, where, reducer)
        wanted = _total_dtype(x.dtype, dtype, out)
        if reducer == "mul" and wanted.is_inexact:
            first = graph.cast(filling(1 if initial is None else initial, (), wanted), wanted)
            order = float_products.walking_order(array)
            return float_products.multiply_along(
                graph.cast(terms, wanted), order, dimensions, first
            )
        total = graph.accumulate(reducer, terms, dimensions, wanted)
        return _add_initial(initial, reducer, total)

    return _reduce(array := as_array(a), axis, out, keepdims, build)


def _asked_dtype(terms: DType, dtype: Any, out: Any) -> DType | None:
    """What the terms are combined in, if `dtype` or `out` has a say."""
    if dtype is None and isinstance(out, TracedArray):
        return promotion.common_dtype([terms, out.element], promotion.Policy.NUMPY)
    return optional_dtype(dtype)


def _total_dtype(terms: DType, dtype: Any, out: Any) -> DType:
    asked = _asked_dtype(terms, dtype, out)
    return asked or promotion.reduction_dtype("sum", terms, context.graph().policy)


def reduce_by(
    reducer: str,
    /,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> TracedArray:
    """Reduce by "max", "min", or the bitwise "and" or "or"."""

    def build(x: Node, dimensions: Sequence[int]) -> Node:
        if reducer in ("and", "or"):
            if x.dtype.is_inexact:
                raise InvalidTypeError(f"bitwise_{reducer} takes integers; use astype")
        elif initial is None:
            _check_not_empty(x, dimensions, reducer)
            if where is not True:
                raise InvalidValueError(f"{reducer} with where= needs initial= too")
        result = context.graph().reduce(reducer, _mask_terms(x, where, reducer), dimensions)
        return _add_initial(initial, reducer, result)

    return _reduce(a, axis, out, keepdims, build)


def _reduce_truths(
    reducer: str,
    /,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> TracedArray:
    def build(x: Node, dimensions: Sequence[int]) -> Node:
        truths = _mask_terms(context.graph().cast(x, BOOL), where, reducer)
        return context.graph().reduce(reducer, truths, dimensions)

    return _reduce(a, axis, out, keepdims, build)


def _find_position(
    reducer: str, /, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> TracedArray:
    def build(x: Node, dimensions: Sequence[int]) -> Node:
        _check_not_empty(x, dimensions, reducer)
        return context.graph().reduce(reducer, x, dimensions)

    if axis is not None:
        as_dimension(axis, max(as_array(a).ndim, 1))
    return _reduce(a, axis, out, keepdims, build)


def _spread(
    is_root: bool,
    /,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> TracedArray:
    def build(x: Node, dimensions: Sequence[int]) -> Node:
        less = ddof if correction is None else correction
        graph, wanted = context.graph(), _as_float_dtype(dtype, "a variance")
        if wanted is not None and x.dtype.is_complex:
            raise UnsupportedError("a variance of complex numbers takes no dtype; use astype")
        if where is True and mean is None:
            less = less if type(less) is int else number_node(less)
            return graph.variance(x, dimensions, wanted, less, is_root)
        wanted = wanted or promotion.reduction_dtype("var", x.dtype, graph.policy)
        working = promotion.accumulator_dtype(wanted)
        terms = as_array(a).astype(
            (complex_holding(working) if x.dtype.is_complex else working).numpy
        )
        variance = _variance(terms, tuple(dimensions), less, where, mean).read()
        return graph.cast(apply("sqrt", variance) if is_root else variance, wanted)

    return _reduce(a, axis, out, keepdims, build)


def _variance(x: TracedArray, axes: tuple[int, ...], less: Any, where: Any, mean: Any) -> Any:
    counted = TracedArray.holding(filling(where, x.extents, BOOL))
    centre = x.mean(axes, keepdims=True, where=counted) if mean is None else as_array(mean)
    squares = squared_modulus(x - centre.astype(x.dtype)).sum(axes, where=counted)
    return squares / np.maximum(counted.sum(axes) - less, 0).astype(squares.dtype)


def squared_modulus(a: Any) -> Any:
    return TracedArray.holding(context.graph().squared_modulus(a.read()))


def _as_float_dtype(dtype: Any, what: str) -> Any:
    wanted = optional_dtype(dtype)
    if wanted is not None and not wanted.is_inexact:
        raise UnsupportedError(
            f"{what} in {wanted.numpy} is not supported; use astype on the result"
        )
    return wanted


sum_ = implements(np.sum, method="sum")(functools.partial(_total, "add"))
prod = implements(np.prod, method="prod")(functools.partial(_total, "mul"))
max_ = implements(np.max, np.amax, method="max")(functools.partial(reduce_by, "max"))
min_ = implements(np.min, np.amin, method="min")(functools.partial(reduce_by, "min"))
any_ = implements(np.any, method="any")(functools.partial(_reduce_truths, "or"))
all_ = implements(np.all, method="all")(functools.partial(_reduce_truths, "and"))
implements(np.argmax, method="argmax")(functools.partial(_find_position, "argmax"))
implements(np.argmin, method="argmin")(functools.partial(_find_position, "argmin"))
implements(np.var, method="var")(functools.partial(_spread, False))
implements(np.std, method="std")(functools.partial(_spread, True))


@implements(np.mean, method="mean")
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> TracedArray:
    wanted = _as_float_dtype(dtype, "a mean")

    def build(x: Node, dimensions: Sequence[int]) -> Node:
        graph = context.graph()
        if where is True:
            return graph.mean(x, dimensions, wanted)
        result = wanted or promotion.reduction_dtype("mean", x.dtype, graph.policy)
        working = promotion.accumulator_dtype(result)
        terms = _mask_terms(graph.cast(x, working), where, "add")
        total = graph.accumulate("add", terms, dimensions, working)
        count = graph.accumulate("add", filling(where, x.shape, BOOL), dimensions, None)
        return graph.cast(apply("div", total, graph.cast(count, working)), result)

    return _reduce(a, axis, out, keepdims, build)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> TracedArray:
    return sum_(as_array(a).astype(bool), axis, np.intp, keepdims=keepdims)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return np.subtract(max_(a, axis, None, keepdims), min_(a, axis, None, keepdims), out=out)


def scan(reducer: str, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> TracedArray:
    return deliver_reduction(_build_scan(reducer, a, axis, dtype, out), out)


def _build_scan(reducer: str, a: Any, axis: Any, dtype: Any, out: Any) -> Node:
    array, dimension = choose_dimension(a, axis)
    graph, terms = context.graph(), array.read()
    if reducer == "mul" and (wanted := _total_dtype(terms.dtype, dtype, out)).is_inexact:
        return float_products.multiply_running(graph.cast(terms, wanted), dimension)
    return graph.scan(reducer, terms, dimension, _asked_dtype(terms.dtype, dtype, out))


implements(np.cumsum, method="cumsum")(functools.partial(scan, "add"))
implements(np.cumprod, method="cumprod")(functools.partial(scan, "mul"))


def _accumulate(
    reducer: str,
    x: TracedArray,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: Any = False,
) -> TracedArray:
    if axis is None and x.ndim > 1:
        raise InvalidValueError("an array of more than one dimension needs an axis")
    running = TracedArray.holding(_build_scan(reducer, x, axis, dtype, out))
    if include_initial:
        d = as_dimension(0 if axis is None else axis, running.ndim)
        widths = [(int(other == d), 0) for other in range(running.ndim)]
        running = as_array(np.pad(running, widths, constant_values=int(reducer == "mul")))
    return deliver_reduction(running.read(), out)


implements(np.cumulative_sum)(functools.partial(_accumulate, "add"))
implements(np.cumulative_prod)(functools.partial(_accumulate, "mul"))
