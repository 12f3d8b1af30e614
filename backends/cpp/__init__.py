"""The C++ back end: OpenMP threads and explicit vectors, built by the machine's compiler."""

from __future__ import annotations

from pathlib import Path

from loopcast.backends.cpp import toolchain
from loopcast.backends.cpp.library import load
from loopcast.backends.cpp.lines import line_flags, with_line_directives
from loopcast.backends.cpp.parts import part_flags
from loopcast.backends.cpp.printer import print_cpp
from loopcast.backends.cpu import amx, processor
from loopcast.backends.cpu.backend import CpuBackend
from loopcast.backends.protocol import BuildCache, Executable
from loopcast.codegen.errors import BackendError
from loopcast.codegen.ir.nodes import Program, Stage
from loopcast.codegen.ir.verifier import verify


class CppBackend(CpuBackend):
    suffix = ".cpp"

    def source(self, program: Program) -> str:
        verify(program, Stage.VECTOR)
        amx.require_for(program, self.target)
        return print_cpp(program, self.target, toolchain.flags(self.target))

    def assembly(self, program: Program, source: str) -> str:
        return toolchain.assembly(toolchain.find_compiler(), self.target, source)

    def build(self, program: Program, source: str, cache: BuildCache) -> Executable:
        processor.require_runnable(self.target)
        compiler, source = toolchain.find_compiler(), with_line_directives(program, source)

        def write(path: Path) -> None:
            path.write_text(source, encoding="utf-8")

        def build(path: Path) -> None:
            file = cache.file([source], ".cpp", write)
            parts = part_flags(program)
            toolchain.build_library(compiler, self.target, file, path, parts, line_flags(file))

        # The source names the target and the flags.
        path = cache.file([source, toolchain.identity(compiler)], ".so", build)
        try:
            return load(program, path)
        except (OSError, AttributeError) as error:
            path.unlink(missing_ok=True)
            cause = f"what the C++ compiler {compiler[0]} built cannot be loaded: {error}"
            raise BackendError(cause) from None
