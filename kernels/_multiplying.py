"""Products of floats, factor by factor. Regrouped, they could overflow where NumPy's do not."""

from __future__ import annotations

from typing import Any

import numpy as np

import loopcast as lc
from loopcast.kernels._common import Array


@lc.jit
def multiply_runs(factors: Array, first: Array, working: Any) -> Array:
    """`first` times the last two dimensions. Each run along the last is computed in `working`."""
    out = np.empty(factors.shape[:-2], factors.dtype)
    for line in lc.parallel(out.shape):
        total = first[()]
        for run in range(factors.shape[-2]):
            partial = total.astype(working)
            for i in range(factors.shape[-1]):
                partial *= factors[*line, run, i].astype(working)
            total = partial.astype(out.dtype)
        out[line] = total
    return out


@lc.jit
def running_products(factors: Array) -> Array:
    """The cumulative products along the last dimension."""
    out = np.empty_like(factors)
    for line in lc.parallel(out.shape[:-1]):
        total = out.dtype.type(1)
        for i in range(out.shape[-1]):
            total *= factors[*line, i]
            out[*line, i] = total
    return out
