"""Prints a vector program as one LLVM module. docs/reference/llvm.md describes the result."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from loopcast.backends.cpu import signals
from loopcast.backends.cpu.entry import ENTRY_POINT
from loopcast.backends.llvm import pool, runtime
from loopcast.backends.llvm.memory import Memory
from loopcast.backends.llvm.types import BIT, INDEX, POINTER, Operand, Type, integer, type_of
from loopcast.backends.llvm.writer import State
from loopcast.codegen.errors import Position
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import captures, has_own_memory, is_rare, polls
from loopcast.codegen.ir.names import comment, identifier, source_note
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.targets import CpuTarget

_STATUS, _NULL = Type("i32"), Operand(POINTER, "null")


def print_llvm(program: ir.Program, target: CpuTarget) -> str:
    module = _Module(program, target)
    functions = [runtime.POLLING] * any(map(polls, program.body.ops))
    functions += [runtime.GROWING] * any(isinstance(op, ir.Grow) for op in program.body.walk())
    functions += [module.routine(function) for function in program.functions]
    functions += [text for kernel in program.kernels for text in module.kernel(kernel)]
    functions.append(module.host())
    heading = f"; {comment(program.name)}, compiled by loopcast for {target.name}."
    return "\n\n".join([heading, *functions, "\n".join(module.declarations.values())]) + "\n"


class _Module:
    def __init__(self, program: ir.Program, target: CpuTarget) -> None:
        self.program, self.target = program, target
        self.declarations: dict[str, str] = {}
        self.check_numbers = {check: number for number, check in enumerate(program.checks, 1)}
        # With a dot, so that no function of the C library has the name.
        self.kernel_names = {
            kernel: f"{identifier(kernel.name)}.kernel{number}"
            for number, kernel in enumerate(program.kernels, 1)
        }

    def routine(self, function: ir.Function) -> str:
        f = _Function(self)
        params = list(map(f.parameter, function.body.params))
        [result] = f.block(function.body)
        f.line(f"ret {result}")
        inlining = "cold noinline" if function.is_rare else "alwaysinline"
        return f.function(
            f"internal {result.type} @{function.name}", params, f"{inlining} nounwind"
        )

    def kernel(self, kernel: ir.Kernel) -> list[str]:
        """The kernel, and if it is threaded, the task that the pool calls it through."""
        f, name = _Function(self), self.kernel_names[kernel]
        params = [*map(f.parameter, captures(kernel)), f.worker, f.workers]
        pointer = "ptr noalias" if has_own_memory(kernel) else "ptr"
        listed = [f"{pointer} {p.text}" if p.type == POINTER else p for p in params]
        if does_poll := polls(kernel):
            listed += [watch := f.fresh(POINTER, "watch"), fuel := f.fresh(INDEX, "fuel")]
            f.start_polling(watch, fuel, INDEX)
        f.block(kernel.body)
        f.line(f"ret {f.fuel()}" if does_poll else "ret void")
        head = f"internal {INDEX if does_poll else 'void'} @{name}"
        text = f.function(head, listed, "noinline nounwind")
        return [text] if kernel.threaded is None else [text, self.task(kernel)]

    def task(self, kernel: ir.Kernel) -> str:
        """Print the pool's task. A polling one's frame ends: watch, fuel, room for fuel left."""
        f, name = _Function(self), self.kernel_names[kernel]
        frame = f.fresh(POINTER, "frame")
        arguments = f.unpack(frame, captures(kernel))
        share, end = [f.worker, f.workers], len(arguments)
        if polls(kernel):
            watch, fuel = f.word(frame, end, POINTER), f.word(frame, end + 1)
            left = f.call(INDEX, name, [*arguments, *share, watch, fuel])
            is_caller = f.compare("icmp eq", f.worker, integer(0))
            f.when(is_caller, lambda: f.pack(frame, [left], end + 2))
        else:
            f.call(None, name, [*arguments, *share])
        f.line("ret void")
        return f.function(f"internal void @{name}.task", [frame, *share], "nounwind")

    def host(self) -> str:
        f = _Function(self)
        arguments = f.fresh(POINTER, "arguments")
        f.unpack(arguments, self.program.all_params)
        if any(map(polls, self.program.body.ops)):
            f.pack(watch := f.allocate(len(runtime.WATCH)), [f.results, integer(0), integer(0)])
            f.start_polling(watch, integer(signals.FUEL), _STATUS)
        f.block(self.program.body)
        f.pack(f.results, list(map(f.index, self.program.results)))
        f.line("ret i32 0")
        return f.function(f"i32 @{ENTRY_POINT}", [arguments, f.results], "nounwind")


def _type(entity: ir.Entity) -> Type:
    if isinstance(entity, ir.Buffer):
        return POINTER
    return type_of(entity) if isinstance(entity, Value) else INDEX


class _Function(Memory):
    """The statements of one function."""

    def __init__(self, module: _Module) -> None:
        super().__init__(module.declarations, module.target)
        self.module = module
        self.routines: dict[ir.Entity, ir.Routine] = {}
        self.position: Position | None = None
        self.worker, self.workers = self.fresh(INDEX, "worker"), self.fresh(INDEX, "workers")
        self.results = self.fresh(POINTER, "results")
        # For a function that polls: the call's watch, where its fuel is, and what it returns.
        self.watch = self.tank = self.stopped = _NULL

    def parameter(self, entity: ir.Entity) -> Operand:
        self.operands[entity] = self.fresh(_type(entity), entity.name)
        return self.operands[entity]

    def pack(self, frame: Operand, operands: State, first: int = 0) -> None:
        """Store the operands in a struct of 8-byte fields."""
        for number, operand in enumerate(operands, first):
            self.line(f"store {operand}, {self.offset('i64', frame, integer(number))}")

    def word(self, frame: Operand, number: int, kind: Type = INDEX, hint: str = "") -> Operand:
        return self.emit(kind, f"load {kind}, {self.offset('i64', frame, integer(number))}", hint)

    def unpack(self, frame: Operand, entities: Sequence[ir.Entity]) -> State:
        for number, entity in enumerate(entities):
            self.operands[entity] = self.word(frame, number, _type(entity), entity.name)
        return [self.operands[entity] for entity in entities]

    def bind(self, entities: Sequence[ir.Entity], operands: State) -> None:
        self.operands.update(zip(entities, operands, strict=True))

    def block(self, block: ir.Block) -> State:
        for op in block.ops:
            if op.position not in (None, self.position) and not isinstance(op, ir.DefineAxis):
                assert op.position is not None
                self.position = op.position
                self.line(f"; {source_note(op.position)}")
            self.statement(op)
        return [self.operands[value] for value in block.yields]

    def statement(self, op: ir.Op) -> None:
        match op:
            case ir.Compute() | ir.Reduce():
                [value], mark = op.values, len(self._lines)
                made = self.load(op) if isinstance(op, ir.Load) else self.compute(op)
                is_new = len(self._lines) > mark
                self.operands[value] = self.rename(made, value.name) if is_new else made
            case ir.Atomic(combine="add" | "swap"):
                self.operands[op.result] = self.atomic(op)
            case ir.Store(combine="add"):
                self.atomic(op)
            case ir.Store() if op.combine in (None, "any"):
                self.store(op)
            case ir.Prefetch():
                self.prefetch(op)
            case ir.Grow():
                given = [
                    self.operands[op.buffer],
                    self.index(op.count),
                    integer(op.buffer.dtype.size),
                ]
                self.operands[op.result] = self.call(BIT, runtime.GROW, given)
            case ir.Foreign():
                self.foreign(op)
            case ir.Leave():
                self.leave(Operand(Type("void"), "") if self.tank is _NULL else self.fuel())
            case ir.Poll():
                self.poll(op)
            case ir.MatrixOp():
                self.matrix(op)
            case ir.Matrices():
                self.configure_matrices()
                self.block(op.body)
                self.external(None, "llvm.x86.tilerelease")
            case ir.For():
                self.for_loop(op)
            case ir.While():
                self.while_loop(op)
            case ir.If():
                then, otherwise = (functools.partial(self.block, block) for block in op.blocks)
                rare = list(map(is_rare, op.blocks))
                self.bind(
                    op.results, self.branch(self.operands[op.condition], then, otherwise, rare)
                )
            case ir.Par():
                self.par(op)
            case ir.Worker():
                self.operands[op.symbol] = self.worker
            case ir.Place():
                start = self.offset("i8", self.operands[op.workspace], self.index(op.offset))
                self.operands[op.buffer] = self.rename(start, op.buffer.name)
            case ir.Kernel():
                self.launch(op)
            case ir.Routine():
                self.routines[op.label] = op
            case ir.Run():
                self.run(op)
            case ir.CheckIndex():
                self.check(op)
            case ir.DefineAxis():
                pass
            case _:
                raise NotImplementedError(f"{type(op).__name__} has no LLVM form")

    def foreign(self, op: ir.Foreign) -> None:
        function, kind = (
            self.cast("inttoptr", self.operands[op.function], POINTER),
            type_of(op.result),
        )
        arguments: list[ir.Value | ir.Buffer] = [*op.operands, *op.pools]
        given = ", ".join(str(self.operands[each]) for each in arguments)
        self.operands[op.result] = self.emit(kind, f"call {kind} {function.text}({given})")

    def start_polling(self, watch: Operand, fuel: Operand, returned: Type) -> None:
        self.watch, self.tank = watch, self.allocate(1)
        self.stopped = integer(signals.STOPPED, returned)
        self.pack(self.tank, [fuel])

    def fuel(self) -> Operand:
        return self.word(self.tank, 0, hint="fuel")

    def go_on_with(self, fuel: Operand) -> None:
        """Keep this fuel, or return if there is none: the call has then been stopped."""
        self.when(self.compare("icmp slt", fuel, integer(0)), lambda: self.leave(self.stopped))
        self.pack(self.tank, [fuel])

    def poll(self, op: ir.Poll) -> None:
        fuel, work = self.fuel(), integer(op.work)
        self.pack(self.tank, [self.binary("sub", fuel, work)])
        is_empty = self.compare("icmp ult", fuel, work)
        self.when(is_empty, lambda: self.go_on_with(self.call(INDEX, runtime.REFUEL, [self.watch])))

    def for_loop(self, op: ir.For) -> None:
        span, carried = op.range, (op.range.variable, *op.body.params)
        start, stop, step = map(self.index, (span.start, span.stop, span.stride))

        def advance(state: State) -> State:
            self.bind(carried, state)
            following = self.block(op.body)
            return [self.binary("add nsw", state[0], step), *following]

        initial = [start, *(self.operands[value] for value in op.initial)]
        hints = [entity.name for entity in carried]
        final = self.loop(
            initial, hints, lambda now: self.compare("icmp slt", now[0], stop), advance
        )
        self.bind(op.results, final[1:])

    def while_loop(self, op: ir.While) -> None:
        def advance(state: State) -> State:
            self.bind(op.body.params, state)
            return self.block(op.body)

        initial = [self.operands[value] for value in op.initial]
        hints = [value.name for value in op.body.params]
        self.bind(op.results, self.loop(initial, hints, lambda state: state[0], advance))

    def par(self, op: ir.Par) -> None:
        """Print a grid. Each worker takes one run of the points, as in OpenMP's static schedule."""
        binary, zero, one = self.binary, integer(0), integer(1)
        trips = [self.intrinsic("smax", self.index(span.trips), zero) for span in op.ranges]
        count = functools.reduce(functools.partial(binary, "mul"), trips)
        share, extra = binary("udiv", count, self.workers), binary("urem", count, self.workers)
        first, stop = (
            binary("add", binary("mul", share, worker), self.intrinsic("smin", worker, extra))
            for worker in (self.worker, binary("add", self.worker, one))
        )
        # The point's number, and then its place along each range.
        initial, rest = [first], first
        for length in reversed(trips[1:]):
            divisor = self.intrinsic("smax", length, one)
            initial.insert(1, binary("urem", rest, divisor))
            rest = binary("udiv", rest, divisor)
        initial.insert(1, rest)

        def advance(state: State) -> State:
            for span, place in zip(op.ranges, state[1:], strict=True):
                at = binary(
                    "add", self.index(span.start), binary("mul", place, self.index(span.stride))
                )
                self.operands[span.variable] = self.rename(at, span.variable.name)
            self.block(op.body)
            following: list[Operand] = []
            carry = one
            for place, length in zip(reversed(state[2:]), reversed(trips[1:]), strict=True):
                wraps = self.compare("icmp eq", moved := binary("add", place, carry), length)
                following.insert(0, self.select(wraps, zero, moved))
                carry = self.cast("zext", wraps, INDEX)
            return [
                binary("add nsw", state[0], one),
                binary("add nsw", state[1], carry),
                *following,
            ]

        hints = ["point", *(f"{span.variable.name}_trip" for span in op.ranges)]
        self.loop(initial, hints, lambda state: self.compare("icmp slt", state[0], stop), advance)

    def launch(self, kernel: ir.Kernel) -> None:
        name, threads = self.module.kernel_names[kernel], self.module.program.threads
        arguments = [self.operands[entity] for entity in captures(kernel)]
        watching = [self.watch, self.fuel()] if polls(kernel) else []
        if kernel.threaded is None:
            alone = [*arguments, integer(0), integer(1), *watching]
            left = self.call(INDEX if watching else None, name, alone)
            if watching:
                self.go_on_with(left)
            return
        assert threads is not None
        fields = [*arguments, *watching]
        self.pack(frame := self.allocate(len(fields) + 1), fields)
        count = self.select(self.nonnegative(kernel.threaded), self.operands[threads], integer(1))
        idle = Operand(POINTER, f"@{runtime.REFUEL}") if watching else _NULL
        task = Operand(POINTER, f"@{name}.task")
        self.external(None, pool.RUN, task, frame, count, idle, self.watch)
        if watching:
            flag = self.word(self.watch, runtime.WATCH.index("is_stopped"))
            is_going = self.compare("icmp eq", flag, integer(0))
            left = self.word(frame, len(fields))
            self.go_on_with(self.select(is_going, left, integer(signals.STOPPED)))

    def run(self, op: ir.Run) -> None:
        """Inline a routine, which is only a few calls of kernels."""
        routine = self.routines[op.label]
        for param, buffer, offset in zip(routine.params, op.buffers, op.offsets, strict=True):
            start = self.pointer(buffer)
            self.operands[param] = self.offset("i8", start, integer(offset * buffer.dtype.size))
        self.block(routine.body)

    def check(self, op: ir.CheckIndex) -> None:
        index, size = self.index(op.index), self.index(op.size)
        is_below = self.compare("icmp slt", index, self.index(-op.size))

        def fail() -> None:
            self.pack(self.results, [index, size])
            self.leave(integer(self.module.check_numbers[op], _STATUS))

        self.when(self.binary("or", is_below, self.compare("icmp sge", index, size)), fail)
