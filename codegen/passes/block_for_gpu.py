"""The GPU schedule."""

from __future__ import annotations

import dataclasses
import functools
import math

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import combined_axes
from loopcast.codegen.ir.nodes import Axis
from loopcast.codegen.ir.rewriter import map_kernels
from loopcast.codegen.passes.blocking.axes import distribute, name_axes
from loopcast.codegen.passes.blocking.roll import roll
from loopcast.codegen.passes.blocking.survey import Survey, power_of_two_above

# The most elements in one value: in a kernel that combines lanes, and in one that does not.
_REDUCTION_BLOCK = 4096
_POINTWISE_BLOCK = 1024
# Tiles of a contraction: along the axes that it keeps, and along one that only it sums over.
_KEPT_TILE = 64
_SUMMED_TILE = 32
_SMALLEST_DOT = 16
# Operands pass through shared memory, where Triton keeps several copies of those in a loop.
_LOOPED_OPERAND_BYTES, _HELD_OPERAND_BYTES = 16 << 10, 32 << 10


def block_for_gpu(program: ir.Program) -> ir.Program:
    """Choose the grid of programs and the block that each one holds.

    Needs: a unified program with flat addresses. Guarantees: a blocked program whose axes are
    powers of two wide. A reduced axis that fits in a block is held whole, and others are looped.
    """
    return dataclasses.replace(map_kernels(program, _block), stage=ir.Stage.BLOCKED)


def _block(kernel: ir.Kernel) -> ir.Kernel:
    kernel = name_axes(kernel, functools.partial(_tile_width, kernel))
    survey = Survey(kernel)
    widths = _widths(survey)
    outermost = {op.axis for op in kernel.body.ops if isinstance(op, ir.DefineAxis)}
    grid = {axis.name: widths[axis] for axis in survey.parallel}
    looped = []
    for axis in survey.nesting(set(survey.axes).difference(survey.parallel)):
        low, high = axis.extent.bounds
        if low == high == widths[axis] > 1:
            continue
        if 0 < low <= high <= widths[axis] > 1 and axis in outermost and axis not in survey.tiles:
            grid[axis.name] = widths[axis]
        else:
            looped.append(axis)
    kernel = distribute(kernel, grid)
    layout = [axis.name for axis in survey.outermost_first(survey.axes)]
    for axis in looped:
        kernel = roll(kernel, axis.name, widths[axis], layout)
    return kernel


def _tile_width(kernel: ir.Kernel, tile: Axis) -> int:
    """A tile of long rows, such as those of a wide attention head, has fewer of them."""
    contractions = [op for op in kernel.body.walk() if isinstance(op, ir.Contract)]
    row_bytes = [
        _contracted_width(axis) * op.operand_dtype.size
        for op in contractions
        for operand in (op.left, op.right)
        for axis in operand.axes
        if tile in operand.axes and axis.count is not None
    ]
    is_held = kernel.par is not None and any(span.axis is tile for span in kernel.par.ranges)
    rows = (_HELD_OPERAND_BYTES if is_held else _LOOPED_OPERAND_BYTES) // max(row_bytes, default=1)
    is_kept = any(tile in op.result.axes for op in contractions)
    return max(min(rows, _KEPT_TILE if is_kept else _SUMMED_TILE), _SMALLEST_DOT)


def _contracted_width(axis: Axis) -> int:
    high = axis.extent.bounds[1]
    return max(power_of_two_above(high) if high <= 256 else _KEPT_TILE, _SMALLEST_DOT)


def _widths(survey: Survey) -> dict[Axis, int]:
    """Hand out the block from the contiguous axis outwards, so that accesses coalesce."""
    widths: dict[Axis, int] = {}
    for work in survey.work:
        if isinstance(op := work.op, ir.Contract):
            # A batch axis, which both operands have, is left to the rule below.
            for axis in (op.left.axes ^ op.right.axes) | {op.axis}:
                widths[axis] = _contracted_width(axis)
    combines = any(combined_axes(work.op) for work in survey.work)
    budget = _REDUCTION_BLOCK if combines else _POINTWISE_BLOCK
    for axis in reversed(survey.outermost_first(survey.axes)):
        if axis in widths:
            continue
        beside = [work.axes for work in survey.work if axis in work.axes]
        taken = max((math.prod(widths.get(a, 1) for a in axes) for axes in beside), default=1)
        room, high = max(budget // taken, 1), axis.extent.bounds[1]
        if axis in survey.parallel and not widths and (combines or survey.crossed_axis(axis)):
            room = 32  # enough to coalesce, and it leaves room for the other axis
        elif high > room:
            room = min(room, _POINTWISE_BLOCK)
        widths[axis] = power_of_two_above(min(room, high))
    return widths
