"""Grids whose points need scratch memory."""

from loopcast.codegen.index import Index, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter


def limit_grid(program: ir.Program, most_workers: int) -> ir.Program:
    """Have each program take several points in turn, so that they share one slice of scratch.

    Needs: flat grids. Guarantees: one with a `worker` has at most `most_workers` points.

        par pid in range(0, n) { worker w; ... }    ->    par first in range(0, min(n, most)) {
                                                            for pid in range(first, n, most) {
                                                              worker w; ...; barrier } }
    """

    def limit(r: Rewriter, op: ir.Par) -> Results:
        b, [span] = r.builder, op.ranges
        if span.stop.bounds[1] <= most_workers:
            return None
        programs = new_range("first", 0, minimum(r.index(span.stop), most_workers))
        points = span._replace(start=Index.of(programs.variable), step=Index.of(most_workers))
        body = ir.Block((*op.body.ops, ir.Barrier(position=op.position)))
        b.par([programs], lambda: r.copy_in_order([points], body))
        return ()

    return OpRewriter(ir.Par, limit).run(program, only=lambda op: isinstance(op, ir.Worker))
