"""Arithmetic on 16-bit floats."""

from __future__ import annotations

from loopcast.codegen.dtypes import F32
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.options import MathMode

# On float16 or bfloat16 operands, these give a result that needs no rounding.
_EXACT = frozenset({"neg", "abs", "max", "min", "select", "floor", "ceil", "trunc", "copysign"})


def widen_halves(program: ir.Program, math: MathMode) -> ir.Program:
    """Compute float16 and bfloat16 in float32, and round after each operation.

    Needs: a unified program. Guarantees: 16-bit floats are only loaded, stored, carried, cast and
    contracted. float32 has more than twice their precision, so rounding twice changes no bit of
    `+ - * / sqrt`. In the fast mode a chain of operations is rounded only where it ends.

        c: f16 = add(a, b)    ->    c: f16 = cast(add(cast(a), cast(b)))
    """
    values = (entity for op in program.body.walk() for entity in (*op.uses, *op.values))
    has_halves = any(isinstance(value, Value) and value.dtype.is_half for value in values)
    return _Widener(math).run(program) if has_halves or program.functions else program


class _Widener(Rewriter):
    def __init__(self, math: MathMode) -> None:
        super().__init__()
        self.math = math
        # The float32 values that may stand for old 16-bit ones.
        self.unrounded: dict[Value, Value] = {}

    def wide(self, value: Value) -> Value:
        if not value.dtype.is_half:
            return self[value]
        return self.unrounded.get(value) or self.builder.cast(self[value], F32)

    def narrow(self, old: Value, result: Value, operator: str) -> Value:
        if old.dtype.is_half and (operator in _EXACT or self.math is MathMode.FAST):
            self.unrounded[old] = result
        return self.builder.cast(result, old.dtype)

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        match op:
            case ir.Apply() if op.signature[-1].is_half:
                result = b.apply(op.operator, *map(self.wide, op.operands))
                return self.narrow(op.result, result, op.operator)
            case ir.Reduce() if op.results[0].dtype.is_half:
                operands = list(map(self.wide, op.operands))
                first, *rest = b.reduce(op.reducer, operands, self.surviving(op.axes))
                return [self.narrow(op.results[0], first, op.reducer), *rest]
            case ir.Scan() if op.result.dtype.is_half:
                result = b.scan(op.reducer, self.wide(op.operand), self.axis(op.axis))
                return self.narrow(op.result, result, op.reducer)
            case ir.Cast(kind="cast") if op.operand.dtype.is_half:
                return b.cast(self.wide(op.operand), op.result.dtype)
        return super().rewrite(op)
