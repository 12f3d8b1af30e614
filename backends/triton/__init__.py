"""The Triton back ends. docs/reference/triton.md is their manual.

Triton is imported only to build or compile: the passes and the source do not need it.
"""

from __future__ import annotations

from loopcast.backends.protocol import BuildCache, Executable
from loopcast.backends.triton.compiler import assembly_of, compile_for
from loopcast.backends.triton.interpreter import InterpretedProgram
from loopcast.backends.triton.launcher import GpuProgram
from loopcast.backends.triton.pipeline import gpu_passes
from loopcast.backends.triton.printer import print_module
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.options import GpuTuning, MathMode
from loopcast.codegen.targets import GPU_TARGETS, GpuTarget

__all__ = ["TritonBackend", "TritonInterpreterBackend", "compile_for"]

_TUNINGS = {
    "default": GpuTuning(),
    "smaller": GpuTuning(blocks=0.5),
    "larger": GpuTuning(blocks=2),
    "fewer_warps": GpuTuning(warps=0.5),
    "more_warps": GpuTuning(warps=2),
    "deeper": GpuTuning(stages=1),
}


class TritonBackend:
    """Prints Triton, and launches it on the GPU that its arguments are on."""

    # The schedules that autotuning chooses among. The first is the heuristics' own.
    VARIANTS = tuple(_TUNINGS)

    suffix = ".py"

    def __init__(
        self,
        math: MathMode = MathMode.EXACT,
        variant: str = "default",
        target: GpuTarget | None = None,
    ) -> None:
        self.math, self.target = math, target or GPU_TARGETS["sm_90"]
        self.passes = gpu_passes(self.target, math, _TUNINGS[variant])

    def source(self, program: Program) -> str:
        return print_module(program, self.math, self.target)

    def assembly(self, program: Program, source: str) -> str:
        return assembly_of(program, source, self.target)

    def build(self, program: Program, source: str, cache: BuildCache) -> Executable:
        return GpuProgram(program, source)


class TritonInterpreterBackend(TritonBackend):
    """Runs the same source on NumPy arrays, in Triton's interpreter."""

    def build(self, program: Program, source: str, cache: BuildCache) -> Executable:
        return InterpretedProgram(program, source)
