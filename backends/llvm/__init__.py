"""The LLVM back end: the C++ back end's vector program, built in this process.

llvmlite is imported only to build: the passes and the source do not need it.
"""

from __future__ import annotations

from loopcast.backends.cpu import amx, processor, signals
from loopcast.backends.cpu.backend import CpuBackend
from loopcast.backends.cpu.entry import ENTRY_POINT, Entry
from loopcast.backends.llvm.lines import with_debug_info
from loopcast.backends.llvm.printer import print_llvm
from loopcast.backends.protocol import BuildCache, Executable
from loopcast.codegen.ir.nodes import Program, Stage
from loopcast.codegen.ir.verifier import verify


class LlvmBackend(CpuBackend):
    suffix = ".ll"

    def source(self, program: Program) -> str:
        verify(program, Stage.VECTOR)
        amx.require_for(program, self.target)
        return print_llvm(program, self.target)

    def assembly(self, program: Program, source: str) -> str:
        from loopcast.backends.llvm import engine

        return engine.assembly(source, self.target)

    def build(self, program: Program, source: str, cache: BuildCache) -> Executable:
        from loopcast.backends.llvm import engine

        processor.require_runnable(self.target)
        if any(kernel.threaded is not None for kernel in program.kernels):
            engine.link_pool()
        loaded = engine.load(with_debug_info(program, source), self.target, cache)
        if variable := loaded.get_global_value_address(signals.VARIABLE):
            signals.connect(variable)
        return Entry(program, loaded.get_function_address(ENTRY_POINT), loaded)
