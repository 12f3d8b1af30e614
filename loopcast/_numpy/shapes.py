"""Views, copies and concatenation."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._numpy.elementwise import deliver
from loopcast._symbolic import context, refusals, scalars
from loopcast._symbolic.array import PROPERTIES, TracedArray, implements
from loopcast._symbolic.operands import (
    as_array,
    as_dimension,
    as_dimensions,
    as_dtype,
    as_indices,
    as_shape,
    common_dtype,
    is_weak,
    joining,
)
from loopcast._symbolic.python_errors import fail_if
from loopcast._symbolic.run_time import converted, python_int
from loopcast._symbolic.window import broadcast_shapes
from loopcast.codegen import installed_numpy
from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from loopcast.codegen.graph.layout import Layout, Shape, dense_layout, memory_order
from loopcast.codegen.index import ONE, product
from loopcast.codegen.ir.nodes import row_major_strides

PROPERTIES["shape"] = lambda a: tuple(map(python_int, a.extents))
PROPERTIES["size"] = lambda a: python_int(product(a.extents))
PROPERTIES["T"] = np.transpose
PROPERTIES["mT"] = lambda a: np.swapaxes(a, -1, -2)
PROPERTIES["itemsize"] = lambda a: a.element.size
PROPERTIES["nbytes"] = lambda a: a.size * a.element.size
implements(np.shape)(lambda a: as_array(a).shape)
implements(np.ndim)(lambda a: as_array(a).ndim)


def _strides(a: TracedArray) -> tuple[Any, ...]:
    if a.storage.has_other_strides:
        raise refusals.remember(
            UnsupportedError(
                "the strides of an unaligned or byte-swapped argument with gaps are not known; "
                "pass a copy"
            )
        )
    return tuple(python_int(stride * a.element.size) for stride in a.window.strides)


PROPERTIES["strides"] = _strides


@implements(np.size)
def size(a: TracedArray, axis: Any = None) -> Any:
    return python_int(product(a.extents[d] for d in as_dimensions(axis, a.ndim)))


@implements(np.result_type)
def result_type(*operands: Any) -> Any:
    return np.result_type(*(x.dtype if isinstance(x, TracedArray) else x for x in operands))


# Copies


def layout_for(order: Any, shape: Shape) -> Layout | None:
    """Give the layout that an order asks for. None is "K": as the operand's."""
    if order not in ("C", "F", "K"):
        raise UnsupportedError(f"order={order!r} is not supported; use 'C', 'F' or 'K'")
    dimensions = range(len(shape))
    return None if order == "K" else dense_layout(shape, dimensions[:: 1 if order == "C" else -1])


def is_laid_out(a: TracedArray, order: Any) -> bool:
    """Whether it is already contiguous in that order."""
    if layout_for(order, a.extents) is None:
        return True
    guards, window = context.guards(), a.window if order == "C" else transpose(a).window
    wanted = zip(window.shape, window.strides, row_major_strides(window.shape), strict=True)
    return all(guards.equal(stride, dense) or guards.equal(n, 1) for n, stride, dense in wanted)


@implements(method="astype")
def astype(
    a: TracedArray,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: Any = True,
) -> TracedArray:
    wanted, dtype = as_dtype(dtype), np.dtype(dtype)
    if casting not in ("no", "equiv", "safe", "same_kind", "unsafe"):
        raise InvalidValueError(f"casting={casting!r} is not supported; use 'safe' or 'unsafe'")
    if not np.can_cast(a.dtype, dtype, casting):
        raise InvalidTypeError(f"cannot cast {a.dtype} to {dtype} by the rule {casting!r}")
    if not copy and dtype == a.dtype and is_laid_out(a, order):
        return a
    node = context.graph().copy(a.read(), wanted, layout_for(order, a.extents))
    return TracedArray.holding(node, a.is_scalar).in_byte_order(dtype)


implements(np.astype)(lambda x, dtype, *, copy=True: astype(x, dtype, copy=copy))
implements(method="copy")(lambda a, order="C": astype(a, a.dtype, order))
implements(np.copy)(lambda a, order="K": astype(a[...], a.dtype, order))
implements(method="flatten")(lambda a, order="C": np.ravel(a, order).copy())


# Views


def _rearrange(a: TracedArray, dimensions: Sequence[int | None]) -> TracedArray:
    return a.viewed(a.window.rearranged(dimensions))


@implements(np.transpose)
def transpose(a: TracedArray, axes: Any = None) -> TracedArray:
    order = as_dimensions(axes, a.ndim)[:: -1 if axes is None else 1]
    if len(order) != a.ndim:
        raise InvalidValueError(f"axes don't match array: it has {a.ndim} dimensions")
    return _rearrange(a, order)


@implements(method="transpose")
def _transpose_method(a: TracedArray, *axes: Any) -> TracedArray:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes")
def swapaxes(a: TracedArray, axis1: Any, axis2: Any) -> TracedArray:
    first, second = as_dimension(axis1, a.ndim), as_dimension(axis2, a.ndim)
    return _rearrange(a, [{first: second, second: first}.get(d, d) for d in range(a.ndim)])


@implements(np.moveaxis)
def moveaxis(a: TracedArray, source: Any, destination: Any) -> TracedArray:
    sources, places = as_dimensions(source, a.ndim), as_dimensions(destination, a.ndim)
    if len(sources) != len(places):
        raise InvalidValueError("source and destination must have the same number of axes")
    moved = dict(zip(places, sources, strict=True))
    rest = (d for d in range(a.ndim) if d not in sources)
    return _rearrange(a, [moved[d] if d in moved else next(rest) for d in range(a.ndim)])


@implements(np.expand_dims)
def expand_dims(a: TracedArray, axis: Any) -> TracedArray:
    rank = a.ndim + len(as_indices(axis, "an axis"))
    new, old = as_dimensions(axis, rank), itertools.count()
    return _rearrange(a, [None if d in new else next(old) for d in range(rank)])


@implements(np.squeeze, method="squeeze")
def squeeze(a: TracedArray, axis: Any = None) -> Any:
    chosen = as_dimensions(axis, a.ndim)
    guards, cause = context.guards(), "cannot squeeze out an axis whose size is not 1"
    unknown = [d for d in chosen if not guards.is_known(a.extents[d])]
    if axis is None and not all(guards.proves(a.extents[d] - 2) for d in unknown):
        raise UnsupportedError("which axes have a size of 1 depends on array values; name the axis")
    if axis is not None and unknown:
        for d in chosen:
            context.scope().require_zero(a.extents[d] - 1, cause)
        return a[(*(0 if d in chosen else slice(None) for d in range(a.ndim)), ...)]
    ones = [d for d in chosen if guards.equal(a.extents[d], 1)]
    if axis is not None and ones != chosen:
        raise InvalidValueError(cause)
    return _rearrange(a, [d for d in range(a.ndim) if d not in ones])


@implements(np.flip)
def flip(m: TracedArray, axis: Any = None) -> Any:
    flipped = as_dimensions(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if d in flipped else 1) for d in range(m.ndim))]


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: Any = False) -> TracedArray:
    a = as_array(array)
    return TracedArray(a.storage, a.window.broadcast(as_shape(shape), context.scope()), False)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[TracedArray, ...]:
    arrays = list(map(as_array, args))
    shape = broadcast_shapes([a.extents for a in arrays], context.scope())
    sizes = list(map(python_int, shape))
    return tuple(a if a.extents == shape and a.ndim else broadcast_to(a, sizes) for a in arrays)


@implements(np.reshape)
def reshape(a: TracedArray, shape: Any, order: Any = "C") -> TracedArray:
    guards, sizes = context.guards(), as_indices(shape, "a size")
    if order == "F":
        return transpose(reshape(transpose(a), list(map(python_int, sizes[::-1]))))
    if order != "C":
        raise UnsupportedError(f"order={order!r} is not supported here; use 'C' or 'F'")
    count = product(a.extents)
    unknown = [guards.is_known(n) and not guards.at_least(n, 0) for n in sizes]
    known = product(size for size, is_unknown in zip(sizes, unknown, strict=True) if not is_unknown)
    rest = count // known if any(unknown) and guards.at_least(known, 1) else None
    new = tuple(
        guards.dimension(rest or ONE if u else n) for n, u in zip(sizes, unknown, strict=True)
    )
    is_known = guards.is_known(excess := product(new) - count)
    if not is_known:
        as_shape([python_int(n) for n, u in zip(sizes, unknown, strict=True) if not u])
        cause = "cannot reshape the array into a shape of another size"
        differs = converted(python_int(excess) != 0, BOOL)
        fail_if(differs, cause, InvalidValueError, guards_memory=not any(unknown))
    if sum(unknown) > (rest is not None) or (is_known and not guards.equal(excess, 0)):
        cause = f"cannot reshape array of size {guards.hint(count)} into shape"
        raise InvalidValueError(f"{cause} {guards.shape_text(sizes)}")
    if (window := a.window.reshaped(new, guards)) is None:
        return reshape(_in_place_of_view(a.copy(), a), shape)
    return a.viewed(window)


def _in_place_of_view(result: TracedArray, a: TracedArray) -> TracedArray:
    """Freeze a copy where NumPy may, for some run-time lengths, give a view that writes to `a`."""
    if result.storage is not a.storage and not context.guards().is_known(*a.extents):
        result.storage.why_frozen = (
            "whether this reshaped slice is a view depends on its run-time length, so it cannot be "
            "written; write to the slice itself, or to a copy"
        )
    return result


@implements(method="reshape")
def _reshape_method(a: TracedArray, *shape: Any, order: Any = "C") -> TracedArray:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order)


@implements(np.ravel, method="ravel")
def ravel(a: TracedArray, order: Any = "C") -> TracedArray:
    if order == "K" and all(context.guards().at_least(s, 1) for s in a.window.strides):
        a, order = transpose(a, memory_order([a.window.layout(context.guards())])), "C"
    return reshape(_in_place_of_view(astype(a, a.dtype, order, copy=False), a), -1, order)


# Joining and splitting


@implements(np.concatenate)
def concatenate(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> TracedArray:
    guards, given = context.guards(), list(arrays)
    if not given:
        raise InvalidValueError("need at least one array to concatenate")
    if numbers := list(filter(is_weak, given)):
        common = common_dtype(*given if dtype is None else [np.empty(0, dtype), *numbers])
        given = [joining(x, common, installed_numpy.CONCATENATE_CHECKS_INTS) for x in given]
    parts = list(map(as_array, given))
    if axis is None:
        parts, axis = list(map(ravel, parts)), 0
    if not all(part.ndim for part in parts):
        raise InvalidValueError("zero-dimensional arrays cannot be concatenated; use np.stack")
    if dtype is not None:
        parts = [astype(part, dtype, casting=casting, copy=False) for part in parts]
    first, d = parts[0].extents, as_dimension(axis, parts[0].ndim)
    nodes = []
    for part in parts:
        shape = (*first[:d], *part.extents[d : d + 1], *first[d + 1 :])
        if part.ndim != len(first) or not all(map(context.scope().agree, part.extents, shape)):
            shapes = " and ".join(map(guards.shape_text, (first, part.extents)))
            raise InvalidValueError(f"shapes {shapes} must match except along axis {d}")
        nodes.append(part.read(shape))
    joined = deliver(context.graph().concatenate(nodes, d), out, casting)
    return joined if dtype is None or out is not None else joined.in_byte_order(np.dtype(dtype))


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, **conversion: Any) -> TracedArray:
    parts = list(map(as_array, arrays))
    if len({part.ndim for part in parts}) > 1:
        raise InvalidValueError("all input arrays must have the same shape")
    return concatenate([expand_dims(part, axis) for part in parts], axis, out, **conversion)


def _at_least(rank: int, value: Any) -> TracedArray:
    a = as_array(value)
    return a if a.ndim >= rank else expand_dims(a, range(rank - a.ndim))


def _at_least_3d(value: Any) -> Any:
    a = _at_least(2, value)
    return a[..., None] if a.ndim == 2 else a


def _for_each(change: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda *arys: change(arys[0]) if len(arys) == 1 else tuple(map(change, arys))


implements(np.atleast_1d)(_for_each(functools.partial(_at_least, 1)))
implements(np.atleast_2d)(_for_each(functools.partial(_at_least, 2)))
implements(np.atleast_3d)(_for_each(_at_least_3d))
implements(np.dstack)(lambda tup: concatenate(list(map(_at_least_3d, tup)), 2))
implements(np.unstack)(lambda x, *, axis=0: tuple(moveaxis(x, axis, 0)))


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> TracedArray:
    return concatenate([_at_least(2, a) for a in tup], dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> TracedArray:
    parts = [_at_least(1, a) for a in tup]
    return concatenate(parts, min(parts[0].ndim - 1, 1), dtype=dtype, casting=casting)


@implements(np.array_split)
def array_split(ary: TracedArray, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    d = as_dimension(axis, ary.ndim)
    cuts = indices_or_sections
    if scalars.is_number(cuts):
        if (count := int(cuts)) < 1:
            raise InvalidValueError("the number of sections must be at least 1")
        each, extra = divmod(ary.shape[d], count)
        cuts = [each * part + min(part, extra) for part in range(1, count)]
    pieces = itertools.pairwise([None, *cuts, None])
    return [ary[(*[slice(None)] * d, slice(*piece))] for piece in pieces]


@implements(np.split)
def split(ary: TracedArray, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    cuts = indices_or_sections
    if scalars.is_number(cuts) and (cuts < 1 or ary.shape[as_dimension(axis, ary.ndim)] % cuts):
        raise InvalidValueError("array split does not result in an equal division")
    return array_split(ary, cuts, axis)


@implements(np.vsplit)
def vsplit(ary: TracedArray, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, as_dimension(1, ary.ndim) - 1)


implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))
implements(np.hsplit)(
    lambda ary, indices_or_sections: split(ary, indices_or_sections, min(ary.ndim - 1, 1))
)
