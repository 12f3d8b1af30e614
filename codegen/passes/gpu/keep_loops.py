"""Loops that may never end."""

from __future__ import annotations

import dataclasses

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import map_kernels, map_ops


def keep_loops(program: ir.Program) -> ir.Program:
    """Give each `while` an effect, since Triton deletes one that has none and feeds nothing.

    Needs: a blocked program. Guarantees: every `while` in a kernel stores, or holds a barrier.

        while carry(go, n) { ... }    ->    while carry(go, n) { barrier; ... }
    """
    return map_kernels(program, lambda kernel: ir.with_blocks(kernel, _keep_within))


def _keep_within(block: ir.Block) -> ir.Block:
    return map_ops(block, ir.While, _keep)


def _keep(loop: ir.While) -> ir.While:
    body = _keep_within(loop.body)
    if not any(isinstance(op, ir.Store | ir.Barrier) for op in body.walk()):
        body = dataclasses.replace(body, ops=(ir.Barrier(position=loop.position), *body.ops))
    return dataclasses.replace(loop, body=body)
