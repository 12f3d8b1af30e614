"""Gathers and scatters. Every index is checked."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast.codegen.dtypes import I32
from loopcast.codegen.graph.layout import dense_layout, new_axes, point
from loopcast.codegen.index import Index, Symbol
from loopcast.kernels._bags import sum_bags
from loopcast.kernels._lowerings import as_library, atomic_for
from loopcast.kernels._scatter import scatter_elements, scatter_in_order
from loopcast.torch import _operators as _operators
from loopcast.torch._lowerings.table import Array, lowers
from loopcast.torch._lowerings.working import (
    cast,
    fill,
    is_array,
    is_nonempty,
    refuse,
    widen,
    writeable,
)
from loopcast.torch._tensors import hint


def _check_index(index: Array, x: Array, dim: int, wraps: bool = False) -> Array:
    """Check indices along a dimension. Only subscripts count negative ones from the end."""
    node = context.graph().checked_index(index.read(), x.extents[dim], dim % x.ndim, wraps)
    return TracedArray.holding(node, False)


def _look_up(x: Array, dim: int, index: Array, stop: int) -> Array:
    """Gather along `dim`. `index` has the result's shape, with `dim:stop` in the place of `dim`."""
    axes, symbol = new_axes(index.extents), Symbol("index", 0, x.extents[dim].bounds[1] - 1)
    place = [*point(axes)[:dim], Index.of(symbol), *point(axes)[stop:]]
    layout, lookups = dense_layout(index.extents), [(symbol, index.read())]
    return TracedArray.holding(context.graph().view(x.read(), axes, place, layout, lookups), False)


def _take(x: Array, dim: int, index: Array) -> Array:
    after = x.shape[dim + 1 :]
    spaced = _check_index(index, x, dim)[(..., *[None] * len(after))]
    spread = np.broadcast_to(spaced, (*x.shape[:dim], *index.shape, *after))
    return _look_up(x, dim, spread, dim + index.ndim)


def _takes_index(x: Any, dim: int, index: Any, *_: Any, **__: Any) -> bool:
    return x.ndim > 0 and is_nonempty(x, index)


def _takes_full_index(x: Any, dim: int, index: Any, *rest: Any, **_: Any) -> bool:
    ranks = {tensor.ndim for tensor in (x, index, *rest) if isinstance(tensor, torch.Tensor)}
    return len(ranks) == 1 and _takes_index(x, dim, index)


@lowers("embedding", checks=True, when=lambda table, index, *_: is_nonempty(table, index))
def _embedding(table: Array, index: Array, *_: Any) -> Array:
    return _take(table, 0, index)


@lowers("index_select", checks=True, when=_takes_index)
def _index_select(x: Array, dim: int, index: Array) -> Array:
    return _take(x, dim % x.ndim, index.reshape(-1))


@lowers("gather", checks=True, when=_takes_full_index)
def gather(x: Array, dim: int, index: Array, sparse_grad: bool = False) -> Array:
    return _look_up(x, dim % x.ndim, _check_index(index, x, dim), dim % x.ndim + 1)


def _are_positions(x: Any, indices: Sequence[Any], *_: Any) -> bool:
    given = [index for index in indices if index is not None]
    are_integers = all(index.dtype in (torch.int32, torch.int64) for index in given)
    return bool(given) and are_integers and is_nonempty(x, *given)


@lowers("index.Tensor _unsafe_index.Tensor", checks=True, when=_are_positions)
def _index(x: Array, indices: Sequence[Array]) -> Array:
    return x[(*(slice(None) if index is None else index for index in indices), ...)]


def _with_rows(x: Array, index: Array, rows: Array, adds: bool, in_place: bool = False) -> Array:
    """Copy `x`, which is `[batch, rows, columns]`, with some rows replaced or added to."""
    out = writeable(x) if in_place else (widen(x) if adds else x).copy()
    ufunc = np.add if adds else None
    with as_library():
        table, terms = (np.moveaxis(each, -2, 0) for each in (out, cast(rows, out.element)))
        scatter_in_order(table, (index,), terms, ufunc, atomic_for(ufunc, table, terms), None)
    return cast(out, x.element)


@lowers("embedding_dense_backward", checks=True, when=lambda g, *r: is_nonempty(g) and not r[-1])
def _embedding_backward(grad: Array, index: Array, count: Any, padding: Any, _: bool) -> Array:
    zeros = fill((count, grad.shape[-1]), 0, grad.element)
    index, rows = _check_index(index, zeros, 0).reshape(-1), grad.reshape(-1, grad.shape[-1])
    return _with_rows(zeros, index, np.where((index == padding)[:, None], 0, rows), True)


def _has_range(x: Any, bins: int, low: Any, high: Any) -> bool:
    """Whether the bins' range is given. Otherwise the data decides it."""
    is_given = all(type(n) in (int, float) and math.isfinite(n) for n in (low, high)) and low < high
    is_plain = x.dtype in (torch.float32, torch.float64) and type(bins) is int
    return is_given and is_plain and is_nonempty(x)


@lowers("histc", when=_has_range)
def _histogram(x: Array, bins: int, low: Any, high: Any) -> Array:
    x, low, high = x.reshape(-1), cast(low, x.element), cast(high, x.element)
    places = cast((x - low) * bins / (high - low), I32).clip(0, bins - 1)
    counts = fill((bins,), 0, I32).copy()
    _scatter_into(counts, 0, places, (x >= low) & (x <= high), np.add)
    return cast(counts, x.element)


@lowers("loopcast::sum_bags", checks=True)
def _sum_bags(table: Array, indices: Array, starts: Array, weights: Array, padding: int) -> Array:
    cause = "the offsets of an embedding bag must rise from 0, to the number of indices at most"
    refuse((starts[:-1] > starts[1:]).any() | (starts[0] != 0), cause)
    refuse(starts[-1] > indices.shape[0], cause)
    rows = _check_index(indices, table, 0)
    with as_library():
        return sum_bags(table, rows, starts, weights, padding)


def _may_put(x: Any, indices: Sequence[Any], values: Any, adds: bool) -> bool:
    """Whether it has arrays of positions side by side, or puts one value through one mask."""
    if _is_masked_fill(indices, values):
        return not adds
    places = [d for d, index in enumerate(indices) if index is not None]
    return _are_positions(x, indices) and places[-1] - places[0] == len(places) - 1


def _is_masked_fill(indices: Sequence[Any], values: Any) -> bool:
    is_mask = len(indices) == 1 and str(indices[0].dtype).endswith("bool")
    return is_mask and values.ndim == 0


@lowers("index_put _unsafe_index_put", checks=True, when=_may_put)
def _index_put(x: Array, indices: Sequence[Array], values: Array, adds: bool, **how: bool) -> Array:
    if _is_masked_fill(indices, values):
        mask = indices[0][(..., *[None] * (x.ndim - indices[0].ndim))]
        return np.where(mask, cast(values, x.element), x)
    return _put(x, indices, values, adds, wraps=True, **how)


def _takes_slices(x: Any, dim: int, index: Any, *_: Any, **__: Any) -> bool:
    return is_nonempty(x, index)


def _put_slices(x: Array, dim: int, index: Array, source: Array, **how: bool) -> Array:
    lines = x if x.ndim else x[None]
    indices = [*[None] * (dim % lines.ndim), index.reshape(-1)]
    return _put(lines, indices, source, **how).reshape(x.shape)


@lowers("index_copy", when=_takes_slices, checks=True)
def _copy_slices(x: Array, dim: int, index: Array, source: Array, **how: bool) -> Array:
    return _put_slices(x, dim, index, source, adds=False, wraps=False, **how)


@lowers("index_add", when=_takes_slices, checks=True)
def _add_slices(x: Array, dim: int, index: Array, source: Array, alpha: Any) -> Array:
    if not (isinstance(alpha, int | float) and alpha == 1):
        source = source * cast(alpha, source.element)
    return _put_slices(x, dim, index, source, adds=True, wraps=False)


@lowers("index_fill.int_Scalar index_fill.int_Tensor", when=_takes_slices, checks=True)
def _fill_slices(x: Array, dim: int, index: Array, value: Any) -> Array:
    return _put_slices(x, dim, index, cast(value, x.element), adds=False, wraps=True)


def _put(
    x: Array,
    indices: Sequence[Array],
    values: Array,
    adds: bool,
    wraps: bool,
    in_place: bool = False,
) -> Array:
    places = [d for d, index in enumerate(indices) if index is not None]
    before, after = x.shape[: places[0]], x.shape[places[-1] + 1 :]
    flat = _check_index(indices[places[0]], x, places[0], wraps)
    for d in places[1:]:
        flat = flat * x.shape[d] + _check_index(indices[d], x, d, wraps)
    shape = (*before, *flat.shape, *after)
    values = values.reshape(values.shape[max(values.ndim - len(shape), 0) :])
    rows = np.broadcast_to(values, shape).reshape(*before, flat.size, math.prod(after))
    table = x.reshape(*before, math.prod(x.shape[d] for d in places), math.prod(after))
    assert table.storage is x.storage or not in_place
    return _with_rows(table, flat.reshape(-1), rows, adds, in_place).reshape(x.shape)


def _scatter_into(out: Array, dim: int, index: Array, source: Any, ufunc: Any) -> None:
    """Write `source` through indices that have not been checked, or combine it by `ufunc`."""
    dim, whole = dim % out.ndim, [slice(n) for n in index.shape]
    values = source[*whole] if is_array(source) else fill(index.shape, source, out.element)
    values = cast(values, out.element)
    # An index that is expanded along the other dimensions moves whole rows.
    others = (stride for d, stride in enumerate(index.strides) if d != dim)
    if dim < out.ndim - 1 and all(stride == 0 for stride in others):
        line = _check_index(np.moveaxis(index, dim, -1)[(0,) * (out.ndim - 1)], out, dim)
        whole[dim] = slice(None)
        table, rows = np.moveaxis(out[*whole], dim, 0), np.moveaxis(values, dim, 0)
        with as_library():
            scatter_in_order(table, (line,), rows, ufunc, atomic_for(ufunc, table, rows), None)
        return
    operands = out, _check_index(index, out, dim), values
    lines, places, terms = (np.moveaxis(operand, dim, -1) for operand in operands)
    with as_library():
        scatter_elements(lines, places, terms, ufunc, atomic_for(ufunc, lines, terms))


def scatter(adds: bool, x: Array, dim: int, index: Array, source: Any) -> Array:
    out = (widen(x) if adds else x).copy("K")
    _scatter_into(out, dim, index, source, np.add if adds else None)
    return cast(out, x.element)


for _names, _adds in (("scatter.src scatter.value", False), ("scatter_add", True)):
    lowers(_names, checks=True, when=_takes_full_index)(functools.partial(scatter, _adds))

_MOST_IN_CACHE = 1 << 16
# Each reduction's ufunc, and its identity.
_REDUCTIONS = {
    "sum": (np.add, 0),
    "mean": (np.add, 0),
    "prod": (np.multiply, 1),
    "amax": (np.maximum, -math.inf),
    "amin": (np.minimum, math.inf),
}


def _may_reduce(x: Any, dim: int, index: Any, source: Any, how: str, **_: Any) -> bool:
    is_known = how in _REDUCTIONS and x.dtype is not torch.bool
    return is_known and _takes_full_index(x, dim, index, source)


def _walks_long_columns(x: Any, dim: int, index: Any, *_: Any, **__: Any) -> bool:
    is_across = any(hint(stride) for stride in index.stride()[dim % x.ndim + 1 :])
    return is_across and hint(index.numel()) > _MOST_IN_CACHE


@lowers("scatter_reduce.two", checks=True, when=_may_reduce, is_slower=_walks_long_columns)
def _scatter_reduce(
    x: Array, dim: int, index: Array, source: Array, how: str, include_self: bool
) -> Array:
    out, (ufunc, identity) = widen(x).copy("K"), _REDUCTIONS[how]
    if not include_self:
        if out.element.is_integer:
            identity = min(max(identity, out.element.lowest), out.element.highest)
        _scatter_into(out, dim, index, identity, None)
    _scatter_into(out, dim, index, source, ufunc)
    if how == "mean":
        counts = fill(x.shape, int(include_self), I32).copy()
        _scatter_into(counts, dim, index, 1, np.add)
        divisor = cast(np.maximum(counts, 1), out.element)
        out = out // divisor if out.element.is_integer else out / divisor
    return cast(out, x.element)
