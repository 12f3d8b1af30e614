"""Times a function that has met other shapes against one that has not. Exits with 1 past 1.3x."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import loopcast as lc
from benchmarks.compare import keep_freed_memory
from benchmarks.report import describe_machine, table
from benchmarks.workloads import Array, Data, Function
from loopcast._calling.specialising import RECURRING
from loopcast.cli._machine import empty_cache

_AIM = 1.3
# Too few for a size to count as recurring.
_TIMED_CALLS = 15
_STREAM = 60
_COLUMNS = {
    "static µs": "{:.0f}",
    **dict.fromkeys(["second shape", "recurring", "stream"], "{:.2f}x"),
    "µs for a new shape": "{:.0f}",
    "builds": "{:.0f}",
}


class Case(NamedTuple):
    function: Function
    # The shapes of the arguments, for a long size and a short one.
    shapes: Callable[[int, int], Sequence[tuple[int, ...]]]
    long: int
    # The one that is timed, and then others.
    short: tuple[int, ...]


CASES: dict[str, Case] = {}


def case(
    shapes: Callable[[int, int], Sequence[tuple[int, ...]]], long: int, *short: int
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CASES[function.__name__] = Case(function, shapes, long, short)
        return function

    return register


@case(lambda n, k: [(n,), (k,)], 500_000, 7, 5, 3)
def convolve(x: Array, w: Array) -> Array:
    return np.convolve(x, w, "valid")


@case(lambda n, k: [(n,), (k,)], 500_000, 4, 9, 16)
def filter_loops(x: Array, w: Array) -> Array:
    out = np.empty(len(x) - len(w) + 1, x.dtype)
    for i in lc.parallel(len(out)):
        total = np.float32(0)
        for k in range(len(w)):
            total += x[i + k] * w[k]
        out[i] = total
    return out


@case(lambda n, k: [(n, n + 200), (k, k)], 600, 3, 5, 7)
def blur(image: Array, w: Array) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(image, w.shape)
    return (windows * w).sum((2, 3))


@case(lambda n, k: [(n, n + 200), (k, k)], 600, 5, 3, 7)
def blur_loops(image: Array, w: Array) -> Array:
    out = np.zeros((len(image) - len(w) + 1, image.shape[1] - len(w) + 1), image.dtype)
    for y, x in lc.parallel(out.shape):
        for i in range(w.shape[0]):
            for j in range(w.shape[1]):
                out[y, x] += image[y + i, x + j] * w[i, j]
    return out


@case(lambda n, k: [(n, k)], 100_000, 5, 3, 10)
def softmax(x: Array) -> Array:
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@case(lambda n, k: [(n, k)], 30_000, 35, 20, 64)
def row_norms(x: Array) -> Array:
    return np.sqrt((x * x).sum(-1))


@case(lambda n, k: [(32, n, k)], 10_000, 3, 4, 2)
def middle_variance(x: Array) -> Array:
    return x.var(1)


@case(lambda n, k: [(n, k), (k, k)], 300_000, 3, 4, 2)
def transform_points(x: Array, m: Array) -> Array:
    return x @ m


@case(lambda n, k: [(n, k), (64, k)], 5000, 3, 8, 16)
def nearest_centre(x: Array, centres: Array) -> Array:
    return ((x[:, None] - centres) ** 2).sum(-1).argmin(1)


@case(lambda n, k: [(n, k, k)] * 2, 30_000, 4, 3, 6)
def stacked_products(a: Array, b: Array) -> Array:
    return a @ b


@case(lambda n, k: [(4, n, k)] * 3, 400, 32, 64, 80)
def attention(q: Array, k: Array, v: Array) -> Array:
    scores = q @ k.mT * q.shape[-1] ** -0.5
    e = np.exp(scores - scores.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True) @ v


@case(lambda n, k: [(n, n + 200, k)], 500, 3, 4, 2)
def laplacian(u: Array) -> Array:
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


@case(lambda n, k: [(k, n)], 200_000, 6, 3, 12)
def few_long_rows(x: Array) -> Array:
    return (x > 0).sum(1)


@case(lambda n, k: [(n, n + 16 * k)], 1000, 2, 3, 5)
def column_means(x: Array) -> Array:
    return x.mean(0)


@case(lambda n, k: [(n, n + 16 * k)], 1000, 2, 3, 5)
def row_counts(x: Array) -> Array:
    return (x > 0).sum(1)


@case(lambda n, k: [(n, n + 16 * k)], 1000, 2, 3, 5)
def column_argmin(x: Array) -> Array:
    return x.argmin(0)


@case(lambda n, k: [(n, n + 16 * k), (n + 16 * k, n)], 384, 2, 3, 5)
def product(a: Array, b: Array) -> Array:
    return a @ b


def _seconds(function: Function, args: Sequence[Array]) -> float:
    start = time.thread_time()
    function(*args)
    return time.thread_time() - start


def _measure(case: Case, backend: str, scale: float) -> list[float]:
    long, (short, *others) = int(case.long * scale), case.short
    # Views of one array, so that a stream of shapes costs nothing to make.
    noise = Data(is_small=False).normal(1 << 22)

    def make(n: int, k: int) -> list[Array]:
        shapes = enumerate(case.shapes(n, k))
        return [noise[n << 20 :][: np.prod(shape)].reshape(shape) for n, shape in shapes]

    static, second, streamed = (lc.jit(case.function, backend=backend, threads=1) for _ in range(3))
    args = make(long, short)
    second(*make(long * 3 // 4, others[0]))
    np.testing.assert_allclose(second(*args), static(*args), rtol=1e-3, atol=1e-3)

    def race(*calls: Callable[[int], float]) -> Array:
        """The least time of the static function, and then of each call. They take turns."""
        turns = range(1, _TIMED_CALLS)
        return np.min([[_seconds(static, args), *(call(n) for call in calls)] for n in turns], 0)

    usual, early = race(lambda _: _seconds(second, args))
    ratios = [early / usual]
    for _ in range(RECURRING):
        second(*args)
    usual, late = race(lambda _: _seconds(second, args))
    with empty_cache():
        for step in range(_STREAM):
            streamed(*make(long // 2 + step, case.short[step % len(case.short)]))
        fresh = [lambda n: _seconds(streamed, make(long + n, short))] * 2
        static_seconds, first, again = race(*fresh)
        builds = len(list(Path(os.environ["LOOPCAST_CACHE_DIR"]).glob("*.pickle")))
    return [
        1e6 * usual,
        *ratios,
        late / usual,
        again / static_seconds,
        1e6 * (first - again),
        builds,
    ]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.changing_shapes", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, metavar="NAME")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--scale", type=float, default=1, help="a factor for the long sizes")
    options = parser.parse_args(argv)
    found = {name: _measure(CASES[name], options.backend, options.scale) for name in options.only}
    found["worst"] = list(np.max(list(found.values()), 0))
    rows = [[name, *map(str.format, _COLUMNS.values(), cells)] for name, cells in found.items()]
    print(describe_machine(["loopcast"]), table(["function", *_COLUMNS], rows, 1), sep="\n\n")
    return int(max(found["worst"][1:4]) > _AIM)


if __name__ == "__main__":
    keep_freed_memory()
    sys.exit(main())
