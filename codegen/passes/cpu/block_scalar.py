"""The schedule of a back end that has neither vectors nor threads."""

from __future__ import annotations

import dataclasses

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import map_kernels
from loopcast.codegen.passes.common.blocking.axes import name_axes
from loopcast.codegen.passes.common.blocking.roll import roll
from loopcast.codegen.passes.common.blocking.survey import Survey

_OPEN_TILE_WIDTH = 64


def block_scalar(program: ir.Program) -> ir.Program:
    """Turn every axis, and every grid, into serial loops.

    Needs: a unified program with flat addresses and no contractions. Guarantees: no value has an
    axis, no loop is over tiles, and there is no `par`.

        axis i = n; store y[i] = load x[i]    ->    for i in range(0, n) { store y[i] = load x[i] }
    """
    return dataclasses.replace(map_kernels(program, _block), stage=ir.Stage.VECTOR)


def _block(kernel: ir.Kernel) -> ir.Kernel:
    kernel = name_axes(_serialise(kernel), lambda _: _OPEN_TILE_WIDTH)
    survey = Survey(kernel)
    inner = survey.nesting(axis for axis in survey.axes if axis not in survey.parallel)
    order = [axis.name for axis in (*survey.parallel, *inner)]
    for name in order:
        kernel = roll(kernel, name, 1, order)
    return kernel


def _serialise(kernel: ir.Kernel) -> ir.Kernel:
    if (par := kernel.par) is None:
        return kernel
    body = par.body
    for span in reversed(par.ranges):
        body = ir.Block((ir.For((), span, (), body, position=par.position),))
    return dataclasses.replace(kernel, body=ir.Block((*kernel.body.ops[:-1], *body.ops)))
