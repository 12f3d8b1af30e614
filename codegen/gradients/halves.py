"""Cuts a serial kernel's derivative in two, so that its first half can take the kernel's place.

That half fills the tapes, and the kernel then need not run a second time.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

from loopcast.codegen import dtypes
from loopcast.codegen.index import Index, symbols_of
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.nodes import Buffer, Value
from loopcast.codegen.ir.rewriter import map_ops
from loopcast.codegen.passes.common.remove_dead_code import computing_only, without_dead_code


class Halves(NamedTuple):
    forward: ir.Kernel
    backward: ir.Kernel
    # The memory that the first leaves for the second.
    kept: list[Buffer]

    @property
    def uses(self) -> frozenset[ir.Entity]:
        return self.forward.uses | self.backward.uses | symbols_of(x.count for x in self.kept)


def cut_in_halves(
    kernel: ir.Kernel, turn: int, wanted: Collection[Buffer], tapes: Collection[Buffer]
) -> Halves | None:
    """Cut before the op of this number. None if only the running kernel can size what is kept."""
    first, second = kernel.body.ops[:turn], ir.Block(kernel.body.ops[turn:])
    backward = computing_only(dataclasses.replace(kernel, body=second), wanted)
    needed, kept = set(backward.uses), list[Buffer]()
    prologue: list[ir.Op] = []
    spills: list[ir.Op] = []
    for op in reversed(first):
        for entity in (entity for entity in op.defines if entity in needed):
            if isinstance(op, ir.Const | ir.DefineAxis | ir.IndexValue):
                prologue.insert(0, op)
                needed |= op.uses
            elif isinstance(entity, Value):
                at = tuple(map(Index.of, axes := ir.in_order(entity.axes)))
                dtype, shape = dtypes.strong(entity.dtype), (axis.extent for axis in axes)
                kept.append(Buffer.dense(entity.name, dtype, shape))
                spills.append(ir.Store(kept[-1], at, entity, position=op.position))
                load = ir.Load(Value(dtype, entity.axes), kept[-1], at, position=op.position)
                prologue[:0] = load, ir.Cast(entity, "cast", load.result, position=op.position)
                needed |= entity.axes
            elif isinstance(entity, Buffer):
                kept.append(entity)
    if not symbols_of(buffer.count for buffer in kept) <= kernel.uses:
        return None
    unread = set(tapes).difference(kept)
    body = map_ops(
        ir.Block((*first, *spills)), ir.Store, lambda op: [op] * (op.buffer not in unread)
    )
    body = map_ops(body, ir.Alloc, lambda op: [op] * (op.buffer not in kept))
    forward = without_dead_code(dataclasses.replace(kernel, body=body))
    whole = dataclasses.replace(backward, body=ir.Block((*prologue, *backward.body.ops)))
    return Halves(forward, whole, kept)
