"""Count the packed and the scalar floating-point arithmetic in each workload's assembly."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.compare import add_workload_options
from benchmarks.contenders import compiled
from benchmarks.report import table
from benchmarks.workloads import WORKLOADS, Data, Workload
from loopcast.backends.cpp import toolchain
from loopcast.backends.cpu import processor

# The letter before the element type says packed or scalar: vaddps, vaddss.
_X86 = re.compile(
    r"^\s+v?(?:add|sub|mul|div|sqrt|min|max|round|rndscale|scalef|r(?:cp|sqrt)(?:14)?"
    r"|fn?m(?:add|sub)\d{3})([ps])[sdh]\s",
    re.MULTILINE,
)
# Here the registers say it: fadd v0.4s, fadd s0.
_ARM = re.compile(
    r"^\s+f(?:n?(?:add|sub|mul|madd|msub)|ml[as]|div|sqrt|abd|(?:min|max)(?:nm)?|rint\w)"
    r"\s+([vhsd])\d",
    re.MULTILINE,
)


class Counts(NamedTuple):
    packed: int
    scalar: int


def count_arithmetic(assembly: str) -> Counts:
    letters = _X86.findall(assembly) + _ARM.findall(assembly)
    packed = sum(letter in "pv" for letter in letters)
    return Counts(packed, len(letters) - packed)


def assembly_of(workload: Workload, data: Data) -> str:
    """What the compiler and the flags that loopcast itself uses make of the generated C++."""
    text: str = compiled(workload).lower(*workload.make_args(data), backend="cpp").stage("asm")
    return text


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.assembly", description=__doc__)
    add_workload_options(parser)
    options = parser.parse_args(argv)
    rows = []
    for name in options.only:
        packed, scalar = count_arithmetic(assembly_of(WORKLOADS[name], Data(options.small)))
        share = f"{packed / (packed + scalar):.0%}" if packed + scalar else "-"
        rows.append([name, str(packed), str(scalar), share])
    compiler = toolchain.find_compiler()[0]
    print(f"Floating-point arithmetic from {compiler} for {processor.default_target().name}.\n")
    print(table(["workload", "packed", "scalar", "share packed"], rows, text_columns=1))
    return 0


if __name__ == "__main__":
    sys.exit(main())
