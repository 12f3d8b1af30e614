"""The meaning of the IR, at every stage, in NumPy. It is written to be plainly right, not fast."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from loopcast.backends.protocol import index_error
from loopcast.backends.reference.matrices import MatrixRegisters
from loopcast.backends.reference.memory import Memory, PoolMemory, allocate
from loopcast.backends.reference.races import RaceWatch
from loopcast.codegen import operators
from loopcast.codegen.dtypes import BOOL, I64, DType
from loopcast.codegen.errors import LoopcastError
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.ir.nodes import Axis, Value, in_order
from loopcast.codegen.operators import Array

# For tiles that have no width yet. It is odd, so that most loops end in a partial tile.
_OPEN_TILE_WIDTH = 13


class _Lanes(NamedTuple):
    """An array whose dimensions are named axes."""

    data: Array
    axes: tuple[Axis, ...]

    def along(self, axes: Sequence[Axis]) -> Array:
        """The data with a dimension for each of `axes`, of size 1 where it does not vary."""
        data = self.data.transpose([self.axes.index(a) for a in axes if a in self.axes])
        return np.expand_dims(data, [n for n, axis in enumerate(axes) if axis not in self.axes])


_EVERYWHERE = _Lanes(np.array(True), ())


class _LeftError(Exception):
    """A `leave` ends the kernel."""


def interpret(program: ir.Program, arguments: Sequence[Any]) -> tuple[int, ...]:
    machine = _Machine(program)
    for param, argument in zip(program.all_params, arguments, strict=True):
        if isinstance(param, ir.Buffer) and param.role is ir.Role.POOL:
            machine.memory[param] = PoolMemory(param, argument)
        elif isinstance(param, ir.Buffer):
            machine.memory[param] = Memory(param, argument)
        elif isinstance(param, Value):
            machine.values[param] = _Lanes(np.array(argument, param.dtype.numpy), ())
        else:
            machine.integers[param] = argument
    with np.errstate(all="ignore"):
        machine.run(program.body)
    return tuple(map(machine.scalar, program.results))


class _Machine:
    def __init__(self, program: ir.Program) -> None:
        self.functions = {function.name: function for function in program.functions}
        self.routines: dict[Symbol, ir.Routine] = {}
        self.values: dict[Value, _Lanes] = {}
        self.integers: dict[Symbol, int] = {}
        self.memory: dict[ir.Buffer, Memory] = {}
        self.extents: dict[Axis, int] = {}
        # How many lanes exist, for the axes that a tile loop narrows.
        self.lengths: dict[Axis, int] = {}
        # The lanes that have taken the path to the current op.
        self.active = _EVERYWHERE
        self.stage, self.point = program.stage, 0
        self.races: RaceWatch | None = None
        self.workers: set[Symbol] = set()
        self.matrices = MatrixRegisters()

    def watch(self, op: ir.Load | ir.Store, indices: Sequence[Array], active: Array) -> Memory:
        memory = self.memory[op.buffer]
        # Points that share a worker's memory run one after another.
        if self.races is not None and self.workers.isdisjoint(op.uses):
            self.races.note(op, self.point, memory, memory.locate(indices, active), active)
        return memory

    def get(self, value: Value, axes: Sequence[Axis], dtype: DType | None = None) -> Array:
        """A value along `axes`. Before unification it may need converting to `dtype`."""
        data = self.values[value].along(axes)
        return data if dtype in (None, value.dtype) else operators.cast(data, dtype or value.dtype)

    def full(self, data: Array, axes: Sequence[Axis]) -> Array:
        return np.broadcast_to(data, [self.extents[axis] for axis in axes])

    def index(self, index: Index, axes: Sequence[Axis]) -> Array:
        def value_of(symbol: Symbol) -> Any:
            if isinstance(symbol, Axis):
                return _Lanes(np.arange(self.extents[symbol]), (symbol,)).along(axes)
            return (
                self.get(symbol, axes, I64) if isinstance(symbol, Value) else self.integers[symbol]
            )

        return np.asarray(index.evaluate(value_of), np.int64)

    def scalar(self, index: Index) -> int:
        return int(self.index(index, ()))

    def lane_mask(self, axes: Sequence[Axis], among: Iterable[Axis] | None = None) -> Array:
        """Which lanes are within their tiles, along the axes `among`."""
        result = self.full(np.array(True), axes)
        for axis in self.lengths.keys() & set(axes if among is None else among):
            result = result & (self.index(Index.of(axis), axes) < self.lengths[axis])
        return result

    def locate(self, op: ir.Load | ir.Store, axes: Sequence[Axis]) -> tuple[list[Array], Array]:
        others = [axis for axis in self.active.axes if axis not in axes]
        taken = self.active.along([*axes, *others]).any(tuple(range(-len(others), 0)))
        active = self.lane_mask(axes) & taken
        if op.mask is not None:
            active = active & self.get(op.mask, axes, BOOL)
        return [self.index(index, axes) for index in op.indices], np.asarray(active)

    def pass_to(self, given: Sequence[Value], slots: Sequence[Value]) -> list[_Lanes]:
        """Values, converted and broadcast to the types of the slots that they go into."""
        results = []
        for value, slot in zip(given, slots, strict=True):
            axes = in_order(slot.axes)
            results.append(_Lanes(self.full(self.get(value, axes, slot.dtype), axes), axes))
        return results

    def run(self, block: ir.Block, arguments: Sequence[_Lanes] = ()) -> None:
        self.values.update(zip(block.params, arguments, strict=True))
        for op in block.ops:
            try:
                if isinstance(op, ir.Compute):
                    axes = in_order(op.result.axes)
                    self.values[op.result] = _Lanes(self.full(self.compute(op, axes), axes), axes)
                else:
                    self.values.update(zip(op.values, self.execute(op) or (), strict=True))
            except LoopcastError as error:
                error.position = error.position or op.position
                raise

    def compute(self, op: ir.Compute, axes: tuple[Axis, ...]) -> Array:
        dtype = op.result.dtype
        match op:
            case ir.Const():
                return np.array(op.value, None if dtype.weak else dtype.numpy)
            case ir.IndexValue():
                return self.index(op.index, axes).astype(dtype.numpy)
            case ir.NonNegative():
                return np.asarray(self.index(op.index, axes) >= 0)
            case ir.Apply():
                pairs = zip(op.operands, op.signature, strict=True)
                return operators.evaluate(
                    op.operator, [self.get(v, axes, t) for v, t in pairs], dtype
                )
            case ir.Cast(kind="bitcast"):
                return self.get(op.operand, axes).view(dtype.numpy)
            case ir.Cast() | ir.Broadcast():
                return self.get(op.operand, axes, dtype)
            case ir.Shuffle():
                sides = [self.full(self.get(v, axes), axes) for v in (op.first, op.second)]
                dimension = axes.index(op.axis)
                return np.concatenate(sides, dimension).take(op.lanes, dimension)
            case ir.Extract():
                return np.asarray(self.get(op.operand, (*axes, op.axis))[..., op.lane])
            case ir.Scan():
                data = self.full(self.get(op.operand, axes, dtype), axes)
                return _fold(op.reducer, "accumulate", data, axes.index(op.axis), dtype)
            case ir.Contract():
                wide = (*axes, op.axis)
                left, right = (
                    self.get(v, wide, op.operand_dtype).astype(dtype.numpy)
                    for v in (op.left, op.right)
                )
                terms = np.where(self.lane_mask(wide, [op.axis]), left * right, dtype.round(0))
                total = _fold("add", "reduce", terms, -1, dtype)
                return np.asarray(self.get(op.initial, axes, dtype) + total)
            case ir.Call():
                return self.call(self.functions[op.function], op.operands, axes)
            case ir.Load():
                indices, active = self.locate(op, axes)
                memory = self.watch(op, indices, active)
                if dtype is op.buffer.dtype:
                    return memory.read(indices, active)
                steps = range(dtype.size // op.buffer.dtype.size)
                parts = [memory.read([indices[0] + step], active) for step in steps]
                return np.stack(parts, -1).view(dtype.numpy)[..., 0]
        raise NotImplementedError(type(op))

    def call(self, function: ir.Function, operands: Sequence[Value], axes: Sequence[Axis]) -> Array:
        own = () if function.axis is None else (function.axis,)
        self.extents.update((axis, axis.width) for axis in own)
        outer, self.active = self.active, _EVERYWHERE
        self.run(function.body, [_Lanes(self.full(self.get(v, axes), own), own) for v in operands])
        self.active = outer
        return self.get(function.body.yields[0], own)

    def execute(self, op: ir.Op) -> Sequence[_Lanes] | None:
        match op:
            case ir.DefineAxis(axis):
                open_tile = axis.count is None
                self.extents[axis] = (
                    _OPEN_TILE_WIDTH if open_tile else max(self.scalar(axis.extent), 0)
                )
            case ir.Reduce():
                return self.reduce(op)
            case ir.Atomic():
                return [self.atomic(op)]
            case ir.Store():
                axes = in_order(op.axes)
                values, where = self.get(op.value, axes, op.buffer.dtype), self.locate(op, axes)
                self.watch(op, *where).write(*where, values, op.combine)
            case ir.MatrixOp(buffer=ir.Buffer() as buffer):
                offset, stride = self.scalar(op.offset), self.scalar(op.stride)
                self.matrices.move(op, self.memory[buffer], offset, stride)
            case ir.MatrixOp():
                self.matrices.compute(op)
            case ir.Matrices():
                self.matrices = MatrixRegisters()
                self.run(op.body)
            case ir.Alloc(buffer):
                fresh = allocate(self.scalar(buffer.count), buffer.dtype.numpy)
                shape = [self.scalar(size) for size in buffer.shape or ()]
                self.memory[buffer] = Memory(buffer, fresh.reshape(shape))
            case ir.Place(buffer):
                start, size = self.scalar(op.offset), self.scalar(buffer.count) * buffer.dtype.size
                piece = self.memory[op.workspace].array[start : start + size]
                self.memory[buffer] = Memory(buffer, piece.view(buffer.dtype.numpy))
            case ir.Worker():
                self.integers[op.symbol] = 0
                self.workers.add(op.symbol)
            case ir.CheckIndex():
                index, size = self.scalar(op.index), self.scalar(op.size)
                if not -size <= index < size:
                    raise index_error(op, index, size)
            case ir.Grow():
                has_room = self.pool(op.buffer).grow(self.scalar(op.count))
                return [_Lanes(np.array(has_room), ())]
            case ir.Foreign():
                return [_Lanes(self.foreign(op), ())]
            case ir.Leave():
                raise _LeftError
            case ir.Kernel():
                with contextlib.suppress(_LeftError):
                    self.run(op.body)
                self.active, self.lengths = _EVERYWHERE, {}
            case ir.Routine():
                self.routines[op.label] = op
            case ir.Run():
                routine = self.routines[op.label]
                for param, buffer, k in zip(routine.params, op.buffers, op.offsets, strict=True):
                    self.memory[param] = self.memory[buffer].advance(k)
                self.run(routine.body)
            case ir.Par():
                # Later stages share scratch between the points that one worker runs.
                self.races = RaceWatch(op) if self.stage <= ir.Stage.UNIFIED else None
                for at in itertools.product(*map(self.points, op.ranges)):
                    self.point += 1
                    self.run_at(op.ranges, at, op.body, ())
                self.races = None
                self.leave(op.ranges)
            case ir.For():
                return self.for_loop(op)
            case ir.While():
                return self.while_loop(op)
            case ir.If():
                return self.branch(op)
            case ir.Barrier() | ir.Poll() | ir.Prefetch():
                pass
            case _:
                raise NotImplementedError(type(op))
        return None

    def atomic(self, op: ir.Atomic) -> _Lanes:
        axes, dtype = in_order(op.axes), op.buffer.dtype
        given = (self.get(v, axes, dtype) for v in (op.value, op.expected or op.value))
        values, expected = (self.full(each, axes) for each in given)
        indices, active = self.locate(op, axes)
        memory, old = self.watch(op, indices, active), np.zeros(active.shape, dtype.numpy)
        for lane in map(tuple, np.argwhere(active)):
            at = [self.full(index, axes)[lane] for index in indices], np.array(True)
            old[lane] = memory.read(*at)
            if op.expected is None:
                memory.write(*at, values[lane], op.combine)
            elif old[lane].tobytes() == expected[lane].tobytes():
                memory.write(*at, values[lane])
        return _Lanes(old, axes)

    def pool(self, buffer: ir.Buffer) -> PoolMemory:
        return cast(PoolMemory, self.memory[buffer])

    def foreign(self, op: ir.Foreign) -> Array:
        types = [np.ctypeslib.as_ctypes_type(v.dtype.numpy) for v in (op.result, *op.operands)]
        pools = list(map(self.pool, op.pools))
        function = ctypes.CFUNCTYPE(*types, *[ctypes.c_void_p] * len(pools))
        numbers = [self.get(value, ()).item() for value in (op.function, *op.operands)]
        result = function(numbers[0])(*numbers[1:], *(ctypes.byref(each.pool) for each in pools))
        for each in pools:
            each.follow()
        return np.array(result, op.result.dtype.numpy)

    def reduce(self, op: ir.Reduce) -> list[_Lanes]:
        kept = in_order(op.results[0].axes)
        wide, dtypes = (*kept, *op.axes), [result.dtype for result in op.results]
        existing = self.lane_mask(wide, op.axes)
        shape = (*existing.shape[: len(kept)], int(np.prod(existing.shape[len(kept) :])))
        operands = []
        for operand, dtype, identity in zip(
            op.operands, dtypes, reducers.identity(op.reducer, dtypes), strict=True
        ):
            neutral = np.full((*shape[:-1], 1), identity, dtype.numpy)
            data = np.where(
                existing, self.get(operand, wide, dtype), np.array(identity, dtype.numpy)
            )
            operands.append(np.concatenate([neutral, data.reshape(shape)], -1))
        if op.reducer in reducers.SIMPLE:
            return [_Lanes(_fold(op.reducer, "reduce", operands[0], -1, dtypes[0]), kept)]
        data, places = operands
        best = _fold(reducers.POSITIONAL[op.reducer], "reduce", data, -1, dtypes[0])
        matches = (data == best[..., None]) | (data != data)
        first = np.where(matches, places, dtypes[1].highest).min(-1)
        return [_Lanes(best, kept), _Lanes(np.asarray(first), kept)]

    # Control

    def points(self, span: ir.Range) -> range:
        step = self.scalar(span.stride) if span.axis is None else self.extents[span.axis]
        return range(self.scalar(span.start), self.scalar(span.stop), step)

    def run_at(
        self,
        spans: Sequence[ir.Range],
        point: Sequence[int],
        body: ir.Block,
        state: Sequence[_Lanes],
    ) -> None:
        for span, at in zip(spans, point, strict=True):
            self.integers[span.variable] = at
            if span.axis is not None:
                self.lengths[span.axis] = self.scalar(span.stop) - at
        self.run(body, state)

    def leave(self, spans: Sequence[ir.Range]) -> None:
        for span in spans:
            if span.axis is not None:
                self.lengths.pop(span.axis, None)

    def for_loop(self, op: ir.For) -> list[_Lanes]:
        state = self.pass_to(op.initial, op.results)
        tiled = [op.range.axis] if op.range.axis else []
        for at in self.points(op.range):
            self.run_at([op.range], [at], op.body, state)
            following = self.pass_to(op.body.yields, op.results)
            state = _merge(
                lambda axes: self.lane_mask(axes, set(tiled) & set(axes)), following, state
            )
        self.leave([op.range])
        return state

    def run_where(self, taken: _Lanes, block: ir.Block, state: Sequence[_Lanes] = ()) -> bool:
        """Run a block in the lanes that are `taken`, and say whether there were any."""
        outer, axes = self.active, in_order({*self.active.axes, *taken.axes})
        self.active = _Lanes(outer.along(axes) & taken.along(axes) & self.lane_mask(axes), axes)
        if ran := bool(self.active.data.any()):
            self.run(block, state)
        self.active = outer
        return ran

    def while_loop(self, op: ir.While) -> list[_Lanes]:
        state = self.pass_to(op.initial, op.results)
        while self.run_where(live := _Lanes(state[0].data != 0, state[0].axes), op.body, state):
            state = _merge(live.along, self.pass_to(op.body.yields, op.results), state)
        return state

    def branch(self, op: ir.If) -> list[_Lanes]:
        axes = in_order(op.condition.axes)
        truth = self.get(op.condition, axes, BOOL)
        state = [
            _Lanes(self.full(np.zeros((), v.dtype.numpy), own := in_order(v.axes)), own)
            for v in op.results
        ]
        for block, taken in (
            (op.then, _Lanes(truth, axes)),
            (op.otherwise, _Lanes(np.asarray(~truth), axes)),
        ):
            if self.run_where(taken, block):
                state = _merge(taken.along, self.pass_to(block.yields, op.results), state)
        return state


def _merge(
    where: Callable[[Sequence[Axis]], Array], new: Sequence[_Lanes], old: Sequence[_Lanes]
) -> list[_Lanes]:
    pairs = zip(new, old, strict=True)
    return [_Lanes(np.where(where(a.axes), a.data, b.data), a.axes) for a, b in pairs]


def _fold(reducer: str, method: str, data: Array, dimension: int, dtype: DType) -> Array:
    """`reduce` or `accumulate`. Floats are combined in float64, so that order hardly matters."""
    working = np.dtype(np.float64) if dtype.is_float else dtype.numpy
    fold = getattr(operators.OPERATORS[reducer].meaning, method)
    return np.asarray(fold(data.astype(working), dimension, working)).astype(dtype.numpy)
