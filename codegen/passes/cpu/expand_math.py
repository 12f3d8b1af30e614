"""Expansion of the math functions and conversions that a processor lacks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from loopcast.codegen.dtypes import BF16, F32, DType
from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.math import conversions, routines
from loopcast.codegen.math.arithmetic import Arithmetic
from loopcast.codegen.targets import CpuTarget


def expand_math(program: ir.Program, target: CpuTarget) -> ir.Program:
    """Replace each float operation and conversion that the target lacks by a call of a routine.

    Needs: values with at most one axis, of constant width; no arithmetic on 16-bit floats; casts
    that are `convert` or `bitcast`. Guarantees: no math function or float `fmod` is left, and only
    the roundings and conversions that the target has. Each routine is built once per dtype and
    width, and stands before its callers. It may hold a `while` whose lanes diverge.

        y: f32{i} = exp(x)         ->    y: f32{i} = call exp_f32x8(x)
        z: bf16{i} = convert(y)          z: bf16{i} = call bf16_from_f32x8(y)
    """

    def may_be_lacking(op: ir.Op) -> bool:
        if isinstance(op, ir.Apply):
            return routines.find(op.operator, target) is not None
        return isinstance(op, ir.Cast)

    return _Expander(target).run(program, only=may_be_lacking)


class _Expander(Rewriter):
    def __init__(self, target: CpuTarget) -> None:
        super().__init__()
        self.target = target
        # The float32 that each bfloat16 was rounded from, and those that are as short as one.
        self.unrounded: dict[Value, Value] = {}
        self.short: set[Value] = set()

    def rewrite(self, op: ir.Op) -> Results:
        match op:
            case ir.Apply(result=Value(dtype=dtype)) if dtype.is_float:
                if routine := routines.find(op.operator, self.target):
                    body = functools.partial(routine, Arithmetic(dtype, self.target.has_fma))
                    return self.call(f"{op.operator}_{dtype}", body, self.each(op.operands), dtype)
            case ir.Cast(kind="convert"):
                return self.convert(self[op.operand], op.result.dtype)
        return super().rewrite(op)

    def convert(self, operand: Value, dtype: DType) -> Value:
        source = operand.dtype
        folds = source is dtype or isinstance(self.builder.definition(operand), ir.Const)
        if folds or conversions.is_native(source, dtype, self.target, bool(operand.axes)):
            return self.builder.cast(operand, dtype, "convert")
        if {source, dtype} == {BF16, F32}:
            return self.widen(operand) if source is BF16 else self.narrow(operand)
        if between := conversions.stepping_stone(source, dtype):
            return self.convert(self.convert(operand, between), dtype)
        return self.routine(operand, dtype)

    def routine(self, operand: Value, dtype: DType) -> Value:
        source, routine = operand.dtype, conversions.routine(operand.dtype, dtype)
        return self.call(f"{dtype}_from_{source}", lambda x: routine(x, dtype), [operand], dtype)

    def widen(self, operand: Value) -> Value:
        if (wide := self.unrounded.get(operand)) is None:
            wide = self.routine(operand, F32)
        elif not self.is_short(wide):
            wide = self.call("round_to_bf16_f32", conversions.round_to_bfloat16, [wide], F32)
        self.short.add(wide)
        return wide

    def narrow(self, operand: Value) -> Value:
        if self.is_short(operand):
            result = self.call("cut_to_bf16_f32", conversions.truncate_to_bfloat16, [operand], BF16)
        else:
            result = self.routine(operand, BF16)
        self.unrounded[result] = operand
        return result

    def is_short(self, value: Value) -> bool:
        match self.builder.definition(value):
            case ir.Apply(operator="select" | "greater_of" | "lesser_of", operands=(*_, a, b)):
                return {a, b} <= self.short
        return value in self.short

    def call(
        self, stem: str, body: Callable[..., Expr], operands: Sequence[Value], dtype: DType
    ) -> Value:
        b, axes = self.builder, ir.axes_of(*operands)
        width = next((axis.width for axis in axes), None)
        name = stem if width is None else f"{stem}x{width}"
        if name not in self.functions:
            position, b.position = b.position, None
            # A routine may itself use what the target lacks, so it is rewritten in its turn.
            self.functions[name] = self.function(self.define(name, body, operands, width))
            b.position = position
        return b.call(name, [b.broadcast(operand, axes) for operand in operands], dtype)

    def define(
        self, name: str, body: Callable[..., Expr], operands: Sequence[Value], width: int | None
    ) -> ir.Function:
        b = self.builder
        axis = None if width is None else ir.Axis("lane", Index.of(width))
        axes = ir.NO_AXES if axis is None else frozenset([axis])
        params = [Value(v.dtype, axes, hint) for v, hint in zip(operands, "xy", strict=False)]
        block = b.block(lambda *a: [body(*(Expr(b, v) for v in a)).value], params, isolated=True)
        return ir.Function(name, axis, block)
