"""The workloads, as NumPy code. JAX runs the same code, with `jax.numpy` for `xp`."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

# An array of NumPy, JAX or PyTorch.
Array = Any
Function = Callable[..., Array]


class Data:
    """Makes a workload's arguments: the same ones every time."""

    def __init__(self, is_small: bool) -> None:
        # Small sizes are ragged, so that checking them covers the ends of the vector loops.
        self.rows, self.columns = (38, 148) if is_small else (1536, 2000)
        self.shape = self.rows, self.columns
        self._rng = np.random.default_rng(0)

    def normal(self, *shape: int, dtype: Any = np.float32) -> Array:
        return self._rng.standard_normal(shape or self.shape).astype(dtype)

    def uniform(self, *shape: int, dtype: Any = np.float32) -> Array:
        return self._rng.uniform(0.01, 0.99, shape or self.shape).astype(dtype)

    def integers(self, low: int, high: int, *shape: int, dtype: Any) -> Array:
        return self._rng.integers(low, high, shape or self.shape, dtype)


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str
    function: Function
    make_args: Callable[[Data], Sequence[Array]]
    # Whether loopcast promises NumPy's very bits: there is no sum and no math function.
    is_exact: bool = False
    is_in_place: bool = False
    group: str = "fused"
    # For a product: how many it needs, given its arguments.
    multiply_adds: Callable[..., int] | None = None


def traffic(workload: Workload, args: Sequence[Array]) -> tuple[int, int]:
    """The least bytes read and written: each argument, and those that change or else the result."""
    after = [np.copy(arg) for arg in args]
    result = np.asarray(workload.function(*after))
    changed = [new for new, old in zip(after, args, strict=True) if not np.array_equal(new, old)]
    return sum(arg.nbytes for arg in args), sum(array.nbytes for array in changed or [result])


GROUPS = ("fused", "products", "loops")
WORKLOADS: dict[str, Workload] = {}


def workload(
    kind: str,
    make_args: Callable[[Data], Sequence[Array]],
    *,
    exact: bool = False,
    in_place: bool = False,
    group: str = "fused",
    multiply_adds: Callable[..., int] | None = None,
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        name = function.__name__
        WORKLOADS[name] = Workload(
            name, kind, function, make_args, exact, in_place, group, multiply_adds
        )
        return function

    return register


@workload("elementwise", lambda d: (d.normal(), d.normal(), d.normal()), exact=True)
def smooth_blend(a: Array, b: Array, position: Array, xp: Any = np) -> Array:
    t = xp.minimum(xp.maximum(position, 0), 1)
    return a + (b - a) * (t * t * (3 - 2 * t))


def _image(d: Data) -> Sequence[Array]:
    pixels = d.integers(0, 256, 3, d.rows // 2, d.columns, dtype=np.uint8)
    return pixels, d.uniform(3, 1, 1), d.uniform(3, 1, 1)


@workload("mixed widths", _image, exact=True)
def whiten_image(pixels: Array, mean: Array, spread: Array, xp: Any = np) -> Array:
    return (pixels.astype(xp.float32) / 255 - mean) / spread


def _tracks(d: Data) -> Sequence[Array]:
    voice, music = (d.integers(-(2**15), 2**15, dtype=np.int16) for _ in range(2))
    return voice, music, d.uniform(d.columns, dtype=np.float64)


@workload("mixed widths", _tracks, exact=True)
def mix_audio(voice: Array, music: Array, fade: Array, xp: Any = np) -> Array:
    return xp.clip(voice + music * fade, -32768, 32767).astype(xp.int16)


@workload("float16", lambda d: [d.normal(dtype=np.float16) for _ in range(3)], exact=True)
def gated_residual(x: Array, gate: Array, update: Array, xp: Any = np) -> Array:
    return x + gate * (update - x)


def _channels(d: Data) -> Sequence[Array]:
    return d.normal(dtype=bfloat16), *(d.uniform(d.columns, dtype=bfloat16) for _ in range(2))


@workload("bfloat16", _channels, exact=True)
def shifted_prelu(x: Array, shift: Array, slope: Array, xp: Any = np) -> Array:
    y = x + shift
    return xp.where(y > 0, y, y * slope)


@workload("transcendental", lambda d: (d.uniform(), d.uniform()))
def box_muller(u: Array, v: Array, xp: Any = np) -> Array:
    return xp.sqrt(-2 * xp.log(u)) * xp.cos(2 * np.pi * v)


@workload("transcendental", lambda d: (d.normal(d.rows // 2, d.columns, dtype=np.float64),))
def mish_f64(x: Array, xp: Any = np) -> Array:
    return x * xp.tanh(xp.log1p(xp.exp(x)))


@workload("in-place", lambda d: (d.normal(), d.normal(), d.normal()), exact=True, in_place=True)
def leapfrog(position: Array, velocity: Array, force: Array, xp: Any = np) -> Array:
    velocity += 0.01 * (force - position)
    position += 0.01 * velocity
    return position


@workload("concatenation", lambda d: (d.normal(), d.normal(d.columns)), exact=True)
def split_signs(x: Array, bias: Array, xp: Any = np) -> Array:
    y = x + bias
    return xp.concatenate([xp.maximum(y, 0), xp.maximum(-y, 0)], axis=1)


@workload("transpose", lambda d: (d.normal(16, 2 * d.rows, 64), d.uniform(64)), exact=True)
def channels_first(x: Array, gain: Array, xp: Any = np) -> Array:
    return (x * gain).transpose(0, 2, 1).reshape(x.shape[0], -1)


@workload("stencil", lambda d: (d.uniform(),), exact=True)
def sobel(image: Array, xp: Any = np) -> Array:
    down = image[:-2] + 2 * image[1:-1] + image[2:]
    across = image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]
    gx, gy = down[:, 2:] - down[:, :-2], across[2:] - across[:-2]
    return xp.sqrt(gx * gx + gy * gy)


@workload("row reduction", lambda d: (d.uniform(), d.uniform()))
def cosine_rows(a: Array, b: Array, xp: Any = np) -> Array:
    return (a * b).sum(axis=1) / xp.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1))


@workload("column reduction", lambda d: (d.normal(),), exact=True)
def column_range(x: Array, xp: Any = np) -> Array:
    return x.max(axis=0) - x.min(axis=0)


@workload("full reduction", lambda d: (d.normal(), d.normal()))
def huber_loss(guess: Array, target: Array, xp: Any = np) -> Array:
    miss = xp.abs(guess - target)
    return xp.where(miss < 1, 0.5 * miss * miss, miss - 0.5).mean()


@workload("norm", lambda d: (d.normal(d.rows // 8, 8, d.columns), d.uniform(8, 1)))
def group_norm(x: Array, weight: Array, xp: Any = np) -> Array:
    centred = x - x.mean(axis=(1, 2), keepdims=True)
    variance = (centred * centred).mean(axis=(1, 2), keepdims=True)
    return centred / xp.sqrt(variance + 1e-5) * weight


@workload("norm", lambda d: (d.normal(),))
def log_softmax(x: Array, xp: Any = np) -> Array:
    shifted = x - x.max(axis=1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))


def _lookups(d: Data) -> Sequence[Array]:
    return d.normal(4096), d.integers(0, 4095, dtype=np.int32), d.uniform()


@workload("gather", _lookups, exact=True)
def interpolate(table: Array, cell: Array, fraction: Array, xp: Any = np) -> Array:
    low = table[cell]
    return low + (table[cell + 1] - low) * fraction


@workload("argmin", lambda d: (d.uniform(), d.uniform(d.columns)), exact=True)
def cheapest_offer(cost: Array, price: Array, xp: Any = np) -> Array:
    return (cost + price).argmin(axis=1)


@workload("scan", lambda d: (d.uniform(), d.uniform(d.columns)))
def trapezoids(y: Array, step: Array, xp: Any = np) -> Array:
    return xp.cumsum((y[:, 1:] + y[:, :-1]) * step[1:] * 0.5, axis=1)


# Matrix products


def _product(
    kind: str, make_args: Callable[[Data], Sequence[Array]], exact: bool = False
) -> Callable[[Function], Function]:
    """Of the first two arguments. The second has the depth, either way round."""

    def multiply_adds(a: Array, b: Array, *_: Array) -> int:
        # The floor's rate is that of float32, which has twice the lanes of float64.
        return math.prod(a.shape[-2:-1]) * math.prod(b.shape) * (2 if a.dtype == float else 1)

    return workload(kind, make_args, exact=exact, group="products", multiply_adds=multiply_adds)


def _matrices(d: Data) -> Sequence[Array]:
    return d.normal(d.rows // 2, d.columns // 2), d.normal(d.columns // 2, d.rows // 2 + 40)


@_product("float32", _matrices)
def product(a: Array, b: Array, xp: Any = np) -> Array:
    return a @ b


def _layer(d: Data, dtype: Any = np.float32) -> Sequence[Array]:
    inputs, outputs = d.columns // 4, d.rows
    weight = d.normal(outputs, inputs) / np.float32(inputs**0.5)
    return [x.astype(dtype) for x in (d.normal(d.rows // 8, inputs), weight, d.normal(outputs))]


@_product("float32, fused", _layer)
def linear_relu(x: Array, weight: Array, bias: Array, xp: Any = np) -> Array:
    return xp.maximum(x @ weight.T + bias, 0)


@_product("bfloat16", lambda d: _layer(d, bfloat16))
def linear_bfloat16(x: Array, weight: Array, bias: Array, xp: Any = np) -> Array:
    wide = x.astype(xp.float32) @ weight.astype(xp.float32).T + bias.astype(xp.float32)
    return wide.astype(x.dtype)


def _bytes(d: Data) -> Sequence[Array]:
    inputs = d.columns // 2
    return [d.integers(-128, 128, rows, inputs, dtype=np.int8) for rows in (d.rows // 8, d.rows)]


@_product("int8", _bytes, exact=True)
def integer_scores(x: Array, weight: Array, xp: Any = np) -> Array:
    return x.astype(xp.int32) @ weight.astype(xp.int32).T


@_product("matrix-vector", lambda d: (d.normal(), d.normal(d.columns)))
def residual(a: Array, x: Array, xp: Any = np) -> Array:
    return a @ x - 1


@_product("float64", lambda d: [x.astype(float) for x in _matrices(d)])
def product_f64(a: Array, b: Array, xp: Any = np) -> Array:
    return a @ b


@workload(
    "symmetric",
    lambda d: [d.normal(d.columns, d.rows // 3, dtype=float)],
    group="products",
    multiply_adds=lambda x: x.size * (x.shape[1] + 1) // 2,
)
def gram(x: Array, xp: Any = np) -> Array:
    return x.T @ x


@workload(
    "matrix-vector pair",
    lambda d: (d.normal(dtype=float), d.normal(d.columns, dtype=float)),
    group="products",
)
def there_and_back(a: Array, x: Array, xp: Any = np) -> Array:
    return (a @ x) @ a


@_product("small matrices", lambda d: [d.normal(d.rows * 32, 4, 4) for _ in "ab"])
def compose_poses(a: Array, b: Array, xp: Any = np) -> Array:
    return a @ b


@workload(
    "attention",
    lambda d: [d.normal(1, 8, d.rows // 2, 48) for _ in "qkv"],
    group="products",
    multiply_adds=lambda q, k, v: q.shape[-2] * (k.size + v.size),
)
def self_attention(q: Array, k: Array, v: Array, xp: Any = np) -> Array:
    scores = q @ xp.swapaxes(k, -1, -2) * q.shape[-1] ** -0.5
    weights = xp.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)


# Loops. These are only the answers: loopcast and Numba run `loop_kernels`.

MOST_ITERATIONS, TIME_STEPS, BINS, SOFTENING = 100, 20, 256, 0.01
KEPT = 8


def _plane(d: Data) -> Sequence[Array]:
    return np.linspace(-2, 1, d.columns // 4), np.linspace(-1, 1, d.rows // 4)


@workload("while", _plane, exact=True, group="loops")
def mandelbrot(real: Array, imaginary: Array) -> Array:
    x, y = np.zeros((2, len(imaginary), len(real)))
    counts = np.zeros(x.shape, np.int32)
    for _ in range(MOST_ITERATIONS):
        live = x * x + y * y <= 4
        x, y = np.where(live, [x * x - y * y + real, 2 * x * y + imaginary[:, None]], [x, y])
        counts += live
    return counts


def _sparse(d: Data) -> Sequence[Array]:
    rows = d.rows * 64
    starts = np.cumsum([0, *d.integers(5, 35, rows, dtype=np.int64)])
    columns = d.integers(0, rows, starts[-1], dtype=np.int32)
    return starts, columns, d.normal(starts[-1], dtype=float), d.normal(rows, dtype=float)


@workload("gather", _sparse, group="loops")
def sparse_product(starts: Array, columns: Array, values: Array, x: Array) -> Array:
    return np.add.reduceat(values * x[columns], starts[:-1])


@workload(
    "time steps",
    lambda d: [d.normal(d.rows // 3, d.columns // 4, dtype=float)],
    exact=True,
    group="loops",
)
def heat(start: Array) -> Array:
    u = start.copy()
    for _ in range(TIME_STEPS):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def _bodies(d: Data) -> Sequence[Array]:
    return d.normal(d.columns, 3, dtype=float), d.uniform(d.columns, dtype=float)


@workload("all pairs", _bodies, group="loops")
def n_body(position: Array, mass: Array) -> Array:
    apart = position - position[:, None]
    squared = (apart * apart).sum(-1) + SOFTENING
    return (apart * (mass / (squared * np.sqrt(squared)))[..., None]).sum(1)


@workload(
    "atomic", lambda d: [d.uniform(d.rows * d.columns, dtype=float)], exact=True, group="loops"
)
def histogram(x: Array) -> Array:
    return np.bincount((x * BINS).astype(int), minlength=BINS)


def _strands(d: Data) -> Sequence[Array]:
    return [d.integers(0, 4, length, dtype=np.uint8) for length in d.shape]


@workload("serial", _strands, exact=True, group="loops")
def edit_distance(a: Array, b: Array) -> Array:
    row = steps = np.arange(len(b) + 1)
    for i, letter in enumerate(a, 1):
        row = np.concatenate([[i], np.minimum(row[1:] + 1, row[:-1] + (b != letter))])
        row = np.minimum.accumulate(row - steps) + steps
    return row[-1]


@workload("all pairs, in place", _bodies, group="loops")
def forces(position: Array, mass: Array) -> Array:
    return n_body(position, mass)


def _picture(d: Data) -> Sequence[Array]:
    return d.normal(d.rows // 3 + 4, d.columns // 4 + 4, dtype=float), d.normal(5, 5, dtype=float)


@workload("plain ranges", _picture, group="loops")
def correlate(image: Array, weights: Array) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(image, weights.shape)
    return np.einsum("ijab,ab->ij", windows, weights)


@workload(
    "bit by bit",
    lambda d: [d.integers(0, 256, d.rows * 128, dtype=np.uint8)],
    exact=True,
    group="loops",
)
def crc(data: Array) -> Array:
    return np.int64(zlib.crc32(data.tobytes()))


def _signed(d: Data) -> Sequence[Array]:
    return [d.normal(d.rows * d.columns // 4, dtype=float)]


@workload("counter", _signed, exact=True, group="loops")
def compact(x: Array) -> Array:
    return x[x > 0]


@workload("mask", _signed, exact=True, group="loops")
def select(x: Array) -> Array:
    return x[x > 0]


@workload(
    "insertion",
    lambda d: [d.normal(d.rows // 2, d.columns, dtype=float)],
    exact=True,
    group="loops",
)
def top_k(x: Array) -> Array:
    return np.sort(x)[:, : -KEPT - 1 : -1]
