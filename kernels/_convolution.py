"""Convolutions of images that have their channels last."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import loopcast as lc
from loopcast.codegen.index import power_of_two_below
from loopcast.kernels._common import Array, inside

_WINDOW_ELEMENTS = 4096
# Filters that are wider than this are one plain matrix.
_WIDEST_PANEL = 64
# A row of a window is written out up to this length.
_SHORT_WINDOW = 9
_MOST_SUMS = 8


class Sweep(NamedTuple):
    """How a window moves along one dimension of an image."""

    taps: int
    stride: int
    dilation: int
    # The padding ahead of the image.
    before: int
    places: int


@lc.jit
def _taps_inside(sweep: Sweep, start: int, size: int) -> range:
    """The taps that fall inside the image, of a window that starts here."""
    first, last = -(start // sweep.dilation), (size - 1 - start) // sweep.dilation
    return range(max(first, 0), min(last + 1, sweep.taps))


@lc.jit
def convolve_patches(patches: Array, filters: Array, features: int) -> Array:
    """Multiply `[groups, places, steps, run]` by `[groups, panels, steps, run, width]`.

    `patches` is a view of the images, in which each run lies in one piece. It is never stored.
    """
    groups, places, steps, run = patches.shape
    width = filters.shape[-1]
    out = np.empty((places, groups, features), patches.dtype)
    is_narrow = width <= _WIDEST_PANEL
    for group in lc.parallel(groups):
        for m, n in lc.tiles(places, features, size=(None, width if is_narrow else None)):
            panel, lanes = (n.start // width, slice(n.stop - n.start)) if is_narrow else (0, n)
            acc = lc.zeros((m, n), out.dtype)
            for step in range(steps):
                for k in lc.tiles(run):
                    acc += lc.dot(patches[group, m, step, k], filters[group, panel, step, k, lanes])
            out[m, group, n] = acc
    return out


def places_at_once(places: int) -> int:
    """How many sums of a row to hold in registers, so that the last block wastes few."""
    return min(range(_MOST_SUMS, 0, -1), key=lambda count: -(-places // count) * (count + 2))


@lc.jit
def convolve_channels(x: Array, filters: Array, down: Sweep, across: Sweep, count: int) -> Array:
    """Convolve each channel of `[images, rows, columns, channels]` with a filter of its own.

    `filters` is `[height, width, channels]`. `count` places in a row share their loads.
    What lies in the padding is left out of the sum.
    """
    images, rows, _, channels = x.shape
    out = np.empty((images, down.places, across.places, channels), x.dtype)
    # A band of channels goes along a whole row, so that its window stays in the nearest cache.
    band = min(max(power_of_two_below(_WINDOW_ELEMENTS / (down.taps * across.taps)), 16), channels)
    taps = tuple(range(across.taps)) if across.taps <= _SHORT_WINDOW else range(across.taps)
    grid = lc.tiles(images, down.places, channels, across.places, size=(1, 1, band, count))
    for image, row, c, places in grid:
        top = row.start * down.stride - down.before
        lefts = [(places.start + k) * across.stride - across.before for k in range(count)]
        sums = tuple([lc.zeros(c, out.dtype) for _ in lefts])
        for i in _taps_inside(down, top, rows):
            line = x[image.start, top + i * down.dilation]
            for j in taps:
                weights, shift = filters[i, j, c], j * across.dilation
                pairs = zip(sums, lefts, strict=True)
                sums = tuple([_add_tap(s, line, left + shift, c, weights) for s, left in pairs])
        # What follows the convolution can join only a single store.
        block, width = np.empty((count, band), out.dtype), c.stop - c.start
        for place, total in enumerate(sums):
            block[place, :width] = total
        out[image, row, places, c] = block[: places.stop - places.start, :width]
    return out


@lc.jit
def _add_tap(total: Array, line: Array, column: int, c: slice, weights: Array) -> Array:
    """Add a pixel's term, unless it lies in the padding. Most are known not to while compiling."""
    nearest = inside(column, len(line))
    return np.where(nearest == column, total + line[nearest, c] * weights, total)
