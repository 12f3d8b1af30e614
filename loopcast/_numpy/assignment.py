"""Writes through subscripts: slices, masks and arrays of indices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast._numpy import indexing, masks
from loopcast._numpy.creation import full
from loopcast._numpy.elementwise import apply, deliver
from loopcast._numpy.shapes import broadcast_to, moveaxis
from loopcast._numpy.value_checks import check_stored
from loopcast._symbolic import context, scalars
from loopcast._symbolic.array import PROPERTIES, TracedArray, implements
from loopcast._symbolic.operands import as_array, check_fits, filling, is_weak, joining, number_node
from loopcast._symbolic.run_time import python_int
from loopcast.codegen import installed_numpy, promotion
from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from loopcast.codegen.graph.layout import point
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.graph.registry import Operation, lowerings
from loopcast.codegen.index import ZERO, Index, product


@implements(method="__setitem__")
def setitem(a: TracedArray, key: Any, value: Any) -> None:
    if a.is_scalar:
        raise InvalidTypeError("a NumPy scalar does not support item assignment")
    if value is None and a.dtype.kind in "fb":
        value = np.nan if a.dtype.kind == "f" else False
    if partial := masks.with_all_indices(a, key):
        key, mask = partial
        value = _spread(value, mask)
        _scatter(a, indexing.select(a, key), lambda s: _convert(value, s, a), None, mask.array)
        return
    if not (masks.is_mask(key) and type(key) is not tuple and scalars.is_number(value)):
        key = masks.with_known_masks_as_indices(a, key)
    if found := masks.find_mask(a, key):
        _assign_where(*found, value)
        return
    selection = indexing.select(a, key)
    if selection.arrays:
        _scatter(a, selection, lambda shape: _convert(_drop_leading(value, shape), shape, a), None)
        return
    target = TracedArray(a.storage, selection.window, a.is_writeable)
    if not _is_same_view(target, value):  # as after `a[1:] += b`
        check_stored(value, a.element)
        target.write(_convert(value, target.extents, a))


def as_element(number: Any, dtype: DType) -> TracedArray:
    """What assigning a number to an element of a dtype would put there."""
    check_stored(number, dtype)
    return TracedArray.holding(context.graph().copy(filling(number, (), dtype), dtype))


def _drop_leading(value: Any, shape: tuple[Index, ...]) -> Any:
    """Drop an empty value's extra dimensions of any length, as NumPy does with index arrays."""
    if isinstance(value, TracedArray | np.ndarray) and (extra := value.ndim - len(shape)) > 0:
        array = as_array(value)
        if ZERO in array.extents[extra:]:
            return array.reshape(array.shape[extra:])
    return value


def _is_same_view(a: TracedArray, b: Any) -> bool:
    if not isinstance(b, TracedArray) or b.storage is not a.storage or b.extents != a.extents:
        return False
    return a.is_writeable and b.window.at(point(a.window.axes)) == a.window.coordinates


def _convert(value: Any, shape: tuple[Index, ...], target: TracedArray) -> Node:
    graph, node = context.graph(), filling(value, shape, target.element)
    promotion.check_implicit_cast("the assignment", node.dtype, target.element, graph.policy)
    return graph.cast(node, target.element)


def _assign_where(a: TracedArray, mask: masks.Mask, value: Any) -> None:
    a.check_writeable()
    if isinstance(value, list | tuple):
        filling(value, as_array(value).extents, a.element)  # refuses what does not fit
    new = _convert(_spread(value, mask), a.extents, a)
    a.write(apply("select", mask.align().read(a.extents), new, a.read()))


def _spread(value: Any, mask: masks.Mask) -> Any:
    """The values for what a mask selects, among unspecified ones for what it does not."""
    if (spread := mask.operand(value)) is not None:
        return spread
    if isinstance(value, masks.Selected):
        value._refuse()
    return mask.unpack(as_array(value))


def _scatter(
    a: TracedArray,
    selection: indexing.Selection,
    values: Callable[[tuple[Index, ...]], Node],
    ufunc: np.ufunc | None,
    where: TracedArray | None = None,
) -> None:
    """Write `values(shape)` through index arrays, in the shape of what the subscript selects.

    `where` has the shape of the indices, and says which of them count.
    """
    a.check_writeable()
    target, leading = indexing.group_dimensions(a, selection), selection.leading
    common, count = indexing.common_shape(selection), len(selection.arrays)
    shape = (*target.extents[:leading], *common, *target.extents[leading + count :])
    given = TracedArray.holding(values(shape), False)
    if ZERO in common:
        return
    places = [
        TracedArray.holding(indexing.check(array, selection.window.shape[d], dimension), False)
        for d, (array, dimension) in selection.arrays.items()
    ]
    if ZERO in (*shape, *target.extents):
        return
    # The dimensions of the index arrays become one, which goes first.
    given = moveaxis(given, range(leading, leading + len(common)), range(len(common)))
    lengths = given.shape[: len(common)]
    rows = given.reshape(python_int(product(common)), *given.shape[len(common) :])
    target = moveaxis(target, range(leading, leading + count), range(count))
    vectors = tuple(broadcast_to(x, lengths).reshape(-1) for x in places)
    # The scatter is a loop, and no loop can write through such a view.
    out = target.copy() if _has_resized_elements(a) and not context.scope().has_values else target
    [scatter] = lowerings(Operation.SCATTER)
    scatter(out, vectors, rows, ufunc, None if where is None else where.reshape(-1))
    if out is not target:
        target.write(out.read())


def _has_resized_elements(a: TracedArray) -> bool:
    while (base := a.storage.base) is not None and base.itemsize == a.itemsize:
        a = base
    return base is not None


def _target(a: Any) -> TracedArray:
    if isinstance(a, masks.Selected):
        a._refuse()
    if not isinstance(a, TracedArray) or a.is_scalar:
        raise UnsupportedError(
            "only an array that the compiled function knows can be written; make it with np.zeros"
        )
    return a


def at(ufunc: np.ufunc, a: Any, key: Any, *operands: Any) -> None:
    """`ufunc.at`. Unlike a call, it casts as it must."""
    a, where = _target(a), None
    if installed_numpy.AT_KEEPS_NUMBERS_WEAK and any(map(is_weak, operands)):
        [number] = operands
        kind = type(getattr(number, "example", number))
        _, taken, *_ = ufunc.resolve_dtypes((a.dtype, kind, *[None] * ufunc.nout))
        operands = (joining(number, taken, checks_ints=True),)
    if partial := masks.with_all_indices(a, key):
        key, mask = partial
        where, operands = mask.array, tuple(_spread(operand, mask) for operand in operands)
    others, key = list(map(as_array, operands)), masks.with_known_masks_as_indices(a, key)
    if masks.find_mask(a, key) or not (selection := indexing.select(a, key)).arrays:
        a[key] = ufunc(a[key], *others).astype(a.dtype)  # no element is named twice
    else:
        _scatter(a, selection, (others[0] if others else as_array(0)).read, ufunc, where)


@implements(method="fill")
def fill(a: TracedArray, value: Any) -> None:
    setitem(a, ..., value)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if scalars.is_number(src) and (node := number_node(src)).dtype.weak:
        dtype = promotion.common_dtype([as_array(dst).element, node.dtype], promotion.Policy.NUMPY)
        check_fits(node, dtype)
        deliver(context.graph().copy(node, dtype), dst, casting, where)
    else:
        source = as_array(src)
        deliver(filling(source, as_array(dst).extents, source.element), dst, casting, where)


def _is_empty(values: Any) -> bool:
    """Whether there are no values to repeat, in which case NumPy writes nothing."""
    is_listed = not (scalars.is_number(values) or isinstance(values, masks.Selected))
    return is_listed and bool(as_array(values).size == 0)


def _cycle(values: Any, like: TracedArray, shape: Any) -> Any:
    """The values, repeated for as long as it takes to fill the shape."""
    if scalars.is_number(values):
        return values
    flat, count = as_array(values).astype(like.dtype).ravel(), math.prod(shape)
    if flat.size != count and flat.size != 0:
        flat = np.tile(flat, (count + flat.size - 1) // flat.size)[:count]
    return flat.reshape(shape)


@implements(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> None:
    target, chosen = as_array(a), as_array(mask).astype(bool)
    if chosen.size != target.size:
        raise InvalidValueError("putmask: mask and data must be the same size")
    if _is_empty(values):
        target.check_writeable()
        return
    node = _convert(_cycle(values, target, target.shape), target.extents, target)
    deliver(node, a, where=chosen.reshape(target.shape))


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    target, chosen, values = _target(arr), as_array(mask).astype(bool), as_array(vals).ravel()
    if chosen.size != target.size or values.size == 0:
        raise InvalidValueError("np.place takes a mask of the array's size, and at least one value")
    is_array = isinstance(vals, TracedArray | np.ndarray) and vals.ndim > 0
    if is_array and not np.can_cast(values.dtype, target.dtype):
        raise InvalidTypeError(f"np.place cannot cast {values.dtype} to {target.dtype}; use astype")
    filling(vals, as_array(vals).extents, target.element)  # refuses what does not fit
    ranks = (chosen.cumsum() - 1) % values.size
    putmask(target, chosen, values[ranks])


@implements(np.put, method="put")
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    target, places = _target(a), as_array(ind).ravel()
    Flat(target)[indexing.confine(places, target.size, mode)] = v


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        Flat(_target(arr))[indices] = values
    else:
        arr[indexing.along_axis(_target(arr), as_array(indices), axis)] = values


@implements(np.fill_diagonal)
def fill_diagonal(a: TracedArray, val: Any, wrap: Any = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and any(size != a.shape[0] for size in a.shape)):
        raise InvalidValueError("the array must have two dimensions, or more of equal length")
    if wrap and a.ndim == 2:
        Flat(a)[:: a.shape[1] + 1] = val
        return
    diagonal = indexing.diagonal_of(a, range(a.ndim))
    a.check_writeable()
    if not _is_empty(val):
        diagonal[...] = _cycle(val, a, diagonal.shape)


class Flat:
    """`ndarray.flat`."""

    def __init__(self, array: TracedArray) -> None:
        self.array = array
        # Made when it first advances.
        self.iterator: Any = None

    def __len__(self) -> int:
        return int(self.array.size)

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        self.iterator = self.iterator or iter(self.array.ravel())
        return next(self.iterator)

    def __getitem__(self, key: Any) -> Any:
        return self.array.ravel()[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        array = self.array
        array.check_writeable()
        if _is_empty(value) and not scalars.is_number(key):
            return
        flat = array.reshape(-1)
        flat = flat.copy() if flat.storage.why_frozen else flat
        flat[key] = value if masks.is_mask(key) else _cycle(value, array, flat[key].shape)
        if flat.storage is not array.storage:
            array[...] = flat.reshape(array.shape)


PROPERTIES["flat"] = Flat


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> TracedArray:
    """Count each value. A `minlength` fixes the shape, and has to have room for them all."""
    bins, scope = as_array(x), context.scope()
    if bins.element.is_float:
        raise InvalidTypeError(f"np.bincount takes integers, not {bins.dtype}; use astype")
    if bins.ndim != 1 or (weights is not None and as_array(weights).shape != bins.shape):
        raise InvalidValueError("np.bincount takes one dimension, and a weight for each value")
    bins = bins.astype(np.intp)
    if ZERO in bins.extents:
        return full(minlength, 0, np.intp)
    least, most = map(scope.index_of, [bins.min(initial=0).read(), bins.max(initial=-1).read()])
    scope.require(least, "np.bincount takes no negative values")
    length = python_int(most + 1) if (minlength == 0) is True else minlength
    counts = full(length, 0, np.intp if weights is None else np.float64)
    scope.require(
        counts.extents[0] - 1 - most,
        "a compiled np.bincount cannot grow past minlength; leave that out, or make it greater "
        "than every value",
    )
    at(np.add, counts, bins, 1 if weights is None else weights)
    return counts
