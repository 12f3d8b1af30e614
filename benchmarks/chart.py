"""Draws a run as bars."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.harness import Outcome
from benchmarks.report import speedup

_FASTER, _SLOWER = "#2b6cb0", "#dd6b20"


def draw(outcomes: Sequence[Outcome], peers: Sequence[str], path: Path) -> None:
    """The file's suffix gives its format."""
    found = ((outcome.workload, speedup(outcome, peers)) for outcome in outcomes)
    bars = [(workload, ratio) for workload, ratio in found if ratio]
    figure = Figure(figsize=(7, 1 + 0.22 * len(bars)), layout="constrained")
    axes = figure.subplots()
    drawn = axes.barh(
        [f"{workload.name} ({workload.group})" for workload, _ in bars],
        [math.log2(ratio) for _, ratio in bars],
        color=[_FASTER if ratio >= 1 else _SLOWER for _, ratio in bars],
    )
    axes.bar_label(drawn, [f"{ratio:.2f}x" for _, ratio in bars], padding=3, fontsize=8)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xticks(range(-1, 4), [f"{2.0**power:g}x" for power in range(-1, 4)])
    axes.set_xlabel("The fastest peer's time over loopcast's")
    axes.margins(x=0.1, y=0.01)
    axes.invert_yaxis()
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "loopcast"}):
        figure.savefig(path)
