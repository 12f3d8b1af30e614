"""One forward rebuild of a program, which is the shape of nearly every pass."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar, overload

from loopcast.codegen.dtypes import DType
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import Body, Builder, new_range
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.nodes import Axes, Axis, Buffer, Range, Value
from loopcast.codegen.promotion import Signature

Results = Sequence[Value] | Value | None
OpT = TypeVar("OpT", bound=ir.Op)


class Rewriter:
    """Copies a program through a `Builder`. A pass overrides `rewrite` for the ops it changes.

    The tables map old entities to new ones; whatever is not in them stays as it is. An op may be
    copied more than once, and the latest copy is the one that later ops see.
    """

    def __init__(self) -> None:
        self.builder = Builder()
        self.values: dict[Value, Value] = {}
        self.buffers: dict[Buffer, Buffer] = {}
        # None for an axis that no longer exists.
        self.axes: dict[Axis, Axis | None] = {}
        # What each symbol becomes inside an index.
        self.symbols: dict[Symbol, Index] = {}
        self.functions: dict[str, ir.Function] = {}

    def run(
        self,
        program: ir.Program,
        stage: ir.Stage | None = None,
        only: Callable[[ir.Op], object] | None = None,
    ) -> ir.Program:
        """Rewrite a program, or just the kernels and functions in which `only` picks an op."""

        def is_wanted(block: ir.Block) -> bool:
            return only is None or any(map(only, block.walk()))

        for function in program.functions:
            new = self.function(function) if is_wanted(function.body) else function
            self.functions[function.name] = new
        params = tuple(map(self.parameter, program.params))
        if only is None:
            body = self.builder.block(lambda: self.inline(program.body))
        else:
            body = map_ops(
                program.body, ir.Kernel, lambda k: self.run_on(k) if is_wanted(k.body) else k
            )
        return dataclasses.replace(
            program,
            params=params,
            body=body,
            results=self.indices(program.results),
            stage=stage or program.stage,
            functions=tuple(self.functions.values()),
        )

    def run_on(self, kernel: ir.Kernel) -> ir.Kernel:
        """Rewrite one kernel by itself. What it uses from the host stays as it is."""
        [new] = self.builder.block(lambda: self.visit(kernel)).ops
        assert isinstance(new, ir.Kernel)
        return new

    def fork(self, copier: Rewriter | None = None) -> Rewriter:
        """A copier that builds here and sees all so far. What it binds is its own."""
        copier = copier or Rewriter()
        copier.builder, copier.buffers = self.builder, self.buffers
        copier.values, copier.symbols = dict(self.values), dict(self.symbols)
        copier.axes = dict(self.axes)
        return copier

    def parameter(self, param: ir.Entity) -> ir.Entity:
        return param

    def relaid(self, param: Buffer) -> Buffer:
        """The parameter, in terms of the numbers that have taken the place of earlier ones."""
        shape, strides = param.shape and self.indices(param.shape), self.indices(param.strides)
        if (shape, strides) != (param.shape, param.strides):
            self.buffers[param] = dataclasses.replace(param, shape=shape, strides=strides)
        return self.buffer(param)

    def function(self, function: ir.Function) -> ir.Function:
        params = self.carried(function.body.params)
        body = self.builder.block(lambda *a: self.enter(function.body, a), params, isolated=True)
        return dataclasses.replace(function, body=body)

    # Lookup

    @overload
    def __getitem__(self, value: Value) -> Value: ...
    @overload
    def __getitem__(self, value: Value | None) -> Value | None: ...
    def __getitem__(self, value: Value | None) -> Value | None:
        return None if value is None else self.values.get(value, value)

    def each(self, values: Iterable[Value]) -> list[Value]:
        return [self[value] for value in values]

    def buffer(self, buffer: Buffer) -> Buffer:
        return self.buffers.get(buffer, buffer)

    def axis(self, axis: Axis) -> Axis:
        new = self.axes.get(axis, axis)
        assert new is not None, f"axis {axis.name} is gone"
        return new

    def surviving(self, axes: Iterable[Axis]) -> list[Axis]:
        return [new for axis in axes if (new := self.axes.get(axis, axis)) is not None]

    def axis_set(self, axes: Axes) -> Axes:
        return frozenset(self.surviving(axes))

    def index(self, index: Index) -> Index:
        for symbol in index.symbols:
            if isinstance(symbol, Value):
                known = self.builder.constant_of(self[symbol])
                self.symbols[symbol] = Index.of(self[symbol] if known is None else int(known))
        return index.substitute(self.symbols)

    def indices(self, indices: Iterable[Index]) -> tuple[Index, ...]:
        return tuple(map(self.index, indices))

    def carried(self, values: Iterable[Value]) -> list[Value]:
        """Fresh values of the types that these have after the rewrite."""
        return [Value(self.dtype(v), self.axis_set(v.axes), v.name) for v in values]

    def dtype(self, value: Value) -> DType:
        """The dtype of a carried value or a function's parameter, after the rewrite."""
        return value.dtype

    def bind(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        for before, after in zip(old, new, strict=True):
            self.values[before] = after
            after.name = after.name or before.name

    def bind_axis(self, old: Axis, new: Axis | None, index: Index) -> None:
        self.axes[old], self.symbols[old] = new, index

    # Traversal

    def visit(self, op: ir.Op) -> None:
        self.builder.position = op.position
        results = self.rewrite(op)
        if results is not None:
            self.bind(op.values, [results] if isinstance(results, Value) else results)

    def inline(self, block: ir.Block) -> Sequence[Value]:
        """Rewrite a block's ops into the block under construction, and return what it yields."""
        for op in block.ops:
            self.visit(op)
        return self.each(block.yields)

    def enter(self, block: ir.Block, arguments: Sequence[Value]) -> Sequence[Value]:
        self.bind(block.params, arguments)
        return self.inline(block)

    def range(self, span: Range) -> Range:
        """Copy a range, and bind its variable."""
        axis = None if span.axis is None else self.axes.get(span.axis, span.axis)
        start, stop = self.index(span.start), self.index(span.stop)
        step = 1 if span.step is None else self.index(span.step)
        new = new_range(span.variable.name, start, stop, step, axis)
        self.symbols[span.variable] = Index.of(new.variable)
        return new._replace(is_scalar=True) if span.is_scalar else new

    def rewrite(self, op: ir.Op) -> Results:
        """Build what replaces `op`, and return its values. By default, a copy."""
        b = self.builder
        match op:
            case ir.Compute():
                return self._copy_compute(op)
            case ir.Reduce():
                wanted = [result.dtype for result in op.results]
                return b.reduce(op.reducer, self.each(op.operands), self.surviving(op.axes), wanted)
            case ir.Store():
                return self.access(op)
            case ir.Locate():
                return b.locate(self.index(op.index), self.index(op.size), op.dimension)
            case ir.Require():
                b.require(self[op.failed], op.cause, op.error, op.guards_memory)
            case ir.Grow():
                return b.grow(self.buffer(op.buffer), self.index(op.count))
            case ir.Foreign():
                pools = list(map(self.buffer, op.pools))
                return b.foreign(op.result.dtype, self[op.function], self.each(op.operands), pools)
            case ir.Effect():
                b.effect(op)
            case ir.Prefetch():
                b.prefetch(self.buffer(op.buffer), self.index(op.offset), op.later)
            case ir.MatrixOp():
                buffer = op.buffer and self.buffer(op.buffer)
                b.matrix(op.action, op.registers, buffer, *self.indices((op.offset, op.stride)))
            case ir.Matrices():
                b.matrices(lambda: self.inline(op.body))
            case ir.For() | ir.While():
                return self.copy_loop(op, self.each(op.initial))
            case ir.If():
                return self.copy_branch(op, self[op.condition])
            case ir.Par():
                b.par([self.range(span) for span in op.ranges], lambda: self.inline(op.body))
            case ir.Kernel():
                threaded = None if op.threaded is None else self.index(op.threaded)
                b.kernel(op.name, lambda: self.inline(op.body), threaded, op.launch)
            case ir.Routine():
                b.emit(dataclasses.replace(op, body=b.block(lambda: self.inline(op.body))))
            case ir.Run():
                b.run(op.label, list(map(self.buffer, op.buffers)), op.offsets)
            case _:
                self._copy_declaration(op)
        return None

    def load(
        self, op: ir.Load, indices: Sequence[Index] | None = None, mask: Value | None = None
    ) -> Value:
        """Copy a load, with other indices or another mask."""
        at = self.indices(op.indices) if indices is None else indices
        return self.builder.load(self.buffer(op.buffer), at, mask or self[op.mask], op.result.dtype)

    def access(
        self,
        op: ir.Load | ir.Store,
        indices: Sequence[Index] | None = None,
        mask: Value | None = None,
        value: Value | None = None,
        expected: Value | None = None,
    ) -> Value | None:
        """Copy a load or a store, with the parts that are given replaced."""
        if isinstance(op, ir.Load):
            return self.load(op, indices, mask)
        at = self.indices(op.indices) if indices is None else indices
        value = value or self[op.value]
        if op.combine:  # every lane counts, even where the new operands no longer differ
            value = self.builder.broadcast(value, self.axis_set(op.axes))
        where = self.buffer(op.buffer), at, value, mask or self[op.mask]
        if isinstance(op, ir.Atomic):
            return self.builder.atomic(*where, str(op.combine), expected or self[op.expected])
        self.builder.store(*where, op.combine)
        return None

    def update_plainly(self, op: ir.Store) -> Value | None:
        """Copy a combining store that nothing else can reach as a load and a plain store."""
        b, buffer, at = self.builder, self.buffer(op.buffer), self.indices(op.indices)
        old = b.load(buffer, at, self[op.mask])
        if isinstance(op, ir.Atomic) and op.expected is not None:
            is_found = Expr(b, old).has_bits_of(Expr(b, self[op.expected])).value
            new = b.apply("select", is_found, self[op.value], old)
        else:
            new = b.apply(str(op.combine), old, self[op.value])
        b.store(buffer, at, new, self[op.mask])
        return old if op.values else None

    def copy_in_order(self, spans: Sequence[Range], body: ir.Block) -> None:
        """Copy the points of a grid as a nest of serial loops."""
        if spans:
            self.builder.loop(self.range(spans[0]), [], lambda: self.copy_in_order(spans[1:], body))
        else:
            self.inline(body)

    def copy_loop(self, op: ir.For | ir.While, initial: Sequence[Value]) -> Sequence[Value]:
        like = self.carried(op.body.params)
        return self.loop_like(op, initial, lambda *carried: self.enter(op.body, carried), like)

    def loop_like(
        self, op: ir.For | ir.While, initial: Sequence[Value], body: Body, like: Sequence[Value]
    ) -> Sequence[Value]:
        """A loop of the same kind and range as `op`."""
        if isinstance(op, ir.While):
            return self.builder.while_loop(initial, body, like)
        return self.builder.loop(self.range(op.range), initial, body, like)

    def copy_branch(self, op: ir.If, condition: Value) -> Sequence[Value]:
        then, otherwise = (functools.partial(self.inline, block) for block in op.blocks)
        return self.builder.branch(condition, then, otherwise, self.carried(op.results))

    def _copy_compute(self, op: ir.Compute) -> Value:
        b, dtype = self.builder, op.result.dtype
        match op:
            case ir.Apply():
                signature = Signature(op.signature, dtype)
                return b.apply(op.operator, *self.each(op.operands), signature=signature)
            case ir.Load():
                return self.load(op)
            case ir.Const():
                return b.const(op.value, dtype)
            case ir.IndexValue():
                return b.index(self.index(op.index), dtype)
            case ir.NonNegative():
                return b.nonnegative(self.index(op.index))
            case ir.Cast():
                return b.cast(self[op.operand], dtype, op.kind)
            case ir.Broadcast():
                return b.broadcast(self[op.operand], self.axis_set(op.result.axes))
            case ir.Shuffle():
                return b.shuffle(self[op.first], self[op.second], self.axis(op.axis), op.lanes)
            case ir.Extract():
                return b.extract(self[op.operand], self.axis(op.axis), op.lane)
            case ir.Scan():
                return b.scan(op.reducer, self[op.operand], self.axis(op.axis), dtype)
            case ir.Contract():
                left, right, initial = self.each((op.left, op.right, op.initial))
                return b.contract(left, right, self.axis(op.axis), initial, op.operand_dtype, dtype)
            case ir.Call():
                return b.call(op.function, self.each(op.operands), dtype)
        raise NotImplementedError(type(op))

    def _copy_declaration(self, op: ir.Op) -> None:
        b = self.builder
        match op:
            case ir.DefineAxis(axis):
                extent = None if axis.count is None else self.index(axis.count)
                new = b.axis(axis.name, extent, op.is_fixed)
                self.bind_axis(axis, new, Index.of(new))
            case ir.Alloc(buffer):
                shape, strides = self.indices(buffer.shape or ()), self.indices(buffer.strides)
                self.buffers[buffer] = dataclasses.replace(buffer, shape=shape, strides=strides)
                b.emit(dataclasses.replace(op, buffer=self.buffers[buffer]))
            case ir.Place():
                b.emit(dataclasses.replace(op, offset=self.index(op.offset)))
            case ir.CheckIndex():
                b.emit(
                    dataclasses.replace(op, index=self.index(op.index), size=self.index(op.size))
                )
            case ir.Barrier() | ir.Poll() | ir.Worker():
                b.emit(op)
            case _:
                raise NotImplementedError(type(op))


class OpRewriter(Rewriter, Generic[OpT]):
    """For a pass that replaces ops of one class, and has no state of its own.

    `replace` builds what stands for an op and gives its values, or gives None to have it copied.
    """

    def __init__(self, kind: type[OpT], replace: Callable[[Rewriter, OpT], Results]) -> None:
        super().__init__()
        self._kind, self._replace = kind, replace

    def rewrite(self, op: ir.Op) -> Results:
        results = self._replace(self, op) if isinstance(op, self._kind) else None
        return super().rewrite(op) if results is None else results


class PassingRewriter(Rewriter):
    """For a pass that has to fit each initial and yielded value to the slot that it goes into."""

    def __init__(self) -> None:
        super().__init__()
        self.slots: dict[ir.Block, Sequence[Value]] = {}

    def fit(self, value: Value, slot: Value) -> Value:
        """Takes two old values, and gives a new one."""
        raise NotImplementedError

    def fit_each(self, values: Sequence[Value], slots: Sequence[Value]) -> list[Value]:
        return [self.fit(value, slot) for value, slot in zip(values, slots, strict=True)]

    def visit(self, op: ir.Op) -> None:
        for block in op.blocks:
            self.slots[block] = op.values
        super().visit(op)

    def inline(self, block: ir.Block) -> Sequence[Value]:
        super().inline(block)
        return self.fit_each(block.yields, self.slots.get(block, block.yields))

    def rewrite(self, op: ir.Op) -> Results:
        if isinstance(op, ir.For | ir.While):
            return self.copy_loop(op, self.fit_each(op.initial, op.results))
        return super().rewrite(op)


def map_kernels(
    program: ir.Program, change: Callable[[ir.Kernel], ir.Op | Sequence[ir.Op]]
) -> ir.Program:
    """Replace each kernel by the host ops that `change` gives for it."""
    return dataclasses.replace(program, body=map_ops(program.body, ir.Kernel, change))


def map_ops(
    block: ir.Block, kind: type[OpT], change: Callable[[OpT], ir.Op | Sequence[ir.Op]]
) -> ir.Block:
    """Replace each outermost op of one class by those that `change` gives. No value is renamed."""
    ops: list[ir.Op] = []
    for op in block.ops:
        if isinstance(op, kind):
            ops += [new] if isinstance(new := change(op), ir.Op) else new
        else:
            ops.append(ir.with_blocks(op, lambda inner: map_ops(inner, kind, change)))
    return dataclasses.replace(block, ops=tuple(ops))
