"""The largest few of each long row."""

from collections.abc import Callable

import numpy as np

import loopcast as lc
from loopcast.codegen.errors import InvalidValueError
from loopcast.kernels._common import Array, require, working_dtype


@lc.jit
def top_k(x: Array, k: int) -> tuple[Array, Array]:
    """The `k` largest of each row in falling order, and their places. Of equals the first leads."""
    require(x.ndim > 0, "x needs at least one dimension", x)
    if not 0 <= k <= x.shape[-1]:
        raise InvalidValueError(f"k is {k}, but a row has {x.shape[-1]} elements")
    places = largest_places(x, k, _comparable)
    return np.take_along_axis(x, places.clip(0, x.shape[-1] - 1), -1), places


@lc.jit
def largest_places(x: Array, k: int, key: Callable[[Array], Array]) -> Array:
    """The places of `top_k`, by a `key` that gives floats other than NaN."""
    places = np.empty((*x.shape[:-1], k), np.int64)
    for row in lc.parallel(x.shape[:-1] if k > 0 else 0):
        # The best so far, in no order.
        best, at = key(x[row][:k]), np.arange(k)
        worst = best.min()
        for t in lc.tiles(range(k, x.shape[-1])):
            tile = key(x[row][t])
            # Most tiles hold nothing better, and cost one look.
            while (top := tile.max()) > worst:
                place = t.start + tile.argmax()
                leaves = at == np.where(best == worst, at, -1).max()
                best, at = np.where(leaves, top, best), np.where(leaves, place, at)
                tile = np.where(np.arange(t.start, t.stop) == place, -np.inf, tile)
                worst = best.min()
        is_ahead = (best > best[:, None]) | ((best == best[:, None]) & (at < at[:, None]))
        places[row][is_ahead.sum(1).clip(0, k - 1)] = at
    return places


def _comparable(x: Array) -> Array:
    """A NaN counts as infinity."""
    wide = x.astype(working_dtype(x))
    return np.where(np.isnan(wide), np.inf, wide)
