"""The weights of attention, as powers of two."""

from __future__ import annotations

import math

from loopcast.codegen.dtypes import F32
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import dependents
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import PassingRewriter, Results, map_kernels
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code

# Scaled by less, a difference that overflows could still have had a weight.
_LEAST_SCALE = 2.0**-64


def fold_exponentials(program: ir.Program) -> ir.Program:
    """Take the softmax between two products with `exp2`, which is one instruction.

    Needs: a unified program. Guarantees: the same maxima, and the same weights but for rounding.
    A constant scale is folded in if only masks of -inf come between it and the softmax. The maximum
    is still subtracted first, so that no score is too large.

        s = mul(dot, c); top = reduce max(s)         top = reduce max(dot)
        w = exp(sub(s, top))                   ->    w = exp2(mul(sub(dot, top), c * log2(e)))
    """

    def fold(kernel: ir.Kernel) -> ir.Kernel:
        if not any(isinstance(op, ir.Contract) for op in kernel.body.walk()):
            return kernel
        folder = _Folder(kernel)
        return without_dead_code(folder.run_on(kernel)) if folder.weights else kernel

    return map_kernels(program, fold)


class _Folder(PassingRewriter):
    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__()
        ops = list(kernel.body.walk())
        self.producers = {value: op for op in ops for value in op.values}
        # For a value that a loop carries or a branch yields: all that may hold it, or flow into it.
        self.sources: dict[Value, tuple[Value, ...]] = {}
        for op in ops:
            ends = [side for block in op.blocks for side in (block.params, block.yields) if side]
            ends += [op.initial] if isinstance(op, ir.For | ir.While) else []
            for slot in zip(op.values, *ends, strict=False) if op.blocks else ():
                holders = slot[: 1 if isinstance(op, ir.If) else 2]
                self.sources |= dict.fromkeys(holders, slot)
        differences = {
            op: difference.operands
            for op in ops
            if isinstance(op, ir.Apply) and op.operator == "exp" and op.result.dtype is F32
            if isinstance(difference := self.producers.get(op.operands[0]), ir.Apply)
            if difference.operator == "sub"
        }
        # Each exponential of `score - statistic` that stands between two products.
        simple = [op for op in ops if not op.blocks]
        products, scores = [op for op in ops if isinstance(op, ir.Contract)], self.scores(simple)
        self.weights = {
            op: (x, top)
            for op, (x, top) in differences.items()
            if x in scores and top.axes < x.axes
            if not dependents(simple, [op]).isdisjoint(products)
        }
        # The values that are kept without their scale, and the operator and number that give it.
        self.unscaled: set[Value] = set()
        self.scales: set[tuple[str, float]] = set()
        sides = [side for pair in self.weights.values() for side in pair]
        if not (all(map(self.can_unscale, sides)) and len(self.scales) == 1):
            self.unscaled, self.scales = set(), {("mul", 1.0)}
        # What rescales the sums has to agree with the weights, however large the scores are.
        self.weights |= {
            op: (a, b) for op, (a, b) in differences.items() if {a, b} <= self.unscaled
        }

    def scores(self, ops: list[ir.Op]) -> set[Value]:
        """The values that come of a product."""
        found: set[Value] = set()
        for op in ops:
            if isinstance(op, ir.Contract) or not found.isdisjoint(op.uses):
                found.update(op.values)
                found.update(
                    held for held, slot in self.sources.items() if found.intersection(slot)
                )
        return found

    def number(self, value: Value) -> float | None:
        op = self.producers.get(value)
        return float(op.value) if isinstance(op, ir.Const) else None

    def can_unscale(self, value: Value) -> bool:
        """Whether it is a scaled value, or is chosen among such. A positive scale keeps order."""
        if value in self.unscaled or self.number(value) in (0, math.inf, -math.inf):
            return True
        self.unscaled.add(value)
        if value in self.sources:
            return all(map(self.can_unscale, self.sources[value]))
        match op := self.producers.get(value):
            case ir.Apply(operator="max" | "select"):
                return all(map(self.can_unscale, op.operands[-2:]))
            case ir.Reduce(reducer="max", operands=(operand,)) | ir.Broadcast(operand=operand):
                return self.can_unscale(operand)
            case ir.Apply(operator="mul" | "div") if number := self.number(self.factor(op)):
                self.scales.add((op.operator, number))
                return _LEAST_SCALE <= (number if op.operator == "mul" else 1 / number) <= 1
        return False

    def factor(self, op: ir.Apply) -> Value:
        first, second = op.operands
        return first if op.operator == "mul" and self.number(second) is None else second

    def scaled(self, value: Value) -> Value:
        [(operator, number)] = self.scales
        new = Expr(self.builder, self[value])
        return new.apply(operator, number).value if value in self.unscaled else new.value

    def fit(self, value: Value, slot: Value) -> Value:
        return self[value] if slot in self.unscaled else self.scaled(value)

    def rewrite(self, op: ir.Op) -> Results:
        if op in self.weights:
            [(operator, number)] = self.scales
            x, top = (Expr(self.builder, self[side]) for side in self.weights[op])
            factor = math.log2(math.e) * (number if operator == "mul" else 1 / number)
            return ((x - top) * factor).apply("exp2").value
        if op.blocks or not self.unscaled.isdisjoint(op.values):
            if isinstance(op, ir.Apply) and op.operator in ("mul", "div"):
                return self.scaled(next(v for v in op.operands if v is not self.factor(op)))
            return super().rewrite(op)
        used = sorted(self.unscaled.intersection(op.uses), key=lambda value: value.key)
        kept = {value: self[value] for value in used}
        self.values |= {value: self.scaled(value) for value in used}
        results = super().rewrite(op)
        self.values |= kept
        return results
