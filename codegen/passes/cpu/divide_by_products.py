"""Division by a constant, as in `pixels / 255`, without the divider."""

from __future__ import annotations

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter
from loopcast.codegen.math.reciprocal import split_reciprocal


def divide_by_products(program: ir.Program) -> ir.Program:
    """Multiply by a reciprocal that is held in two parts.

    Needs: a blocked program with no 16-bit arithmetic, for a target with FMA. Guarantees: no bit
    changes. The products of a tiny number lose bits, so the dividend must be a converted integer.

        y = div(x, 255.0)    ->    y = fma(x, high, mul(x, low))
    """
    return OpRewriter(ir.Apply, _divide).run(program, only=_is_division)


def _is_division(op: ir.Op) -> bool:
    return isinstance(op, ir.Apply) and op.operator == "div"


def _divide(r: Rewriter, op: ir.Apply) -> Results:
    if op.operator == "div":
        x, divisor = (Expr(r.builder, value) for value in r.each(op.operands))
        by = divisor.constant if _is_converted_integer(x) else None
        if by is not None and (parts := split_reciprocal(float(by), x.dtype)):
            high, low = parts
            return x.apply("fma", high, x * low).value
    return None


def _is_converted_integer(x: Expr) -> bool:
    op = x.builder.definition(x.value)
    return isinstance(op, ir.Cast) and op.kind != "bitcast" and op.operand.dtype.is_integer
