"""FMA contraction, for the fast math mode."""

from __future__ import annotations

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter


def fuse_multiply_add(program: ir.Program) -> ir.Program:
    """Round `a * b + c` once instead of twice.

    Needs: a unified program with no 16-bit arithmetic, for a target with FMA. Guarantees: no
    float addition or subtraction takes a product. It runs before `expand_math`, whose routines
    count on every rounding that they contain.
    """
    return OpRewriter(ir.Apply, _fuse).run(program)


def _fuse(r: Rewriter, op: ir.Apply) -> Results:
    b = r.builder
    if op.operator in ("add", "sub") and op.result.dtype.is_float:
        operands = r.each(op.operands)
        for side in (0, 1):
            product = b.definition(operands[side])
            if isinstance(product, ir.Apply) and product.operator == "mul":
                x, y, addend = *product.operands, operands[1 - side]
                if op.operator == "sub" and side == 0:
                    addend = b.apply("neg", addend)
                elif op.operator == "sub":
                    x = b.apply("neg", x)
                return b.apply("fma", x, y, addend)
    return None
