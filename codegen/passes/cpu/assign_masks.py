"""Vectors of bools, as registers hold them."""

from __future__ import annotations

from collections.abc import Sequence

from loopcast.codegen.dtypes import BOOL, MASKS, DType
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import has_lanes
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import PassingRewriter, Results
from loopcast.codegen.operators import OPERATORS, Family
from loopcast.codegen.promotion import Signature
from loopcast.codegen.targets import CpuTarget


def assign_masks(program: ir.Program, target: CpuTarget) -> ir.Program:
    """Give every vector of bools a lane width, and convert it where another is needed.

    Needs: expanded operators, explicit broadcasts, and values of at most one axis. Guarantees: a
    vector program. A comparison gives, and a select or an access takes, a mask as wide as its
    data. A vector of plain bools exists only as it is loaded or stored.

        p: bool{j} = lt(a: f64, b: f64)          p: m64{j} = lt(a, b)
        r = select(p, c: i8, d: i8)        ->    r = select(convert(p): m8, c, d)
    """
    return _Assigner(target).run(program, ir.Stage.VECTOR, only=has_lanes)


def _is_bool_vector(value: Value) -> bool:
    return value.dtype.is_bool and bool(value.axes)


class _Assigner(PassingRewriter):
    def __init__(self, target: CpuTarget) -> None:
        super().__init__()
        self.target = target

    def dtype(self, value: Value) -> DType:
        if not _is_bool_vector(value):
            return value.dtype
        [axis] = value.axes
        return MASKS[self.target.lane_bits(axis.width)]

    def convert(self, value: Value, dtype: DType) -> Value:
        """The new value in `dtype`, if it is a vector of bools."""
        b, new = self.builder, self[value]
        if not _is_bool_vector(value):
            return new
        if isinstance(source := b.definition(new), ir.Broadcast):
            return b.broadcast(b.cast(source.operand, dtype, "convert"), new.axes)
        return b.cast(new, dtype, "convert")

    def mask(self, value: Value | None, data: DType) -> Value | None:
        return None if value is None else self.convert(value, MASKS[data.bits])

    def unify_masks(self, values: Sequence[Value]) -> list[Value]:
        """Masks in one width: the widest of those that cost something to convert."""
        b = self.builder
        computed = [v for v in self.each(values) if not isinstance(b.definition(v), ir.Broadcast)]
        bits = max((v.dtype.bits for v in computed), default=self.dtype(values[0]).bits)
        return [self.convert(value, MASKS[bits]) for value in values]

    def fit(self, value: Value, slot: Value) -> Value:
        return self.convert(value, self.dtype(slot))

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        match op:
            case ir.Apply() if op.result.axes:
                return self.apply(op)
            case ir.Shuffle() if _is_bool_vector(op.result):
                first, second = self.unify_masks([op.first, op.second])
                return b.shuffle(first, second, self.axis(op.axis), op.lanes)
            case ir.Extract() if op.result.dtype.is_bool:
                [lanes] = self.unify_masks([op.operand])
                return b.cast(b.extract(lanes, self.axis(op.axis), op.lane), BOOL, "convert")
            case ir.Reduce():
                return b.reduce(
                    op.reducer, self.unify_masks(op.operands), self.surviving(op.axes), [BOOL]
                )
            case ir.Load():
                return self.load(op, mask=self.mask(op.mask, op.buffer.dtype))
            case ir.Store():
                value, mask = self.convert(op.value, BOOL), self.mask(op.mask, op.buffer.dtype)
                return self.access(op, mask=mask, value=value)
        return super().rewrite(op)

    def apply(self, op: ir.Apply) -> Value:
        b, family, data = self.builder, OPERATORS[op.operator].family, op.signature[-1]
        operands = self.unify_masks(op.operands) if data.is_bool else self.each(op.operands)
        if family is Family.COMPARISON:
            return b.apply(
                op.operator, *operands, signature=Signature(op.signature, MASKS[data.bits])
            )
        if family is Family.SELECT:
            operands[0] = self.convert(op.operands[0], MASKS[data.bits])
        return b.apply(op.operator, *operands)
