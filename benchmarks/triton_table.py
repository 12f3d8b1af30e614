"""What each workload launches, moves and holds on a GPU. It needs none."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

from benchmarks.compare import add_workload_options
from benchmarks.contenders import compiled
from benchmarks.report import table
from benchmarks.traffic import counting
from benchmarks.triton_cases import CASES
from benchmarks.triton_resources import resources_of
from benchmarks.workloads import WORKLOADS, Data, Workload, traffic
from loopcast.backends.triton import TritonBackend

# A fused workload that asks for more than this, over the least, needs a reason.
MOST_OVERHEAD = 1.2
REASONS = {
    "sobel": "A block cannot be shifted in registers, so each of the eight neighbours is a load",
    "interpolate": "Two lookups for each element, and their indices are checked beforehand",
    "trapezoids": "A block cannot be shifted in registers, so both neighbours are loaded",
}
_INTRODUCTION = """\
# The workloads on Triton

`python -m benchmarks.triton_table > docs/reference/triton-workloads.md` writes this page.
Nothing here ran on
a GPU: launches and bytes are counted in the interpreter, and registers are those of each kernel as
Triton {triton} compiles it for sm_90.

- **Least** is each argument read once, and each result written once.
- **Requested** is every load and store, over the least. Lanes of one access that share an address
  count once.
- **Distinct** counts only the first time that a launch reads or writes an address, over the least.
  It is what would reach memory behind an ideal cache.

A product reads its operands once for each tile of the result, which the L2 cache is there to serve.
The `loops` group is counted at the `--small` sizes, since the interpreter is slow on scalar loops.
"""


class Moved(NamedTuple):
    launches: int
    least: int
    requested: float
    distinct: float


def measure(workload: Workload, data: Data) -> Moved:
    args = workload.make_args(data)
    least = sum(traffic(workload, args))
    with counting() as moved:
        compiled(workload, "triton-interpret")(*args)
    return Moved(moved.launches, least, moved.requested / least, moved.distinct / least)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.triton_table", description=__doc__)
    add_workload_options(parser)
    options = parser.parse_args(argv)
    rows, notes, unexplained = [], [], False
    for name in options.only:
        workload = WORKLOADS[name]
        moved = measure(workload, Data(options.small or workload.group == "loops"))
        registers = [resources_of(k).registers for k in CASES[name].compile(TritonBackend())]
        ratios = [f"{moved.requested:.2f}x", f"{moved.distinct:.2f}x"]
        counts = [str(moved.launches), f"{moved.least / 1e6:.3f}", *ratios]
        rows.append([name, workload.group, *counts, ", ".join(map(str, registers))])
        if workload.group == "fused" and moved.requested > MOST_OVERHEAD:
            notes.append(f"- `{name}`: {REASONS.get(name, 'No reason is known')}.")
            unexplained |= name not in REASONS
    header = ["workload", "group", "launches", "least, MB", "requested", "distinct", "registers"]
    print(_INTRODUCTION.format(triton=version("triton")))
    print(table(header, rows, text_columns=2))
    if notes:
        print(f"\nWhy these fused workloads request more than {MOST_OVERHEAD}x the least:\n")
        print("\n".join(notes))
    return int(unexplained)


if __name__ == "__main__":
    sys.exit(main())
