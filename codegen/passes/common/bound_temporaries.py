"""Temporaries whose size changes as the program runs."""

from __future__ import annotations

from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.index import Symbol, maximum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.extremes import Extremes
from loopcast.codegen.ir.rewriter import Results, Rewriter


def bound_temporaries(program: ir.Program) -> ir.Program:
    """Give each temporary the largest size that it can need.

    Needs: flat addresses. Guarantees: every temporary's size depends on the program's sizes alone.

        for i in range(0, n) { temp row: f32[i + 1] }    ->    for i ... { temp row: f32[n] }
    """
    sizes = {p for p in program.all_params if not isinstance(p, ir.Value | ir.Buffer)}
    counts = (op.buffer.count for op in program.body.walk() if isinstance(op, ir.Alloc))
    if all(count.symbols <= sizes for count in counts):
        return program
    loops = {span.variable: span for op in program.body.walk() for span in op.loop_ranges}
    return _Bounder(loops, sizes).run(program)


class _Bounder(Rewriter):
    def __init__(self, loops: dict[Symbol, ir.Range], sizes: set[Symbol]) -> None:
        super().__init__()
        self.extremes = Extremes(loops, sizes.__contains__)

    def rewrite(self, op: ir.Op) -> Results:
        if not isinstance(op, ir.Alloc):
            return super().rewrite(op)
        old = op.buffer
        if (largest := self.extremes.highest(old.count)) is None:
            cause = "the size of this array has no bound that is known before the call"
            raise UnsupportedError(f"{cause}; make a large enough one, and slice it", op.position)
        self.buffers[old] = self.builder.alloc(old.name, old.dtype, [maximum(largest, 0)])
        return None
