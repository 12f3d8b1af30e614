"""Explicit broadcasts."""

from __future__ import annotations

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import has_lanes
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import PassingRewriter, Results


def broadcast_operands(program: ir.Program, elementwise: bool) -> ir.Program:
    """Give operands the axes of the ops that take them.

    Needs: a blocked program with no tails. Guarantees: initial and yielded values have the axes
    of their slots, accumulators those of their results, and operands that are reduced, scanned,
    shuffled or contracted have the axis, and those of atomics all of theirs.
    With `elementwise`, for a target that cannot broadcast,
    so do all the operands of operators, calls, loads and stores.
    """
    return _Broadcaster(elementwise).run(program, only=has_lanes)


class _Broadcaster(PassingRewriter):
    def __init__(self, elementwise: bool) -> None:
        super().__init__()
        self.elementwise = elementwise

    def along(self, value: Value, axes: ir.Axes) -> Value:
        return self.builder.broadcast(self[value], self.axis_set(axes))

    def fit(self, value: Value, slot: Value) -> Value:
        return self.along(value, slot.axes)

    def function(self, function: ir.Function) -> ir.Function:
        axes = frozenset([function.axis] if function.axis else [])
        self.slots[function.body] = [Value(function.body.yields[0].dtype, axes)]
        return super().function(function)

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        match op:
            case ir.Reduce():
                operands = [self.along(v, frozenset(op.axes)) for v in op.operands]
                return b.reduce(op.reducer, operands, self.surviving(op.axes))
            case ir.Scan():
                return b.scan(
                    op.reducer, self.along(op.operand, op.result.axes), self.axis(op.axis)
                )
            case ir.Shuffle():
                first, second = (self.along(v, op.result.axes) for v in (op.first, op.second))
                return b.shuffle(first, second, self.axis(op.axis), op.lanes)
            case ir.Contract():
                left, right = (self.along(v, frozenset([op.axis])) for v in (op.left, op.right))
                initial = self.along(op.initial, op.result.axes)
                return b.contract(left, right, self.axis(op.axis), initial)
            case ir.Apply() if self.elementwise:
                return b.apply(op.operator, *(self.along(v, op.result.axes) for v in op.operands))
            case ir.Call():
                operands = [self.along(v, op.result.axes) for v in op.operands]
                return b.call(op.function, operands, op.result.dtype)
            case ir.Load() | ir.Store() if self.elementwise or isinstance(op, ir.Atomic):
                axes = op.axes if isinstance(op, ir.Store) else op.result.axes
                mask = None if op.mask is None else self.along(op.mask, axes)
                value = self.along(op.value, axes) if isinstance(op, ir.Store) else None
                expected = op.expected if isinstance(op, ir.Atomic) else None
                return self.access(op, None, mask, value, expected and self.along(expected, axes))
        return super().rewrite(op)
