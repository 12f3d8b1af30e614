"""What the tests export."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

import loopcast as lc
from loopcast.kernels import attention, cross_entropy, layer_norm, matmul

LIBRARY = attention, cross_entropy, layer_norm, matmul
WEIGHTS = np.arange(24, dtype=np.float32).reshape(6, 4)[::-1, ::2].T
TABLE = np.arange(256, dtype=np.uint8)[::-1]
STATE = np.zeros(4)


@lc.jit
def dequantize(acc, scale, bias):
    return (acc.astype(np.float32) * scale + bias).astype(np.float16)


def captured(x, codes, gain=3):
    return (x[:, :, None] * WEIGHTS).sum(1) * gain + np.array([1, 2, 3, 4, 5, 6]), TABLE[codes]


def update(x, y, a):
    y[1:] += a * x[:-1]
    x *= 2
    return y


class Pair(NamedTuple):
    low: np.ndarray
    high: np.ndarray


@dataclasses.dataclass
class Box:
    inside: np.ndarray


def nested(x):
    y = x + 1
    return {"ends": Pair(x[:1], x[-1:]), "none": None, "rest": [y, (y, Box(x.sum()))]}


def views(x):
    y = x * 2
    return x.T, y.T, y[::-1, 1::2], (x + 1).reshape(-1), np.broadcast_to(x, (2, *x.shape)), WEIGHTS


def numbers(x, k):
    return x.shape[0] * k + 1, x.size / 4, 7, 2.5, True, x.shape[0] > 2, (x > 0).any()


def every_dtype(*values):
    arrays, scalars = values[0:-1:2], values[1::2]
    return [x * a for x, a in zip(arrays, scalars, strict=True)], ~values[-1]


def pairs(x):
    return x.reshape(-1, 2).sum(1)


def inner(x):
    return x[2:-2] * 2


def maximum(x):
    return x.max(1), x.argmax(1)


def window(x, start, count):
    return x[start : start + count] + x[start]


def element(x, k, u):
    return x[k] * u, x + k


def branches(x, a):
    if a < 0:
        raise ValueError("negative")
    return x * (1 / a) if a < 10 else x[1:] + math.log(a)


def power(x, p):
    return x**p


def formulas(x, a, k):
    n = len(x)
    scales = 1 / math.sqrt(n), n**-0.5, np.sqrt(np.float32(n)), math.floor(a), round(a), k**3
    return [x * scale for scale in scales], a // 2, -a % 3, k << 40, np.float16(a) * 2


def builtins(x, a, k):
    shift = max(a, k) + min(len(x), 3) + np.prod(x.shape) + np.maximum(a, 1)
    return x + shift, abs(k), a > k, divmod(k, 3), 2.0**k, x * 2 if len(x) % 97 == 50 else x


def halves(x, a):
    return x * (a * a + 1), np.clip(x, -a, a)


def narrow(x, k, a):
    y = x + k
    y[:1] = a
    return y, x < k * 2


def nothing():
    return None


def product(a, b):
    return a @ b


@lc.kernel
def histogram(codes, bins):
    counts = np.zeros(bins, np.int64)
    for i in lc.parallel(len(codes)):
        lc.atomic_add(counts, codes[i], 1)
    return counts


@lc.kernel
def saxpy(a, x, y):
    for i in lc.parallel(x.shape[0]):
        y[i] += a * x[i]


@lc.kernel
def collatz(starts):
    steps = 0
    for i in range(len(starts)):
        value = starts[i]
        while value > 1:
            value = value // 2 if value % 2 == 0 else 3 * value + 1
            steps += 1
    return steps


@lc.kernel
def spans(x, ends):
    return (x[: ends[0]] + x[: ends[1]]).sum()


def scratch(x, count):
    return np.cumsum(np.arange(count))[::-1].cumsum().max() + x


@lc.jit(threads=2)
def total(x):
    return np.exp(x).sum()


def sorts(x):
    return np.sort(x * 2) + 1


def pinned(x):
    return x * len(str(len(x)))


def stateful(x):
    STATE[:] += x


def text(x):
    return x, "label"


def changes_dtype(x):
    return x if len(x) > 1 else x.astype(np.int8)


def discards(x, a, k):
    _ = 1 / a, math.sqrt(a), 1 << k, k % (k - 2)
    return x + 1


def rotates(z, out, turn):
    out[:] = z * turn
    return z * np.array([1j, 2]), z.sum(), z.imag
