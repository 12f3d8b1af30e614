"""Each workload as the parallel loops that a Numba user would write. Numba has no 16-bit floats."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType

import numba
import numpy as np
from numba import prange

from benchmarks import loop_kernels
from benchmarks.workloads import BINS, Array, Function

# A bare Python number would make the arithmetic float64.
f32 = np.float32
# Sums may be regrouped, as loopcast's are. Without that, Numba cannot vectorise them.
loops: Callable[[Function], Function] = numba.njit(
    parallel=True, fastmath={"reassoc", "contract"}, error_model="numpy"
)


@loops
def smooth_blend(a: Array, b: Array, position: Array) -> Array:
    out = np.empty_like(a)
    for i in prange(a.shape[0]):
        for j in range(a.shape[1]):
            t = min(max(position[i, j], f32(0)), f32(1))
            out[i, j] = a[i, j] + (b[i, j] - a[i, j]) * (t * t * (f32(3) - f32(2) * t))
    return out


@loops
def whiten_image(pixels: Array, mean: Array, spread: Array) -> Array:
    out = np.empty(pixels.shape, f32)
    for i in prange(pixels.shape[1]):
        for c in range(pixels.shape[0]):
            centre, width = mean[c, 0, 0], spread[c, 0, 0]
            for j in range(pixels.shape[2]):
                out[c, i, j] = (f32(pixels[c, i, j]) / f32(255) - centre) / width
    return out


@loops
def mix_audio(voice: Array, music: Array, fade: Array) -> Array:
    out = np.empty_like(voice)
    for i in prange(voice.shape[0]):
        for j in range(voice.shape[1]):
            out[i, j] = min(max(voice[i, j] + music[i, j] * fade[j], -32768.0), 32767.0)
    return out


@loops
def box_muller(u: Array, v: Array) -> Array:
    return np.sqrt(f32(-2) * np.log(u)) * np.cos(f32(2 * np.pi) * v)


@loops
def mish_f64(x: Array) -> Array:
    return x * np.tanh(np.log1p(np.exp(x)))


@loops
def leapfrog(position: Array, velocity: Array, force: Array) -> Array:
    for i in prange(position.shape[0]):
        for j in range(position.shape[1]):
            speed = velocity[i, j] + f32(0.01) * (force[i, j] - position[i, j])
            velocity[i, j] = speed
            position[i, j] += f32(0.01) * speed
    return position


@loops
def split_signs(x: Array, bias: Array) -> Array:
    rows, columns = x.shape
    out = np.empty((rows, 2 * columns), f32)
    for i in prange(rows):
        left, right = out[i, :columns], out[i, columns:]
        for j in range(columns):
            y = x[i, j] + bias[j]
            left[j], right[j] = max(y, f32(0)), max(-y, f32(0))
    return out


@loops
def channels_first(x: Array, gain: Array) -> Array:
    batch, pixels, channels = x.shape
    out = np.empty((batch, channels, pixels), f32)
    for b in prange(batch):
        for start in range(0, pixels, 32):
            source = x[b, start : start + 32]
            for c in range(channels):
                target = out[b, c, start : start + 32]
                for p in range(len(source)):
                    target[p] = source[p, c] * gain[c]
    return out.reshape(batch, channels * pixels)


@loops
def sobel(image: Array) -> Array:
    out = np.empty((image.shape[0] - 2, image.shape[1] - 2), f32)
    for i in prange(out.shape[0]):
        a, b, c = image[i], image[i + 1], image[i + 2]
        for j in range(out.shape[1]):
            gx = (a[j + 2] + f32(2) * b[j + 2] + c[j + 2]) - (a[j] + f32(2) * b[j] + c[j])
            gy = (c[j] + f32(2) * c[j + 1] + c[j + 2]) - (a[j] + f32(2) * a[j + 1] + a[j + 2])
            out[i, j] = np.sqrt(gx * gx + gy * gy)
    return out


@loops
def cosine_rows(a: Array, b: Array) -> Array:
    out = np.empty(a.shape[0], f32)
    for i in prange(a.shape[0]):
        ab, aa, bb = f32(0), f32(0), f32(0)
        for j in range(a.shape[1]):
            ab += a[i, j] * b[i, j]
            aa += a[i, j] * a[i, j]
            bb += b[i, j] * b[i, j]
        out[i] = ab / np.sqrt(aa * bb)
    return out


@loops
def column_range(x: Array) -> Array:
    out = np.empty(x.shape[1], f32)
    for block in prange((x.shape[1] + 511) // 512):
        start = block * 512
        low, high = x[0, start : start + 512].copy(), x[0, start : start + 512].copy()
        for i in range(1, x.shape[0]):
            row = x[i, start : start + 512]
            for j in range(len(row)):
                low[j], high[j] = min(low[j], row[j]), max(high[j], row[j])
        for j in range(len(low)):
            out[start + j] = high[j] - low[j]
    return out


@loops
def huber_loss(guess: Array, target: Array) -> Array:
    total = 0.0
    for i in prange(guess.shape[0]):
        row = f32(0)
        for j in range(guess.shape[1]):
            miss = abs(guess[i, j] - target[i, j])
            row += f32(0.5) * miss * miss if miss < f32(1) else miss - f32(0.5)
        total += float(row)
    return np.full((), total / guess.size, f32)


@loops
def group_norm(x: Array, weight: Array) -> Array:
    out = np.empty_like(x)
    for n in prange(x.shape[0]):
        group, total, squares = x[n].ravel(), f32(0), f32(0)
        for k in range(group.size):
            total += group[k]
        mean = total / f32(group.size)
        for k in range(group.size):
            squares += (group[k] - mean) * (group[k] - mean)
        spread = np.sqrt(squares / f32(group.size) + f32(1e-5))
        for c in range(x.shape[1]):
            scale = weight[c, 0] / spread
            for j in range(x.shape[2]):
                out[n, c, j] = (x[n, c, j] - mean) * scale
    return out


@loops
def log_softmax(x: Array) -> Array:
    out = np.empty_like(x)
    for i in prange(x.shape[0]):
        top, total = x[i, 0], f32(0)
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        for j in range(x.shape[1]):
            total += np.exp(x[i, j] - top)
        shift = top + np.log(total)
        for j in range(x.shape[1]):
            out[i, j] = x[i, j] - shift
    return out


@loops
def interpolate(table: Array, cell: Array, fraction: Array) -> Array:
    out = np.empty_like(fraction)
    for i in prange(cell.shape[0]):
        for j in range(cell.shape[1]):
            low = table[cell[i, j]]
            out[i, j] = low + (table[cell[i, j] + 1] - low) * fraction[i, j]
    return out


@loops
def cheapest_offer(cost: Array, price: Array) -> Array:
    out = np.empty(cost.shape[0], np.int64)
    for i in prange(cost.shape[0]):
        best, lowest = 0, f32(np.inf)
        for j in range(cost.shape[1]):
            offer = cost[i, j] + price[j]
            if offer < lowest:
                best, lowest = j, offer
        out[i] = best
    return out


@loops
def trapezoids(y: Array, step: Array) -> Array:
    out = np.empty((y.shape[0], y.shape[1] - 1), f32)
    for i in prange(y.shape[0]):
        total = f32(0)
        for j in range(out.shape[1]):
            total += (y[i, j + 1] + y[i, j]) * step[j + 1] * f32(0.5)
            out[i, j] = total
    return out


def _same_loops(function: Function) -> Function:
    scope = {**function.__globals__, "parallel": prange}
    compiled: Function = numba.njit(parallel=True)(FunctionType(function.__code__, scope))
    return compiled


mandelbrot = _same_loops(loop_kernels.mandelbrot)
sparse_product = _same_loops(loop_kernels.sparse_product)
heat = _same_loops(loop_kernels.heat)
n_body = _same_loops(loop_kernels.n_body)
edit_distance = _same_loops(loop_kernels.edit_distance)
forces = _same_loops(loop_kernels.forces)
correlate = _same_loops(loop_kernels.correlate)
crc = _same_loops(loop_kernels.crc)
compact = _same_loops(loop_kernels.compact)
select = _same_loops(loop_kernels.select)
top_k = _same_loops(loop_kernels.top_k)


@_same_loops
def histogram(x: Array) -> Array:
    """Numba has no atomic addition on a CPU, so each part of the data gets counts of its own."""
    parts = 64
    counts = np.zeros((parts, BINS), np.int64)
    for part in prange(parts):
        for i in range(len(x) * part // parts, len(x) * (part + 1) // parts):
            counts[part, int(x[i] * BINS)] += 1
    return counts.sum(0)
