"""Writes through arrays of indices. Each line is walked in order, so repeats need no atomics."""

from __future__ import annotations

import loopcast as lc
from loopcast.kernels._common import Array


@lc.kernel
def scatter_rows(out: Array, indices: Array, rows: Array, adds: bool) -> None:
    """`out[..., indices[i], :] = rows[..., i, :]` for each `i`, or `+=`."""
    for batch in lc.parallel(out.shape[:-2]):
        for n in lc.tiles(out.shape[-1]):
            for i in range(indices.shape[0]):
                row = rows[*batch, i, n]
                out[*batch, indices[i], n] = out[*batch, indices[i], n] + row if adds else row


@lc.kernel
def scatter_elements(out: Array, indices: Array, values: Array, adds: bool) -> None:
    """`out[..., indices[..., i]] = values[..., i]` for each `i`, or `+=`."""
    for line in lc.parallel(indices.shape[:-1]):
        for i in range(indices.shape[-1]):
            place, value = indices[*line, i], values[*line, i]
            out[*line, place] = out[*line, place] + value if adds else value
