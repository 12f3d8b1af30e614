"""Tile loops that can join the grid around them."""

from __future__ import annotations

import dataclasses

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.dependence import has_own_elements


def widen_grid(kernel: ir.Kernel) -> ir.Kernel:
    """Make a tile loop part of the `par` whose whole body it is, if its trips are independent.

    Needs: a logical kernel. Guarantees: the same results.

        par b { for m0, m in tiles(0, n) { ... } }    ->    par b; m0, m in tiles(0, n) { ... }
    """
    while (par := kernel.par) is not None and par.body.ops:
        *axes, loop = par.body.ops
        if not isinstance(loop, ir.For) or loop.results or loop.range.axis is None:
            break
        limits = loop.range.start.symbols | loop.range.stop.symbols
        is_whole_body = all(isinstance(op, ir.DefineAxis) and not op.uses for op in axes)
        if not (is_whole_body and limits <= par.uses and has_own_elements(loop)):
            break
        wider = dataclasses.replace(par, ranges=(*par.ranges, loop.range), body=loop.body)
        kernel = dataclasses.replace(kernel, body=ir.Block((*kernel.body.ops[:-1], *axes, wider)))
    return kernel
