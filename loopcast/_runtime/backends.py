"""The back ends, by the names that users give them."""

from __future__ import annotations

import importlib

from loopcast.backends.arrays import NUMPY, ArrayKind, GpuKind
from loopcast.backends.protocol import Backend
from loopcast.codegen.options import MathMode

# Each is imported on first use.
_CLASSES = {
    "cpp": "cpp.CppBackend",
    "llvm": "llvm.LlvmBackend",
    "triton": "triton.TritonBackend",
    "triton-interpret": "triton.TritonInterpreterBackend",
    "reference": "reference.ReferenceBackend",
}
BACKEND_NAMES = ("auto", *_CLASSES)
GPU_BACKEND_NAMES = ("auto", "triton")


def host_backend() -> str:
    """What "auto" means for arrays on the host."""
    from loopcast.backends.cpp import toolchain

    return "cpp" if toolchain.has_compiler() else "llvm"


def load_backend(name: str) -> None:
    """Import ahead of time what a first call on the host would otherwise wait for."""
    if (name := host_backend() if name == "auto" else name) in ("cpp", "llvm"):
        importlib.import_module(f"loopcast.backends.{name}" + ".engine" * (name == "llvm"))


def make_backend(name: str, math: MathMode, arrays: ArrayKind = NUMPY) -> Backend:
    if isinstance(arrays, GpuKind) and name in GPU_BACKEND_NAMES:
        from loopcast.backends.triton import TritonBackend, device

        return TritonBackend(math, target=device.target_of(arrays))
    package, _, kind = _CLASSES[host_backend() if name == "auto" else name].partition(".")
    backend: Backend = getattr(importlib.import_module(f"loopcast.backends.{package}"), kind)(math)
    return backend
