"""Division by a constant, as in `pixels / 255`, without the divider."""

from __future__ import annotations

from collections.abc import Sequence

from loopcast.codegen.dtypes import F64, I64
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import cost
from loopcast.codegen.ir.expr import Expr, where_any
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.math.reciprocal import SMALLEST_F64_DIVIDEND, split_reciprocal

# With more work than this for each float64 division, the divider keeps up with the rest.
_WORK_PER_DIVISION = 8


def divide_by_products(program: ir.Program) -> ir.Program:
    """Multiply by a reciprocal that is held in two parts.

    Needs: a blocked program with no 16-bit arithmetic, for a target with FMA. Guarantees: no bit
    changes. The products of a tiny number lose bits, so the dividend must be a converted integer,
    or else be tested. The test pays only in float64, and where the divider sets the pace.

        y = div(x, 255.0)    ->    y = fma(x, high, mul(x, low))
    """
    return _Divider().run(program)


class _Divider(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.worth_a_test: set[ir.Op] = set()

    def inline(self, block: ir.Block) -> Sequence[ir.Value]:
        work = [op for op in block.ops if isinstance(op, ir.Apply) and op.result.axes]
        slow = {op for op in work if op.operator == "div" and op.result.dtype is F64}
        if sum(cost(op) for op in work if op not in slow) <= _WORK_PER_DIVISION * len(slow):
            self.worth_a_test |= slow
        return super().inline(block)

    def rewrite(self, op: ir.Op) -> Results:
        if isinstance(op, ir.Apply) and op.operator == "div":
            x, divisor = (Expr(self.builder, value) for value in self.each(op.operands))
            is_whole = _is_converted_integer(x)
            by = divisor.constant if is_whole or op in self.worth_a_test else None
            if by is not None and (parts := split_reciprocal(float(by), x.dtype)):
                high, low = parts
                quotient = x.apply("fma", high, x * low)
                if not is_whole:
                    [quotient] = where_any(_is_tiny(x), lambda: [x / divisor], [quotient])
                return quotient.value
        return super().rewrite(op)


def _is_converted_integer(x: Expr) -> bool:
    op = x.builder.definition(x.value)
    return isinstance(op, ir.Cast) and op.kind != "bitcast" and op.operand.dtype.is_integer


def _is_tiny(x: Expr) -> Expr:
    """Zero is common and needs no division. Its bits, less 1, are a NaN's, so it is not tiny."""
    return (abs(x).bitcast(I64) - 1).bitcast(F64) < SMALLEST_F64_DIVIDEND
