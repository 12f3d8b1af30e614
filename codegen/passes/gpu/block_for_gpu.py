"""The GPU schedule."""

from __future__ import annotations

import dataclasses

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import map_kernels
from loopcast.codegen.options import GpuTuning, MathMode
from loopcast.codegen.passes.common.blocking.axes import distribute, hoist_axes, name_axes
from loopcast.codegen.passes.common.blocking.roll import roll
from loopcast.codegen.passes.common.blocking.survey import Survey
from loopcast.codegen.passes.gpu.blocking.blocks import block_widths
from loopcast.codegen.passes.gpu.blocking.tiles import contraction_groups, contraction_widths
from loopcast.codegen.targets import GpuTarget


def block_for_gpu(
    program: ir.Program, target: GpuTarget, math: MathMode, tuning: GpuTuning
) -> ir.Program:
    """Choose the grid of programs and the block that each one holds.

    Needs: a unified program with flat addresses. Guarantees: a blocked program whose axes are
    powers of two wide. A reduced axis that fits in a block is held whole, and others are looped.
    """
    blocked = map_kernels(program, lambda kernel: _block(kernel, target, math, tuning))
    return dataclasses.replace(blocked, stage=ir.Stage.BLOCKED)


def _block(kernel: ir.Kernel, target: GpuTarget, math: MathMode, tuning: GpuTuning) -> ir.Kernel:
    before = Survey(kernel)
    chosen = contraction_widths(before, target, math, tuning)
    if not contraction_groups(kernel):
        chosen = block_widths(before, {}, target, tuning) if chosen else {}
    kernel = name_axes(kernel, chosen.__getitem__)
    survey = Survey(kernel)
    renamed = dict(zip(before.axes, survey.axes, strict=True))
    widths = block_widths(survey, {renamed[a]: w for a, w in chosen.items()}, target, tuning)

    grid = {axis.name: widths[axis] for axis in survey.parallel}
    looped = []
    for axis in survey.nesting(set(survey.axes).difference(survey.parallel)):
        low, high = axis.extent.bounds
        if axis.extent.constant == widths[axis] > 1:
            continue
        is_same_throughout = axis not in survey.tiles and axis.extent.symbols <= kernel.uses
        if 0 < low <= high <= widths[axis] > 1 and is_same_throughout:
            grid[axis.name] = widths[axis]
        else:
            looped.append(axis)
    kernel = distribute(hoist_axes(kernel, grid), grid)
    layout = [axis.name for axis in survey.outermost_first(survey.axes)]
    for axis in looped:
        kernel = roll(kernel, axis.name, widths[axis], layout)
    survey.is_shared_out(kernel.par)  # gives the reason for a launch of one program
    return kernel
