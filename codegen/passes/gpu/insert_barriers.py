"""Ordering of memory within a GPU program."""

from __future__ import annotations

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import address, ordered_accesses
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels


def insert_barriers(program: ir.Program) -> ir.Program:
    """Fence each store off from the other accesses to its buffer: other threads may make those.

    Needs: a blocked program. Guarantees: a barrier stands between a store and every other load or
    store of the same buffer, in this trip of a loop or in another. Trips of one store are fenced
    too, unless they are atomic or tiles of one axis.

        a = load y[j + 1]; store y[j] = a    ->    a = load y[j + 1]; barrier; store y[j] = a
    """

    def fence(kernel: ir.Kernel) -> ir.Kernel:
        fencer = _Fencer(kernel)
        return fencer.run_on(kernel) if fencer.before or fencer.after else kernel

    return map_kernels(program, fence)


class _Fencer(Rewriter):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__()
        self.before: set[ir.Op] = set()
        self.after: set[ir.Op] = set()
        for scope in (kernel, *kernel.body.walk()):
            if isinstance(scope, ir.Kernel | ir.For | ir.While):
                self.survey(scope)

    def survey(self, scope: ir.Op) -> None:
        ops, repeats = ordered_accesses(scope), not isinstance(scope, ir.Kernel)
        for store in (op for op in ops if isinstance(op, ir.Store)):
            sharing = [op for op in ops if op.buffer is store.buffer]
            needs_no_order = len(sharing) == 1 and (store.combine or follows_tile(store, scope))
            if store is not sharing[0] or (repeats and not needs_no_order):
                self.before.add(store)
            # A later store has a barrier of its own before it.
            later = sharing if repeats else sharing[sharing.index(store) :]
            if any(isinstance(op, ir.Load) for op in later):
                self.after.add(store)

    def rewrite(self, op: ir.Op) -> Results:
        if op in self.before:
            self.builder.emit(ir.Barrier(position=op.position))
        results = super().rewrite(op)
        if op in self.after:
            self.builder.emit(ir.Barrier(position=op.position))
        return results


def follows_tile(store: ir.Store, loop: ir.Op) -> bool:
    """Whether its trips are the lanes of one wider store."""
    if not isinstance(loop, ir.For) or loop.range.axis is None:
        return False
    offset, computed = address(store), {value for op in loop.body.walk() for value in op.values}
    stride = offset.stride(loop.range.variable)
    moves = stride not in (None, 0) and stride == offset.stride(loop.range.axis)
    return moves and computed.isdisjoint(offset.symbols)
