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
    # The operators that sum products of narrow numbers within each lane.
    dots: tuple[str, ...] = ()


_DOTS = ("dot_i16", "dot_u8_i8", "dot_bf16")
CPU_TARGETS = {
    target.name: target
    for target in (
        CpuTarget("baseline", "x86_64", 16, 16, False, False, False, False, _DOTS[:1]),
        CpuTarget("avx2", "x86_64", 32, 16, True, True, True, False, _DOTS[:1]),
        CpuTarget("avx512", "x86_64", 64, 32, True, True, True, True, _DOTS[:1]),
        CpuTarget("avx512_vnni", "x86_64", 64, 32, True, True, True, True, _DOTS[:2]),
        CpuTarget("avx512_bf16", "x86_64", 64, 32, True, True, True, True, _DOTS),
        CpuTarget("neon", "aarch64", 16, 32, True, True, True, True),
    )
}
