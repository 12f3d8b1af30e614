"""Explicit loops. Numba compiles this very text, with `prange` for `parallel`."""

from __future__ import annotations

import math

import numpy as np

from benchmarks.workloads import BINS, KEPT, MOST_ITERATIONS, SOFTENING, TIME_STEPS, Array
from loopcast import atomic_add, parallel


def mandelbrot(real: Array, imaginary: Array) -> Array:
    out = np.empty((len(imaginary), len(real)), np.int32)
    for i in parallel(len(imaginary)):
        for j in parallel(len(real)):
            x = y = 0.0
            count = 0
            while count < MOST_ITERATIONS and x * x + y * y <= 4:
                x, y = x * x - y * y + real[j], 2 * x * y + imaginary[i]
                count += 1
            out[i, j] = count
    return out


def sparse_product(starts: Array, columns: Array, values: Array, x: Array) -> Array:
    y = np.empty(len(starts) - 1)
    for row in parallel(len(y)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total
    return y


def heat(start: Array) -> Array:
    old, new = start.copy(), start.copy()
    for _ in range(TIME_STEPS):
        for i in parallel(len(old) - 2):
            for j in range(old.shape[1] - 2):
                around = old[i, j + 1] + old[i + 2, j + 1] + old[i + 1, j] + old[i + 1, j + 2]
                new[i + 1, j + 1] = 0.25 * around
        old, new = new, old
    return old


def n_body(position: Array, mass: Array) -> Array:
    pull = np.empty_like(position)
    for i in parallel(len(mass)):
        ax = ay = az = 0.0
        for j in range(len(mass)):
            dx = position[j, 0] - position[i, 0]
            dy = position[j, 1] - position[i, 1]
            dz = position[j, 2] - position[i, 2]
            squared = dx * dx + dy * dy + dz * dz + SOFTENING
            strength = mass[j] / (squared * math.sqrt(squared))
            ax, ay, az = ax + strength * dx, ay + strength * dy, az + strength * dz
        pull[i, 0], pull[i, 1], pull[i, 2] = ax, ay, az
    return pull


def histogram(x: Array) -> Array:
    counts = np.zeros(BINS, np.int64)
    for i in parallel(len(x)):
        atomic_add(counts, int(x[i] * BINS), 1)
    return counts


def edit_distance(a: Array, b: Array) -> Array:
    previous, current = np.arange(len(b) + 1), np.empty(len(b) + 1, np.int64)
    for i in range(len(a)):
        current[0] = i + 1
        for j in range(len(b)):
            changed = previous[j] + (a[i] != b[j])
            current[j + 1] = min(previous[j + 1] + 1, current[j] + 1, changed)
        previous, current = current, previous
    return previous[-1]


def forces(position: Array, mass: Array) -> Array:
    pull = np.zeros_like(position)
    for i in parallel(len(mass)):
        for j in range(len(mass)):
            if i != j:
                dx = position[j, 0] - position[i, 0]
                dy = position[j, 1] - position[i, 1]
                dz = position[j, 2] - position[i, 2]
                squared = dx * dx + dy * dy + dz * dz + SOFTENING
                strength = mass[j] / (squared * math.sqrt(squared))
                pull[i, 0] += strength * dx
                pull[i, 1] += strength * dy
                pull[i, 2] += strength * dz
    return pull


def correlate(image: Array, weights: Array) -> Array:
    height, width = weights.shape
    out = np.zeros((len(image) - height + 1, image.shape[1] - width + 1))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for a in range(height):
                for b in range(width):
                    out[i, j] += image[i + a, j + b] * weights[a, b]
    return out


def crc(data: Array) -> Array:
    state = 0xFFFFFFFF
    for byte in data:
        state ^= int(byte)
        for _ in range(8):
            state = (state >> 1) ^ (0xEDB88320 if state & 1 else 0)
    return np.int64(state ^ 0xFFFFFFFF)


def compact(x: Array) -> Array:
    out, count = np.empty_like(x), 0
    for i in range(len(x)):
        if x[i] > 0:
            out[count] = x[i]
            count += 1
    return out[:count]


def select(x: Array) -> Array:
    return x[x > 0]


def top_k(x: Array) -> Array:
    out = np.full((len(x), KEPT), -np.inf)
    for row in parallel(len(x)):
        for j in range(x.shape[1]):
            value = x[row, j]
            if value > out[row, KEPT - 1]:
                place = KEPT - 1
                while place > 0 and out[row, place - 1] < value:
                    out[row, place] = out[row, place - 1]
                    place -= 1
                out[row, place] = value
    return out
