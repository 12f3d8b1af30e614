"""Views, and operators that only move elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._numpy.indexing import diagonal_of
from loopcast._numpy.rearranging import sliding_window_view
from loopcast.torch._lowerings.table import Array, Category, lowers
from loopcast.torch._lowerings.working import along, axes_of, cast, fill, promote, writeable

lowers("alias detach lift_fresh prims::view_of", Category.VIEW)(lambda x: x)
lowers("view _unsafe_view", Category.VIEW)(lambda x, size: x.reshape(size))
lowers("permute", Category.VIEW)(lambda x, dims: x.transpose(dims) if x.ndim else x)
lowers("t", Category.VIEW)(lambda x: x.T)
lowers("transpose.int", Category.VIEW)(lambda x, a, b: x.swapaxes(a, b) if x.ndim else x)
lowers("unsqueeze", Category.VIEW)(lambda x, dim: np.expand_dims(x, dim))
_select = lowers("select.int", Category.VIEW)(lambda x, dim, index: x[along(dim, x, index)])
lowers("flip")(lambda x, dims: np.flip(x, axes_of(x, dims)) if dims and x.ndim else x)
lowers("repeat")(lambda x, counts: np.tile(x, counts))


@lowers("expand", Category.VIEW)
def _expand(x: Array, size: Sequence[Any], implicit: bool) -> Array:
    old = (*[1] * (len(size) - x.ndim), *x.shape)
    return np.broadcast_to(x, [m if n == -1 else n for n, m in zip(size, old, strict=True)])


@lowers("squeeze.dim squeeze.dims", Category.VIEW)
def _squeeze(x: Array, dims: Any) -> Array:
    chosen = () if dims == [] else axes_of(x, dims)
    return x.squeeze(tuple(d for d in chosen if x.shape[d] == 1))


@lowers("slice.Tensor", Category.VIEW)
def _slice(x: Array, dim: int, start: Any, stop: Any, step: Any) -> Array:
    return x[along(dim, x, slice(start, stop, step))]


@lowers("diagonal", Category.VIEW)
def _diagonal(x: Array, offset: Any, first: int, second: int) -> Array:
    x = np.moveaxis(x, (first, second), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    return diagonal_of(x, (x.ndim - 2, x.ndim - 1))


@lowers("unfold", Category.VIEW, when=lambda x, *_: x.ndim > 0)
def _unfold(x: Array, dim: int, size: Any, step: Any) -> Array:
    return _slice(sliding_window_view(x, size, dim), dim % x.ndim, None, None, step)


@lowers("cat", Category.COPY)
def _cat(parts: Sequence[Array], dim: int) -> Array:
    dtype = promote(*parts)
    # A vector of length 0 goes with any shape.
    kept = [x for x in parts if x.ndim > 1 or x.shape[0] != 0]
    return np.concatenate([cast(x, dtype) for x in kept], dim) if kept else cast(parts[0], dtype)


def pad_axis(x: Array, dim: int, before: Any, after: Any, value: Any) -> Array:
    """Pad one dimension with a value. A negative amount cuts."""

    def border(width: Any) -> list[Array]:
        shape = [width if d == dim % x.ndim else n for d, n in enumerate(x.shape)]
        return [fill(shape, value, x.element)] if width > 0 else []

    length = x.shape[dim] + before + after
    whole = (
        np.concatenate([*border(before), x, *border(after)], dim) if before > 0 or after > 0 else x
    )
    return _slice(whole, dim, max(-before, 0), max(-before, 0) + length, 1)


@lowers("constant_pad_nd")
def _pad(x: Array, amounts: Sequence[Any], value: Any) -> Array:
    for back in range(len(amounts) // 2):
        x = pad_axis(x, -1 - back, amounts[2 * back], amounts[2 * back + 1], value)
    return x


def _write_through(
    view: Callable[..., Array], x: Array, source: Array, *where: Any, in_place: bool = False
) -> Array:
    """Copy `x`, with `source` in the place of one of its views."""
    result = writeable(x) if in_place else x.copy("K")
    view(result, *where)[...] = cast(source, x.element)
    return result


lowers("slice_scatter")(functools.partial(_write_through, _slice))
lowers("select_scatter")(functools.partial(_write_through, _select))
lowers("diagonal_scatter")(functools.partial(_write_through, _diagonal))
