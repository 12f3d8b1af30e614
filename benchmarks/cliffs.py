"""Looks for shapes and dtypes at which loopcast is slow. Exits with 1 if it is wrong at one."""

from __future__ import annotations

import argparse
import functools
import math
import statistics
import sys
from collections.abc import Sequence

import loopcast as lc
from benchmarks.cliff_cases import CASES, Case, Shape
from benchmarks.compare import add_timing_options, keep_freed_memory
from benchmarks.contenders import CONTENDERS, OURS, Contender, Entry
from benchmarks.harness import Outcome, measure
from benchmarks.report import describe_machine, listed_faults, table
from benchmarks.workloads import Array, Data, Workload

# They run the same text as loopcast.
_PEERS = ("numpy", "jax")
# An axis up to this long, such as an image's channels, keeps its length from call to call.
_FIXED_LENGTH = 16
_SMALL_LENGTH = 37


def _resized(shape: Shape, length: int) -> Shape:
    return tuple(n if n <= _FIXED_LENGTH else length for n in shape)


def _symbolic(case: Case, workload: Workload, args: Sequence[Array]) -> Entry:
    """A size becomes a run-time argument once it has changed."""
    compiled = lc.jit(workload.function)
    compiled(*case.make_args(Data(is_small=True), _resized(case.shape, _SMALL_LENGTH + 2)))
    return Entry(functools.partial(compiled, *args))


def _one_thread(workload: Workload, args: Sequence[Array]) -> Entry:
    return Entry(functools.partial(lc.jit(workload.function, threads=1), *args))


def _measure(case: Case, options: argparse.Namespace) -> Outcome:
    shape = _resized(case.shape, _SMALL_LENGTH) if options.small else case.shape
    name, kind = case.function.__name__, " x ".join(map(str, shape))
    workload = Workload(name, kind, case.function, lambda d: case.make_args(d, shape))
    contenders: dict[str, Contender] = {
        **{name: CONTENDERS[name] for name in (OURS, *options.peers)},
        "symbolic": functools.partial(_symbolic, case),
        "one thread": _one_thread,
    }
    return measure(workload, contenders, Data(options.small), options.rounds, options.turn)


def _report(measured: Sequence[tuple[Case, Outcome]], peers: Sequence[str]) -> str:
    easiest: dict[str, float] = {}
    rows, ratios = [], []
    for case, (workload, seconds, _) in measured:
        ours = seconds.get(OURS, math.nan)
        each = ours / math.prod(case.shape)
        best = min((seconds[peer] for peer in peers if peer in seconds), default=math.nan)
        others = (seconds.get(name, math.nan) for name in ("symbolic", "one thread"))
        ratios.append([each / easiest.setdefault(workload.name, each), *(t / ours for t in others)])
        ratios[-1].append(best / ours)
        rows.append([workload.name, workload.kind, f"{ours * 1e6:.0f}", *map(_times, ratios[-1])])
    means = (_times(statistics.geometric_mean(column)) for column in zip(*ratios, strict=True))
    header = ["function", "shape", "µs", "per element", "symbolic", "one thread", "vs best"]
    return table(header, [*rows, ["geometric mean", "", "", *means]], text_columns=2)


def _times(ratio: float) -> str:
    return "-" if math.isnan(ratio) else f"{ratio:.2f}x"


def main(argv: Sequence[str] | None = None) -> int:
    names = list(dict.fromkeys(case.function.__name__ for case in CASES))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cliffs", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("--peers", nargs="*", choices=_PEERS, default=_PEERS)
    parser.add_argument("--small", action="store_true", help="tiny arrays, to try the harness")
    add_timing_options(parser, rounds=3, turn=0.04)
    options = parser.parse_args(argv)
    chosen = [case for case in CASES if case.function.__name__ in options.only]
    measured = [(case, _measure(case, options)) for case in chosen]
    outcomes = [outcome for _, outcome in measured]
    machine = describe_machine([OURS, *options.peers])
    parts = [machine, _report(measured, options.peers), listed_faults(outcomes)]
    print("\n\n".join(filter(None, parts)))
    return int(any(outcome.faults.keys() - set(_PEERS) for outcome in outcomes))


if __name__ == "__main__":
    keep_freed_memory()
    sys.exit(main())
