"""Reductions over bags of a table's rows.

Bag `b` has the rows `indices[starts[b]:starts[b + 1]]`, but for those that equal `padding`. The
indices and the starts have been checked.
"""

from __future__ import annotations

import numpy as np

import loopcast as lc
from loopcast.kernels._common import Array, inside, working_dtype


@lc.jit
def sum_bags(table: Array, indices: Array, starts: Array, weights: Array, padding: int) -> Array:
    """Sum each bag's rows, each times its weight unless `weights` is None."""
    out = np.empty((len(starts) - 1, table.shape[1]), working_dtype(table))
    for bag in lc.parallel(len(out)):
        for n in lc.tiles(table.shape[1]):
            total = lc.zeros(n, out.dtype)
            for i in range(starts[bag], starts[bag + 1]):
                at = inside(i, len(indices))
                if padding < 0 or indices[at] != padding:
                    row = table[inside(indices[at], len(table)), n].astype(out.dtype)
                    total += row if weights is None else row * weights[at].astype(out.dtype)
            out[bag, n] = total
    return out
