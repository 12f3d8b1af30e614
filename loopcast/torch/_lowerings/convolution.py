"""Convolution in one and two dimensions. Inside this file, images have their channels last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from loopcast._numpy.rearranging import sliding_window_view
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.scalars import as_index
from loopcast.codegen.graph.constants import is_worth_keeping
from loopcast.codegen.graph.layout import memory_order
from loopcast.codegen.index import estimate
from loopcast.kernels._convolution import Sweep, convolve_channels, convolve_patches, places_at_once
from loopcast.kernels._lowerings import as_library, pack_panels
from loopcast.torch._lowerings.products import multiply_wide
from loopcast.torch._lowerings.table import Array, Category, lowers
from loopcast.torch._lowerings.views import pad_axis
from loopcast.torch._lowerings.working import is_nonempty

# In a group. With fewer, most of a block of registers would be empty.
_FEWEST_FEATURES = 32
# With fewer channels, one product takes a whole row of a window.
_LONG_RUN = 128


def _is_ours(x: Any, weight: Any, bias: Any, stride: Sequence[int], *rest: Any) -> bool:
    padding, dilation, is_transposed, *_ = rest
    if is_transposed or not is_nonempty(x, weight) or x.ndim != weight.ndim or x.ndim > 4:
        return False
    if not all(type(n) is int for n in (x.shape[1], *weight.shape, *stride, *padding, *dilation)):
        return False
    # cuDNN, and oneDNN on 16-bit floats, are faster.
    is_wide = x.is_cpu and x.dtype in (torch.float32, torch.float64)
    return is_wide and all(y is None or y.dtype is x.dtype for y in (weight, bias))


def _is_slower(x: Any, weight: Any, *rest: Any) -> bool:
    features = weight.shape[0] // (groups := rest[-1])
    has_vectors = groups == 1 or features == weight.shape[1] == 1 or features >= _FEWEST_FEATURES
    return not (has_vectors and all(type(n) is int for n in x.shape[2:]))


@lowers("convolution", Category.PRODUCT, when=_is_ours, is_slower=_is_slower)
def _convolve(
    x: Array, weight: Array, bias: Array | None, *arguments: Any, border: Sequence[int] = ()
) -> Array:
    """`border` is more padding, given as to `constant_pad_nd`."""
    *geometry, _, _, groups = arguments
    if x.ndim == 3:
        flat = [[idle, *given] for idle, given in zip((1, 0, 1), geometry, strict=True)]
        x, weight = x[:, :, None], weight[:, :, None]
        return _convolve(x, weight, bias, *flat, False, [], groups, border=border)[:, :, 0]
    x = x.transpose(0, 2, 3, 1)
    left, right, top, bottom = (*border, 0, 0, 0, 0)[:4]
    pairs = (list(given) * (2 // len(given)) for given in geometry)
    sweeps = [*map(_sweep, x.shape[1:3], weight.shape[2:], *pairs, (top, left), (bottom, right))]
    if 1 < groups == x.shape[-1] == weight.shape[0]:
        result = _convolve_depthwise(x, weight, *sweeps)
    elif groups == math.prod(weight.shape[2:]) == 1:
        result = _convolve_pointwise(_windows(x, sweeps)[:, :, :, 0, 0], weight[:, :, 0, 0])
    else:
        result = _convolve_groups(x, weight, groups, sweeps)
    if bias is not None:
        result = result + bias
    return result.transpose(0, 3, 1, 2)


def _sweep(size: int, taps: int, stride: int, padding: int, dilation: int, *border: int) -> Sweep:
    places = (size + 2 * padding + sum(border) - dilation * (taps - 1) - 1) // stride + 1
    return Sweep(taps, stride, dilation, padding + border[0], places)


def _pack(array: Array) -> Array:
    return TracedArray.holding(context.graph().pack(array.read()))


def _has_channels_last(x: Array) -> bool:
    order = memory_order([x.read().layout])
    return x.shape[3] == 1 or all(x.shape[d] == 1 for d in order[order.index(3) + 1 :])


def _windows(x: Array, sweeps: Sequence[Sweep]) -> Array:
    """View images as `[images, rows, columns, height, width, channels]`, once they are padded."""
    reaches = [sweep.dilation * (sweep.taps - 1) + 1 for sweep in sweeps]
    must_pack = max(reaches) > 1 and not _has_channels_last(x)
    for dim, sweep, reach in zip((1, 2), sweeps, reaches, strict=True):
        after = max((sweep.places - 1) * sweep.stride + reach - sweep.before - x.shape[dim], 0)
        must_pack = must_pack or sweep.before + after > 0
        x = pad_axis(x, dim, sweep.before, after, 0)
    windows = sliding_window_view(_pack(x) if must_pack else x, reaches, (1, 2))
    places = (slice(0, sweep.places * sweep.stride, sweep.stride) for sweep in sweeps)
    taps = (slice(None, None, sweep.dilation) for sweep in sweeps)
    return windows.transpose(0, 1, 2, 4, 5, 3)[:, *places, *taps]


def _convolve_pointwise(x: Array, weight: Array) -> Array:
    images, rows, columns, channels = x.shape
    if _has_channels_last(x):
        result = multiply_wide(x.reshape(images * rows * columns, channels), weight.T)
    else:
        planes = x.transpose(0, 3, 1, 2).reshape(images, channels, rows * columns)
        result = multiply_wide(weight, planes).mT
    return result.reshape(images, rows, columns, len(weight))


def _convolve_depthwise(x: Array, weight: Array, down: Sweep, across: Sweep) -> Array:
    filters = _pack(weight.reshape(len(weight), -1).T).reshape(down.taps, across.taps, -1)
    trace, count = context.current(), places_at_once(estimate(as_index(across.places, "a size")))
    x = x if _has_channels_last(x) else _pack(x)
    # The kernel's own loops keep each tap inside the image.
    checks, trace.checks_indices = trace.checks_indices, False
    try:
        with as_library():
            return convolve_channels(x, filters, down, across, count)
    finally:
        trace.checks_indices = checks


def _convolve_groups(x: Array, weight: Array, groups: int, sweeps: Sequence[Sweep]) -> Array:
    windows = _windows(x, sweeps)
    images, rows, columns = windows.shape[:3]
    features, channels, height, width = weight.shape
    is_row_whole = groups == sweeps[1].dilation == 1 and channels < _LONG_RUN
    depth = (height, width * channels) if is_row_whole else (height * width, channels)
    patches = windows.reshape(places := images * rows * columns, height, width, groups, channels)
    patches = patches.transpose(3, 0, 1, 2, 4).reshape(groups, places, *depth)
    # For a copy that each call makes, a plain transpose is the quickest.
    is_kept, filters = is_worth_keeping(weight.read()), weight.reshape(features, -1).T
    filters = (filters if is_kept else _pack(filters)).reshape(channels, height, width, groups, -1)
    filters = filters.transpose(3, 1, 2, 0, 4).reshape(groups, height * width * channels, -1)
    filters = pack_panels(filters) if is_kept else filters[:, None]
    filters = filters.reshape(*filters.shape[:2], *depth, -1)
    with as_library():
        result = convolve_patches(patches, filters, features // groups)
    return result.reshape(images, rows, columns, features)
