"""Loops that may never end."""

from __future__ import annotations

import dataclasses

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import map_kernels


def keep_loops(program: ir.Program) -> ir.Program:
    """Give each `while` an effect, since Triton deletes one that has none and feeds nothing.

    Needs: a blocked program. Guarantees: every `while` in a kernel stores, or holds a barrier.

        while carry(go, n) { ... }    ->    while carry(go, n) { barrier; ... }
    """
    return map_kernels(program, lambda kernel: ir.with_blocks(kernel, _keep_within))


def _keep_within(block: ir.Block) -> ir.Block:
    ops = (ir.with_blocks(op, _keep_within) for op in block.ops)
    return dataclasses.replace(block, ops=tuple(map(_kept, ops)))


def _kept(op: ir.Op) -> ir.Op:
    if not isinstance(op, ir.While):
        return op
    if any(isinstance(inner, ir.Store | ir.Barrier) for inner in op.body.walk()):
        return op
    ops = (ir.Barrier(position=op.position), *op.body.ops)
    return dataclasses.replace(op, body=dataclasses.replace(op.body, ops=ops))
