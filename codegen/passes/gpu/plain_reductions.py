"""Reductions in the forms that a GPU block has."""

from __future__ import annotations

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, I32, DType
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.nodes import Axis
from loopcast.codegen.ir.rewriter import Results, Rewriter

# On bools held as 0 and 1.
_ON_BOOLS = {"or": "max", "add": "max", "max": "max", "and": "min", "mul": "min", "min": "min"}


def plain_reductions(program: ir.Program) -> ir.Program:
    """Leave only what Triton's built-in reductions do right.

    Needs: a blocked program with no tails, no 16-bit arithmetic, and reductions of one operand.
    Guarantees: a reduction has one axis. Reductions and scans are on at least 32 bits. No lane is
    extracted.
    """
    return _Simplifier().run(program)


class _Simplifier(Rewriter):
    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        match op:
            case ir.Reduce():
                return self.reduce(
                    op.reducer, Expr(b, self[op.operands[0]]), self.surviving(op.axes)
                ).value
            case ir.Scan():
                reducer = _ON_BOOLS[op.reducer] if op.result.dtype is BOOL else op.reducer
                operand = b.cast(self[op.operand], _working(op.result.dtype))
                return b.cast(b.scan(reducer, operand, self.axis(op.axis)), op.result.dtype)
            case ir.Extract():
                # Summed as integers, the other lanes' zeros change no bit.
                axis, x = self.axis(op.axis), Expr(b, self[op.operand])
                bits = x.bitcast(dtypes.signed(x.dtype.bits)) if x.dtype.is_float else x
                chosen = select(Expr(b, b.index(axis, I32)).eq(op.lane), bits, 0)
                return self.reduce("add", chosen, [axis]).bitcast(x.dtype).value
        return super().rewrite(op)

    def reduce(self, reducer: str, x: Expr, axes: list[Axis]) -> Expr:
        reducer = _ON_BOOLS[reducer] if x.dtype is BOOL else reducer
        value = x.cast(_working(x.dtype)).value
        for axis in axes:
            [value] = self.builder.reduce(reducer, [value], [axis])
        return Expr(self.builder, value).cast(x.dtype)


def _working(dtype: DType) -> DType:
    return dtype if dtype.bits >= 32 else I32
