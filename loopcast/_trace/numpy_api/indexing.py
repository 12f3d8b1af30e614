"""Subscripts: slices make views, and arrays of indices gather."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from loopcast._trace import context, scalars
from loopcast._trace.array import TracedArray, implements
from loopcast._trace.numpy_api.elementwise import apply
from loopcast._trace.operands import as_array, as_dimension, filling, is_traced
from loopcast._trace.scalars import Scalar
from loopcast._trace.window import Window, broadcast_shapes
from loopcast.codegen import promotion
from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import (
    InvalidTypeError,
    InvalidValueError,
    OutOfRangeError,
    UnsupportedError,
)
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import dense_layout, new_axes, point
from loopcast.codegen.index import ONE, ZERO, Index, Symbol

Item = slice | Index | TracedArray | None


class _Selection(NamedTuple):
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
        raise UnsupportedError(
            "the shape of an array selected by a mask depends on its values; "
            "use np.where(mask, x, 0), or where= in a reduction"
        )
    if array is None or not array.element.is_integer:
        raise OutOfRangeError(
            "only integers, slices, ..., None and integer arrays are valid indices"
        )
    return [array]


def _slice(item: slice, size: Index) -> tuple[Index, int, Index]:
    """Its start, step and length."""
    guards = context.guards()
    step = 1 if item.step is None else guards.pin(scalars.as_index(item.step, "a step"))
    if step == 0:
        raise InvalidValueError("slice step cannot be zero")
    lowest, highest = (ZERO, size) if step > 0 else (-ONE, size - 1)

    def clamped(bound: Any, default: Index) -> Index:
        if bound is None:
            return default
        index = scalars.as_index(bound, "a slice bound")
        index = guards.from_end(index, size)
        return guards.least(guards.greatest(index, lowest), highest)

    first, last = (lowest, highest) if step > 0 else (highest, lowest)
    start, stop = clamped(item.start, first), clamped(item.stop, last)
    distance = stop - start if step > 0 else start - stop
    distance = guards.dimension(distance)
    return (ZERO, 1, ZERO) if distance == 0 else (start, step, distance.ceil_div(abs(step)))


def _select(a: TracedArray, key: Any) -> _Selection:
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
    walks: list[tuple[Index, int, int | None]] = []
    arrays = {}
    for item in items:
        if item is None:
            shape.append(ONE)
            continue
        size = a.extents[len(walks)]
        if isinstance(item, Index):
            walks.append((context.scope().position(item, size, len(walks)), 0, None))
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
    return _Selection(a.window.through(axes, place), arrays, leading, is_element)


def selected(a: TracedArray, key: Any) -> g.Node:
    """The elements that a subscript names, as a view of the array's present contents."""
    selection = _select(a, key)
    if selection.arrays:
        return _gather(a, selection)
    window = selection.window
    layout = window.layout(context.guards())
    return context.graph().view(a.storage.node, window.axes, window.coordinates, layout)


@implements(method="__getitem__")
def getitem(a: TracedArray, key: Any) -> TracedArray:
    selection = _select(a, key)
    if selection.arrays:
        return TracedArray.holding(_gather(a, selection), selection.is_element)
    view = TracedArray(a.storage, selection.window, a.is_writeable)
    return (
        TracedArray.holding(view.read(), selection.is_element)
        if selection.is_element or a.is_scalar
        else view
    )


def _gather(a: TracedArray, selection: _Selection) -> g.Node:
    graph, scope = context.graph(), context.scope()
    window, arrays, leading, _ = selection
    try:
        common = broadcast_shapes([array.extents for array, _ in arrays.values()], scope)
    except InvalidValueError as error:
        raise OutOfRangeError(f"shape mismatch between index arrays: {error.cause}") from None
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
        if size == 0:
            raise OutOfRangeError(f"every index is out of bounds for axis {dimension} with size 0")
        checked = graph.checked_index(array.read(), size, dimension)
        spread = Window.whole(checked.shape, checked.strides).broadcast(common, scope)
        symbol = Symbol("index", 0, size.bounds[1] - 1)
        lookups.append((symbol, graph.view(checked, axes, spread.at(picked), dense_layout(shape))))
        place[d] = Index.of(symbol)
    if ZERO in shape:
        return graph.empty(a.element, shape)
    coordinates = window.at([place[d] for d in range(len(window.axes))])
    return graph.view(a.storage.node, axes, coordinates, dense_layout(shape), lookups)


def _known_index(
    array: TracedArray, shape: tuple[Index, ...], at: tuple[Index, ...]
) -> Index | None:
    """An element of `np.arange`, or of a view of it."""
    node = array.storage.node
    if not isinstance(node, g.Indices):
        return None
    place = array.window.broadcast(shape, context.scope()).at(at)
    return node.index.substitute(dict(zip(node.axes, place, strict=True)))


@implements(method="__setitem__")
def setitem(a: TracedArray, key: Any, value: Any) -> None:
    if a.is_scalar:
        raise InvalidTypeError("a NumPy scalar does not support item assignment")
    if isinstance(key, TracedArray | np.ndarray) and key.dtype == bool:
        _assign_where(a, as_array(key), value)
        return
    selection = _select(a, key)
    if selection.arrays:
        raise UnsupportedError(
            "assignment through an array of indices is not supported; use slices or np.where"
        )
    target = TracedArray(a.storage, selection.window, a.is_writeable)
    if not _is_same_view(target, value):  # as after `a[1:] += b`
        target.write(_assigned(value, target))


def _is_same_view(a: TracedArray, b: Any) -> bool:
    if not isinstance(b, TracedArray) or b.storage is not a.storage or b.extents != a.extents:
        return False
    return a.is_writeable and b.window.at(point(a.window.axes)) == a.window.coordinates


def _assigned(value: Any, target: TracedArray) -> g.Node:
    node = filling(value, target.extents, target.element)
    promotion.check_implicit_cast(
        "the assignment", node.dtype, target.element, context.graph().policy
    )
    return node


def _assign_where(a: TracedArray, mask: TracedArray, value: Any) -> None:
    guards = context.guards()
    if mask.ndim > a.ndim or not all(map(guards.equal, mask.extents, a.extents)):
        shapes = map(guards.shape_text, (mask.extents, a.extents))
        raise OutOfRangeError(
            "a mask of shape {} does not match an array of shape {}".format(*shapes)
        )
    if not scalars.is_number(value) and as_array(value).ndim > a.ndim - mask.ndim:
        raise UnsupportedError(
            "only one value can be assigned through a mask; write a[...] = np.where(mask, b, a)"
        )
    chosen = mask[(..., *[None] * (a.ndim - mask.ndim))].read(a.extents)
    a.write(apply("select", chosen, context.graph().cast(_assigned(value, a), a.element), a.read()))


@implements(method="fill")
def fill(a: TracedArray, value: Any) -> None:
    setitem(a, ..., value)


@implements(np.take, method="take")
def take(a: Any, indices: Any, axis: Any = None) -> TracedArray:
    array = as_array(a).ravel() if axis is None else as_array(a)
    d = as_dimension(0 if axis is None else axis, array.ndim)
    if ZERO in array.extents[:d]:  # NumPy never looks at the indices
        shape = (*array.extents[:d], *as_array(indices).extents, *array.extents[d + 1 :])
        return TracedArray.holding(context.graph().empty(array.element, shape))
    before = [slice(None)] * d
    return TracedArray.holding(getitem(array, (*before, indices)).read())


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> TracedArray:
    array, chosen = as_array(arr).ravel() if axis is None else as_array(arr), as_array(indices)
    if array.ndim != chosen.ndim:
        raise InvalidValueError("indices and arr must have the same number of dimensions")
    along, graph = as_dimension(0 if axis is None else axis, array.ndim), context.graph()
    key = [
        TracedArray.holding(graph.arange(ZERO, ONE, size))[(..., *[None] * (array.ndim - d - 1))]
        for d, size in enumerate(array.extents)
    ]
    return getitem(array, (*key[:along], chosen, *key[along + 1 :]))
