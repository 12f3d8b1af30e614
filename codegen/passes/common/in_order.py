"""From a grid to serial loops."""

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import has_own_lanes, is_update
from loopcast.codegen.ir.rewriter import Results, Rewriter


def in_order(kernel: ir.Kernel) -> ir.Kernel:
    """Run the points of a `par` one after another.

    Guarantees: no `par` is left, and an update is atomic only if its own lanes may meet.

        par i { store c[k] add= w }    ->    for i { store c[k] = add(load c[k], w) }
    """
    return _InOrder().run_on(kernel)


class _InOrder(Rewriter):
    def rewrite(self, op: ir.Op) -> Results:
        if isinstance(op, ir.Par):
            self.copy_in_order(op.ranges, op.body)
        elif isinstance(op, ir.Store) and is_update(op) and has_own_lanes(op):
            return self.update_plainly(op)
        else:
            return super().rewrite(op)
        return None
