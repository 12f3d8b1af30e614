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
from loopcast.codegen.graph.layout import dense_layout, new_axes, point
from loopcast.codegen.index import Index, Symbol
from loopcast.kernels._lowerings import as_library, atomic_for
from loopcast.kernels._scatter import scatter_elements, scatter_in_order
from loopcast.torch._lowerings.table import Array, lowers
from loopcast.torch._lowerings.working import cast, fill, is_array, is_nonempty, widen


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
def _gather(x: Array, dim: int, index: Array, sparse_grad: bool) -> Array:
    return _look_up(x, dim % x.ndim, _check_index(index, x, dim), dim % x.ndim + 1)


def _are_positions(x: Any, indices: Sequence[Any], *_: Any) -> bool:
    given = [index for index in indices if index is not None]
    are_integers = all(index.dtype in (torch.int32, torch.int64) for index in given)
    return bool(given) and are_integers and is_nonempty(x, *given)


@lowers("index.Tensor _unsafe_index.Tensor", checks=True, when=_are_positions)
def _index(x: Array, indices: Sequence[Array]) -> Array:
    return x[(*(slice(None) if index is None else index for index in indices), ...)]


def _with_rows(x: Array, index: Array, rows: Array, adds: bool) -> Array:
    """Copy `x`, which is `[batch, rows, columns]`, with some rows replaced or added to."""
    out = (widen(x) if adds else x).copy()
    ufunc = np.add if adds else None
    with as_library(context.current().position):
        table, terms = (np.moveaxis(each, -2, 0) for each in (out, cast(rows, out.element)))
        scatter_in_order(table, (index,), terms, ufunc, atomic_for(ufunc, table, terms), None)
    return cast(out, x.element)


@lowers("embedding_dense_backward", checks=True, when=lambda g, *r: is_nonempty(g) and not r[-1])
def _embedding_backward(grad: Array, index: Array, count: Any, padding: Any, _: bool) -> Array:
    zeros = fill((count, grad.shape[-1]), 0, grad.element)
    index, rows = _check_index(index, zeros, 0).reshape(-1), grad.reshape(-1, grad.shape[-1])
    return _with_rows(zeros, index, np.where((index == padding)[:, None], 0, rows), True)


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
def _index_put(x: Array, indices: Sequence[Array], values: Array, adds: bool) -> Array:
    if _is_masked_fill(indices, values):
        mask = indices[0][(..., *[None] * (x.ndim - indices[0].ndim))]
        return np.where(mask, cast(values, x.element), x)
    return _put(x, indices, values, adds, wraps=True)


def _takes_slices(x: Any, dim: int, index: Any, *_: Any, **__: Any) -> bool:
    return is_nonempty(x, index)


def _put_slices(x: Array, dim: int, index: Array, source: Array, adds: bool, wraps: bool) -> Array:
    lines = x if x.ndim else x[None]
    indices = [*[None] * (dim % lines.ndim), index.reshape(-1)]
    return _put(lines, indices, source, adds, wraps).reshape(x.shape)


@lowers("index_copy", when=_takes_slices, checks=True)
def _copy_slices(x: Array, dim: int, index: Array, source: Array) -> Array:
    return _put_slices(x, dim, index, source, adds=False, wraps=False)


@lowers("index_add", when=_takes_slices, checks=True)
def _add_slices(x: Array, dim: int, index: Array, source: Array, alpha: Any) -> Array:
    if not (isinstance(alpha, int | float) and alpha == 1):
        source = source * cast(alpha, source.element)
    return _put_slices(x, dim, index, source, adds=True, wraps=False)


@lowers("index_fill.int_Scalar index_fill.int_Tensor", when=_takes_slices, checks=True)
def _fill_slices(x: Array, dim: int, index: Array, value: Any) -> Array:
    return _put_slices(x, dim, index, cast(value, x.element), adds=False, wraps=True)


def _put(x: Array, indices: Sequence[Array], values: Array, adds: bool, wraps: bool) -> Array:
    places = [d for d, index in enumerate(indices) if index is not None]
    before, after = x.shape[: places[0]], x.shape[places[-1] + 1 :]
    flat = _check_index(indices[places[0]], x, places[0], wraps)
    for d in places[1:]:
        flat = flat * x.shape[d] + _check_index(indices[d], x, d, wraps)
    shape = (*before, *flat.shape, *after)
    values = values.reshape(values.shape[max(values.ndim - len(shape), 0) :])
    rows = np.broadcast_to(values, shape).reshape(*before, flat.size, math.prod(after))
    table = x.reshape(*before, math.prod(x.shape[d] for d in places), math.prod(after))
    return _with_rows(table, flat.reshape(-1), rows, adds).reshape(x.shape)


def scatter(adds: bool, x: Array, dim: int, index: Array, source: Any) -> Array:
    if is_array(source):
        values = source[tuple(slice(n) for n in index.shape)]
    else:
        values = fill(index.shape, source, x.element)
    out = (widen(x) if adds else x).copy("K")
    operands = out, _check_index(index, x, dim), cast(values, out.element)
    lines, places, terms = (np.moveaxis(operand, dim, -1) for operand in operands)
    ufunc = np.add if adds else None
    with as_library(context.current().position):
        scatter_elements(lines, places, terms, ufunc, atomic_for(ufunc, lines, terms))
    return cast(out, x.element)


for _names, _adds in (("scatter.src scatter.value", False), ("scatter_add", True)):
    lowers(_names, checks=True, when=_takes_full_index)(functools.partial(scatter, _adds))
