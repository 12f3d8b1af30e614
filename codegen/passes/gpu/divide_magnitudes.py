"""Signed division by way of unsigned, which Triton compiles right."""

from __future__ import annotations

from loopcast.codegen import dtypes
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter


def divide_magnitudes(program: ir.Program) -> ir.Program:
    """Take the signs off the operands of each division, and put the result's back on.

    Triton takes it that aligned runs of consecutive dividends share a quotient, and computes it
    once for each run. Below zero they do not: -8 and -7 by 8 truncate to -1 and 0.

    Needs: expanded operators. Guarantees: every `quot` and `rem` is unsigned.

        r = rem(a, b)    ->    s = a >> 31; r = (rem((a ^ s) - s: u32, |b|: u32) ^ s) - s
    """
    return OpRewriter(ir.Apply, _divide).run(program)


def _divide(r: Rewriter, op: ir.Apply) -> Results:
    if op.operator not in ("quot", "rem") or not op.result.dtype.is_signed:
        return None
    a, b = (Expr(r.builder, r[value]) for value in op.operands)
    a_sign, b_sign = _sign(a), _sign(b)
    magnitude = _magnitude(a, a_sign).apply(op.operator, _magnitude(b, b_sign))
    sign = a_sign if op.operator == "rem" else a_sign ^ b_sign
    return _negated_where(sign, magnitude.bitcast(a.dtype)).value


def _sign(x: Expr) -> Expr:
    """-1 where x is negative, and 0 elsewhere."""
    return x >> (x.dtype.bits - 1)


def _negated_where(sign: Expr, x: Expr) -> Expr:
    return (x ^ sign) - sign


def _magnitude(x: Expr, sign: Expr) -> Expr:
    return _negated_where(sign, x).bitcast(dtypes.unsigned(x.dtype.bits))
