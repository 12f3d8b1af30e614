"""The partial tile at the end of a loop."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.ir.analysis import has_lanes
from loopcast.codegen.ir.nodes import Axis, Value, in_order
from loopcast.codegen.ir.rewriter import Results, Rewriter


def mask_tails(program: ir.Program) -> ir.Program:
    """Say with masks which lanes of a tile exist.

    Needs: a blocked program with no divergent control flow. Guarantees: no loop is over tiles.
    Lanes past the end touch no memory, enter no reduction and keep their carried values.

        for j0, j in tiles(0, n) {          for j0 in range(0, n, 8) {
          x = load a[j0 + j]         ->       inside = nonnegative n - j0 - j - 1
        }                                     x = load a[j0 + j] if inside }
    """
    return _Masker().run(program, only=has_lanes)


class _Masker(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        # For each old axis that has a tail here: an index that is nonnegative in its lanes.
        self.room: dict[Axis, Index] = {}
        self.multiples: dict[Symbol, Index] = {}
        self.masked_loads: dict[Value, ir.Axes] = {}
        self.loops: dict[ir.Block, ir.For] = {}

    def range(self, span: ir.Range) -> ir.Range:
        new = super().range(span)
        # A tile that starts or stops at another's edge has no tail if its width divides that one's.
        length = (new.stop - new.start).substitute(self.multiples)
        if span.axis is not None and length % new.stride != 0:
            self.room[span.axis] = new.stop - new.variable - self.axis(span.axis) - 1
        if new.start == 0:
            self.multiples[new.variable] = new.stride * Symbol("trip", 0)
        return new._replace(axis=None)

    def existing(self, axes: Iterable[Axis], also: Value | None = None) -> Value | None:
        masks = []
        for axis in in_order(self.room.keys() & set(axes)):
            masks.append(self.builder.nonnegative(self.room[axis]))
            masks[-1].name = f"{axis.name}_inside"
        return functools.reduce(self.builder.both, masks, also)

    def where_existing(self, axes: Iterable[Axis], value: Value, otherwise: Value) -> Value:
        mask = self.existing(axes)
        return value if mask is None else self.builder.apply("select", mask, value, otherwise)

    def enter(self, block: ir.Block, arguments: Sequence[Value]) -> Sequence[Value]:
        yields = super().enter(block, arguments)
        tiled = {self.loops[block].range.axis} if block in self.loops else set()
        slots = zip(block.params, yields, arguments, strict=False)
        return (
            [self.where_existing(p.axes & tiled, new, old) for p, new, old in slots]
            if tiled
            else yields
        )

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        match op:
            case ir.Load():
                self.masked_loads[op.result] = op.result.axes.intersection(self.room)
                return self.load(op, mask=self.existing(op.result.axes, self[op.mask]))
            case ir.Store():
                return self.access(op, mask=self.existing(op.axes, self[op.mask]))
            case ir.Reduce():
                pairs = zip(
                    op.operands, reducers.identity_values(b, op.reducer, op.results), strict=True
                )
                operands = [self.where_existing(op.axes, self[v], neutral) for v, neutral in pairs]
                return b.reduce(op.reducer, operands, self.surviving(op.axes))
            case ir.Contract():
                left, right = self.zero_tail(op.left, op.axis), self.zero_tail(op.right, op.axis)
                return b.contract(left, right, self.axis(op.axis), self[op.initial])
            case ir.For():
                self.loops[op.body] = op
        outer = dict(self.room)
        results = super().rewrite(op)
        self.room = outer
        return results

    def zero_tail(self, operand: Value, axis: Axis) -> Value:
        """A contraction's operand, with zeros past the end of the axis."""
        if axis in self.masked_loads.get(operand, ()):
            return self[operand]
        return self.where_existing([axis], self[operand], self.builder.const(0, operand.dtype))
