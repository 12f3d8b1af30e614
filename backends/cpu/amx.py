"""Intel's matrix registers: their instructions, their shape, and the permission to use them."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys

from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.ir.matrices import REGISTERS, ROW_BYTES, SIDE
from loopcast.codegen.ir.nodes import Matrices, Program
from loopcast.codegen.targets import CpuTarget

DOT_INSTRUCTIONS = {"dot_i8": "tdpbssd", "dot_bf16": "tdpbf16ps"}
# What `ldtilecfg` reads, in 64-bit words: the first palette, with every register at its largest.
CONFIGURATION: tuple[int, ...] = struct.unpack(
    "<8Q", struct.pack("<B15x8H16x8B8x", 1, *[ROW_BYTES] * REGISTERS, *[SIDE] * REGISTERS)
)
# Linux's `arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)`. It lasts for the whole process.
PERMISSION_CALL = (158, 0x1023, 18)


def require_for(program: Program, target: CpuTarget) -> None:
    """Refuse matrix ops if the target has none. IR text may have been scheduled for another."""
    if not target.has_matrices and any(isinstance(op, Matrices) for op in program.body.walk()):
        raise InvalidValueError(f"{target.name} has no matrix registers; use the target amx")


@functools.cache
def is_usable() -> bool:
    """Whether Linux grants AMX. An old one does not, nor one whose signal stack is too small."""
    if sys.platform != "linux":
        return False
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
            flags = next((line for line in lines if line.startswith("flags")), "").split()
    except OSError:
        return False
    if not {"amx_tile", "amx_int8", "amx_bf16"}.issubset(flags):
        return False
    return not ctypes.CDLL(None).syscall(*map(ctypes.c_long, PERMISSION_CALL))
