"""Ordering of memory within a GPU program."""

from __future__ import annotations

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels


def insert_barriers(program: ir.Program) -> ir.Program:
    """Fence the stores that the same kernel reads back: another thread may hold that lane then.

    Needs: a blocked program. Guarantees: a barrier before and after each such store.
    """

    def fence(kernel: ir.Kernel) -> ir.Kernel:
        stored: set[ir.Buffer] = set()
        read_back = set()
        for op in accesses(kernel):
            if isinstance(op, ir.Store):
                stored.add(op.buffer)
            elif op.buffer in stored:
                read_back.add(op.buffer)
        return _Fencer(read_back).run_on(kernel) if read_back else kernel

    return map_kernels(program, fence)


class _Fencer(Rewriter):
    def __init__(self, buffers: set[ir.Buffer]) -> None:
        super().__init__()
        self.fenced = buffers

    def rewrite(self, op: ir.Op) -> Results:
        if not (isinstance(op, ir.Store) and op.buffer in self.fenced):
            return super().rewrite(op)
        self.builder.emit(ir.Barrier(position=op.position))
        super().rewrite(op)
        self.builder.emit(ir.Barrier(position=op.position))
        return None
