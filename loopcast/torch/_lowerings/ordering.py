"""Sorting and selecting. NaN is the largest value, and equals keep their order."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopcast._numpy.creation import arange
from loopcast.codegen.dtypes import BOOL, F64, U8
from loopcast.codegen.graph.registry import Operation, lowerings
from loopcast.codegen.index import estimate
from loopcast.kernels._lowerings import as_library
from loopcast.kernels._top_k import largest_places
from loopcast.torch._lowerings.indexing import gather
from loopcast.torch._lowerings.table import Array, lowers
from loopcast.torch._lowerings.working import cast, is_nonempty, widen
from loopcast.torch._tensors import hint

# From this many elements for each one wanted, a single pass beats partitioning.
_SPARSE = 64
# From this length ATen sorts a vector of integers by radix, which is faster.
_RADIX_LENGTH = 1 << 15
# Beyond any float32, which leaves infinity to stand for NaN.
_HUGE = 1e300


def _has_lines(x: Any, *_: Any, **__: Any) -> bool:
    """Whether to compile it. One thread orders each line, which would waste a GPU."""
    return x.ndim > 0 and is_nonempty(x) and x.device.type == "cpu"


def _first_places(lines: Array, count: Any, descending: bool) -> Array:
    """Find the places of the first `count` of each line in order, or of all if it is None."""
    [arrange], last = lowerings(Operation.ARRANGE), lines.shape[-1] - 1
    keys = cast(lines, U8) if lines.element is BOOL else lines
    keys = widen(keys) if keys.element.is_half else keys
    ranks = None if count is None else arange(count)
    if not descending:
        return arrange(keys, ranks, True)[..., :count]
    order = arrange(keys[..., ::-1], None if ranks is None else last - ranks, True)
    return last - order[..., ::-1][..., :count]


def _with_values(x: Array, dim: int, places: Array) -> tuple[Array, Array]:
    places = np.moveaxis(places, -1, dim)
    return gather(x, dim, places), places


def _is_radix_sort(x: Any, dim: int, descending: bool, **_: Any) -> bool:
    is_rising_vector = x.ndim == 1 and not (descending or x.is_floating_point())
    return is_rising_vector and hint(x.numel()) >= _RADIX_LENGTH


@lowers("sort sort.stable", when=_has_lines, is_slower=_is_radix_sort)
def _sort(x: Array, dim: int, descending: bool, stable: Any = None) -> tuple[Array, Array]:
    return _with_values(x, dim, _first_places(np.moveaxis(x, dim, -1), None, descending))


@lowers("topk", when=lambda x, k, *_: _has_lines(x) and type(k) is int and k > 0)
def _top_k(x: Array, k: int, dim: int, largest: bool, _sorted: bool) -> tuple[Array, Array]:
    lines = np.moveaxis(x, dim, -1)
    is_narrow = x.element.is_float and x.element is not F64
    if not (is_narrow and k * max(k, _SPARSE) <= estimate(lines.extents[-1])):
        return _with_values(x, dim, _first_places(lines, k, largest))

    def key(tile: Array) -> Array:
        wide = np.where(tile == np.inf, _HUGE, tile.astype(np.float64))
        return np.where(np.isnan(tile), np.inf, wide) * (1 if largest else -1)

    with as_library():
        places = largest_places(lines, k, key)
    return _with_values(x, dim, places)
