"""Convolutions of images that have their channels last."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import loopcast as lc
from loopcast.codegen.index import power_of_two_below
from loopcast.kernels._common import Array

_WINDOW_ELEMENTS = 4096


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
    panels, width = filters.shape[1], filters.shape[-1]
    out = np.empty((places, groups, features), patches.dtype)
    for group in lc.parallel(groups):
        for m, n in lc.tiles(places, features, size=(None, width if panels > 1 else None)):
            panel, lanes = (n.start // width, slice(n.stop - n.start)) if panels > 1 else (0, n)
            acc = lc.zeros((m, n), out.dtype)
            for step in range(steps):
                for k in lc.tiles(run):
                    acc += lc.dot(patches[group, m, step, k], filters[group, panel, step, k, lanes])
            out[m, group, n] = acc
    return out


@lc.jit
def convolve_channels(x: Array, filters: Array, down: Sweep, across: Sweep) -> Array:
    """Convolve each channel of `[images, rows, columns, channels]` with a filter of its own.

    `filters` is `[height, width, channels]`. What lies in the padding is left out of the sum.
    """
    images, rows, columns, channels = x.shape
    out = np.empty((images, down.places, across.places, channels), x.dtype)
    # A band of channels goes along a whole row, so that its window stays in the nearest cache.
    band = max(power_of_two_below(_WINDOW_ELEMENTS / (down.taps * across.taps)), 16)
    grid = lc.tiles(images, down.places, channels, across.places, size=(1, 1, band, 1))
    for image, row, c, column in grid:
        top = row.start * down.stride - down.before
        left = column.start * across.stride - across.before
        acc = lc.zeros(c, out.dtype)
        for i in _taps_inside(down, top, rows):
            for j in _taps_inside(across, left, columns):
                pixel = x[image.start, top + i * down.dilation, left + j * across.dilation, c]
                acc += pixel * filters[i, j, c]
        out[image, row, column, c] = acc
    return out
