"""`loopcast bench`: times a function against NumPy."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator, Sequence
from math import isfinite
from typing import Annotated, Any

import numpy as np
import typer
from rich.text import Text

from loopcast._building.backends import host_backend
from loopcast._building.threads import checked_threads, default_threads
from loopcast._options import backend_name
from loopcast.backends.arrays import NUMPY, ArrayKind, GpuKind
from loopcast.cli import _parameters as p
from loopcast.cli._inputs import Values, make_arguments, parse_sizes, spell_sizes
from loopcast.cli._loading import users_code
from loopcast.cli._machine import arrays_for, empty_cache, require_backends
from loopcast.cli._output import Report, pluralise, print_report, table
from loopcast.cli._running import (
    Invoker,
    copy_arguments,
    runnable,
    without_compiling,
    without_printing,
)
from loopcast.cli._subject import open_subject
from loopcast.cli._traits import traits_of
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.ir import nodes as ir

EXAMPLES = [
    "bench examples/softmax.py:softmax --args 'f32[n,m]'",
    "bench lc.kernels.matmul --args 'f32[n,n], f32[n,n]' --sizes n=512 --backend cpp,llvm --json",
]
# In elements of the largest array. Uncompiled loops take a step of Python for each.
_ELEMENTS, _ELEMENTS_WITH_LOOPS = 1 << 20, 1 << 16
# The most work for each of those elements. It lets a product of square matrices pass.
_WORK_EACH = 1 << 11
_FEWEST_CALLS = 3


def bench(
    path: p.Input,
    args: p.Args = "",
    inputs: p.Inputs = None,
    backends: Annotated[
        list[str] | None,
        typer.Option(
            "--backend", metavar="NAMES", help="The back ends to time. By default a call's own."
        ),
    ] = None,
    sizes: p.Sizes = "",
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="loopcast's threads. NumPy keeps its own.")
    ] = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to time each for.")] = 0.5,
    baseline: Annotated[bool, typer.Option(help="Time the uncompiled function too.")] = True,
    promotion: p.Promotion = None,
    math: p.Math = None,
    autotune: p.Autotune = None,
    as_json: p.Json = False,
) -> None:
    """Time a function against NumPy, with its compile time apart."""
    if not (isfinite(seconds) and seconds >= 0):
        raise InvalidValueError(f"--seconds is {seconds}; give a number from 0 up")
    with open_subject(path, args, inputs, promotion, math, autotune) as subject, empty_cache():
        options = subject.options
        count = options.threads if threads is None else checked_threads(threads, "--threads")
        options = options._replace(threads=count or default_threads())
        names = _backends(",".join(backends or [options.backend]))
        timed = runnable(subject._replace(options=options))
        elements = _ELEMENTS_WITH_LOOPS if timed.has_loops and timed.uncompiled else _ELEMENTS
        given = parse_sizes(sizes, timed.size_names)
        chosen = timed.choose_sizes(given, elements, _WORK_EACH * elements, is_ragged=False)
        types, parts = timed.at(chosen)
        traits, rng = traits_of(parts, options.math), np.random.default_rng(0)
        arguments = make_arguments(types, traits, Values.NORMAL, rng)
        params = (param for program in parts.programs for param in program.params)
        updates = any(isinstance(x, ir.Buffer) and x.role is ir.Role.INOUT for x in params)
        timer, timings = _Timer(arguments, updates or parts.has_heap, seconds), {}
        with users_code(timed.name), without_printing():
            if baseline and timed.uncompiled is not None:
                with without_compiling():
                    timings["numpy"] = timer.timing(timed.uncompiled, NUMPY, compiles=False)
            for name in names:
                timings[name] = timer.timing(timed.compile(name), arrays_for(name), compiles=True)
    for timing in timings.values():
        timing["speedup"] = (
            timings["numpy"]["seconds"] / timing["seconds"] if "numpy" in timings else None
        )
    report = {"name": timed.name, "sizes": chosen, "threads": options.threads, "timings": timings}
    print_report(report, as_json, _text(report, timed.has_loops))


def _backends(text: str) -> list[str]:
    names = [backend_name(name.strip()) for name in text.split(",")]
    names = [host_backend() if name == "auto" else name for name in names]
    require_backends(names)
    return list(dict.fromkeys(names))


class _Timer:
    def __init__(self, arguments: Sequence[Any], updates: bool, seconds: float) -> None:
        self._arguments, self._updates, self._seconds = arguments, updates, seconds

    def timing(self, call: Invoker, kind: ArrayKind, compiles: bool) -> Report:
        arguments = copy_arguments(self._arguments, kind)

        def once() -> float:
            # Updated again and again, values would drift to infinity or to slow subnormals.
            given = copy_arguments(self._arguments, kind) if self._updates else arguments
            start = time.perf_counter()
            call(given)
            if isinstance(kind, GpuKind):
                kind.synchronise()
            return time.perf_counter() - start

        first, samples = once(), []
        end = time.perf_counter() + self._seconds
        # Slow Python is not run again and again.
        if not compiles and first > max(self._seconds, 1):
            samples.append(first)
        else:
            while len(samples) < _FEWEST_CALLS or time.perf_counter() < end:
                samples.append(once())
        median = statistics.median(samples)
        return {
            "seconds": median,
            "fastest": min(samples),
            "calls": len(samples),
            "compile_seconds": max(first - median, 0) if compiles else None,
        }


def _text(report: Report, has_loops: bool) -> Iterator[Text]:
    setting = ", ".join(
        filter(None, [spell_sizes(report["sizes"]), pluralise(report["threads"], "thread")])
    )
    yield from (Text(f"{report['name']} ({setting})", "bold"), Text())
    rows = [["", "median", "fastest", "calls", "speedup", "compile"]]
    for name, t in report["timings"].items():
        speedup = "" if t["speedup"] is None or name == "numpy" else f"{t['speedup']:.2f}x"
        times = (_duration(t[key]) for key in ("seconds", "fastest"))
        rows.append([name, *times, str(t["calls"]), speedup, _duration(t["compile_seconds"])])
    yield table(rows)
    if has_loops and "numpy" in report["timings"]:
        yield Text("\nUncompiled, its loops run in Python, which whole-array NumPy would beat.")


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.{2 if seconds * scale < 10 else 1}f} {unit}"
