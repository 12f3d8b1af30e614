"""The example programs in ordinary NumPy, compiled against uncompiled."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import runpy
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.compare import add_timing_options
from benchmarks.harness import median_seconds

_EXAMPLES = Path(__file__).parents[1] / "examples"
# By file: the usual size, a small one, and what gives the call from the file's names and a size.
PROGRAMS: dict[str, tuple[int, int, Callable[[dict[str, Any], int], functools.partial[Any]]]] = {
    "shallow_water": (512, 19, lambda m, n: functools.partial(m["step"], *m["basin"](n), dt=60.0)),
    "edges": (1024, 45, lambda m, n: functools.partial(m["find_edges"], m["scene"](n))),
    "mixture": (
        50_000,
        201,
        lambda m, n: functools.partial(m["Mixture"].improved, *m["problem"](n)),
    ),
}


def _arrays(result: Any) -> Iterator[np.ndarray]:
    if dataclasses.is_dataclass(result):
        result = vars(result)
    if isinstance(result, dict | tuple):
        for part in result.values() if isinstance(result, dict) else result:
            yield from _arrays(part)
    else:
        yield np.asarray(result)


def check(got: Any, expected: Any) -> None:
    for ours, theirs in zip(_arrays(got), _arrays(expected), strict=True):
        if theirs.dtype.kind == "f":
            room = 1e-10 * np.abs(theirs).max()
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=room, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.programs", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=PROGRAMS, metavar="NAME")
    add_timing_options(parser, rounds=5, turn=0.3)
    parser.add_argument("--small", action="store_true", help="tiny arrays, to test the programs")
    options = parser.parse_args(argv)
    print("| Program | Size | NumPy, ms | loopcast, ms | Speed-up | First call, s |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in options.only:
        usual, small, prepare = PROGRAMS[name]
        size = small if options.small else usual
        compiled = prepare(runpy.run_path(str(_EXAMPLES / f"{name}.py"), run_name=name), size)
        function: Any = compiled.func
        plain = functools.partial(function.__wrapped__, *compiled.args, **compiled.keywords)
        start = time.perf_counter()
        result = compiled()
        first = time.perf_counter() - start
        check(result, plain())
        rounds = [
            [median_seconds(call, options.turn) for call in (plain, compiled)]
            for _ in range(options.rounds)
        ]
        theirs, ours = 1e3 * np.min(rounds, axis=0)
        times = f"{theirs:.1f} | {ours:.1f} | {theirs / ours:.1f}x | {first:.1f}"
        print(f"| `{name}` | {size:,} | {times} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
