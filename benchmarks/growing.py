"""Programs that grow containers, recurse or draw: against Numba, and at ten times the size."""

from __future__ import annotations

import argparse
import contextlib
import functools
import heapq
import importlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import loopcast as lc
from benchmarks.harness import median_seconds
from loopcast._calling.heap import Heap


def peaks(x: Any) -> Any:
    found = []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1]:
            found.append(i)
    return np.array(found)


def distinct(x: Any) -> Any:
    counts: dict[int, int] = {}
    for v in x:
        key = int(v * len(x) / 8)
        if key in counts:
            counts[key] += 1
        else:
            counts[key] = 1
    return len(counts)


def largest(x: Any) -> Any:
    heap, total = [(0.0, 0)], 0.0
    for i in range(len(x)):
        heapq.heappush(heap, (float(x[i]), i))
        if len(heap) > 100:
            total += heapq.heappop(heap)[0]
    return total


def short_lists(x: Any) -> Any:
    total = 0
    for i in range(len(x) - 8):
        above = [j for j in range(i, i + 8) if x[j] > x[i]]
        total += len(above)
    return total


def shrinking(x: Any) -> Any:
    rounds = 0
    while len(x) > 10:
        x = x[x < 0.9 * x.max()]
        rounds += 1
    return rounds


def pairwise(x: Any) -> Any:
    if len(x) <= 2:
        return x[0] + x[-1]
    return pairwise(x[: len(x) // 2]) + pairwise(x[len(x) // 2 :])


def metropolis(x: Any) -> Any:
    np.random.seed(0)
    at = 0.0
    for _ in range(len(x)):
        other = at + np.random.normal(0.0, 1.0)
        if np.random.random() * (1 + other * other) < 1 + at * at:
            at = other
    return at


PROGRAMS = (peaks, distinct, largest, short_lists, shrinking, pairwise, metropolis)


def under_numba(function: Any) -> Any:
    """In globals of its own, so that it calls its compiled self."""
    names = dict(function.__globals__)
    copy = types.FunctionType(function.__code__, names)
    names[function.__name__] = compiled = importlib.import_module("numba").njit(copy)
    return compiled


@contextlib.contextmanager
def watching_heaps() -> Iterator[list[int]]:
    """Gives the bytes that each heap has had, which never fall during a call."""
    sizes, release = list[int](), Heap.release

    def measure(self: Heap) -> None:
        sizes.append(sum(pool.bytes for pool in self.pools))
        release(self)

    Heap.release = measure  # type: ignore[method-assign]
    try:
        yield sizes
    finally:
        Heap.release = release  # type: ignore[method-assign]


def row(function: Callable[..., Any], size: int, turn: float, has_peer: bool) -> str:
    compiled, rng = lc.jit(function), np.random.default_rng(0)
    small, large = rng.random(size), rng.random(10 * size)
    with watching_heaps() as sizes:
        np.testing.assert_array_equal(compiled(small), function(small))
        compiled(large)
    peers = [under_numba(function)] if has_peer else []
    calls = [(compiled, small), (compiled, large), *((peer, small) for peer in peers)]
    ours, grown, *theirs = (median_seconds(functools.partial(f, x), turn) for f, x in calls)
    ratio = f"{theirs[0] / ours:.2f}x" if theirs else "-"
    memory = " | ".join(f"{size >> 10}" for size in sizes)
    return f"| {function.__name__} | {ours * 1e6:.0f} | {ratio} | {grown / ours:.1f}x | {memory} |"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=200_000)
    parser.add_argument("--turn", type=float, default=0.3, help="seconds for each timing")
    parser.add_argument("--alone", action="store_true", help="without Numba")
    options = parser.parse_args(argv)
    print("| program | µs | vs Numba | time at 10x | heap, KiB | heap at 10x |")
    print("|---|--:|--:|--:|--:|--:|")
    for function in PROGRAMS:
        print(row(function, options.size, options.turn, not options.alone), flush=True)


if __name__ == "__main__":
    main()
