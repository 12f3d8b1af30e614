"""The processor of this machine."""

from __future__ import annotations

import os
import platform

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from loopcast.codegen.errors import BackendError, InvalidValueError
from loopcast.codegen.targets import CPU_TARGETS, CpuTarget

# As NumPy names them. It asks the operating system too, which has to save the wider registers.
_AVX512 = ("AVX512F", "AVX512CD", "AVX512VL", "AVX512BW", "AVX512DQ")
_FEATURES = {
    "avx512_bf16": (*_AVX512, "AVX512VNNI", "AVX512BF16"),
    "avx512_vnni": (*_AVX512, "AVX512VNNI"),
    "avx512": _AVX512,
    "avx2": ("AVX2", "FMA3", "F16C"),
    "baseline": ("SSE2",),
    "neon": ("ASIMD",),
}


def runnable_targets() -> list[CpuTarget]:
    """The targets whose code this processor runs, the fastest first."""
    present = _multiarray_umath.__cpu_features__
    return [CPU_TARGETS[n] for n, needed in _FEATURES.items() if all(map(present.get, needed))]


def default_target() -> CpuTarget:
    if name := os.environ.get("LOOPCAST_CPU"):
        if name not in CPU_TARGETS:
            raise InvalidValueError(
                f"LOOPCAST_CPU is {name!r}; use one of {', '.join(CPU_TARGETS)}"
            )
        return CPU_TARGETS[name]
    if not (targets := runnable_targets()):
        raise BackendError(f"there is no target for this processor ({platform.machine()})")
    return targets[0]


def require_runnable(target: CpuTarget) -> None:
    if target not in runnable_targets():
        raise BackendError(f"this processor cannot run {target.name} code")
