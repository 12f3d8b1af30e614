"""Writes through arrays of indices, which have been checked.

All but `count` walk each line in order. A GPU's `spread_scatters` shares such a walk out, and may
regroup the updates that are written as atomics. A CPU does those plainly, and in order.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import loopcast as lc
from loopcast.kernels._common import Array, inside

ATOMICS = {
    np.add: lc.atomic_add,
    np.subtract: lc.atomic_add,
    np.maximum: lc.atomic_max,
    np.minimum: lc.atomic_min,
}


def _write(out: Array, at: tuple[Any, ...], row: Array, ufunc: Any, atomic: Any) -> None:
    if atomic is not None:
        atomic(out, at, -row.astype(out.dtype) if ufunc is np.subtract else row)
    elif ufunc is not None:
        out[at] = ufunc(*(out[at], row)[: ufunc.nin]).astype(out.dtype)
    else:
        out[at] = row


@lc.jit
def scatter_elements(out: Array, indices: Array, values: Array, ufunc: Any, atomic: Any) -> None:
    """`out[..., indices[..., i]] = values[..., i]` for each `i`, or else `ufunc` of the two."""
    for line in lc.parallel(indices.shape[:-1]):
        for i in range(indices.shape[-1]):
            at = (*line, inside(indices[*line, i], out.shape[-1]))
            _write(out, at, values[*line, i], ufunc, atomic)


def _place(out: Array, places: tuple[Array, ...], i: int) -> tuple[int, ...]:
    at: tuple[int, ...] = ()
    for indices in places:
        at = (*at, inside(indices[i], out.shape[len(at)]))
    return at


@lc.jit
def scatter_in_order(
    out: Array, places: tuple[Array, ...], rows: Array, ufunc: Any, atomic: Any, where: Array | None
) -> None:
    """`out[places] = rows`, or else `ufunc.at(out, places, rows)`, for vectors of indices."""

    def walk(*part: Any) -> None:
        for i in range(rows.shape[0]):
            if where is None or where[i]:
                _write(out, (*_place(out, places, i), *part), rows[i, *part], ufunc, atomic)

    if rows.ndim == 1:
        walk()
    else:
        for batch in lc.parallel(rows.shape[1:-1]):
            for n in lc.tiles(rows.shape[-1]):
                walk(*batch, n)


@lc.jit
def count(out: Array, places: tuple[Array, ...], values: Array) -> None:
    """`np.add.at` in any order, which makes no difference to integers."""
    for i in lc.parallel(len(values)):
        lc.atomic_add(out, _place(out, places, i), values[i])
