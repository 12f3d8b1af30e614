"""What the passes need to know about a processor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

CACHE_LINE = 64
# Work is counted as `cost` times elements. Below this, waking threads costs more than it saves.
THREADED_WORK = 400_000
# The largest array of which each part of a grid gets its own copy to combine into.
MOST_PRIVATE_ELEMENTS = 1 << 16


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
    # Whether it has registers that each hold a square of lanes, and multiplies them.
    has_matrices: bool = False

    @property
    def has_mask_registers(self) -> bool:
        """Whether a masked load or store of any dtype is as quick as a whole one."""
        return self.vector_bytes == 64

    @property
    def has_quick_gather(self) -> bool:
        """Whether to use the instruction. On some processors of other targets a loop beats it."""
        return self.has_matrices

    def lane_bits(self, lanes: int) -> int:
        """The widest integers of which this many fit one register."""
        return min(8 * self.vector_bytes // lanes, 64)


# The x86 instruction that adds each kind of dot product to a total, with VNNI or bfloat16.
ACCUMULATING_DOTS = {"dot_i16": "vpdpwssd", "dot_u8_i8": "vpdpbusd", "dot_bf16": "vdpbf16ps"}
_DOTS = tuple(ACCUMULATING_DOTS)
CPU_TARGETS = {
    target.name: target
    for target in (
        CpuTarget("baseline", "x86_64", 16, 16, False, False, False, False, _DOTS[:1]),
        CpuTarget("avx2", "x86_64", 32, 16, True, True, True, False, _DOTS[:1]),
        CpuTarget("avx512", "x86_64", 64, 32, True, True, True, True, _DOTS[:1]),
        CpuTarget("avx512_vnni", "x86_64", 64, 32, True, True, True, True, _DOTS[:2]),
        CpuTarget("avx512_bf16", "x86_64", 64, 32, True, True, True, True, _DOTS),
        CpuTarget("amx", "x86_64", 64, 32, True, True, True, True, _DOTS, has_matrices=True),
        CpuTarget("neon", "aarch64", 16, 32, True, True, True, True),
    )
}


@dataclass(frozen=True)
class GpuTarget:
    name: str
    platform: Literal["cuda", "hip"]
    warp_size: int
    # Streaming multiprocessors or compute units, on the best-known chip of the architecture.
    processors: int
    # What one program may use.
    shared_bytes: int

    @property
    def has_float64_dot(self) -> bool:
        """Triton 3.6 and 3.7 fail to compile a float64 `tl.dot` for some."""
        return self.name not in ("sm_100", "gfx942")

    @property
    def has_descriptors(self) -> bool:
        """Whether it has an engine that copies boxes of a matrix, as sm_90 and newer do."""
        return self.platform == "cuda" and int(self.name.removeprefix("sm_")) >= 90


GPU_TARGETS = {
    target.name: target
    for target in (
        GpuTarget("sm_80", "cuda", 32, 108, 163 << 10),
        GpuTarget("sm_86", "cuda", 32, 82, 99 << 10),
        GpuTarget("sm_89", "cuda", 32, 128, 99 << 10),
        GpuTarget("sm_90", "cuda", 32, 132, 227 << 10),
        GpuTarget("sm_100", "cuda", 32, 148, 227 << 10),
        GpuTarget("sm_120", "cuda", 32, 170, 99 << 10),
        GpuTarget("gfx942", "hip", 64, 304, 64 << 10),
    )
}
