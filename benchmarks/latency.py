"""What a call costs besides its kernel: the first, each later one, and a large graph's compile."""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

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


def blend(a: Array, b: Array, share: float = 0.5) -> Array:
    return a + (b - a) * share


def time_calls(count: int, call: Callable[[], object]) -> str:
    """Microseconds of this thread's time for each call, in the best of 20 batches."""
    seconds = timeit.repeat(call, number=count // 100, repeat=20, timer=time.thread_time)
    return f"{min(seconds) * 1e8 / count:.2f}"


def later_calls(count: int) -> list[list[str]]:
    import loopcast as lc

    microseconds = functools.partial(time_calls, count)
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


def tensor_calls(count: int) -> list[list[str]]:
    import torch

    import loopcast as lc
    from loopcast import ir
    from loopcast.torch import _program, _region, backend

    microseconds, (a, b) = functools.partial(time_calls, count), torch.ones(2, 16)
    graph = ir.GraphBuilder()
    x, y = (graph.input(name, np.float32, [16]) for name in "xy")
    built, jitted = ir.compile(graph.finish(graph.apply("add", x, y))), lc.jit(blend)
    with mock.patch.object(_program, "region_for", wraps=_region.region_for) as region_for:
        (compiled := torch.compile(blend, backend=backend))(a, b)
    region = _region.region_for(*region_for.call_args.args)
    rows = [
        ["eager PyTorch", microseconds(lambda: blend(a, b))],
        ["lc.jit on tensors", microseconds(lambda: jitted(a, b))],
        ["loopcast.ir on tensors", microseconds(lambda: built(a, b))],
        ["a region", microseconds(lambda: region(a, b))],
        ["all of torch.compile", microseconds(lambda: compiled(a, b))],
    ]
    with gpu_or_stand_in() as (name, device):
        a, b = torch.ones(2, 16, device=device)
        steady, scaled, shares = lc.jit(blend), lc.jit(blend), itertools.count(0.5)
        rows.append([f"lc.jit on {name}", microseconds(lambda: steady(a, b))])
        rows.append(
            ["with a new scalar each time", microseconds(lambda: scaled(a, b, next(shares)))]
        )
    return rows


@contextlib.contextmanager
def gpu_or_stand_in() -> Iterator[tuple[str, str]]:
    """Its name and its device. The stand-in takes CPU tensors, and its launches do nothing."""
    import torch
    import triton

    from loopcast.backends.arrays import torch_kind

    if torch.cuda.is_available():
        yield "the GPU", "cuda"
        return
    stand_in, cpu = importlib.import_module("tests.gpu.stand_in_driver"), torch.device("cpu")
    driver = stand_in.Driver(stand_in.Machine())
    driver.launcher_cls = lambda *_: lambda *_: None
    with (
        mock.patch.object(triton.runtime.driver, "_active", driver),
        mock.patch.object(torch.cuda, "current_device", lambda: cpu.index),
        mock.patch.object(torch._C, "_cuda_getCurrentRawStream", lambda _: 0, create=True),
        mock.patch.dict(torch_kind._kinds, {cpu: torch_kind._TorchGpuKind(cpu)}),
    ):
        yield "a stand-in for a GPU", "cpu"


# A loop over a tuple is unrolled, which is what makes these graphs large.


def chain(x: Array, w: Array, steps: int) -> Array:
    for step in tuple(range(steps)):
        x = np.maximum(x * w + step, -x)
    return x


def repeated(x: Array, w: Array, steps: int) -> Array:
    for _ in tuple(range(steps)):
        x = standardise(np.maximum(x @ w, 0), w[0])
    return x


def distinct(x: Array, w: Array, steps: int) -> Array:
    for step in tuple(range(steps)):
        x = np.tanh((x - x.mean(0)) * w) + x.max(1, keepdims=True) * step
    return x


def compile_times(function: Callable[..., Array], nodes: Sequence[int]) -> list[str]:
    import loopcast as lc

    x, w = np.ones((2, 64, 64), np.float32)
    graphs = (lc.jit(function).lower(x, w, n)._graph for n in (2, 3))
    few, more = (len(graph.nodes) for graph in graphs if graph)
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
    parser.add_argument("--tensors", action="store_true", help="time torch's and a GPU's calls too")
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
    later = later_calls(calls) + (tensor_calls(calls) if options.tensors else [])
    print(table(["16 elements", "microseconds"], later, text_columns=1), end="\n\n")
    compiles = [compile_times(function, nodes) for function in (chain, repeated, distinct)]
    print(table(["seconds", *(f"{n} nodes" for n in nodes), "ratio"], compiles, text_columns=1))
    return 0


if __name__ == "__main__":
    sys.exit(main())
