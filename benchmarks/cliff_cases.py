"""Functions, each with the shapes and dtypes at which a compiler's speed tends to collapse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import Array, Data, Function

Shape = tuple[int, ...]
Maker = Callable[[Data, Shape], Sequence[Array]]


class Case(NamedTuple):
    function: Function
    make_args: Maker
    shape: Shape


CASES: list[Case] = []

_USUAL, _PRIME = (1024, 2048), (1021, 2053)
_ROWS = [_USUAL, _PRIME, (700_000, 3), (200_000, 10), (60_000, 35), (3, 700_000)]
_IMAGE = (720, 1280, 3)


def cases(make_args: Maker, *shapes: Shape) -> Callable[[Function], Function]:
    """The first shape is the easy one, with which the others are compared."""

    def register(function: Function) -> Function:
        CASES.extend(Case(function, make_args, shape) for shape in shapes)
        return function

    return register


def _floats(d: Data, shape: Shape) -> Sequence[Array]:
    return [d.normal(*shape)]


def _doubles(d: Data, shape: Shape) -> Sequence[Array]:
    return [d.normal(*shape, dtype=np.float64)]


def _with_row(d: Data, shape: Shape) -> Sequence[Array]:
    return d.normal(*shape), d.uniform(shape[-1])


def _pixels(d: Data, shape: Shape) -> Sequence[Array]:
    return [d.integers(0, 256, *shape, dtype=np.uint8)]


def _keys(dtype: Any) -> Maker:
    return lambda d, shape: [d.integers(0, np.iinfo(dtype).max, *shape, dtype=dtype)]


# Short axes, odd lengths and sizes


@cases(_with_row, *_ROWS)
def scale_columns(x: Array, gain: Array, xp: Any = np) -> Array:
    return xp.maximum(x * gain + 1, 0)


@cases(_floats, *_ROWS)
def row_norms(x: Array, xp: Any = np) -> Array:
    return xp.sqrt((x * x).sum(axis=1))


@cases(_floats, *_ROWS)
def column_sums(x: Array, xp: Any = np) -> Array:
    return xp.abs(x).sum(axis=0)


@cases(_floats, *_ROWS)
def softmax(x: Array, xp: Any = np) -> Array:
    weights = xp.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


@cases(_floats, *_ROWS)
def row_argmax(x: Array, xp: Any = np) -> Array:
    return x.argmax(axis=1)


@cases(_floats, *_ROWS)
def running_peak(x: Array, xp: Any = np) -> Array:
    return xp.maximum.accumulate(x, axis=1)


@cases(_floats, *_ROWS)
def transposed(x: Array, xp: Any = np) -> Array:
    return (x + 1).T.reshape(-1)


@cases(_floats, (64, 128, 256), (4096, 8, 64), (64, 10_000, 3), (61, 127, 263), (20_000, 10, 10))
def middle_variance(x: Array, xp: Any = np) -> Array:
    return x.var(axis=1)


@cases(_floats, _USUAL, (8, 125), (80, 125), (400, 250), (10_240, 2048))
def standardise(x: Array, xp: Any = np) -> Array:
    return (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)


@cases(_doubles, _USUAL, _PRIME, (700_000, 3))
def unit_rows_f64(x: Array, xp: Any = np) -> Array:
    return x / xp.sqrt((x * x).sum(axis=1, keepdims=True))


@cases(_doubles, (256, 256), _USUAL)
def slopes_f64(x: Array, xp: Any = np) -> Array:
    return (x[2:, 1:-1] - x[:-2, 1:-1]) / 0.3 + (x[1:-1, 2:] - x[1:-1, :-2]) / 0.7


# Images with their channels last


@cases(_pixels, _IMAGE, (720, 1280, 4))
def grey(image: Array, xp: Any = np) -> Array:
    red, green, blue = (image[..., channel].astype(xp.uint16) for channel in range(3))
    return ((77 * red + 150 * green + 29 * blue) >> 8).astype(xp.uint8)


@cases(lambda d, shape: [*_pixels(d, shape), *_pixels(d, shape), *_pixels(d, shape[:2])], _IMAGE)
def blend(front: Array, back: Array, alpha: Array, xp: Any = np) -> Array:
    weight = alpha[..., None].astype(xp.uint16)
    return ((front * weight + back * (255 - weight)) // 255).astype(xp.uint8)


@cases(lambda d, shape: [*_pixels(d, shape), d.uniform(shape[-1])], _IMAGE, (720, 1280, 4))
def white_balance(image: Array, gain: Array, xp: Any = np) -> Array:
    return xp.minimum(image * gain * 2, 255).astype(xp.uint8)


@cases(_pixels, _IMAGE)
def box_blur(image: Array, xp: Any = np) -> Array:
    wide = image.astype(xp.uint16)
    rows = wide[:-2] + wide[1:-1] + wide[2:]
    return ((rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) // 9).astype(xp.uint8)


@cases(_pixels, _IMAGE)
def to_planes(image: Array, xp: Any = np) -> Array:
    return xp.stack([image[..., c].astype(xp.float32) / 255 for c in (2, 1, 0)])


@cases(_pixels, _IMAGE)
def channel_peaks(image: Array, xp: Any = np) -> Array:
    return image.max(axis=(0, 1))


@cases(_pixels, _IMAGE)
def halve(image: Array, xp: Any = np) -> Array:
    return xp.maximum(image[:-1:2, :-1:2], image[1::2, 1::2])


@cases(_pixels, _USUAL, _PRIME)
def majority(cells: Array, xp: Any = np) -> Array:
    lit = cells >> 7
    around = lit[:-2, 1:-1] + lit[2:, 1:-1] + lit[1:-1, :-2] + lit[1:-1, 2:]
    return (around + lit[1:-1, 1:-1] > 2).astype(xp.uint8)


# Integers and gathers


@cases(lambda d, shape: [*_pixels(d, shape), *_pixels(d, shape)], _USUAL, (60_000, 35))
def differing_bytes(a: Array, b: Array, xp: Any = np) -> Array:
    return (a != b).sum(axis=1)


@cases(_keys(np.int32), _USUAL)
def buckets(key: Array, xp: Any = np) -> Array:
    return (key - 5000) // 60


@cases(_keys(np.uint32), _USUAL)
def hash_32(key: Array, xp: Any = np) -> Array:
    key = (key ^ key >> 16) * xp.uint32(0x7FEB352D)
    return (key ^ key >> 15) % 1009


@cases(_keys(np.uint64), _USUAL)
def hash_64(key: Array, xp: Any = np) -> Array:
    key = (key ^ key >> 32) * xp.uint64(0xD6E8FEB86659FD93)
    return (key ^ key >> 32) % 1009


@cases(lambda d, shape: [*_pixels(d, shape), d.uniform(256)], _IMAGE)
def tone_curve(image: Array, curve: Array, xp: Any = np) -> Array:
    return curve[image]


def _table_rows(d: Data, shape: Shape) -> Sequence[Array]:
    return d.normal(5000, shape[1]), d.integers(0, 5000, shape[0], dtype=np.int64)


@cases(_table_rows, (4096, 512), (700_000, 3), (2_000_000, 1))
def pick_rows(table: Array, rows: Array, xp: Any = np) -> Array:
    return table[rows] * 2


# Other layouts


@cases(_floats, _USUAL, (700_000, 3))
def mirrored(x: Array, xp: Any = np) -> Array:
    return x - x[::-1, ::-1]


@cases(_floats, _USUAL, (3, 700_000))
def stacked(x: Array, xp: Any = np) -> Array:
    return xp.stack([xp.exp(x), xp.tanh(x), xp.sqrt(xp.abs(x))])


@cases(_floats, _USUAL)
def interleaved(x: Array, xp: Any = np) -> Array:
    even, odd = x[:, :-1:2], x[:, 1::2]
    return xp.stack([even + odd, even - odd], axis=-1)


@cases(_floats, _USUAL)
def periodic(x: Array, xp: Any = np) -> Array:
    return xp.roll(x, 1, 0) + xp.roll(x, -1, 0) + xp.roll(x, 1, 1) + xp.roll(x, -1, 1)


@cases(_floats, _USUAL, (700_000, 3))
def column_argmin(x: Array, xp: Any = np) -> Array:
    return x.argmin(axis=0)


@cases(_pixels, _USUAL, (700_000, 3), (2_000_000, 1))
def column_totals(x: Array, xp: Any = np) -> Array:
    return xp.cumsum(x, axis=0, dtype=xp.int32)


@cases(lambda d, shape: [d.uniform(*shape)], (8192, 256), (40_000, 48), (200_000, 10), (700_000, 3))
def gram(x: Array, xp: Any = np) -> Array:
    return x.T @ x


@cases(lambda d, shape: [d.uniform(*shape), d.uniform(shape[0], 256)], (128, 3000), (128, 3072))
def weight_gradient(x: Array, upstream: Array, xp: Any = np) -> Array:
    return x.T @ upstream


@cases(lambda d, shape: [d.uniform(*shape), d.uniform(shape[1], shape[1])], (700_000, 3))
def rotate_points(x: Array, rotation: Array, xp: Any = np) -> Array:
    return x @ rotation


@cases(lambda d, shape: [d.normal(*shape) for _ in "ab"], (700_000, 3))
def cross_products(a: Array, b: Array, xp: Any = np) -> Array:
    pairs = [(1, 2), (2, 0), (0, 1)]
    return xp.stack([a[:, i] * b[:, j] - a[:, j] * b[:, i] for i, j in pairs], axis=1)
