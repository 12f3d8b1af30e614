"""Writes outcomes as Markdown."""

from __future__ import annotations

import os
import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from benchmarks.contenders import OURS, PACKAGES
from benchmarks.harness import FLOOR, Outcome
from loopcast.backends.cpu import processor


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> str:
    """The columns after the first `text_columns` hold numbers, and are aligned right."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * (w - 1) + "-:"[n >= text_columns] for n, w in enumerate(widths)])

    def cell(text: str, n: int) -> str:
        return text.ljust(widths[n]) if n < text_columns else text.rjust(widths[n])

    return "\n".join(f"| {' | '.join(map(cell, line, range(len(line))))} |" for line in lines)


def describe_machine(contenders: Iterable[str]) -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    cpu = model[1] if model else platform.processor() or platform.machine()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    packages = dict.fromkeys(PACKAGES[name] for name in contenders)
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    hardware = f"{cpu}, {cores} cores, target {processor.default_target().name}"
    return f"{hardware}. Python {platform.python_version()}, {versions}."


def report(outcomes: Sequence[Outcome], peers: Sequence[str]) -> str:
    floor = ["of floor"] * any(FLOOR in outcome.seconds for outcome in outcomes)
    rows = [
        [
            outcome.workload.name,
            outcome.workload.kind,
            *(_time(outcome, name) for name in (*peers, OURS)),
            _mean_speedup([outcome], peers),
            *(_share_of_floor(outcome) for _ in floor),
        ]
        for outcome in outcomes
    ]
    means = [_mean_speedup(outcomes, [peer]) for peer in peers]
    rows.append(["geometric mean", "", *means, "", _mean_speedup(outcomes, peers)])
    rows[-1] += [""] * len(floor)
    parts = [
        "Microseconds per call. A ratio is the peer's time over loopcast's, so higher is better.",
        table(["workload", "kind", *peers, OURS, "vs best", *floor], rows, text_columns=2),
        listed_faults(outcomes),
    ]
    return "\n\n".join(filter(None, parts))


def listed_faults(outcomes: Iterable[Outcome]) -> str:
    return "\n".join(
        f"- {outcome.workload.name}, {name}: {fault}"
        for outcome in outcomes
        for name, fault in outcome.faults.items()
    )


def _time(outcome: Outcome, name: str) -> str:
    if name in outcome.seconds:
        return f"{outcome.seconds[name] * 1e6:.0f}"
    return "failed" if name in outcome.faults else "-"


def _share_of_floor(outcome: Outcome) -> str:
    seconds = outcome.seconds
    return f"{seconds[FLOOR] / seconds[OURS]:.0%}" if {FLOOR, OURS} <= seconds.keys() else "-"


def speedup(outcome: Outcome, peers: Sequence[str]) -> float | None:
    """Against the fastest of these peers, if loopcast and any of them ran."""
    seconds = outcome.seconds
    theirs = [seconds[peer] for peer in peers if peer in seconds]
    return min(theirs) / seconds[OURS] if theirs and OURS in seconds else None


def _mean_speedup(outcomes: Iterable[Outcome], peers: Sequence[str]) -> str:
    ratios = [ratio for outcome in outcomes if (ratio := speedup(outcome, peers))]
    return f"{statistics.geometric_mean(ratios):.2f}x" if ratios else "-"
