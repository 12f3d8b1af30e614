"""What the passes need to know about a processor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class CpuTarget:
    name: str
    architecture: Literal["x86_64", "aarch64"]
    vector_bytes: int
    registers: int
    has_fma: bool
    # Instructions for floor, ceil, trunc and rint.
    has_rounding: bool
    # Conversions between float16 and float32.
    has_half_conversion: bool
    # Conversions between floats and 64-bit or unsigned integers.
    has_wide_conversion: bool


CPU_TARGETS = {
    target.name: target
    for target in (
        CpuTarget("baseline", "x86_64", 16, 16, False, False, False, False),
        CpuTarget("avx2", "x86_64", 32, 16, True, True, True, False),
        CpuTarget("avx512", "x86_64", 64, 32, True, True, True, True),
        CpuTarget("neon", "aarch64", 16, 32, True, True, True, True),
    )
}
