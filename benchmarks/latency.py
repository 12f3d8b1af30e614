"""What a call costs besides its kernel: the first, each later one, and a large graph's compile."""

from __future__ import annotations

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# The first call is timed in a process of its own, so nothing else may be imported up here.
Array = Any
_STARTERS = ("cpp", "llvm", "jax", "inductor")


def standardise(x: Array, gain: Array) -> Array:
    centred = x - x.mean(-1)[:, None]
    return centred / ((centred * centred).mean(-1)[:, None] + 1e-6) ** 0.5 * gain


def time_first_call(name: str) -> tuple[float, float]:
    """Seconds for the import and the decoration, and then for the call."""
    args: list[Array] = [np.ones(shape, np.float32) for shape in ((200, 1000), 1000)]
    function: Callable[..., Array]
    start = time.perf_counter()
    if name == "jax":
        import jax

        function = jax.jit(standardise)
    elif name == "inductor":
        import torch

        function, args = torch.compile(standardise), list(map(torch.from_numpy, args))
    else:
        import loopcast as lc

        function = lc.jit(standardise, backend=name)
    ready = time.perf_counter()
    np.asarray(function(*args))
    return ready - start, time.perf_counter() - ready


def first_calls(name: str, trials: int) -> list[str]:
    command, samples = [sys.executable, "-m", "benchmarks.latency", "--child", name], []
    for _ in range(trials):
        with tempfile.TemporaryDirectory() as folder:
            places = ("LOOPCAST_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR")
            env = os.environ | dict.fromkeys(places, folder)
            cold, cached = (json.loads(subprocess.check_output(command, env=env)) for _ in "12")
        samples.append((cached[0], cold[1], cached[1]))
    return [name, *(f"{min(column):.3f}" for column in zip(*samples, strict=True))]


def later_calls(count: int) -> list[list[str]]:
    import loopcast as lc

    def blend(a: Array, b: Array, share: float = 0.5) -> Array:
        return a + (b - a) * share

    def microseconds(call: Callable[[], object]) -> str:
        return f"{min(timeit.repeat(call, number=count // 100, repeat=20)) * 1e8 / count:.2f}"

    a, b = np.ones((2, 16), np.float32)
    steady, scaled, in_python = (lc.jit(blend) for _ in range(3))
    # One that has to be copied gets no shortcut.
    shares, swapped = iter(np.linspace(0, 1, count).tolist()), b.astype(">f4")
    rows = [
        ["NumPy", microseconds(lambda: blend(a, b))],
        ["loopcast", microseconds(lambda: steady(a, b))],
        ["with a new scalar each time", microseconds(lambda: scaled(a, b, next(shares)))],
        ["through Python", microseconds(lambda: in_python(a, swapped))],
    ]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(10 * count):
        steady(a, b)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return [*rows, [f"KiB of memory taken by {10 * count:,} calls", str(grown)]]


def chain(x: Array, w: Array, steps: int) -> Array:
    for step in range(steps):
        x = np.maximum(x * w + step, -x)
    return x


def repeated(x: Array, w: Array, steps: int) -> Array:
    for _ in range(steps):
        x = standardise(np.maximum(x @ w, 0), w[0])
    return x


def distinct(x: Array, w: Array, steps: int) -> Array:
    for step in range(steps):
        x = np.tanh((x - x.mean(0)) * w) + x.max(1, keepdims=True) * step
    return x


def compile_times(function: Callable[..., Array], nodes: Sequence[int]) -> list[str]:
    from unittest import mock

    import loopcast as lc

    x, w = np.ones((2, 64, 64), np.float32)
    few, more = (len(lc.jit(function).lower(x, w, n)._graph.nodes) for n in (2, 3))
    seconds = []
    for count in nodes:
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.dict(os.environ, LOOPCAST_CACHE_DIR=folder),
        ):
            start = time.perf_counter()
            lc.jit(function)(x, w, count // (more - few))
            seconds.append(time.perf_counter() - start)
    return [function.__name__, *(f"{s:.2f}" for s in seconds), f"{seconds[1] / seconds[0]:.1f}x"]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.latency", description=__doc__)
    parser.add_argument("--starters", nargs="*", choices=_STARTERS, default=_STARTERS)
    parser.add_argument("--small", action="store_true", help="only see that it runs")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if options.child:
        print(json.dumps(time_first_call(options.child)))
        return 0

    from benchmarks.report import table

    nodes, calls = ((20, 40), 1000) if options.small else ((500, 5000), 100_000)
    trials = {name: 1 if options.small or name == "inductor" else 5 for name in options.starters}
    firsts = [first_calls(*each) for each in trials.items()]
    print(table(["seconds", "import", "cold", "cached"], firsts, text_columns=1), end="\n\n")
    print(table(["16 elements", "microseconds"], later_calls(calls), text_columns=1), end="\n\n")
    compiles = [compile_times(function, nodes) for function in (chain, repeated, distinct)]
    print(table(["seconds", *(f"{n} nodes" for n in nodes), "ratio"], compiles, text_columns=1))
    return 0


if __name__ == "__main__":
    sys.exit(main())
