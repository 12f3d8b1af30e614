"""Views, and operators that only move elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopcast._symbolic import scalars
from loopcast.codegen.graph.layout import new_axes, point
from loopcast.codegen.index import Index
from loopcast.torch._lowerings.table import Array, Role, lowers
from loopcast.torch._lowerings.working import along, axes_of, cast, common, filled

lowers("alias detach lift_fresh prims::view_of", Role.VIEW)(lambda x: x)
lowers("view _unsafe_view", Role.VIEW)(lambda x, size: x.reshape(size))
lowers("permute", Role.VIEW)(lambda x, dims: x.transpose(dims) if x.ndim else x)
lowers("t", Role.VIEW)(lambda x: x.T)
lowers("transpose.int", Role.VIEW)(lambda x, a, b: x.swapaxes(a, b) if x.ndim else x)
lowers("unsqueeze", Role.VIEW)(lambda x, dim: np.expand_dims(x, dim))
lowers("select.int", Role.VIEW)(lambda x, dim, index: x[along(dim, x, index)])
lowers("flip")(lambda x, dims: np.flip(x, axes_of(x, dims)) if dims and x.ndim else x)
lowers("repeat")(lambda x, counts: np.tile(x, counts))


def _indices(sizes: Sequence[Any]) -> tuple[Index, ...]:
    return tuple(scalars.as_index(size, "a size") for size in sizes)


@lowers("expand", Role.VIEW)
def _expand(x: Array, size: Sequence[Any], implicit: bool) -> Array:
    old = (*[1] * (len(size) - x.ndim), *x.shape)
    return np.broadcast_to(x, [m if n == -1 else n for n, m in zip(size, old, strict=True)])


@lowers("squeeze.dim squeeze.dims", Role.VIEW)
def _squeeze(x: Array, dims: Any) -> Array:
    chosen = () if dims == [] else axes_of(x, dims)
    return x.squeeze(tuple(d for d in chosen if x.shape[d] == 1))


@lowers("slice.Tensor", Role.VIEW)
def _slice(x: Array, dim: int, start: Any, stop: Any, step: Any) -> Array:
    return x[along(dim, x, slice(start, stop, step))]


@lowers("diagonal", Role.VIEW)
def _diagonal(x: Array, offset: Any, first: int, second: int) -> Array:
    x = np.moveaxis(x, (first, second), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    axes = new_axes((*x.extents[:-2], *_indices([min(x.shape[-2:])])))
    return x.viewed(x.window.through(axes, [*point(axes), point(axes)[-1]]))


@lowers("unfold", Role.VIEW, when=lambda x, *_: x.ndim > 0)
def unfold(x: Array, dim: int, size: Any, step: Any) -> Array:
    dim, step = dim % x.ndim, int(step)
    shape = [(n - size) // step + 1 if d == dim else n for d, n in enumerate(x.shape)]
    axes = new_axes(_indices([*shape, size]))
    *place, inside = point(axes)
    place[dim] = place[dim] * step + inside
    return x.viewed(x.window.through(axes, place))


@lowers("cat", Role.COPY)
def _cat(parts: Sequence[Array], dim: int) -> Array:
    dtype = common(*parts)
    # A vector of length 0 goes with any shape.
    kept = [x for x in parts if x.ndim > 1 or x.shape[0] != 0]
    return np.concatenate([cast(x, dtype) for x in kept], dim) if kept else cast(parts[0], dtype)


def padded(x: Array, dim: int, before: Any, after: Any, value: Any) -> Array:
    """A negative amount cuts."""

    def border(width: Any) -> list[Array]:
        shape = [width if d == dim % x.ndim else n for d, n in enumerate(x.shape)]
        return [filled(shape, value, x.element)] if width > 0 else []

    length = x.shape[dim] + before + after
    whole = (
        np.concatenate([*border(before), x, *border(after)], dim) if before > 0 or after > 0 else x
    )
    return _slice(whole, dim, max(-before, 0), max(-before, 0) + length, 1)


@lowers("constant_pad_nd")
def _pad(x: Array, amounts: Sequence[Any], value: Any) -> Array:
    for back in range(len(amounts) // 2):
        x = padded(x, -1 - back, amounts[2 * back], amounts[2 * back + 1], value)
    return x


@lowers("slice_scatter")
def _slice_scatter(x: Array, source: Array, dim: int, start: Any, stop: Any, step: Any) -> Array:
    result = x.copy("K")
    result[along(dim, x, slice(start, stop, step))] = cast(source, x.element)
    return result


@lowers("select_scatter")
def _select_scatter(x: Array, source: Array, dim: int, index: Any) -> Array:
    result = x.copy("K")
    result[along(dim, x, index)] = cast(source, x.element)
    return result


@lowers("diagonal_scatter")
def _diagonal_scatter(x: Array, source: Array, offset: Any, first: int, second: int) -> Array:
    result = x.copy("K")
    _diagonal(result, offset, first, second)[...] = cast(source, x.element)
    return result
