"""Searches, and the sorts that are too short to be worth a call in NumPy from a loop."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from loopcast._numpy.external import in_numpy, is_small_in_loop
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray, implements
from loopcast._symbolic.operands import as_array, as_returned, choose_dimension, require
from loopcast._symbolic.run_time import python_int
from loopcast.codegen.errors import InvalidValueError, UnsupportedError
from loopcast.codegen.graph.registry import Operation, lowerings
from loopcast.codegen.index import product

# From this many elements, NumPy's sort repays the call.
_LARGE_SORT = 1024
_STABLE_KINDS = ("stable", "mergesort")


def _is_ordered(a: TracedArray) -> bool:
    """Whether NumPy puts NaN last in it, if it has any. It does not in bfloat16."""
    return a.dtype.kind in "biuf"


@implements(np.searchsorted, method="searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    ordered, keys = as_array(a), as_array(v)
    is_plain = side in ("left", "right") and sorter is None and ordered.ndim == 1
    if not (is_plain and _is_ordered(ordered) and _is_ordered(keys)):
        return in_numpy(np.searchsorted)(a, v, side, sorter)
    dtype = np.promote_types(ordered.dtype, keys.dtype)
    [search] = lowerings(Operation.SEARCH)
    return as_returned(search(ordered, keys.astype(dtype, copy=False), side == "right"))


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    at, knots, values = (as_array(each).astype(np.float64, copy=False) for each in (x, xp, fp))
    ends = [as_array(end).astype(np.float64) for end in (left, right) if end is not None]
    is_plain = knots.ndim == values.ndim == 1 and not any(end.ndim for end in ends)
    scope = context.scope()
    if period is not None or not is_plain:
        return in_numpy(np.interp)(x, xp, fp, left, right, period)
    if not scope.agree(count := knots.extents[0], values.extents[0]):
        raise InvalidValueError("fp and xp are not of the same length")
    if scope.guards.is_known(count) and not scope.guards.at_least(count, 1):
        return in_numpy(np.interp)(x, xp, fp, left, right)
    scope.require(count - 1, "array of sample points is empty")
    last = python_int(count - 1)
    below = np.maximum(searchsorted(knots, at, "right") - 1, 0)
    above = np.minimum(below + 1, last)
    x0, x1, y0, y1 = knots[below], knots[above], values[below], values[above]
    slope = (y1 - y0) / (x1 - x0)
    # Where an end is infinite, NumPy tries from the other one.
    y = slope * (at - x0) + y0
    y = np.where(y == y, y, slope * (at - x1) + y1)
    y = np.where((y != y) & (y0 == y1) | (at == x0), y0, y)
    y = np.where(at < knots[0], values[0] if left is None else ends[0], y)
    y = np.where(at > knots[last], values[last] if right is None else ends[-1], y)
    return as_returned(np.where(at == at, y, np.where(last > 0, at, y0)))


def _is_sorted_here(a: TracedArray) -> bool:
    return a.ndim > 0 and _is_ordered(a) and is_small_in_loop(product(a.extents), _LARGE_SORT)


def _order(a: Any, dimension: int) -> Any:
    [stable_order] = lowerings(Operation.STABLE_ORDER)
    return np.moveaxis(stable_order(np.moveaxis(a, dimension, -1)), -1, dimension)


@implements(np.argsort, method="argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any) -> Any:
    # How any other kind orders ties depends on the processor, so only NumPy knows.
    is_stable = (
        kind in _STABLE_KINDS if not options else (kind, options) == (None, {"stable": True})
    )
    if not (is_stable and order is None and _is_sorted_here(as_array(a))):
        return in_numpy(np.argsort)(a, axis, kind, order, **options)
    return _order(*choose_dimension(a, axis)).copy()


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any) -> Any:
    is_plain = kind in (None, "quicksort", "heapsort", *_STABLE_KINDS) and order is None
    if options or not (is_plain and _is_sorted_here(as_array(a))):
        return in_numpy(np.sort)(a, axis, kind, order, **options)
    lines: Any
    lines, dimension = choose_dimension(a, axis)
    out = np.empty_like(lines)
    out[...] = np.take_along_axis(lines, _order(lines, dimension), dimension)
    return out


@implements(method="sort")
def _sort_in_place(a: TracedArray, axis: Any = -1, *args: Any, **kwargs: Any) -> None:
    a.write(sort(a, operator.index(axis), *args, **kwargs).read())


@implements(np.median)
def median(a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    if args or options or isinstance(axis, tuple | list) or not _is_sorted_here(as_array(a)):
        return in_numpy(np.median)(a, axis, *args, **options)
    lines: Any
    lines, dimension = choose_dimension(a, axis)
    lines = np.moveaxis(lines, dimension, -1)
    ordered, count = sort(lines), lines.shape[-1]
    middle = ordered[..., (count - 1) // 2 : count // 2 + 1]
    if lines.dtype.kind != "f":
        return middle.astype(np.float64).mean(-1)
    has_nan = np.isnan(lines).any(-1)
    return as_returned(np.where(has_nan, lines.dtype.type(np.nan), middle.mean(-1)))


def _quantile(
    function: Any, whole: int, /, a: Any, q: Any, axis: Any = None, *args: Any, **options: Any
) -> Any:
    """The linear method. For narrower floats, NumPy's releases differ in how they round."""
    array, given = as_array(a), as_array(q)
    is_wide = all(x.dtype.kind in "iu" or x.dtype == np.float64 for x in (array, given))
    is_plain = not (args or options or isinstance(axis, tuple | list))
    is_fraction = whole != 1 or given.dtype.kind == "f"
    if not (is_wide and is_plain and is_fraction and _is_sorted_here(array)):
        return in_numpy(function)(a, q, axis, *args, **options)
    fraction: Any = given.astype(np.float64) / whole
    require(as_array(((fraction >= 0) & (fraction <= 1)).all()), f"q must be in [0, {whole}]")
    lines: Any
    lines, dimension = choose_dimension(a, axis)
    ordered = np.moveaxis(sort(lines, dimension), dimension, 0)
    last = ordered.shape[0] - 1
    exact = last * fraction
    place = np.floor(exact).astype(np.intp)
    below, above = ordered[place], ordered[np.minimum(place + 1, last)]
    weight = np.reshape(exact - np.floor(exact), (*given.shape, *[1] * (ordered.ndim - 1)))
    gap, below, above = (x.astype(np.float64) for x in (above - below, below, above))
    between = np.where(weight >= 0.5, above - gap * (1 - weight), below + gap * weight)
    return as_returned(np.where(ordered[last] != ordered[last], np.nan, between))


implements(np.percentile)(functools.partial(_quantile, np.percentile, 100))
implements(np.quantile)(functools.partial(_quantile, np.quantile, 1))


@implements(np.unique)
def unique(
    ar: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False
) -> Any:
    a: Any = as_array(ar)
    if not _is_ordered(a):
        raise UnsupportedError(f"np.unique of {a.dtype} is not supported; convert it with astype")
    flat = a.ravel()
    order: Any = argsort(flat, kind="stable") if return_index or return_inverse else None
    ordered = sort(flat) if order is None else flat[order]
    is_first = np.ones_like(ordered, bool)
    is_first[1:] = (ordered[1:] != ordered[:-1]) & (ordered[:-1] == ordered[:-1])
    starts = np.argwhere(is_first)[:, 0]
    results = [ordered[starts]]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        inverse = np.empty_like(order)
        inverse[order] = is_first.cumsum() - 1
        results.append(inverse.reshape(a.shape))
    if return_counts:
        stops = np.full_like(starts, flat.size)
        stops[:-1] = starts[1:]
        results.append(stops - starts)
    return (*results,) if len(results) > 1 else results[0]
