"""The choices that change what a program compiles to."""

from __future__ import annotations

import enum
from typing import NamedTuple


class MathMode(enum.StrEnum):
    EXACT = "exact"
    # 16-bit intermediates stay float32, and FMA contraction and TF32 are allowed.
    FAST = "fast"


class GpuTuning(NamedTuple):
    """A step away from the heuristics. Blocks and warps are factors, and stages are added."""

    blocks: float = 1
    warps: float = 1
    stages: int = 0


class CpuTuning(NamedTuple):
    """A step away from the heuristics. Each is a factor."""

    # The registers that a loop takes in one trip.
    registers: float = 1
    # The two sides of the tile of a product, or of a transposed access.
    rows: float = 1
    columns: int = 1
    # The work from which a kernel uses threads.
    threshold: float = 1


CPU_HEURISTICS = CpuTuning()
