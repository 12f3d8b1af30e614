"""Subscripts: slices make views, and arrays of indices gather."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from loopcast._numpy.elementwise import deliver_like
from loopcast._symbolic import context, limits, refusals, scalars
from loopcast._symbolic.array import TracedArray, implements
from loopcast._symbolic.operands import as_array, as_dimension, choose_dimension, is_traced
from loopcast._symbolic.scalars import Scalar
from loopcast._symbolic.window import Window, broadcast_shapes
from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import (
    InvalidValueError,
    OutOfRangeError,
    UnsupportedError,
)
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import dense_layout, new_axes, point
from loopcast.codegen.index import ONE, ZERO, Index, Symbol, maximum, minimum

SHAPE_OF_MASKED = (
    "the shape of what a mask selects depends on its values, which cannot be compiled here; "
    "index with np.flatnonzero(mask), or use np.where"
)
Item = slice | Index | TracedArray | None


class Selection(NamedTuple):
    """A subscript, with all but its index arrays applied."""

    window: Window
    # By the window's dimension: the indices, and the dimension's number in the original array.
    arrays: dict[int, tuple[TracedArray, int]]
    # How many of the window's other dimensions precede those of the index arrays in the result.
    leading: int
    is_element: bool


def _items(entry: Any) -> list[Item]:
    if entry is None or isinstance(entry, slice):
        return [entry]
    if isinstance(entry, refusals.Refused):
        entry._refuse()
    example = entry.example if isinstance(entry, Scalar) else entry
    is_integer = isinstance(example, int | np.integer) and not isinstance(example, bool)
    if is_integer or (
        isinstance(entry, TracedArray) and entry.is_scalar and entry.element.is_integer
    ):
        return [scalars.as_index(entry, "an index")]
    if isinstance(entry, list | tuple | range | np.ndarray) and not is_traced(entry):
        entry = np.asarray(entry, np.intp if np.size(entry) == 0 else None)
    array = as_array(entry) if isinstance(entry, list | tuple | np.ndarray | TracedArray) else None
    if isinstance(example, bool | np.bool_) or (array is not None and array.element is BOOL):
        raise UnsupportedError(SHAPE_OF_MASKED)
    if array is None or not array.element.is_integer:
        raise OutOfRangeError(
            "only integers, slices, ..., None and integer arrays are valid indices"
        )
    return [array]


def _slice(item: slice, size: Index) -> tuple[Index, Index, Index]:
    """Resolve a slice of a dimension into its start, step and length."""
    guards = context.guards()
    step = ONE if item.step is None else scalars.as_index(item.step, "a step")
    step, is_back, stride = read_step(step, "slice step cannot be zero")
    is_plain = {type(item.start), type(item.stop)} <= {int, type(None)}
    if is_plain and size.constant is not None and step.constant is not None:
        span = range(size.constant)[item.start : item.stop : step.constant]
        return (Index.of(span.start), step, Index.of(len(span))) if span else (ZERO, ONE, ZERO)
    lowest, highest = -is_back, size - is_back
    low, high = _bound(item.start), _bound(item.stop)
    fits = not context.current().is_checked or (
        step == 1 and low and high and context.scope().takes_to_fit(low, high, size)
    )

    def clamped(index: Index | None, default: Index) -> Index:
        if index is None or fits:
            return index or default
        index = guards.from_end(index, size)
        return guards.least(guards.greatest(index, lowest), highest)

    first, last = lowest + is_back * size, highest - is_back * size
    start, stop = clamped(low, first), clamped(high, last)
    distance = (stop - start) * (1 - 2 * is_back)
    limits.check_length(distance)
    distance = guards.dimension(distance)
    if guards.extremes.highest(distance) is None:
        # What has spared it the clipping is not known to the passes, which size temporaries by it.
        distance = minimum(distance, size)
    if distance == 0:
        return ZERO, ONE, ZERO
    if stride.constant is not None:
        return start, step, distance.ceil_div(stride)
    return start, step, minimum(maximum((distance - 1) // stride + 1, ZERO), size)


def _bound(given: Any) -> Index | None:
    return None if given is None else scalars.as_index(given, "a slice bound")


def read_step(step: Index, cause: str) -> tuple[Index, Index, Index]:
    """The step, 1 if it goes back or else 0, and its magnitude. `cause` says that it is zero."""
    guards = context.guards()
    if guards.is_known(step):
        if (number := guards.pin(step)) == 0:
            raise InvalidValueError(cause)
        return Index.of(number), Index.of(int(number < 0)), Index.of(abs(number))
    if guards.proves(step):
        context.scope().require(step - 1, cause)
        return step, ZERO, maximum(step, ONE)
    context.scope().require(maximum(step, -step) - 1, cause)
    return step, minimum(maximum(-step, ZERO), ONE), maximum(maximum(step, -step), ONE)


def select(a: TracedArray, key: Any) -> Selection:
    limits.count_operation()
    entries = list(key) if isinstance(key, tuple) else [key]
    ellipses = [number for number, entry in enumerate(entries) if entry is Ellipsis]
    spare = a.ndim - sum(entry is not None and entry is not Ellipsis for entry in entries)
    if len(ellipses) > 1:
        raise OutOfRangeError("an index can only have a single ellipsis")
    if spare < 0:
        cause = (
            f"too many indices: the array is {a.ndim}-dimensional, but {a.ndim - spare} were given"
        )
        raise OutOfRangeError(cause)
    items: list[Item] = []
    fancy = []  # where the entries that are integers or arrays stand
    for number, entry in enumerate(entries if ellipses else [*entries, Ellipsis]):
        items += [slice(None)] * spare if entry is Ellipsis else _items(entry)
        if entry is not Ellipsis and isinstance(items[-1], Index | TracedArray):
            fancy.append((number, len(items) - 1))

    shape: list[Index] = []
    # For each old dimension: where it starts, its step, and the new dimension that walks it.
    walks: list[tuple[Index, Index, int | None]] = []
    arrays = {}
    for item in items:
        if item is None:
            shape.append(ONE)
            continue
        size = a.extents[len(walks)]
        if isinstance(item, Index):
            if context.current().is_checked:
                item = context.scope().position(item, size, len(walks))
            walks.append((item, ZERO, None))
            continue
        if isinstance(item, TracedArray):
            arrays[len(shape)], item = (item, len(walks)), slice(None)
        start, step, length = _slice(item, size)
        walks.append((start, step, len(shape)))
        shape.append(length)
    axes = new_axes(tuple(shape))
    place = [start if d is None else start + step * point(axes)[d] for start, step, d in walks]
    # Index arrays that stand side by side keep their place, and otherwise go first.
    are_adjacent = bool(fancy) and fancy[-1][0] - fancy[0][0] == len(fancy) - 1
    is_element = not ellipses and len(fancy) == len(items)
    leading = fancy[0][1] if are_adjacent else 0
    return Selection(a.window.through(axes, place), arrays, leading, is_element)


def read_elements(a: TracedArray, key: Any) -> g.Node:
    """The elements that a subscript names, as a view of the array's present contents."""
    selection = select(a, key)
    if selection.arrays:
        return _gather(a, selection)
    window = selection.window
    layout = window.layout(context.guards())
    return context.graph().view(a.storage.node, window.axes, window.coordinates, layout)


def getitem(a: TracedArray, key: Any) -> TracedArray:
    selection = select(a, key)
    if selection.arrays:
        gathered = TracedArray.holding(_gather(a, selection), selection.is_element)
        return gathered.in_byte_order(a.dtype)
    view = TracedArray(a.storage, selection.window, a.is_writeable)
    return (
        TracedArray.holding(view.read(), selection.is_element)
        if selection.is_element or a.is_scalar
        else view
    )


def group_dimensions(a: TracedArray, selection: Selection) -> TracedArray:
    """A view in which the dimensions of the index arrays stand where their result would."""
    window, arrays, leading, _ = selection
    others = [d for d in range(len(window.axes)) if d not in arrays]
    order = [*others[:leading], *arrays, *others[leading:]]
    return TracedArray(a.storage, window.rearranged(order), a.is_writeable)


def common_shape(selection: Selection) -> tuple[Index, ...]:
    shapes = [array.extents for array, _ in selection.arrays.values()]
    try:
        return broadcast_shapes(shapes, context.scope())
    except InvalidValueError as error:
        raise OutOfRangeError(f"shape mismatch between index arrays: {error.cause}") from None


def check(indices: TracedArray, size: Index, dimension: int) -> g.Node:
    known = _known_index(indices, indices.extents, point(new_axes(indices.extents)))
    if known is not None and known.is_within(size):
        return indices.read()
    trace, node = context.current(), indices.read()
    if isinstance(table := trace.sources.get(node), np.ndarray) and trace.scope.parent is None:
        # The function wrote them out, so the program need not look for their extremes.
        for extreme in (table.min(), table.max()):
            trace.scope.position(Index.of(int(extreme)), size, dimension)
        return trace.graph.from_start(node, size)
    if not trace.checks_indices:
        return trace.graph.from_start(node, size)
    return trace.graph.checked_index(node, size, dimension)


def _gather(a: TracedArray, selection: Selection) -> g.Node:
    graph, scope, common = context.graph(), context.scope(), common_shape(selection)
    window, arrays, leading, _ = selection
    others = [d for d in range(len(window.axes)) if d not in arrays]
    sizes = [window.shape[d] for d in others]
    axes = new_axes((*sizes[:leading], *common, *sizes[leading:]))
    shape, here = tuple(axis.count or ZERO for axis in axes), point(axes)
    picked = here[leading : leading + len(common)]
    place = dict(zip(others, here[:leading] + here[leading + len(common) :], strict=True))
    lookups = []
    for d, (array, dimension) in arrays.items() if ZERO not in common else ():
        size = window.shape[d]
        if (known := _known_index(array, common, picked)) is not None and known.is_within(size):
            place[d] = known
            continue
        inside = check(array, size, dimension)
        if size == 0:
            continue
        spread = Window.whole(inside.shape, inside.strides).broadcast(common, scope)
        symbol = Symbol("index", 0, size.bounds[1] - 1)
        lookups.append((symbol, graph.view(inside, axes, spread.at(picked), dense_layout(shape))))
        place[d] = Index.of(symbol)
    if ZERO in (*shape, *window.shape):
        return graph.empty(a.element, shape)
    coordinates = window.at([place[d] for d in range(len(window.axes))])
    return graph.view(a.storage.node, axes, coordinates, dense_layout(shape), lookups)


def _known_index(
    array: TracedArray, shape: tuple[Index, ...], at: tuple[Index, ...]
) -> Index | None:
    """Give the formula for an element of `np.arange`, or of a view of it, and else None."""
    node = array.storage.node
    if not isinstance(node, g.Indices):
        return None
    place = array.window.broadcast(shape, context.scope()).at(at)
    return node.index.substitute(dict(zip(node.axes, place, strict=True)))


def confine(indices: TracedArray, length: Any, mode: Any) -> Any:
    """What `take` and its kin make of indices: bools are 0 and 1, and `mode` has its say."""
    if mode not in ("raise", "wrap", "clip"):
        raise InvalidValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if indices.element.is_inexact:
        return indices
    if mode == "raise":
        return indices.astype(np.uint8) if indices.element is BOOL else indices
    wide = indices.astype(np.intp)
    return wide % length if mode == "wrap" else wide.clip(0, length - 1)


@implements(np.take, method="take")
def take(
    a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise"
) -> TracedArray:
    array, d = choose_dimension(a, axis)
    if ZERO in array.extents[:d]:  # NumPy never looks at the indices
        shape = (*array.extents[:d], *as_array(indices).extents, *array.extents[d + 1 :])
        node = context.graph().empty(array.element, shape)
    else:
        if mode != "raise" or as_array(indices).element is BOOL:
            indices = confine(as_array(indices), array.shape[d], mode)
        node = getitem(array, (*[slice(None)] * d, indices)).read()
    return deliver_like(node, out, array)


def along_axis(array: TracedArray, indices: TracedArray, axis: Any) -> tuple[TracedArray, ...]:
    """The subscript of `take_along_axis`."""
    if array.ndim != indices.ndim:
        raise InvalidValueError("indices and arr must have the same number of dimensions")
    chosen, graph = as_dimension(axis, array.ndim), context.graph()
    key = [
        TracedArray.holding(graph.arange(ZERO, ONE, size))[(..., *[None] * (array.ndim - d - 1))]
        for d, size in enumerate(array.extents)
    ]
    return (*key[:chosen], indices, *key[chosen + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> TracedArray:
    array = as_array(arr).ravel() if axis is None else as_array(arr)
    return getitem(array, along_axis(array, as_array(indices), 0 if axis is None else axis))


def along(a: TracedArray, dimension: int, start: Any, stop: Any) -> Any:
    return getitem(a, (*[slice(None)] * dimension, slice(start, stop)))


def diagonal_of(a: TracedArray, dimensions: Sequence[int]) -> TracedArray:
    """A view whose last dimension steps along all of these at once."""
    others = [d for d in range(a.ndim) if d not in dimensions]
    length = functools.reduce(context.guards().least, (a.extents[d] for d in dimensions))
    axes = new_axes((*(a.extents[d] for d in others), length))
    place = dict(zip(others, point(axes), strict=False))
    window = a.window.through(axes, [place.get(d, point(axes)[-1]) for d in range(a.ndim)])
    return TracedArray(a.storage, window, a.is_writeable)
