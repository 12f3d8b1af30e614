"""argmax and argmin across lanes."""

from __future__ import annotations

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter


def locate_extrema(program: ir.Program) -> ir.Program:
    """Find the extreme value, and then the first position that holds it.

    Needs: a blocked program, so that the operands are in registers and cheap to use twice.
    Guarantees: every reduction has one operand.
    """
    return OpRewriter(ir.Reduce, _locate).run(program, only=_is_positional)


def _is_positional(op: ir.Op) -> bool:
    return isinstance(op, ir.Reduce) and op.reducer in reducers.POSITIONAL


def _locate(r: Rewriter, op: ir.Reduce) -> Results:
    if not _is_positional(op):
        return None
    b, axes = r.builder, r.surviving(op.axes)
    value, position = (Expr(b, r[operand]) for operand in op.operands)
    [best] = b.reduce(reducers.POSITIONAL[op.reducer], [value.value], axes)
    holds_it = value.eq(Expr(b, best))
    if value.dtype.is_float:
        holds_it |= value.is_nan()
    candidates = select(holds_it, position, position.dtype.highest)
    return [best, *b.reduce("min", [candidates.value], axes)]
