"""Searches, selections, and the sorts that are not worth a call in NumPy."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from loopcast._numpy.creation import arange
from loopcast._numpy.external import in_numpy, is_small_in_loop
from loopcast._symbolic import context, scalars
from loopcast._symbolic.array import TracedArray, implements
from loopcast._symbolic.derivatives import is_differentiating
from loopcast._symbolic.limits import elements
from loopcast._symbolic.operands import (
    as_array,
    as_returned,
    choose_dimension,
    common_dtype,
    is_traced,
    is_weak,
    require,
)
from loopcast._symbolic.run_time import python_int
from loopcast.codegen.errors import InvalidValueError, UnsupportedError
from loopcast.codegen.graph.registry import Operation, lowerings

# From this many elements, NumPy's sort repays the call.
_LARGE_SORT = 512
# From this many, searching is faster than comparing with each.
_LARGE_POOL = 128
_KINDS = ("stable", "mergesort", "quicksort", "heapsort")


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
    is_known = context.guards().is_known(*ordered.extents)
    return as_returned(search(ordered, keys.astype(dtype, copy=False), side == "right", is_known))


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
    is_on_knot = (at == x0) & (y != y0) if is_differentiating() else at == x0
    y = np.where((y != y) & (y0 == y1) | is_on_knot, y0, y)
    y = np.where(at < knots[0], values[0] if left is None else ends[0], y)
    y = np.where(at > knots[last], values[last] if right is None else ends[-1], y)
    return as_returned(np.where(at == at, y, np.where(last > 0, at, y0)))


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    edges: Any = as_array(bins)
    if not (edges.ndim == 1 and _is_ordered(edges) and _is_ordered(as_array(x))):
        return in_numpy(np.digitize)(x, bins, right)
    wide = edges.astype(np.float64)
    rises, falls = (~(wide[:-1] > wide[1:]).any(), ~(wide[:-1] < wide[1:]).any())
    require(as_array(rises | falls), "bins must be monotonically increasing or decreasing")
    found = searchsorted(np.where(rises, edges, edges[::-1]), x, "left" if right else "right")
    return as_returned(np.where(rises, found, edges.size - found))


def _equal_bins(a: Any, count: Any, span: Any) -> tuple[Any, Any]:
    """The edges that `np.histogram` makes, and the bin of each value that lies between them."""
    context.scope().require(scalars.as_index(count, "bins") - 1, "`bins` must be positive")
    if span is None and context.guards().is_known(*a.extents) and a.size == 0:
        span = 0, 1
    ends = (a.min(), a.max()) if span is None else span
    dtype = common_dtype(*ends, a, 1.0)
    working = common_dtype(*ends, 1.0)
    first, last = (as_array(end).astype(working) for end in ends)
    require(np.isfinite(first) & np.isfinite(last), "the range of a histogram is not finite")
    require(first <= last, "max must be larger than min in range parameter")
    first, last = (np.where(first == last, x + d, x) for x, d in ((first, -0.5), (last, 0.5)))
    edges = np.linspace(first, last, count + 1, dtype=dtype)
    require(as_array((edges[:-1] < edges[1:]).all()), "Too many bins for data range")
    # As in NumPy, the edges correct a guess. They are quicker to compute again than to gather.
    x, step = a.astype(dtype, copy=False), (last - first) / count
    guess = np.floor((x - first) / step)
    below, above = ((k.astype(working) * step + first).astype(dtype) for k in (guess, guess + 1))
    return edges, guess - (x < below) + (x >= above)


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    given = [as_array(x) for x in (a, bins, weights) if not (x is None or isinstance(x, str))]
    given[0] = given[0].astype(np.uint8) if given[0].dtype == bool else given[0]
    is_plain = not isinstance(bins, str) and all(x.dtype.kind in "iuf" for x in given)
    is_equal = is_plain and not given[1].ndim and given[1].element.is_integer
    # With typed limits or float16, NumPy's own rounding can put a value outside its bin.
    is_exact = given[0].dtype.char != "e" and (range is None or all(map(is_weak, range)))
    if not (is_exact if is_equal else is_plain and given[1].ndim == 1 and given[1].extents[0] != 0):
        return in_numpy(np.histogram)(a, bins, range, density, weights)
    values, edges, *weighted = given
    agree, shape = context.scope().agree, (weighted or given)[0].extents
    if len(shape) != values.ndim or not all(map(agree, shape, values.extents)):
        raise InvalidValueError("weights should have the same shape as a")
    if is_equal:
        edges, places = _equal_bins(values, python_int(scalars.as_index(bins, "bins")), range)
    else:
        context.scope().require(edges.extents[0] - 1, "`bins` cannot be empty")
        require(~(edges[:-1] > edges[1:]).any(), "`bins` must increase monotonically")
        edges = edges if edges is bins else edges.copy()
        places = searchsorted(edges, values, "right") - 1
    # What lies outside goes to an extra bin.
    count, amounts = edges.size - 1, weighted[0] if weighted else np.ones_like(values, np.intp)
    is_inside = (values >= edges[0]) & (values <= edges[-1])
    places = np.where(is_inside, np.clip(places, 0, count - 1), count).astype(np.intp)
    totals = np.zeros_like(edges, np.float64 if amounts.dtype.kind == "f" else np.int64)
    [scatter] = lowerings(Operation.SCATTER)
    rows = amounts.astype(totals.dtype, copy=False).ravel()
    scatter(totals, (places.ravel(),), rows, np.add, None, may_regroup=True)
    totals = totals[:-1].astype(amounts.dtype)
    return totals / np.diff(edges).astype(np.float64) / totals.sum() if density else totals, edges


def _is_arranged_here(a: Any, axis: Any, beats_numpy: bool = False) -> bool:
    """Whether to compile a sort or a selection. Each line is the work of one thread."""
    array = as_array(a)
    if not (array.ndim and _is_ordered(array)) or isinstance(axis, tuple | list):
        return False
    lines, dimension = choose_dimension(array, axis)
    length, trace = lines.extents[dimension], context.current()
    if is_small_in_loop(length, _LARGE_SORT):
        return True
    is_on_cpu = trace.state is not None and trace.state.inputs.is_on_numpy
    return beats_numpy and (is_on_cpu or is_differentiating()) and length != 0


def _arrange(a: Any, axis: Any, wanted: Any, gives_order: bool) -> tuple[Any, int]:
    """Sort, or put the wanted ranks in their places, along what is now the last dimension."""
    [arrange] = lowerings(Operation.ARRANGE)
    lines: Any
    lines, dimension = choose_dimension(a, axis)
    ranks = None if wanted is None else as_array(wanted).astype(np.intp).ravel()
    lines = np.moveaxis(lines, dimension, -1)
    if is_differentiating() and not gives_order:
        return np.take_along_axis(lines, arrange(lines, ranks, True), -1), dimension
    return arrange(lines, ranks, gives_order), dimension


def _order(a: Any, axis: Any, wanted: Any = None) -> Any:
    order, dimension = _arrange(a, axis, wanted, True)
    return np.moveaxis(order, -1, dimension).copy()


def _arranged(a: Any, axis: Any, wanted: Any = None, is_stable: bool = False) -> Any:
    lines: Any
    lines, dimension = choose_dimension(a, axis)
    out = np.empty_like(lines)
    if is_stable and lines.dtype.kind == "f":  # where 0.0 ties with -0.0
        out[...] = np.take_along_axis(lines, _order(lines, dimension), dimension)
    else:
        out[...] = np.moveaxis(_arrange(lines, dimension, wanted, False)[0], -1, dimension)
    return out


def _is_stable(kind: Any, order: Any, stable: Any) -> bool | None:
    """None for the options that are left to NumPy."""
    if order is not None or not (kind is None or (kind in _KINDS and stable is None)):
        return None
    return kind in _KINDS[:2] or bool(stable)


@implements(np.argsort, method="argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any) -> Any:
    is_stable = _is_stable(kind, order, options.get("stable"))
    # NumPy's stable sort of 16 bits or fewer is a radix sort.
    is_faster = bool(is_stable) and as_array(a).itemsize > 2
    if is_stable is None or {*options} - {"stable"} or not _is_arranged_here(a, axis, is_faster):
        return in_numpy(np.argsort)(a, axis, kind, order, **options)
    return _order(a, axis)


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any) -> Any:
    is_stable = _is_stable(kind, order, options.get("stable"))
    if is_differentiating():
        lines, dimension = choose_dimension(a, axis)
        return np.take_along_axis(
            lines, argsort(lines, dimension, kind, order, **options), dimension
        )
    if is_stable is None or {*options} - {"stable"} or not _is_arranged_here(a, axis):
        return in_numpy(np.sort)(a, axis, kind, order, **options)
    return _arranged(a, axis, None, is_stable)


def _partition(
    function: Any, arrange: Any, /, a: Any, kth: Any, axis: Any = -1, *args: Any, **options: Any
) -> Any:
    ranks: Any = as_array(kth)
    is_plain = not (args or options) and ranks.dtype.kind == "i" and ranks.ndim < 2
    if not (is_plain and _is_arranged_here(a, axis, beats_numpy=is_differentiating())):
        return in_numpy(function)(a, kth, axis, *args, **options)
    lines, dimension = choose_dimension(a, axis)
    length, ranks = lines.shape[dimension], ranks.astype(np.intp)
    is_inside = ((ranks >= -length) & (ranks < length)).all() | (lines.size == 0)
    require(is_inside, "kth is out of bounds")
    return arrange(lines, dimension, np.where(ranks < 0, ranks + length, ranks))


partition = implements(np.partition)(functools.partial(_partition, np.partition, _arranged))
implements(np.argpartition, method="argpartition")(
    functools.partial(_partition, np.argpartition, _order)
)


@implements(method="sort")
def _sort_in_place(a: TracedArray, axis: Any = -1, *args: Any, **kwargs: Any) -> None:
    a.write(sort(a, operator.index(axis), *args, **kwargs).read())


@implements(method="partition")
def _partition_in_place(a: TracedArray, kth: Any, axis: Any = -1, **kwargs: Any) -> None:
    a.write(partition(a, kth, operator.index(axis), **kwargs).read())


def _median(function: Any, /, a: Any, axis: Any = None, *args: Any, **options: Any) -> Any:
    if args or options or not _is_arranged_here(a, axis, beats_numpy=True):
        return in_numpy(function)(a, axis, *args, **options)
    lines, dimension = choose_dimension(a, axis)
    count = _count(function, lines, dimension)
    ordered, _ = _arrange(lines, dimension, None if count.ndim else (count - arange(2)) // 2, False)
    ordered = ordered if lines.dtype.kind == "f" else ordered.astype(np.float64)
    places, last = as_array(arange(ordered.shape[-1])), count[..., None] - 1
    # Any NaN among those that count joins the middle ones.
    return ordered.mean(
        -1, where=(abs(2 * places - last) <= 1) | np.isnan(ordered) & (places <= last)
    )


def _count(function: Any, lines: Any, dimension: int) -> Any:
    """How many elements count, in each line or else in all. They are sorted to the front."""
    if function.__name__.startswith("nan") and lines.dtype.kind == "f":
        return (lines == lines).sum(dimension)
    return as_array(lines.shape[dimension])


def _quantile(
    function: Any, whole: int, /, a: Any, q: Any, axis: Any = None, *args: Any, **options: Any
) -> Any:
    """The linear method."""
    array, given = as_array(a), as_array(q)
    is_wide = given.dtype == np.float64 or (whole != 1 and given.dtype.kind in "iu")
    is_plain = is_wide and given.ndim < 2 and array.dtype != bool and not (args or options)
    # Whether skipping NaN widens a narrow float depends on the values.
    is_plain &= not (function.__name__.startswith("nan") and array.dtype.char in "ef")
    if not (is_plain and _is_arranged_here(array, axis, beats_numpy=True)):
        return in_numpy(function)(a, q, axis, *args, **options)
    fraction: Any = given.astype(np.float64) / whole
    require(as_array(((fraction >= 0) & (fraction <= 1)).all()), f"q must be in [0, {whole}]")
    lines, dimension = choose_dimension(array, axis)
    last = np.maximum(_count(function, lines, dimension) - 1, 0)
    exact = last.astype(np.float64) * np.reshape(fraction, (*given.shape, *[1] * (lines.ndim - 1)))
    place, weight = np.floor(exact).astype(np.intp), exact - np.floor(exact)
    places = np.stack([place, np.minimum(place + 1, last)])
    ordered, _ = _arrange(lines, dimension, None if last.ndim else places, False)
    below, above = ordered[(*np.ix_(*map(arange, ordered.shape[:-1])), places)]
    dtype = ordered.dtype if is_weak(q) and ordered.dtype.kind == "f" else np.float64
    gap, below, above, past, short = (
        x.astype(dtype) for x in (above - below, below, above, weight, 1 - weight)
    )
    between = np.where(weight >= 0.5, above - gap * short, below + gap * past)
    has_nan = (np.isnan(ordered) & (arange(ordered.shape[-1]) <= last[..., None])).any(-1)
    return as_returned(np.where(has_nan, np.nan, between))


for _name in ("", "nan"):
    implements(_function := getattr(np, f"{_name}median"))(functools.partial(_median, _function))
    for _kind, _whole in {"percentile": 100, "quantile": 1}.items():
        _function = getattr(np, _name + _kind)
        implements(_function)(functools.partial(_quantile, _function, _whole))


@implements(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: Any = False,
    invert: Any = False,
    **options: Any,
) -> Any:
    """It compares every pair, or if there are many to test against, searches them."""
    # Python's numbers in a list may be too large for any dtype.
    given = (getattr(x, "example", x) for x in elements([element, test_elements]))
    kinds = {(x if is_traced(x) else np.asarray(x)).dtype.kind for x in given}
    if kinds <= {*"biuf"} and not options:
        x, pool, guards = as_array(element), as_array(test_elements).ravel(), context.guards()
        if guards.is_known(*pool.extents) and not guards.at_least(pool.extents[0], _LARGE_POOL):
            return ((x[..., None] == pool).any(-1) != bool(invert))[...]
        if _is_arranged_here(pool, 0):
            ordered = sort(pool)
            is_found = searchsorted(ordered, x, "right") > searchsorted(ordered, x)
            return ((is_found & (x == x)) != bool(invert))[...]
    return in_numpy(np.isin)(element, test_elements, assume_unique, invert, **options)


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate([as_array(ar1), as_array(ar2)], None))


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any) -> Any:
    first = unique(ar1).astype(common_dtype(as_array(ar1), as_array(ar2)))
    return first[np.flatnonzero(isin(first, ar2))]


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any) -> Any:
    first = unique(ar1)
    return first[np.flatnonzero(isin(first, ar2, invert=True))]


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
