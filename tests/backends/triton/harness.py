"""Takes IR text through the Triton back end, beside the reference interpreter."""

import functools

import numpy as np
import pytest

from loopcast.backends.reference.interpreter import interpret
from loopcast.backends.triton import TritonInterpreterBackend, compile_for
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.options import MathMode
from loopcast.codegen.pipeline import run_passes
from support.values import assert_same_bits


class Lowered:
    def __init__(self, program, math=MathMode.EXACT):
        self.backend = TritonInterpreterBackend(math)
        self.logical = parse(program) if isinstance(program, str) else program
        self.program = run_passes(self.logical, self.backend.passes)
        self.source = self.backend.source(self.program)

    @functools.cached_property
    def executable(self):
        return self.backend.build(self.program, self.source, cache=None)

    def workspace(self, arguments):
        """The arguments that follow the program's own."""
        if self.program.workspace is None:
            return []
        given = dict(zip(self.program.params, arguments, strict=True))
        return [np.full(self.program.workspace.count.evaluate(given.get), 0xFF, np.uint8)]

    def run(self, *arguments):
        return self.executable([*arguments, *self.workspace(arguments)])

    def both(self, *arguments):
        """For each written buffer: what Triton leaves in it, and what the reference does."""
        written = [
            isinstance(p, ir.Buffer) and p.role is not ir.Role.IN for p in self.logical.params
        ]
        copies = [a.copy() if w else a for a, w in zip(arguments, written, strict=True)]
        assert self.run(*arguments) == interpret(self.logical, copies)
        return [(a, b) for a, b, w in zip(arguments, copies, written, strict=True) if w]

    def check(self, *arguments):
        for actual, expected in self.both(*arguments):
            assert_same_bits(actual, expected)

    def compile(self, **options):
        kernels = compile_for(self.program, self.source, self.backend.target, **options)
        assert len(kernels) == len(self.program.kernels) > 0
        for kernel in kernels.values():
            assert kernel.asm["cubin"].startswith(b"\x7fELF")
            # The compiler does not check this; the driver does, at load time.
            assert kernel.metadata.shared <= self.backend.target.shared_bytes
        return list(kernels.values())

    def ptx(self, **options):
        return "\n".join(kernel.asm["ptx"] for kernel in self.compile(**options))


def program(parameters, body):
    return f"loopcast 1 logical\nprogram main({parameters}) {{\n{body}\n}}\n"


def kernel(parameters, body):
    return program(parameters, f"kernel main {{\n{body}\n}}")


def sampled(cases, default):
    """Parameters of a test, of which those outside `default` run only in the exhaustive suite."""
    return [
        pytest.param(case, id=str(case), marks=() if case in default else pytest.mark.exhaustive)
        for case in cases
    ]
