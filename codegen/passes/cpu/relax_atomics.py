"""Atomics on one thread."""

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, has_own_lanes, is_update
from loopcast.codegen.ir.dependence import Dependences
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter, map_kernels
from loopcast.codegen.passes.common.in_order import in_order


def relax_atomics(program: ir.Program) -> ir.Program:
    """Run in order a grid that is never threaded, and make its updates plain ones.

    Needs: a unified program. Guarantees: the results of running its points in order. In other
    kernels, a loop's updates become plain where no other point or lane can reach their elements.

        kernel threaded -1 { par i {            for i { old = load n[0]
          old = atomic add(one) on n[0] } }  ->         store n[0] = add(old, one) }
    """

    def relax(kernel: ir.Kernel) -> ir.Kernel:
        if kernel.threaded is not None and kernel.threaded.bounds[1] < 0:
            return in_order(kernel)
        if not (private := _private_updates(kernel)):
            return kernel

        def update(r: Rewriter, op: ir.Store) -> Results:
            return (r.update_plainly(op) or ()) if op in private else None

        return OpRewriter(ir.Store, update).run_on(kernel)

    return map_kernels(program, relax)


def _private_updates(kernel: ir.Kernel) -> set[ir.Store]:
    loops = (op for op in (kernel.par or kernel).body.ops if isinstance(op, ir.For))
    updates = {
        op
        for loop in loops
        for op in accesses(loop)
        if type(op) is ir.Store and is_update(op) and has_own_lanes(op)
        if all(index.symbols <= loop.uses for index in op.indices if ir.axes_of(index))
        if sum(other.buffer is op.buffer for other in accesses(kernel)) == 1
    }
    if not updates or kernel.par is None:
        return updates
    analysis = Dependences(kernel.par)
    return {op for op in updates if all(analysis.is_own(s, op, op) for s in kernel.par.ranges)}
