"""Persistent programs."""

from loopcast.codegen.index import Index, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter
from loopcast.codegen.passes.gpu.blocking.tiles import streamed_product
from loopcast.codegen.targets import GpuTarget

# `size_launches` leaves room for so many programs of a product on a processor.
_RESIDENT = 2


def limit_grid(program: ir.Program, target: GpuTarget, most_workers: int) -> ir.Program:
    """Have each program take several points in turn, with one slice of scratch or one descriptor.

    Needs: flat grids. Guarantees: one with a `worker` has at most `most_workers` points. Where the
    target has tensor descriptors, a deep product has no more than the device holds at once.

        par pid in range(0, n) { worker w; ... }    ->    par first in range(0, min(n, most)) {
                                                            for pid in range(first, n, most) {
                                                              worker w; ...; barrier } }
    """

    def limit(r: Rewriter, op: ir.Par) -> Results:
        b, [span] = r.builder, op.ranges
        if any(isinstance(inner, ir.Worker) for inner in op.body.walk()):
            most, body = most_workers, ir.Block((*op.body.ops, ir.Barrier(position=op.position)))
        elif target.has_descriptors and _is_even_product(op):
            most, body = _RESIDENT * target.processors, op.body
        else:
            return None
        if span.stop.bounds[1] <= most:
            return None
        programs = new_range("first", 0, minimum(r.index(span.stop), most))
        points = span._replace(start=Index.of(programs.variable), step=Index.of(most))
        b.par([programs], lambda: r.copy_in_order([points], body))
        return ()

    limiter = OpRewriter(ir.Par, limit)
    return limiter.run(program, only=lambda op: isinstance(op, ir.Worker | ir.Contract))


def _is_even_product(par: ir.Par) -> bool:
    """Whether it is one streamed product, whose tiles all cost the same."""
    match [op for op in par.body.walk() if isinstance(op, ir.For | ir.While)]:
        case [ir.For() as loop] if streamed_product(loop):
            return loop.range.trips.symbols <= par.uses
    return False
