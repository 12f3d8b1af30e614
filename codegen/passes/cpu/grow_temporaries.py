"""Temporaries whose size has no bound before the call."""

from __future__ import annotations

import dataclasses

from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import NO_MEMORY, OutOfMemoryError, Position
from loopcast.codegen.index import ONE, ZERO, maximum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import nested, plain_sizes
from loopcast.codegen.ir.rewriter import Results, Rewriter


def grow_temporaries(program: ir.Program) -> ir.Program:
    """Put each temporary whose size depends on values in a pool, which grows where it is made.

    Needs: flat addresses, and every other temporary on the host. Guarantees: the size of each
    temporary that is left depends on the program's sizes alone. A kernel that grows a pool runs
    on one thread. If memory runs out, the program stops with a MemoryError.

        temp t: f32[count]    ->    has_room = grow t to count; if has_room {} else { check ... }
    """
    sizes, ops = plain_sizes(program), program.body.walk()
    unbounded = [op for op in ops if isinstance(op, ir.Alloc) and op.buffer.count.symbols - sizes]
    if not unbounded:
        return program
    grower = _Grower(unbounded)
    return dataclasses.replace(grower.run(program), pools=tuple(grower.pools.values()))


class _Grower(Rewriter):
    def __init__(self, unbounded: list[ir.Alloc]) -> None:
        super().__init__()
        self.pools = {
            op: ir.Buffer.pointer(op.buffer.name, op.buffer.dtype, ir.Role.POOL) for op in unbounded
        }
        # Where the kernel in progress says that memory has run out.
        self.is_short: ir.Buffer | None = None

    def stop(self, position: Position | None) -> None:
        self.builder.emit(
            ir.CheckIndex(ZERO, ZERO, None, NO_MEMORY, OutOfMemoryError, position=position)
        )

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        if isinstance(op, ir.Alloc) and op in self.pools:
            self.buffers[op.buffer] = self.pools[op]
            has_room = b.grow(self.pools[op], maximum(self.index(op.buffer.count), 1))
            b.branch(has_room, lambda: None, lambda: self.give_up(op.position))
        elif isinstance(op, ir.Kernel) and not self.pools.keys().isdisjoint(nested(op)):
            self.is_short = is_short = b.alloc("is_short", BOOL, [ONE])
            b.kernel("clear_faults", lambda: b.store(is_short, [ZERO], b.const(False, BOOL)))
            super().rewrite(dataclasses.replace(op, threaded=None))
            self.is_short = None
            b.branch(b.load(is_short, [ZERO]), lambda: self.stop(op.position), lambda: None)
        else:
            return super().rewrite(op)
        return None

    def give_up(self, position: Position | None) -> None:
        b = self.builder
        if self.is_short is None:
            self.stop(position)
        else:
            b.store(self.is_short, [ZERO], b.const(True, BOOL), combine="any")
            b.leave()
