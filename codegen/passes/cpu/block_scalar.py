"""The schedule of a back end that has neither vectors nor threads."""

from __future__ import annotations

import dataclasses

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import map_kernels
from loopcast.codegen.passes.common.blocking.axes import name_axes
from loopcast.codegen.passes.common.blocking.roll import roll
from loopcast.codegen.passes.common.blocking.survey import Survey
from loopcast.codegen.passes.common.in_order import in_order

_OPEN_TILE_WIDTH = 64


def block_scalar(program: ir.Program) -> ir.Program:
    """Turn every axis, and every grid, into serial loops.

    Needs: a unified program with flat addresses and no contractions. Guarantees: no value has an
    axis, no loop is over tiles, and there is no `par` and no atomic.

        axis i = n; store y[i] = load x[i]    ->    for i in range(0, n) { store y[i] = load x[i] }
    """
    return dataclasses.replace(map_kernels(program, _block), stage=ir.Stage.VECTOR)


def _block(kernel: ir.Kernel) -> ir.Kernel:
    kernel = name_axes(in_order(kernel), lambda _: _OPEN_TILE_WIDTH)
    survey = Survey(kernel)
    inner = survey.nesting(axis for axis in survey.axes if axis not in survey.parallel)
    order = [axis.name for axis in (*survey.parallel, *inner)]
    for name in order:
        kernel = roll(kernel, name, 1, order)
    return in_order(kernel)  # for the updates whose lanes could meet
