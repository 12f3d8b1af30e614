"""Dtype unification."""

from __future__ import annotations

from typing import NamedTuple

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, F64, I64, U64, DType, Number
from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import PassingRewriter, Results


def unify_dtypes(program: ir.Program) -> ir.Program:
    """Make every conversion an explicit cast.

    Needs: a logical program, whose ops record the dtypes in which they take their operands.
    Guarantees: each operand, mask, index, accumulator, carried value and stored value has exactly
    the dtype that its op takes, and no dtype is weak. The pass knows no promotion policy.

        y: f64 = mul<f64, f64>(acc, scale)    ->    t1: f64 = cast(acc)
                                                    t2: f64 = cast(scale)
                                                    y: f64 = mul(t1, t2)
    """
    if program.stage >= ir.Stage.UNIFIED:
        return program
    return _Unifier().run(program, ir.Stage.UNIFIED)


class _Unifier(PassingRewriter):
    def __init__(self) -> None:
        super().__init__()
        # A weak constant is made afresh in each dtype that takes it: it may not fit in int64.
        self.weak_constants: dict[Value, Number] = {}

    def parameter(self, param: ir.Entity) -> ir.Entity:
        if isinstance(param, Value):
            self.bind([param], self.carried([param]))
            return self[param]
        return self.relaid(param) if isinstance(param, ir.Buffer) else param

    def dtype(self, value: Value) -> DType:
        return dtypes.strong(value.dtype)

    def taken_as(self, value: Value, dtype: DType) -> Value:
        b, dtype = self.builder, dtypes.strong(dtype)
        if value not in self.weak_constants:
            return b.cast(self[value], dtype)
        number = self.weak_constants[value]
        return (
            b.cast(b.const(number, F64), dtype) if value.dtype.is_float else b.const(number, dtype)
        )

    def mask(self, value: Value | None) -> Value | None:
        return None if value is None else self.taken_as(value, BOOL)

    def index(self, index: Index) -> Index:
        # In order, so that the casts come out the same on every run.
        used = sorted((s for s in index.symbols if isinstance(s, Value)), key=lambda s: s.key)
        self.symbols.update((value, Index.of(self.taken_as(value, I64))) for value in used)
        return index.substitute(self.symbols)

    def fit(self, value: Value, slot: Value) -> Value:
        return self.taken_as(value, slot.dtype)

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        match op:
            case ir.Const() if op.result.dtype.weak:
                self.weak_constants[op.result] = op.value
                return None
            case ir.IndexValue():
                return b.index(self.index(op.index), self.dtype(op.result))
            case ir.Apply():
                operands = list(map(self.taken_as, op.operands, op.signature))
                if {operand.dtype for operand in operands} == {I64, U64}:
                    return _compare_by_value(op.operator, *(Expr(b, v) for v in operands)).value
                return b.apply(op.operator, *operands)
            case ir.Cast(kind="cast"):
                return self.taken_as(op.operand, op.result.dtype)
            case ir.Cast():
                return b.cast(self.taken_as(op.operand, op.operand.dtype), op.result.dtype, op.kind)
            case ir.Broadcast():
                operand = self.taken_as(op.operand, op.result.dtype)
                return b.broadcast(operand, self.axis_set(op.result.axes))
            case ir.Reduce():
                operands = self.fit_each(op.operands, op.results)
                return b.reduce(op.reducer, operands, self.surviving(op.axes))
            case ir.Scan():
                operand = self.taken_as(op.operand, op.result.dtype)
                return b.scan(op.reducer, operand, self.axis(op.axis))
            case ir.Contract():
                left, right = (self.taken_as(v, op.operand_dtype) for v in (op.left, op.right))
                initial = self.taken_as(op.initial, op.result.dtype)
                return b.contract(left, right, self.axis(op.axis), initial)
            case ir.Load():
                return self.load(op, mask=self.mask(op.mask))
            case ir.Store():
                value = self.taken_as(op.value, op.buffer.dtype)
                expected = op.expected if isinstance(op, ir.Atomic) else None
                expected = expected and self.taken_as(expected, op.buffer.dtype)
                return self.access(op, None, self.mask(op.mask), value, expected)
            case ir.If():
                return self.copy_branch(op, self.taken_as(op.condition, BOOL))
        return super().rewrite(op)


class Conversion(NamedTuple):
    """An op of the logical program takes a value in another dtype, as `result`."""

    op: ir.Op
    value: Value
    result: Value
    is_index: bool


def unify_and_list(program: ir.Program) -> tuple[ir.Program, list[Conversion]]:
    """`unify_dtypes`, and each conversion that it made or kept."""
    if program.stage >= ir.Stage.UNIFIED:
        return program, []
    lister = _Lister()
    return lister.run(program, ir.Stage.UNIFIED), lister.conversions


class _Lister(_Unifier):
    def __init__(self) -> None:
        super().__init__()
        self.conversions: list[Conversion] = []
        self.open: list[ir.Op] = []
        self.is_in_index = False

    def visit(self, op: ir.Op) -> None:
        self.open.append(op)
        super().visit(op)
        self.open.pop()

    def index(self, index: Index) -> Index:
        self.is_in_index = True
        index = super().index(index)
        self.is_in_index = False
        return index

    def taken_as(self, value: Value, dtype: DType) -> Value:
        result = super().taken_as(value, dtype)
        if self.open and result.dtype is not dtypes.strong(value.dtype):
            self.conversions.append(Conversion(self.open[-1], value, result, self.is_in_index))
        return result


def _compare_by_value(operator: str, left: Expr, right: Expr) -> Expr:
    """Compare int64 with uint64. A negative number is below every unsigned one."""
    signed_first = left.dtype is I64
    negative = (left if signed_first else right) < 0
    true_if_negative = operator in (("lt", "le", "ne") if signed_first else ("gt", "ge", "ne"))
    return select(negative, true_if_negative, left.cast(U64).apply(operator, right.cast(U64)))
