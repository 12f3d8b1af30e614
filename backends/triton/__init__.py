"""The Triton back ends. docs/triton.md is their manual.

Triton is imported only to build or compile: the passes and the source do not need it.
"""

from __future__ import annotations

import ctypes

from loopcast.backends.protocol import BuildCache, Executable
from loopcast.backends.triton.compiler import compile_for
from loopcast.backends.triton.interpreter import InterpretedProgram
from loopcast.backends.triton.pipeline import gpu_passes
from loopcast.backends.triton.printer import print_module
from loopcast.codegen.errors import BackendError
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.options import MathMode

__all__ = ["TritonBackend", "TritonInterpreterBackend", "compile_for"]


class TritonBackend:
    """Prints Triton for an NVIDIA GPU. It does not launch on one: the source's launcher does."""

    def __init__(self, math: MathMode = MathMode.EXACT) -> None:
        self.math = math
        self.passes = gpu_passes(math)

    def source(self, program: Program) -> str:
        return print_module(program, self.math)

    def build(self, program: Program, source: str, cache: BuildCache) -> Executable:
        problem = "loopcast does not launch on a GPU" if _has_gpu() else "no NVIDIA GPU was found"
        raise BackendError(
            f'backend="triton" cannot run here: {problem}. Use backend="triton-interpret" to run '
            'the same source on host arrays, or lower(..., backend="triton").source to get it '
            "as a module for CUDA tensors"
        )


class TritonInterpreterBackend(TritonBackend):
    """Runs the same source on NumPy arrays, in Triton's interpreter."""

    def build(self, program: Program, source: str, cache: BuildCache) -> Executable:
        return InterpretedProgram(program, source)


def _has_gpu() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    # The driver refuses to start when it sees no device.
    return bool(driver.cuInit(0) == 0)
