"""Padding, repeats, grids, diagonals and windows: elements in other places, or in several."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast._numpy import indexing, number_calls
from loopcast._numpy.creation import full
from loopcast._numpy.external import in_numpy
from loopcast._numpy.indexing import along
from loopcast._numpy.shapes import (
    broadcast_to,
    concatenate,
    is_laid_out,
    moveaxis,
    reshape,
)
from loopcast._symbolic import context, limits, scalars
from loopcast._symbolic.array import PROPERTIES, TracedArray, implements
from loopcast._symbolic.operands import (
    as_array,
    as_dimension,
    as_dimensions,
    as_indices,
    as_shape,
    choose_dimension,
    filling,
    is_traced,
)
from loopcast._symbolic.python_errors import fail_if
from loopcast._symbolic.run_time import python_int
from loopcast.codegen import installed_numpy
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from loopcast.codegen.graph.layout import new_axes, point
from loopcast.codegen.index import ZERO, Index, maximum, minimum, product, total


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """Give a pair for each dimension, from a number, a pair or a list of pairs."""
    if isinstance(given, TracedArray):
        return [tuple(pair) for pair in broadcast_to(given, (rank, 2))]
    numbers = list(limits.elements(given.tolist() if isinstance(given, np.ndarray) else given))
    try:
        shape = np.shape(_zeros_like(given))
        places = np.broadcast_to(np.arange(len(numbers)).reshape(shape), (rank, 2))
    except ValueError:
        raise InvalidValueError(f"np.pad takes a number, a pair, or {rank} pairs") from None
    return [(numbers[before], numbers[after]) for before, after in places]


def _zeros_like(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return list(map(_zeros_like, given))
    return given if isinstance(given, np.ndarray) else 0


def _fold(place: Index, period: Index, last: Index) -> Index:
    place %= maximum(period, 1)
    return minimum(place, last - place)


# For a place outside a dimension of this length: the one inside that it copies.
_SOURCES: dict[str, Callable[[Index, Index], Index]] = {
    "edge": lambda place, n: minimum(maximum(place, 0), n - 1),
    "wrap": lambda place, n: place % maximum(n, 1),
    "reflect": lambda place, n: _fold(place, 2 * n - 2, 2 * n - 2),
    "symmetric": lambda place, n: _fold(place, 2 * n, 2 * n - 1),
}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    a, graph = as_array(array), context.graph()
    dtype = a.dtype
    if callable(mode):
        raise UnsupportedError("np.pad cannot be compiled with a function as its mode; use slices")
    known = {"constant_values"} if mode == "constant" else set()
    if mode not in ("constant", "empty", *_SOURCES) or options.keys() - known:
        return in_numpy(np.pad)(a, pad_width, mode, **options)
    if isinstance(pad_width, dict):
        if not installed_numpy.PAD_TAKES_DICTS:
            raise InvalidTypeError("this NumPy's pad takes no dict; give a pair for each axis")
        by_axis = {as_dimension(d, a.ndim): _pairs(w, 1)[0] for d, w in pad_width.items()}
        pad_width = [by_axis.get(d, (0, 0)) for d in range(a.ndim)]
    order = "F" if is_laid_out(a, "F") and not is_laid_out(a, "C") else "C"
    values = _pairs(options.get("constant_values", 0), a.ndim)
    for d, pair in enumerate(_pairs(pad_width, a.ndim)):
        borders, length = [], a.extents[d]
        for side, width in enumerate(as_shape(pair)):
            shape = (*a.extents[:d], width, *a.extents[d + 1 :])
            if mode in _SOURCES and length == 0 and width != 0:
                raise InvalidValueError(f"the empty axis {d} can be padded only with a constant")
            if mode in _SOURCES and ZERO not in shape:
                place = list(point(axes := new_axes(shape)))
                place[d] = _SOURCES[mode](place[d] + (length if side else -width), length)
                borders.append(graph.view(node := a.read(), axes, place, node.layout))
            else:
                borders.append(graph.cast(filling(values[d][side], shape, a.element), a.element))
        a = TracedArray.holding(graph.concatenate([borders[0], a.read(), borders[1]], d))
    return a[...].astype(dtype, order)


@implements(np.repeat, method="repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> TracedArray:
    array, d = choose_dimension(a, axis)
    if isinstance(repeats, TracedArray) and repeats.ndim:
        return indexing.take(array, _repeated_places(repeats, array.shape[d]), d)
    if not (scalars.is_number(repeats) or isinstance(repeats, TracedArray)):
        counts = np.asarray(number_calls.resolve(repeats))
        if counts.size != 1:
            if counts.shape != (array.shape[d],) or (counts < 0).any():
                raise InvalidValueError("np.repeat takes a count of at least 0 for each element")
            return indexing.take(array, np.repeat(np.arange(len(counts)), counts.astype(int)), d)
        repeats = counts.item()
    [count] = map(python_int, as_shape(repeats))
    before, after = array.shape[:d], array.shape[d + 1 :]
    spread = broadcast_to(np.expand_dims(array, d + 1), (*before, array.shape[d], count, *after))
    return reshape(spread.copy(), (*before, array.shape[d] * count, *after))


def _repeated_places(repeats: TracedArray, length: Any) -> Any:
    if not np.can_cast(repeats.dtype, np.intp):
        raise InvalidTypeError(f"np.repeat cannot take counts of {repeats.dtype}; use astype")
    counts = broadcast_to(repeats, (length,)).astype(np.intp)
    is_wrong = (counts.min(initial=0) < 0) | (counts.sum(dtype=np.float64) > 2.0**62)
    cause = "np.repeat takes a count of at least 0 for each element"
    fail_if(is_wrong, cause, InvalidValueError, guards_memory=True)
    # A place is the number of runs that have ended by then.
    ends = full(counts.sum() + 1, 0, np.intp)
    np.add.at(ends, counts.cumsum(), 1)
    return ends[:-1].cumsum()


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise InvalidValueError("indexing must be 'xy' or 'ij'")
    places = list(range(len(xi)))
    if indexing == "xy":
        places[:2] = places[1::-1]
    grids = [_on_axis(as_array(x), d, len(xi)) for x, d in zip(xi, places, strict=True)]
    found = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in found) if copy else found


def _on_axis(a: TracedArray, dimension: int, rank: int) -> TracedArray:
    return reshape(a, [a.size if d == dimension else 1 for d in range(rank)])


@implements(np.ix_)
def ix_(*args: Any) -> Any:
    arrays = [as_array(x) if is_traced(x) else as_array(np.ix_(x)[0]) for x in args]
    if any(a.ndim != 1 for a in arrays):
        raise InvalidValueError("a cross index must have one dimension")
    if any(a.element.is_bool for a in arrays):
        raise UnsupportedError(indexing.SHAPE_OF_MASKED)
    return tuple(_on_axis(a, d, len(arrays)) for d, a in enumerate(arrays))


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> TracedArray:
    a, lengths, guards = as_array(x), as_shape(window_shape), context.guards()
    chosen = range(a.ndim) if axis is None else map(python_int, as_indices(axis, "an axis"))
    dimensions, shape = [as_dimension(d, a.ndim) for d in chosen], list(a.extents)
    if len(dimensions) != len(lengths):
        raise InvalidValueError("window_shape must have a length for each axis")
    if writeable:
        raise UnsupportedError("windows overlap, so they cannot be written; write to the array")
    for d, length in zip(dimensions, lengths, strict=True):
        if not guards.at_least(shape[d], length):
            raise InvalidValueError("a window cannot be larger than the array")
        shape[d] -= length - 1
    place = list(point(axes := new_axes((*shape, *lengths))))
    for d, within in zip(dimensions, place[a.ndim :], strict=True):
        place[d] += within
    return TracedArray(a.storage, a.window.through(axes, place[: a.ndim]), False)


@implements(np.lib.stride_tricks.as_strided)
def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: Any = False, writeable: Any = True
) -> Any:
    """Make a read-only view of a contiguous array, which has to stay inside that array."""
    if not is_traced(x):
        plain = number_calls.resolve([shape, strides])
        return np.lib.stride_tricks.as_strided(x, plain[0], plain[1], subok, writeable)
    a, guards = as_array(x), context.guards()
    sizes = a.extents if shape is None else as_shape(shape)
    steps = as_indices(a.strides if strides is None else strides, "a stride")
    if len(sizes) != len(steps):
        raise InvalidValueError("np.as_strided takes a stride for each dimension")
    axes, width = new_axes(sizes), a.element.size
    reach = total((size - 1) * (step // width) for size, step in zip(sizes, steps, strict=True))
    is_regular = all(guards.at_least(step, 0) and guards.equal(step % width, 0) for step in steps)
    if not (is_laid_out(a, "C") and is_regular and guards.at_least(product(a.extents) - 1, reach)):
        raise UnsupportedError(
            "as_strided must step forward, by whole elements, within a contiguous array; "
            "use sliding_window_view"
        )
    place = total(at * (step // width) for at, step in zip(point(axes), steps, strict=True))
    return TracedArray(a.storage, reshape(a, -1).window.through(axes, [place]), False)


@implements(np.diagonal, method="diagonal")
def diagonal(a: TracedArray, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> TracedArray:
    if a.ndim < 2:
        raise InvalidValueError("a diagonal needs at least two dimensions")
    rows, columns = as_dimensions((axis1, axis2), a.ndim)
    part = along(a, columns, offset, None) if offset >= 0 else along(a, rows, -offset, None)
    return TracedArray(a.storage, indexing.diagonal_of(part, (rows, columns)).window, False)


@implements(np.trace, method="trace")
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return diagonal(as_array(a), offset, axis1, axis2).sum(-1, dtype, out)


implements(np.linalg.diagonal)(lambda x, *, offset=0: diagonal(x, offset, -2, -1))
implements(np.linalg.trace)(lambda x, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype))


@implements(np.diag)
def diag(v: TracedArray, k: Any = 0) -> TracedArray:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise InvalidValueError("np.diag takes one dimension or two")
    square = full((v.size + (k if k >= 0 else -k),) * 2, 0, v.dtype)
    TracedArray(square.storage, diagonal(square, k).window)[...] = v
    return square


implements(np.diagflat)(lambda v, k=0: diag(v.ravel(), k))
implements(np.fliplr)(lambda m: np.flip(m, 1))
implements(np.flipud)(lambda m: np.flip(m, 0))
implements(np.matrix_transpose, np.linalg.matrix_transpose)(PROPERTIES["mT"])


@implements(np.rot90)
def rot90(m: TracedArray, k: Any = 1, axes: Any = (0, 1)) -> Any:
    first, second = as_dimensions(axes, m.ndim)
    turned: Any = np.flip(m, [(), second, (first, second), first][k % 4])
    return np.swapaxes(turned, first, second) if k % 2 else turned


@implements(np.rollaxis)
def rollaxis(a: TracedArray, axis: Any, start: Any = 0) -> Any:
    d = as_dimension(axis, a.ndim)
    place = a.ndim if start == a.ndim else as_dimension(start, a.ndim)
    return moveaxis(a, d, place - (d < place))


@implements(np.block)
def block(arrays: Any) -> TracedArray:
    def depth(nested: Any) -> int:
        depths = {1 + depth(item) for item in nested} if isinstance(nested, list) else {0}
        if len(depths) != 1:
            raise InvalidValueError("the lists of np.block must be equally deep, and not empty")
        return depths.pop()

    rank = max(depth(arrays), *(as_array(x).ndim for x in limits.elements(arrays)))

    def join(nested: Any) -> TracedArray:
        if isinstance(nested, list):
            return concatenate(list(map(join, nested)), -depth(nested))
        return indexing.getitem(a := as_array(nested), (*[None] * (rank - a.ndim), ...)).copy()  # type: ignore[no-any-return]

    return join(arrays)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    rank = max(a.ndim, b.ndim)
    a, b = (x[(*[None] * (rank - x.ndim), ...)] for x in (a, b))
    blocks = np.expand_dims(a, range(1, 2 * rank, 2)) * np.expand_dims(b, range(0, 2 * rank, 2))
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    """Call the function on each line, in a loop that is unrolled."""
    d = as_dimension(axis, arr.ndim)
    lines: Any = np.moveaxis(arr, d, -1)
    places = itertools.product(*map(range, lines.shape[:-1]))
    results = [as_array(func1d(lines[place], *args, **kwargs)) for place in places]
    if not results:
        raise InvalidValueError("np.apply_along_axis needs at least one line")
    first = results[0]
    stacked = np.stack(results, dtype=first.dtype, casting="unsafe").reshape(
        (*lines.shape[:-1], *first.shape)
    )
    return np.moveaxis(stacked, range(-first.ndim, 0), range(d, d + first.ndim))
