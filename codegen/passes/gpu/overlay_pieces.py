"""Concatenations of equal pieces."""

from __future__ import annotations

import dataclasses

from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import combined_axes, flip_along, has_separate_stores
from loopcast.codegen.ir.nodes import Axis
from loopcast.codegen.ir.rewriter import Rewriter, map_kernels
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code

_MOST_PIECES = 4


def overlay_pieces(program: ir.Program) -> ir.Program:
    """Let each lane compute its element of every piece, so that the pieces share their loads.

    Needs: a unified program with flat addresses. Guarantees: the same bits. An axis that
    conditions cut into a few equal pieces becomes as long as one, and the conditions go.

        axis j = 2 * n                                  axis j = n; a = load x[j]
        store y[j] = select(j < n, x[j], -x[j - n])  -> store y[j] = a; store y[n + j] = neg(a)
    """
    return map_kernels(program, _overlay)


def _overlay(kernel: ir.Kernel) -> ir.Kernel:
    ops = kernel.body.ops
    for axis in (op.axis for op in ops if isinstance(op, ir.DefineAxis)):
        is_combined = any(axis in combined_axes(op) for op in ops)
        # The pieces come one after another, which only a kernel that meets its stores could tell.
        can_cut = not is_combined and has_separate_stores(kernel, axis)
        if can_cut and (count := _piece_count(kernel, axis)):
            return _unroll(kernel, axis, count)
    return kernel


def _piece_count(kernel: ir.Kernel, axis: Axis) -> int | None:
    cuts = {flip[0] for op in kernel.body.ops if (flip := flip_along(op, axis))}
    count = len(cuts) + 1
    is_even = cuts == {axis.extent // count * number for number in range(1, count)}
    return count if is_even and 1 < count <= _MOST_PIECES and axis.extent % count == 0 else None


def _unroll(kernel: ir.Kernel, axis: Axis, count: int) -> ir.Kernel:
    copier, length = Rewriter(), axis.extent // count

    def body() -> None:
        for op in kernel.body.ops:
            if isinstance(op, ir.DefineAxis) and op.axis is axis:
                piece = copier.builder.axis(axis.name, length)
            elif isinstance(op, ir.DefineAxis):
                copier.visit(op)
        for number in range(count):
            copier.bind_axis(axis, piece, Index.of(piece) + number * length)
            for op in kernel.body.ops:
                if not isinstance(op, ir.DefineAxis):
                    copier.visit(op)

    return without_dead_code(dataclasses.replace(kernel, body=copier.builder.block(body)))
