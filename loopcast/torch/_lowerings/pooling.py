"""Pooling, as operations on the views of each place in the window."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopcast._numpy.creation import arange
from loopcast.torch._lowerings.indexing import scatter
from loopcast.torch._lowerings.table import Array, lowers
from loopcast.torch._lowerings.views import pad_axis
from loopcast.torch._lowerings.working import cast, fill, is_nonempty, widen

# A larger window would make a kernel that takes too long to compile.
_MOST_TAPS = 32


def _pair(numbers: Sequence[int]) -> list[int]:
    return list(numbers) * (2 // len(numbers))


def _is_small(x: Any, window: Sequence[int], *_: Any) -> bool:
    return is_nonempty(x) and x.is_floating_point() and math.prod(_pair(window)) <= _MOST_TAPS


def _taps(
    x: Array,
    outside: Any,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    rounds_up: bool,
) -> list[Array]:
    """For each place in the window, in row-major order, what every window has there."""
    cuts = []
    geometry = map(_pair, (window, stride or window, padding, dilation))
    for dim, taps, step, pad, gap in zip((-2, -1), *geometry, strict=True):
        size, reach = x.shape[dim], gap * (taps - 1) + 1
        count = (size + 2 * pad - reach + (step - 1) * rounds_up) // step + 1
        if rounds_up and (count - 1) * step >= size + pad:
            count -= 1
        last = (count - 1) * step
        x = pad_axis(x, dim, pad, pad + (step - 1) * rounds_up, outside)
        cuts.append([slice(tap * gap, tap * gap + last + 1, step) for tap in range(taps)])
    return [x[..., rows, columns] for rows, columns in itertools.product(*cuts)]


@lowers("max_pool2d_with_indices", when=_is_small)
def _max_pool(x: Array, *geometry: Any) -> tuple[Array, Array]:
    values = _taps(x, -math.inf, *geometry)
    places = _taps(arange(x.shape[-2] * x.shape[-1]).reshape(x.shape[-2:]), -1, *geometry)
    best, chosen = values[0], np.broadcast_to(places[0], values[0].shape)
    for value, place in zip(values[1:], places[1:], strict=True):
        chosen = np.where((value > best) | (value != value) | (chosen < 0), place, chosen)
        best = np.maximum(best, value)
    return best, chosen


@lowers("max_pool2d_with_indices_backward", checks=True, when=lambda g, *_: is_nonempty(g))
def _max_pool_backward(grad: Array, x: Array, *rest: Any) -> Array:
    planes = (*x.shape[:-2], -1)
    zeros = fill(x.shape, 0, x.element).reshape(planes)
    return scatter(True, zeros, -1, rest[-1].reshape(planes), grad.reshape(planes)).reshape(x.shape)


@lowers("avg_pool2d", when=lambda x, window, _, __, up, *___: _is_small(x, window) and not up)
def _average_pool(x: Array, *arguments: Any) -> Array:
    window, stride, padding, _, counts_padding, divisor = arguments

    def total(terms: Array) -> Array:
        taps = _taps(terms, 0, window, stride, padding, [1], False)
        return functools.reduce(operator.add, taps)

    wide = widen(x)
    if divisor is None:
        ones = fill(x.shape[-2:], 1, wide.element)
        divisor = math.prod(_pair(window)) if counts_padding else total(ones)
    return cast(total(wide) / divisor, x.element)
