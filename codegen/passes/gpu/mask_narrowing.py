"""Conversions to narrow integers, in a form that shows Triton that they wrap."""

from __future__ import annotations

from loopcast.codegen.dtypes import I64
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter


def mask_narrowing(program: ir.Program) -> ir.Program:
    """Clear the bits that a conversion to 8 or 16 bits drops. The mask costs no instruction.

    Triton takes it that consecutive integers stay so when narrowed, and would give a whole block of
    `int8(arange(1024)) < 0` one answer. No block is long enough for that to matter at 32 bits.

    Needs: expanded operators. Guarantees: a block of integers is narrowed to fewer than 32 bits
    only from the result of an `and`.

        b: i8{i} = convert(a)    ->    b = convert(and(a, 255))
    """
    return OpRewriter(ir.Compute, _mask).run(program)


def _mask(r: Rewriter, op: ir.Compute) -> Results:
    b = r.builder
    match op:
        case ir.IndexValue() if _is_narrow_block(op.result):
            wide = b.index(r.index(op.index), I64)
        case ir.Cast() if _is_narrow_block(op.result) and _drops_bits(op):
            wide = r[op.operand]
        case _:
            return None
    dtype = op.result.dtype
    return (Expr(b, wide) & ((1 << dtype.bits) - 1)).convert(dtype).value


def _is_narrow_block(value: ir.Value) -> bool:
    return bool(value.axes) and value.dtype.is_integer and value.dtype.bits < 32


def _drops_bits(op: ir.Cast) -> bool:
    return op.operand.dtype.is_integer and op.operand.dtype.bits > op.result.dtype.bits
