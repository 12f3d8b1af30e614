"""The product of two packed matrices, in matrix registers."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass

from loopcast.codegen.index import Index
from loopcast.codegen.ir.builder import Builder, new_range
from loopcast.codegen.ir.matrices import SIDE
from loopcast.codegen.passes.cpu.multiplying.packing import Extent, Matrix
from loopcast.codegen.passes.cpu.multiplying.plan import ProductPlan

# Four registers hold two by two squares of the result. Each operand has two of the others.
_FIRST_LEFT, _FIRST_RIGHT = 4, 6


@dataclass
class MatrixProduct:
    """Builds the product. Rows and lanes past the tile's last come from uninitialised scratch.

    Nothing is fetched ahead, since that slows the loads of the registers by more than it saves.
    """

    b: Builder
    plan: ProductPlan
    scalars: Matrix
    vectors: Matrix
    result: Matrix
    rows: Extent
    lanes: Extent
    depth: Extent

    def build(self) -> None:
        columns = new_range("column", 0, self.lanes.length, self.plan.block_lanes)
        self.b.matrices(lambda: self.b.repeat(columns, self.panel))

    def panel(self, column: Index) -> None:
        """Multiply one panel. Squares of rows go in pairs, and an odd one goes alone."""
        squares = self.rows.length.ceil_div(SIDE)
        paired = squares // 2 * 2
        for start, stop, height in ((Index.of(0), paired, 2), (paired, squares, 1)):
            if start != stop:
                strips = new_range("row", start * SIDE, stop * SIDE, height * SIDE)
                self.b.repeat(strips, functools.partial(self.block, column, height))

    def block(self, column: Index, height: int, row: Index) -> None:
        b, plan, result = self.b, self.plan, self.result
        squares = list(itertools.product(range(height), range(plan.block_lanes // SIDE)))

        def advance(step: Index) -> None:
            left, right = self.scalars, self.vectors
            for down, across in squares:
                a, w = _FIRST_LEFT + down, _FIRST_RIGHT + across
                if across == 0:
                    [at] = left.at(row + down * SIDE, step * plan.depth_unit)
                    b.matrix("load", [a], left.buffer, at, left.kept_stride)
                if down == 0:
                    [at] = right.row(column, across * SIDE, step * SIDE)
                    b.matrix("load", [w], right.buffer, at, right.depth_stride)
                b.matrix(str(plan.dot), [2 * down + across, a, w])

        for down, across in squares:
            b.matrix("zero", [2 * down + across])
        b.repeat(new_range("k", 0, self.depth.length.ceil_div(plan.depth_unit)), advance)
        for down, across in squares:
            [at] = result.at(column + across * SIDE, row + down * SIDE)
            b.matrix("store", [2 * down + across], result.buffer, at, result.depth_stride)
