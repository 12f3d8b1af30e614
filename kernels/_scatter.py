"""Writes through arrays of indices. All but `count` walk each line in order, with no atomics."""

from __future__ import annotations

from typing import Any

import loopcast as lc
from loopcast.kernels._common import Array, inside


@lc.jit
def scatter_rows(out: Array, indices: Array, rows: Array, adds: bool) -> None:
    """`out[..., indices[i], :] = rows[..., i, :]` for each `i`, or `+=`."""
    for batch in lc.parallel(out.shape[:-2]):
        for n in lc.tiles(out.shape[-1]):
            for i in range(indices.shape[0]):
                row = rows[*batch, i, n]
                out[*batch, indices[i], n] = out[*batch, indices[i], n] + row if adds else row


@lc.jit
def scatter_elements(out: Array, indices: Array, values: Array, adds: bool) -> None:
    """`out[..., indices[..., i]] = values[..., i]` for each `i`, or `+=`."""
    for line in lc.parallel(indices.shape[:-1]):
        for i in range(indices.shape[-1]):
            place, value = indices[*line, i], values[*line, i]
            out[*line, place] = out[*line, place] + value if adds else value


def _place(out: Array, places: tuple[Array, ...], i: int) -> tuple[int, ...]:
    """The indices have been checked."""
    at: tuple[int, ...] = ()
    for indices in places:
        at = (*at, inside(indices[i], out.shape[len(at)]))
    return at


def _walk(
    out: Array, places: tuple[Array, ...], rows: Array, part: Any, ufunc: Any, where: Array | None
) -> None:
    for i in range(rows.shape[0]):
        if where is None or where[i]:
            at, row = (*_place(out, places, i), *part), rows[i, *part]
            if ufunc is not None:
                row = ufunc(*(out[at], row)[: ufunc.nin]).astype(out.dtype)
            out[at] = row


@lc.jit
def scatter_in_order(
    out: Array, places: tuple[Array, ...], rows: Array, ufunc: Any, where: Array | None
) -> None:
    """`out[places] = rows`, or else `ufunc.at(out, places, rows)`, for vectors of indices."""
    if rows.ndim == 1:
        _walk(out, places, rows, (), ufunc, where)
    else:
        for batch in lc.parallel(rows.shape[1:-1]):
            for n in lc.tiles(rows.shape[-1]):
                _walk(out, places, rows, (*batch, n), ufunc, where)


@lc.jit
def count(out: Array, places: tuple[Array, ...], values: Array) -> None:
    """`np.add.at` in any order, which makes no difference to integers."""
    for i in lc.parallel(len(values)):
        lc.atomic_add(out, _place(out, places, i), values[i])
