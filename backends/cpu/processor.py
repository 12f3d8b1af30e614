"""The processor of this machine."""

from __future__ import annotations

import contextlib
import os
import platform
import re
from pathlib import Path

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from loopcast.backends.cpu import amx
from loopcast.codegen.errors import BackendError, InvalidValueError
from loopcast.codegen.targets import CPU_TARGETS, CpuTarget

# As NumPy names them. It asks the operating system too, which has to save the wider registers.
_AVX512 = ("AVX512F", "AVX512CD", "AVX512VL", "AVX512BW", "AVX512DQ")
_BF16 = (*_AVX512, "AVX512VNNI", "AVX512BF16")
_FEATURES = {
    "amx": _BF16,
    "avx512_bf16": _BF16,
    "avx512_vnni": (*_AVX512, "AVX512VNNI"),
    "avx512": _AVX512,
    "avx2": ("AVX2", "FMA3", "F16C"),
    "baseline": ("SSE2",),
    "neon": ("ASIMD",),
}


def _runs(target: CpuTarget) -> bool:
    has_features = all(map(_multiarray_umath.__cpu_features__.get, _FEATURES[target.name]))
    return has_features and (not target.has_matrices or amx.is_usable())


def runnable_targets() -> list[CpuTarget]:
    """The targets whose code this processor runs, the fastest first."""
    return [CPU_TARGETS[name] for name in _FEATURES if _runs(CPU_TARGETS[name])]


def plainest_target() -> CpuTarget:
    return next(CPU_TARGETS[name] for name in reversed(_FEATURES) if _runs(CPU_TARGETS[name]))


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


def model() -> str:
    """Text that tells this processor from others that run the same target."""
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text("utf-8", "replace").partition("\n\n")[0]
        return " ".join(re.findall(r"^(?:model|cpu family|CPU part).*", first, re.MULTILINE))
    return platform.processor()


def require_runnable(target: CpuTarget) -> None:
    if not _runs(target):
        raise BackendError(f"this processor cannot run {target.name} code")
