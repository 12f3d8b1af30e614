"""Lets several runs of the compiler each build a part of one large source, at the same time."""

from __future__ import annotations

import itertools
import os

from loopcast.codegen.ir.analysis import nested
from loopcast.codegen.ir.nodes import Kernel, Program

# With fewer, a run spends more on starting than it saves.
_OPS_IN_A_PART = 200
# The host code of a launch takes as long to build as this many ops.
_OPS_OF_A_LAUNCH = 25
_MOST_PARTS = 8

PREAMBLE = """
// The file can be built whole, or in parts by the percentage of the work at which each piece lies.
#ifdef LOOPCAST_PARTS
#define LOOPCAST_BUILDS(percent) (percent * LOOPCAST_PARTS / 100 == LOOPCAST_PART)
#else
#define LOOPCAST_BUILDS(percent) 1
#endif"""
# Another part can then call a function, though it stands in an unnamed namespace.
LINKAGE = 'extern "C" __attribute__((visibility("hidden"))) '
NAMES = ("LOOPCAST_BUILDS", "LOOPCAST_PART", "LOOPCAST_PARTS")


def places(program: Program) -> dict[Kernel, int]:
    """Each kernel's percentage, after the host's 0. Empty for a program that is built whole."""
    if _most_parts(program) < 2:
        return {}
    sizes = [len(list(nested(kernel))) for kernel in program.kernels]
    ends = itertools.accumulate(sizes, initial=_OPS_OF_A_LAUNCH * len(sizes))
    total = sum(sizes) + _OPS_OF_A_LAUNCH * len(sizes)
    middles = ((start + end) / 2 for start, end in itertools.pairwise(ends))
    return {k: int(100 * at / total) for k, at in zip(program.kernels, middles, strict=True)}


def guard(percent: int, lines: list[str]) -> list[str]:
    return [f"#if LOOPCAST_BUILDS({percent})", *lines, "#endif"]


def part_flags(program: Program) -> list[list[str]]:
    """The flags of each run, for the cores that this process has."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    count = min(_most_parts(program), cores)
    return [[f"-DLOOPCAST_PARTS={count}", f"-DLOOPCAST_PART={part}"] for part in range(count)]


def _most_parts(program: Program) -> int:
    ops = len(list(program.body.walk()))
    return min(ops // _OPS_IN_A_PART, len(program.kernels), _MOST_PARTS)
