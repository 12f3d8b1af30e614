"""The reference back end: runs the IR of any stage with NumPy."""

from __future__ import annotations

import functools

from loopcast.backends.protocol import BuildCache, Executable
from loopcast.backends.reference.interpreter import interpret
from loopcast.codegen.ir.nodes import Program, Stage
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.ir.verifier import verify
from loopcast.codegen.options import MathMode
from loopcast.codegen.passes.common.simplify import simplify
from loopcast.codegen.passes.common.unify_dtypes import unify_dtypes
from loopcast.codegen.pipeline import step


class ReferenceBackend:
    """Gives the exact results in either math mode. Its source is the IR text."""

    suffix = ".lcir"

    def __init__(self, math: MathMode = MathMode.EXACT) -> None:
        self.passes = [step(unify_dtypes), step(simplify)]

    def source(self, program: Program) -> str:
        verify(program, max(program.stage, Stage.UNIFIED))
        return print_program(program)

    def build(self, program: Program, source: str, cache: BuildCache) -> Executable:
        return functools.partial(interpret, program)
