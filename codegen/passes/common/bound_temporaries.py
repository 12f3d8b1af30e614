"""Temporaries whose size changes as the program runs."""

from __future__ import annotations

from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.index import maximum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import plain_sizes
from loopcast.codegen.ir.extremes import Extremes
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter

NO_BOUND = (
    "the size of this array has no bound that is known before the call, which this back end "
    "needs; make a large enough one, and slice it"
)


def bound_temporaries(program: ir.Program, may_grow: bool = False) -> ir.Program:
    """Give each temporary the largest size that it can need.

    Needs: flat addresses. Guarantees: every temporary's size depends on the program's sizes alone.
    One that has no such bound is refused, or if it `may_grow` is left to `grow_temporaries`.

        for i in range(0, n) { temp row: f32[i + 1] }    ->    for i ... { temp row: f32[n] }
    """
    sizes = plain_sizes(program)
    counts = (op.buffer.count for op in program.body.walk() if isinstance(op, ir.Alloc))
    if all(count.symbols <= sizes for count in counts):
        return program
    loops = {span.variable: span for op in program.body.walk() for span in op.loop_ranges}
    extremes = Extremes(loops, sizes.__contains__)

    def bound(r: Rewriter, op: ir.Alloc) -> Results:
        old = op.buffer
        if (largest := extremes.highest(old.count)) is None:
            if may_grow:
                return None
            raise UnsupportedError(NO_BOUND, op.position)
        r.buffers[old] = r.builder.alloc(old.name, old.dtype, [maximum(largest, 0)])
        return ()

    return OpRewriter(ir.Alloc, bound).run(program)
