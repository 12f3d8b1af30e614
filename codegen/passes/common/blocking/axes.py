"""The steps of blocking that only redefine axes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Mapping

from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import counted_axis
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.names import Names
from loopcast.codegen.ir.nodes import Axis
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_ops


def name_axes(kernel: ir.Kernel, open_width: Callable[[Axis], int]) -> ir.Kernel:
    """Give every axis a name of its own, and every open tile a width, which bounds its length."""
    has_axes = any(isinstance(op, ir.DefineAxis) for op in kernel.body.walk())
    return _Namer(kernel, open_width).run_on(kernel) if has_axes else kernel


class _Namer(Rewriter):
    def __init__(self, kernel: ir.Kernel, open_width: Callable[[Axis], int]) -> None:
        super().__init__()
        self.names, self.open_width = Names(), open_width
        self.producers = {op.result: op for op in kernel.body.walk() if isinstance(op, ir.Const)}
        self.tiles: dict[Axis | None, ir.Range] = {}

    def range(self, span: ir.Range) -> ir.Range:
        new = self.tiles[span.axis] = super().range(span)
        return new

    def rewrite(self, op: ir.Op) -> Results:
        if isinstance(op, ir.DefineAxis):
            extent = self.index(op.axis.count or Index.of(self.open_width(op.axis)))
            assert op.axis.count or extent.bounds[1] <= ir.WIDEST_TILE
            new = self.builder.axis(self.names(op.axis), extent, op.is_fixed)
            self.bind_axis(op.axis, new, Index.of(new))
            return None
        if (axis := counted_axis(op, self.producers)) and axis in self.tiles:
            return self.builder.index(self.tiles[axis].tile_length)
        outer = dict(self.tiles) if op.blocks else self.tiles
        results = super().rewrite(op)
        self.tiles = outer
        return results


def hoist_axes(kernel: ir.Kernel, names: Container[str]) -> ir.Kernel:
    """Define these axes at the kernel's top. Their extents must be known there."""
    nested = (op for outer in kernel.body.ops for block in outer.blocks for op in block.walk())
    moved = [op for op in nested if isinstance(op, ir.DefineAxis) and op.axis.name in names]
    rest = map_ops(kernel.body, ir.DefineAxis, lambda op: [] if op in moved else op)
    return dataclasses.replace(kernel, body=ir.Block((*moved, *rest.ops)))


def distribute(kernel: ir.Kernel, widths: Mapping[str, int]) -> ir.Kernel:
    """Add axes to the kernel's `par`, outermost first, in tiles of the given widths.

    Each must be parallel, or else fit in one tile. An axis of width 1 becomes a plain index.

        axis i = n; store y[i] = a    ->    axis i = 64
                                            par i0, i in tiles(0, n) { store y[i0 + i] = a }
    """
    copier = Rewriter()
    b, par = copier.builder, kernel.par
    axes = {op.axis.name: op for op in kernel.body.ops if isinstance(op, ir.DefineAxis)}
    chosen = [axes[name] for name in widths]

    def body() -> None:
        rest = [op for op in kernel.body.ops if op not in chosen and op is not par]
        while rest and isinstance(rest[0], ir.DefineAxis):
            copier.visit(rest.pop(0))
        ranges = [copier.range(span) for span in par.ranges] if par else []
        for op in chosen:
            name, width = op.axis.name, widths[op.axis.name]
            tile = b.axis(name, width) if width > 1 else None
            ranges.append(new_range(f"{name}0" if tile else name, 0, op.axis.extent, axis=tile))
            copier.bind_axis(op.axis, tile, Index.of(ranges[-1].variable) + (tile or 0))
        b.position = kernel.position
        b.par(ranges, lambda: copier.inline(par.body if par else ir.Block(tuple(rest))))

    return dataclasses.replace(kernel, body=b.block(body))
