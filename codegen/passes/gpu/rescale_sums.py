"""Online softmax."""

from __future__ import annotations

import math
from typing import NamedTuple

from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import recipe_of, stride_along, written_buffers
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.nodes import Axis, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code
from loopcast.codegen.passes.gpu.blocking.blocks import HELD_BYTES

# One step along a row that is known to be long, and along one that may be short.
_LONG_STEP_BYTES, _STEP = 16 << 10, 1024


def rescale_sums(program: ir.Program) -> ir.Program:
    """Find a long row's maximum and its sum of exponentials in one reading.

    Needs: a unified program with flat addresses. Guarantees: the same maximum, and the same sum
    but for rounding. A row that is short enough to stay in registers is left alone.

        top = reduce max(x)               top, s = for j0, j in tiles(0, n) {
        s = reduce add(exp(x - top))  ->    new = max(top, reduce max(x))
                                            yield new, s * exp(top - new) + sum(exp(x - new)) }
    """

    def rescale(kernel: ir.Kernel) -> ir.Kernel:
        rescaler = _Rescaler(kernel)
        return without_dead_code(rescaler.run_on(kernel)) if rescaler.rows else kernel

    return map_kernels(program, rescale)


class _Row(NamedTuple):
    total: ir.Reduce
    # The ops with the axis that make the row.
    recipe: tuple[ir.Op, ...]


class _Rescaler(Rewriter):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__()
        ops = list(kernel.body.walk())
        self.producers = {value: op for op in ops for value in op.values}
        self.written = written_buffers(kernel)
        tiles = {span.axis for op in ops for span in op.loop_ranges}
        self.rows: dict[ir.Reduce, _Row] = {}
        for op in ops:
            if isinstance(op, ir.Reduce) and (top := self.maximum_behind(op)):
                [axis], [x] = top.axes, top.operands
                if axis in tiles or axis.count is None:
                    continue
                is_long = axis.extent.bounds[1] * x.dtype.size > HELD_BYTES
                if is_long and (recipe := self.recipe(x, axis)):
                    self.rows[top] = _Row(op, recipe)
        self.totals = {row.total for row in self.rows.values()}

    def maximum_behind(self, total: ir.Reduce) -> ir.Reduce | None:
        """The maximum in `sum(exp(x - max(x)))`, where both are over the same one axis."""
        power = self.producers.get(total.operands[0])
        if total.reducer != "add" or not (isinstance(power, ir.Apply) and power.operator == "exp"):
            return None
        match self.producers.get(power.operands[0]):
            case ir.Apply(operator="sub", operands=(x, highest)):
                top = self.producers.get(highest)
                match top:  # as from `x.max(initial=-np.inf)`
                    case ir.Apply(operator="max", operands=(found, floor)):
                        known = self.producers.get(floor)
                        if isinstance(known, ir.Const) and known.value == -math.inf:
                            top = self.producers.get(found)
                if isinstance(top, ir.Reduce) and (top.reducer, top.operands) == ("max", (x,)):
                    return top if top.axes == total.axes and len(top.axes) == 1 else None
        return None

    def recipe(self, value: Value, axis: Axis) -> tuple[ir.Op, ...]:
        """The ops that make a row again. Empty unless what they read is contiguous."""
        ops = recipe_of(value, self.producers, self.written, lambda v: axis in v.axes)
        is_contiguous = all(stride_along(op, axis) == 1 for op in ops if isinstance(op, ir.Load))
        return tuple(ops) if is_contiguous else ()

    def rewrite(self, op: ir.Op) -> Results:
        if op in self.totals:
            return None  # it was bound along with its maximum
        if not (isinstance(op, ir.Reduce) and op in self.rows):
            return super().rewrite(op)
        b, row, [axis], [x] = self.builder, self.rows[op], op.axes, op.operands
        length = self.index(axis.extent)
        step = _STEP if length.constant is None else _LONG_STEP_BYTES // x.dtype.size
        tile = b.axis(axis.name, step, is_fixed=True)
        span = new_range(f"{axis.name}0", 0, length, axis=tile)

        def advance(top: Value, total: Value) -> list[Value]:
            copier = self.fork()
            copier.bind_axis(axis, tile, Index.of(span.variable) + tile)
            copier.inline(ir.Block(row.recipe))
            b.position = row.total.position
            new = Expr(b, b.apply("max", top, *b.reduce("max", [copier[x]], [tile])))
            # A row that is all masked so far must not subtract one infinity from another.
            base = select(new.eq(-math.inf), 0, new)
            [part] = b.reduce("add", [(Expr(b, copier[x]) - base).apply("exp").value], [tile])
            decay = (Expr(b, top) - base).apply("exp")
            return [new.value, (Expr(b, total) * decay + Expr(b, part)).value]

        start = [b.const(-math.inf, x.dtype), b.const(0, x.dtype)]
        like = [Value(x.dtype, self.axis_set(op.results[0].axes), n) for n in ("highest", "total")]
        top, total = (Expr(b, v) for v in b.loop(span, start, advance, like))
        # The source does subtract them, if the whole row is masked and is not empty.
        is_masked = top.eq(-math.inf) & Expr(b, b.nonnegative(length - 1))
        self.bind(row.total.results, [select(is_masked, math.nan, total).value])
        return top.value
