"""Contractions that the target has no instruction for."""

from __future__ import annotations

from collections.abc import Callable

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import Results, Rewriter


def expand_contractions(
    program: ir.Program, is_native: Callable[[ir.Contract], bool] = lambda _: False
) -> ir.Program:
    """Write a contraction as a sum of products.

    Needs: a unified program. Guarantees: `is_native` holds for every contraction that is left.

        c = contract(a, b, acc) over k    ->    c = add(acc, reduce add(mul(a, b)) over k)
    """
    return _Expander(is_native).run(program, only=lambda op: isinstance(op, ir.Contract))


class _Expander(Rewriter):
    def __init__(self, is_native: Callable[[ir.Contract], bool]) -> None:
        super().__init__()
        self.is_native = is_native

    def rewrite(self, op: ir.Op) -> Results:
        if not isinstance(op, ir.Contract) or self.is_native(op):
            return super().rewrite(op)
        b = self.builder
        terms = b.apply("mul", *(b.cast(self[v], op.result.dtype) for v in (op.left, op.right)))
        [total] = b.reduce("add", [terms], [self.axis(op.axis)])
        return b.apply("add", self[op.initial], total)
