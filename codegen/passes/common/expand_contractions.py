"""Contractions that the target has no instruction for."""

from __future__ import annotations

from collections.abc import Callable

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter


def expand_contractions(
    program: ir.Program, is_native: Callable[[ir.Contract], bool] = lambda _: False
) -> ir.Program:
    """Write a contraction as a sum of products.

    Needs: a unified program. Guarantees: `is_native` holds for every contraction that is left.

        c = contract(a, b, acc) over k    ->    c = add(acc, reduce add(mul(a, b)) over k)
    """

    def expand(r: Rewriter, op: ir.Contract) -> Results:
        if is_native(op):
            return None
        b = r.builder
        terms = b.apply("mul", *(b.cast(r[v], op.result.dtype) for v in (op.left, op.right)))
        [total] = b.reduce("add", [terms], [r.axis(op.axis)])
        return b.apply("add", r[op.initial], total)

    return OpRewriter(ir.Contract, expand).run(program, only=lambda op: isinstance(op, ir.Contract))
