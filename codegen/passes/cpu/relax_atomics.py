"""Atomics on one thread."""

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels


def relax_atomics(program: ir.Program) -> ir.Program:
    """Run in order a grid that is never threaded, and update its scalars plainly.

    Needs: a unified program. Guarantees: the results of running its points in order.

        kernel threaded -1 { par i {            for i { old = load n[0]
          old = atomic add(one) on n[0] } }  ->         store n[0] = add(old, one) }
    """

    def relax(kernel: ir.Kernel) -> ir.Kernel:
        if kernel.threaded is None or kernel.threaded.bounds[1] >= 0:
            return kernel
        return _Relaxer().run_on(kernel)

    return map_kernels(program, relax)


class _Relaxer(Rewriter):
    def rewrite(self, op: ir.Op) -> Results:
        if isinstance(op, ir.Par):
            self.copy_in_order(op.ranges, op.body)
            return None
        if isinstance(op, ir.Store) and op.combine not in (None, "any") and not op.axes:
            return self.update_plainly(op)
        return super().rewrite(op)
