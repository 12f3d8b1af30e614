"""The back ends, by the names that users give them."""

from __future__ import annotations

import importlib

from loopcast.backends.arrays import NUMPY, ArrayKind, GpuKind
from loopcast.backends.protocol import Backend
from loopcast.codegen.options import MathMode

# Each is imported on first use.
_CLASSES = {
    "cpp": "cpp.CppBackend",
    "triton": "triton.TritonBackend",
    "triton-interpret": "triton.TritonInterpreterBackend",
    "reference": "reference.ReferenceBackend",
}
BACKEND_NAMES = ("auto", *_CLASSES)
GPU_BACKEND_NAMES = ("auto", "triton")


def make_backend(name: str, math: MathMode, arrays: ArrayKind = NUMPY) -> Backend:
    if isinstance(arrays, GpuKind) and name in GPU_BACKEND_NAMES:
        from loopcast.backends.triton import TritonBackend, device

        return TritonBackend(math, target=device.target_of(arrays))
    package, _, kind = _CLASSES["cpp" if name == "auto" else name].partition(".")
    backend: Backend = getattr(importlib.import_module(f"loopcast.backends.{package}"), kind)(math)
    return backend
