"""Time loopcast against its peers. Exits with 1 if loopcast fails or is wrong on a workload."""

from __future__ import annotations

import argparse
import ctypes
import importlib.util
import math
import platform
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.contenders import CONTENDERS, OURS, PACKAGES
from benchmarks.floors import peak_multiply_adds
from benchmarks.harness import measure
from benchmarks.report import describe_machine, report
from benchmarks.workloads import GROUPS, WORKLOADS, Data

# Parameters of glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Otherwise each large result gets fresh pages, and page faults are most of what is timed."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, 1 << 30)


def add_workload_options(parser: argparse.ArgumentParser) -> None:
    names = list(WORKLOADS)
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names)
    )
    parser.add_argument("--small", action="store_true", help="tiny arrays, to try the harness")


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def add_timing_options(parser: argparse.ArgumentParser, rounds: int, turn: float) -> None:
    def seconds(text: str) -> float:
        if not 0 <= float(text) < math.inf:
            raise argparse.ArgumentTypeError("it must be a time from 0 up")
        return float(text)

    parser.add_argument("--rounds", type=count, default=rounds, help="default: %(default)s")
    parser.add_argument(
        "--turn", type=seconds, default=turn, help="seconds per contender per round (%(default)s)"
    )


def main(argv: Sequence[str] | None = None) -> int:
    peers = [name for name in CONTENDERS if name != OURS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    add_workload_options(parser)
    parser.add_argument("--group", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers)
    parser.add_argument(
        "--chart", type=Path, metavar="FILE", help="draw the ratios, as .svg or .png"
    )
    add_timing_options(parser, rounds=5, turn=0.1)
    options = parser.parse_args(argv)
    needed = dict.fromkeys(PACKAGES[name] for name in options.peers)
    if missing := [package for package in needed if importlib.util.find_spec(package) is None]:
        parser.error(f"{', '.join(missing)} not installed; run `make bench`, or choose --peers")

    chosen = [WORKLOADS[name] for name in options.only if WORKLOADS[name].group in options.group]
    contenders = {name: CONTENDERS[name] for name in (OURS, *options.peers)}
    outcomes = []
    for workload in chosen:
        print(f"{workload.name}...", file=sys.stderr)
        # The loops' floors would depend on their data.
        how = options.rounds, options.turn, workload.group != "loops"
        outcomes.append(measure(workload, contenders, Data(options.small), *how))
    print(describe_machine(contenders))
    if any(workload.multiply_adds for workload in chosen):
        print(f"\nThe FMA units reach {2e-9 * peak_multiply_adds():.0f} GFLOP/s in float32.")
    for group in GROUPS:
        if part := [outcome for outcome in outcomes if outcome.workload.group == group]:
            ran = {name for outcome in part for name in (*outcome.seconds, *outcome.faults)}
            print(f"\n### {group}\n\n{report(part, [p for p in options.peers if p in ran])}")
    if options.chart:
        from benchmarks import chart  # only this needs Matplotlib

        chart.draw(outcomes, options.peers, options.chart)
    return int(any(OURS in outcome.faults for outcome in outcomes))


if __name__ == "__main__":
    keep_freed_memory()
    sys.exit(main())
