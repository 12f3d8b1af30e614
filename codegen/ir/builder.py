"""Builds blocks of ops, folding constants and sharing repeated work as it goes."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, I64, DType, Number, exact_text
from loopcast.codegen.errors import LoopcastError, Position
from loopcast.codegen.index import ZERO, Index, IndexLike, Symbol
from loopcast.codegen.ir import folding
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.nodes import Axes, Axis, Buffer, Range, Value, axes_of
from loopcast.codegen.operators import OPERATORS, Family
from loopcast.codegen.promotion import Signature

Body = Callable[..., Sequence[Value] | None]


@dataclass
class _Scope:
    ops: list[ir.Op] = field(default_factory=list)
    known: dict[Hashable, tuple[Value, ...]] = field(default_factory=dict)


class Builder:
    """Appends ops to the block under construction, and returns their values."""

    def __init__(self) -> None:
        self.position: Position | None = None
        self._scopes = [_Scope()]
        self._definitions: dict[Value, ir.Op] = {}
        # A load of a buffer that can change is shared only within one block, and until a store.
        self._epoch = 0
        self._stores: Counter[Buffer] = Counter()

    def definition(self, value: Value) -> ir.Op | None:
        return self._definitions.get(value)

    def constant_of(self, value: Value) -> Number | None:
        op = self._definitions.get(value)
        if isinstance(op, ir.Broadcast):
            return self.constant_of(op.operand)
        return op.value if isinstance(op, ir.Const) else None

    def emit(self, op: ir.Op) -> tuple[Value, ...]:
        """Append an op as it is."""
        self._scopes[-1].ops.append(op)
        for value in op.values:
            self._definitions[value] = op
        return op.values

    def _shared(self, key: Hashable, make: Callable[[], ir.Op]) -> tuple[Value, ...]:
        for scope in reversed(self._scopes):
            if (values := scope.known.get(key)) is not None:
                return values
        values = self._scopes[-1].known[key] = self.emit(make())
        return values

    def _compute(
        self,
        kind: Callable[..., ir.Op],
        dtype: DType,
        axes: Axes,
        *fields: object,
        tag: object = (),
    ) -> Value:
        return self._shared(
            (kind, dtype, axes, fields, tag),
            lambda: kind(Value(dtype, axes), *fields, position=self.position),
        )[0]

    # Values

    def axis(self, name: str, extent: IndexLike | None, is_fixed: bool = False) -> Axis:
        axis = Axis(name, None if extent is None else Index.of(extent))
        self.emit(ir.DefineAxis(axis, is_fixed, position=self.position))
        return axis

    def const(self, value: Number, dtype: DType) -> Value:
        value = dtype.round(value)
        return self._shared(
            (ir.Const, dtype, exact_text(value)),
            lambda: ir.Const(Value(dtype), value, position=self.position),
        )[0]

    def index(self, index: IndexLike, dtype: DType = I64) -> Value:
        index = Index.of(index)
        if index.constant is not None:
            return self.const(index.constant, dtype)
        if isinstance(index.atom, Value) and index.atom.dtype is dtype:
            return index.atom
        value = self._compute(ir.IndexValue, dtype, axes_of(index), index)
        if dtype is I64:
            value.low, value.high = index.bounds
        return value

    def named(self, name: str, index: Index) -> Index:
        """The same index, computed once under a name."""
        if index.constant is not None:
            return index
        value = self.index(index)
        value.name = name
        return Index.of(value)

    def nonnegative(self, index: Index) -> Value:
        if index.is_nonnegative():
            return self.const(True, BOOL)
        if (-index - 1).is_nonnegative():
            return self.const(False, BOOL)
        return self._compute(ir.NonNegative, BOOL, axes_of(index), index)

    def apply(self, operator: str, *operands: Value, signature: Signature | None = None) -> Value:
        """An elementwise operator. With no signature, the operands are taken as they are."""
        actual = tuple(operand.dtype for operand in operands)
        if signature is None:
            is_comparison = OPERATORS[operator].family is Family.COMPARISON
            signature = Signature(actual, BOOL if is_comparison else actual[-1])
        taken, result = signature
        if taken == actual and (folded := folding.fold_apply(self, operator, operands, result)):
            return folded
        return self._compute(ir.Apply, result, axes_of(*operands), operator, operands, taken)

    def cast(self, operand: Value, dtype: DType, kind: ir.CastKind = "cast") -> Value:
        if folded := folding.fold_cast(self, kind, operand, dtype):
            return folded
        return self._compute(ir.Cast, dtype, operand.axes, kind, operand)

    def broadcast(self, operand: Value, axes: Axes) -> Value:
        if axes <= operand.axes:
            return operand
        return self._compute(ir.Broadcast, operand.dtype, operand.axes | axes, operand)

    def shuffle(self, first: Value, second: Value, axis: Axis, lanes: Iterable[int]) -> Value:
        axes = first.axes | second.axes | {axis}
        return self._compute(ir.Shuffle, first.dtype, axes, first, second, axis, tuple(lanes))

    def extract(self, operand: Value, axis: Axis, lane: int) -> Value:
        if axis not in operand.axes:
            return operand
        return self._compute(ir.Extract, operand.dtype, operand.axes - {axis}, operand, axis, lane)

    def call(self, function: str, operands: Sequence[Value], dtype: DType) -> Value:
        return self._compute(ir.Call, dtype, axes_of(*operands), function, tuple(operands))

    def scan(self, reducer: str, operand: Value, axis: Axis, dtype: DType | None = None) -> Value:
        axes = operand.axes | {axis}
        return self._compute(ir.Scan, dtype or operand.dtype, axes, reducer, operand, axis)

    def contract(
        self,
        left: Value,
        right: Value,
        axis: Axis,
        initial: Value,
        operand_dtype: DType | None = None,
        dtype: DType | None = None,
    ) -> Value:
        axes = axes_of(left, right, initial) - {axis}
        fields = (left, right, axis, initial, operand_dtype or left.dtype)
        return self._compute(ir.Contract, dtype or initial.dtype, axes, *fields, tag=self._epoch)

    def reduce(
        self,
        reducer: str,
        operands: Sequence[Value],
        axes: Iterable[Axis],
        result_dtypes: Sequence[DType] | None = None,
    ) -> tuple[Value, ...]:
        operands, axes = tuple(operands), tuple(axes)
        wanted = tuple(result_dtypes or (operand.dtype for operand in operands))
        if not axes:
            return tuple(map(self.cast, operands, wanted))
        kept = axes_of(*operands).difference(axes)
        results = tuple(Value(dtype, kept) for dtype in wanted)
        return self._shared(
            (ir.Reduce, reducer, operands, axes, wanted, self._epoch),
            lambda: ir.Reduce(results, reducer, operands, axes, position=self.position),
        )

    def both(self, first: Value | None, second: Value | None) -> Value | None:
        """The conjunction of two masks, where None is true."""
        if first is None or second is None:
            return first or second
        return self.apply("and", first, second)

    # Memory

    def alloc(self, name: str, dtype: DType, shape: Iterable[Index]) -> Buffer:
        buffer = Buffer.dense(name, dtype, shape)
        self.emit(ir.Alloc(buffer, position=self.position))
        return buffer

    def load(
        self,
        buffer: Buffer,
        indices: Sequence[Index],
        mask: Value | None = None,
        dtype: DType | None = None,
    ) -> Value:
        dtype = dtype or buffer.dtype
        if mask is not None and (known := self.constant_of(mask)) is not None:
            return self.load(buffer, indices, None, dtype) if known else self.const(0, dtype)
        version = () if buffer.role is ir.Role.IN else (self._epoch, self._stores[buffer])
        axes = axes_of(*indices, mask)
        return self._compute(ir.Load, dtype, axes, buffer, tuple(indices), mask, tag=version)

    def store(
        self,
        buffer: Buffer,
        indices: Sequence[Index],
        value: Value,
        mask: Value | None = None,
        combine: str | None = None,
    ) -> None:
        if mask is not None and (known := self.constant_of(mask)) is not None:
            if known:
                self.store(buffer, indices, self.broadcast(value, mask.axes), None, combine)
            return
        self._stores[buffer] += 1
        self.emit(ir.Store(buffer, tuple(indices), value, mask, combine, position=self.position))

    def atomic(
        self,
        buffer: Buffer,
        indices: Sequence[Index],
        value: Value,
        mask: Value | None,
        combine: str,
        expected: Value | None = None,
    ) -> Value:
        old = Value(buffer.dtype, axes_of(*indices, value, mask, expected))
        if mask is not None and (known := self.constant_of(mask)) is not None:
            if not known:
                return self.broadcast(self.const(0, buffer.dtype), old.axes)
            value, mask = self.broadcast(value, mask.axes), None
        self._stores[buffer] += 1
        fields = buffer, tuple(indices), value, mask, combine, expected
        return self.emit(ir.Atomic(*fields, result=old, position=self.position))[0]

    def prefetch(self, buffer: Buffer, offset: Index, later: bool = False) -> None:
        self.emit(ir.Prefetch(buffer, offset, later, position=self.position))

    def matrix(
        self,
        action: str,
        registers: Sequence[int],
        buffer: Buffer | None = None,
        offset: Index = ZERO,
        stride: Index = ZERO,
    ) -> None:
        if buffer is not None and action == "store":
            self._stores[buffer] += 1
        self.emit(
            ir.MatrixOp(action, tuple(registers), buffer, offset, stride, position=self.position)
        )

    # Effects

    def effect(self, op: ir.Effect) -> tuple[Value, ...]:
        self._stores.update(op.changed)
        self._epoch += isinstance(op, ir.Recurse)
        return self.emit(op)

    def grow(self, pool: Buffer, count: Index) -> Value:
        return self.effect(ir.Grow(Value(BOOL), pool, count, position=self.position))[0]

    def foreign(
        self, dtype: DType, function: Value, operands: Sequence[Value], pools: Sequence[Buffer]
    ) -> Value:
        call = ir.Foreign(Value(dtype), function, (*operands,), (*pools,), position=self.position)
        return self.effect(call)[0]

    def leave(self) -> None:
        self.effect(ir.Leave(position=self.position))

    # Checks

    def locate(self, index: Index, size: Index, dimension: int | None) -> tuple[Value, ...]:
        results = Value(I64), Value(BOOL)
        results[0].low = 0
        return self._shared(
            (ir.Locate, index, size, dimension is None),
            lambda: ir.Locate(results, index, size, dimension, position=self.position),
        )

    def require(
        self, failed: Value, cause: str, error: type[LoopcastError], guards_memory: bool = False
    ) -> None:
        if self.constant_of(failed) is not False:
            self._shared(
                (ir.Require, failed),
                lambda: ir.Require(failed, cause, error, guards_memory, position=self.position),
            )

    # Control. A body is a function that builds it and returns what it yields.

    def block(self, body: Body, params: Sequence[Value] = (), isolated: bool = False) -> ir.Block:
        """Build a block. An isolated one shares no value with the blocks around it."""
        with self._scope(isolated) as scope:
            yields = body(*params) or ()
        return ir.Block(tuple(scope.ops), tuple(params), tuple(yields))

    @property
    def op_count(self) -> int:
        """How many ops the block under construction has."""
        return len(self._scopes[-1].ops)

    def outermost(self) -> ir.Block:
        """What has been built outside every block."""
        return ir.Block(tuple(self._scopes[0].ops))

    @contextlib.contextmanager
    def _scope(self, isolated: bool) -> Iterator[_Scope]:
        outer, position = self._scopes, self.position
        self._scopes = [_Scope()] if isolated else [*outer, _Scope()]
        self._epoch += 1
        try:
            yield self._scopes[-1]
        finally:
            self._epoch += 1
            self._scopes, self.position = outer, position

    def loop(
        self, span: Range, initial: Sequence[Value], body: Body, like: Sequence[Value] | None = None
    ) -> tuple[Value, ...]:
        """A `For`. The carried values have the types and names of `like`, or else of `initial`."""
        params, results = _copies(like or initial, named=True), _copies(like or initial)
        block = self.block(body, params)
        return self.emit(ir.For(results, span, tuple(initial), block, position=self.position))

    def repeat(
        self, span: Range, body: Callable[..., Sequence[Value] | None], *initial: Value
    ) -> tuple[Value, ...]:
        """A `For` whose body is given the loop's variable, and then the carried values."""
        return self.loop(span, initial, lambda *now: body(Index.of(span.variable), *now))

    def while_loop(
        self, initial: Sequence[Value], body: Body, like: Sequence[Value] | None = None
    ) -> tuple[Value, ...]:
        params, results = _copies(like or initial, named=True), _copies(like or initial)
        block = self.block(body, params)
        return self.emit(ir.While(results, tuple(initial), block, position=self.position))

    def branch(
        self, condition: Value, then: Body, otherwise: Body, like: Sequence[Value] | None = None
    ) -> tuple[Value, ...]:
        first, second = self.block(then), self.block(otherwise)
        like = like or [
            Value(a.dtype, axes_of(condition, a, b))
            for a, b in zip(first.yields, second.yields, strict=True)
        ]
        return self.emit(ir.If(_copies(like), condition, first, second, position=self.position))

    def par(self, ranges: Sequence[Range], body: Body) -> None:
        if ranges:
            self.emit(ir.Par(tuple(ranges), self.block(body), position=self.position))
        else:
            body()

    def matrices(self, body: Body) -> None:
        self.emit(ir.Matrices(self.block(body), position=self.position))

    def kernel(
        self, name: str, body: Body, threaded: Index | None = None, launch: ir.Launch | None = None
    ) -> None:
        block = self.block(body, isolated=True)
        self.emit(ir.Kernel(name, block, threaded, launch, position=self.position))

    def run(self, label: Symbol, buffers: Sequence[Buffer], offsets: Sequence[int]) -> None:
        self._stores.update(buffers)
        self.emit(ir.Run(label, tuple(buffers), tuple(offsets), position=self.position))


def new_range(
    name: str, start: IndexLike, stop: IndexLike, step: IndexLike = 1, axis: Axis | None = None
) -> Range:
    """A range with a fresh variable whose bounds are as tight as the limits allow."""
    start, stop = Index.of(start), Index.of(stop)
    stride = Index.of(step) if axis is None else axis.count
    last = stop - 1
    if stride is not None and stride.constant and (stop - start).constant is not None:
        last = start + (stop - start - 1) // stride * stride
    low = start.bounds[0]
    count = stop if start == ZERO and stride == 1 else None
    return Range(Symbol(name, low, max(low, last.bounds[1]), count), start, stop, stride, axis)


def narrowest_index_dtype(index: Index) -> DType:
    low, high = index.bounds
    return dtypes.I32 if low >= dtypes.I32.lowest and high <= dtypes.I32.highest else I64


def _copies(values: Iterable[Value], named: bool = False) -> tuple[Value, ...]:
    return tuple(Value(value.dtype, value.axes, value.name if named else "") for value in values)
