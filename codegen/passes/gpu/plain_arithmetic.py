"""Conversions and math functions in the forms that a GPU gets right."""

from __future__ import annotations

import functools

from loopcast.codegen.dtypes import F32, F64
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter
from loopcast.codegen.math import conversions, routines
from loopcast.codegen.math.arithmetic import Arithmetic
from loopcast.codegen.options import MathMode

# libdevice does not promise 3 ulp for these in float32.
_INEXACT_IN_FLOAT32 = ("tan", "pow")


def plain_arithmetic(program: ir.Program, math: MathMode) -> ir.Program:
    """Avoid the conversions that Triton rounds twice, and libdevice's least accurate functions.

    Needs: expanded operators. Guarantees: a 16-bit float is converted only to or from float32,
    and still rounds once. No bool is bitcast. In the exact mode `tan` and `pow` are in float64.
    `erfc`, `lgamma` and `gamma` are written out, and may bring a `while` whose lanes diverge.

        h: bf16 = convert(x: f64)    ->    h = convert(convert(x, rounded to odd): f32)
    """
    # One step can leave another to take: int64 reaches bfloat16 through float64.
    while any(_is_indirect(op) or _needs_float64(op, math) for op in program.body.walk()):
        program = OpRewriter(ir.Compute, functools.partial(_simplify, math)).run(program)
    return program


def _is_indirect(op: ir.Op) -> bool:
    if not isinstance(op, ir.Cast):
        return isinstance(op, ir.Apply) and op.operator in routines.SPECIAL
    pair = (op.operand.dtype, op.result.dtype)
    if op.kind == "bitcast":
        return any(dtype.is_bool for dtype in pair)
    return any(dtype.is_half for dtype in pair) and F32 not in pair


def _needs_float64(op: ir.Op, math: MathMode) -> bool:
    inexact = isinstance(op, ir.Apply) and op.operator in _INEXACT_IN_FLOAT32
    return inexact and op.values[0].dtype is F32 and math is MathMode.EXACT


def _simplify(math: MathMode, r: Rewriter, op: ir.Compute) -> Results:
    b = r.builder
    if isinstance(op, ir.Apply) and _needs_float64(op, math):
        operands = (b.cast(r[value], F64, "convert") for value in op.operands)
        return b.cast(b.apply(op.operator, *operands), F32, "convert")
    if isinstance(op, ir.Apply) and (routine := routines.SPECIAL.get(op.operator)):
        arithmetic = Arithmetic(op.result.dtype, has_fma=True, branches=False)
        return routine(arithmetic, Expr(b, r[op.operands[0]])).value
    if not (isinstance(op, ir.Cast) and _is_indirect(op)):
        return None
    x, dtype = Expr(b, r[op.operand]), op.result.dtype
    if op.kind == "bitcast":  # Triton's bool is one bit wide
        return x.convert(dtype).value
    if x.dtype.is_bool or conversions.stepping_stone(x.dtype, dtype) is F32:
        return x.convert(F32).convert(dtype).value
    return conversions.routine(x.dtype, dtype)(x, dtype).value
