"""From a Triton kernel to a logical program."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopcast.codegen.dtypes import I32, I64
from loopcast.codegen.errors import LoopcastError, OperatorError, UnsupportedError
from loopcast.codegen.index import ONE, ZERO, Index, maximum, product, symbols_of
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import Builder, new_range
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.nodes import Value, axes_of
from loopcast.codegen.ir.rewriter import Rewriter
from loopcast.triton._checks import Assumption, Checks, Fault
from loopcast.triton._folds import FOLDS
from loopcast.triton._kernel import Kernel
from loopcast.triton._memory import Memory
from loopcast.triton._ops import ACCESSES, VIEWS, Node, Op, Region
from loopcast.triton._preflight import Preflight
from loopcast.triton._printing import record
from loopcast.triton._signature import LOG, NOTES, Layout, Signature
from loopcast.triton._tensors import Tensors

# Hints, and what orders the threads of one program, which here is one thread.
_IGNORED = ("barrier", "assume", "grid_dependency_wait", "grid_dependency_launch_dependents")
# A loop that only polls memory gives way to other programs often at first, then seldom, and at
# last gives up. One that also works gives way seldom. These are counts of trips.
_OFTEN, _AT_FIRST, _SELDOM, _MOST_POLLS = 1 << 6, 1 << 12, 1 << 14, 1 << 24
_NEVER_ENDS = "this waits for something that no program does"


class DeviceAssertionError(LoopcastError, AssertionError, RuntimeError):
    """A `tl.device_assert` fails."""


class Translation(NamedTuple):
    """A program that stops with a failed check if it has noted anything."""

    program: ir.Program
    # Where each symbol's and parameter's argument is in the list that a launch makes.
    places: dict[ir.Entity, int]
    checks: Checks
    prints: list[Op]


def translate(kernel: Kernel, layout: Layout, doubts: frozenset[Assumption]) -> Translation:
    """Translate with every assumption that is not doubted, and can be tested beforehand."""
    while True:
        translator = _Translator(kernel, layout, doubts)
        preflight = Preflight(translator.whole_kernel(), translator.checks)
        if not preflight.unforeseen:
            return translator.finish(preflight)
        assert not preflight.unforeseen <= doubts
        doubts |= preflight.unforeseen


class _Translator:
    def __init__(self, kernel: Kernel, layout: Layout, doubts: frozenset[Assumption]) -> None:
        self.kernel, self.signature, self.b = kernel, Signature(kernel, layout), Builder()
        self.checks = Checks(self.b, doubts)
        self.t = Tensors(self.b, kernel.dimensions, self.checks)
        self.memory = Memory(self.t, kernel, self.signature)
        self.grid = [Index.of(size) for size in self.signature.grid]
        self.grid[layout.grid_rank :] = [ONE] * (3 - layout.grid_rank)
        self.ids: list[Index] = []
        self.log = ir.Buffer.pointer("log", I64, ir.Role.INOUT)
        self.prints = [op for op in kernel.ops if op.name == "print"]
        self.position = next(filter(None, (op.position for op in reversed(kernel.ops))), None)

    def whole_kernel(self) -> ir.Kernel:
        b, position = self.b, self.position
        span = new_range("program", 0, product(self.grid))
        b.position = position
        ops = b.block(lambda: self.one_program(Index.of(span.variable))).ops
        body = ir.Block((*(ir.DefineAxis(axis, position=position) for axis in self.t.axes), *ops))
        if self.signature.is_serial:
            grid: ir.Op = ir.For((), span, (), body, position=position)
        else:
            grid = ir.Par((span,), body, position=position)
        return ir.Kernel(self.kernel.name, ir.Block((grid,)), position=position)

    def in_turns(self, kernel: ir.Kernel) -> ir.Kernel:
        """Have a serial kernel skip the programs that another call of it has started."""
        [loop], r, started = kernel.body.ops, Rewriter(), self.signature.started
        assert isinstance(loop, ir.For)
        b, span = r.builder, r.range(loop.range)

        def start() -> None:
            b.store(started, [ZERO], b.index(Index.of(span.variable) + 1))
            r.inline(loop.body)

        def offer() -> None:
            is_next = b.apply("eq", b.load(started, [ZERO]), b.index(span.variable))
            b.branch(is_next, start, lambda: None)

        b.position = kernel.position
        b.loop(span, [], offer)
        return dataclasses.replace(kernel, body=b.outermost())

    def one_program(self, number: Index) -> None:
        b, t, (x, y, z) = self.b, self.t, self.grid
        ids = number % x, number // x % y, number // (x * y) % z
        self.ids = [b.named(f"pid_{name}", each) for name, each in zip("xyz", ids, strict=True)]
        for place, node in enumerate(self.kernel.params):
            if isinstance(given := self.signature.arguments[place], Value):
                t.define(node, b.cast(given, node.dtype))
            else:
                t.define_number(node, given)
        self.inline(self.kernel.body)

    def finish(self, preflight: Preflight) -> Translation:
        storages, notes, host = self.signature.storages.values(), self.checks.notes, Builder()
        counts = {
            buffer: Index.of(storage.size) // dtype.size
            for storage in storages
            for dtype, buffer in storage.buffers.items()
        }
        host.position = self.position
        tests, main = preflight.split(counts)
        for kernel in (tests, self.in_turns(main) if self.kernel.waits else main):
            if kernel.body.ops:
                host.emit(kernel)
            if notes in kernel.uses:
                noted = Value(I64, name="noted")
                host.emit(ir.Load(noted, notes, (ZERO,), position=self.position))
                host.emit(ir.CheckIndex(Index.of(noted) * 2, ONE, None, position=self.position))
        body, places = host.outermost(), self.signature.places | {notes: NOTES, self.log: LOG}
        sized = symbols_of(n for x in body.uses if isinstance(x, ir.Buffer) for n in x.shape or ())
        params = [entity for entity in places if entity in body.uses or entity in sized]
        return Translation(
            ir.Program(self.kernel.name, (*params,), body), places, self.checks, self.prints
        )

    def inline(self, region: Region, results: Sequence[Node] = ()) -> list[Value]:
        """Translate a region's ops, and give what it yields along the axes of some results."""
        with self.t.scope():
            for op in region.ops:
                self.b.position = op.position or self.b.position
                self.visit(op)
            return self.along(region.yields, results)

    def along(self, nodes: Sequence[Node], results: Sequence[Node]) -> list[Value]:
        pairs = zip(nodes[len(nodes) - len(results) :], results, strict=True)
        return [self.t.value(node, self.t.home(result)) for node, result in pairs]

    def visit(self, op: Op) -> None:
        t = self.t
        match op.name:
            case "for" | "while" | "if":
                self.control(op)
            case "get_program_id" | "get_num_programs":
                numbers = self.ids if op.name == "get_program_id" else self.grid
                t.define_number(op.result, numbers["xyz".index(op.word)])
            case "print":
                record(t, self.log, op, self.prints.index(op), self.ids)
            case "assert":
                holds = t.expr(op.operands[0], t.home(op.operands[0]))
                cause = f"an assertion of {self.kernel.name} failed: {op.strings[0]}"
                fault = Fault(lambda *_: DeviceAssertionError(cause, op.position))
                self.checks.note(fault, (~holds).value)
            case name if name in ACCESSES:
                self.memory.access(op)
            case name if name in FOLDS:
                FOLDS[name](t, op)
            case name if name in _IGNORED or name in VIEWS:
                pass
            case name if len(op.results) != 1:
                raise UnsupportedError(f"Triton's operation {name} is not supported", op.position)
            case _ if op.result not in self.kernel.dimensions.formulas:
                t.define(op.result, t.compute(op.result, t.home(op.result)))

    def control(self, op: Op) -> None:
        b, t, results = self.b, self.t, op.results
        like = [Value(node.dtype, axes_of(*t.home(node)), node.name) for node in results]

        def enter(*carried: Value) -> list[Value]:
            params = op.regions[0].params
            for node, result, value in zip(
                params[op.name == "for" :], results, carried, strict=True
            ):
                t.define(node, value, t.home(result))
            return self.inline(op.regions[0], results)

        if op.name == "if":
            then, otherwise = (functools.partial(self.inline, arm, results) for arm in op.regions)
            found = b.branch(t.value(op.operands[0]), then, otherwise, like)
        elif op.name == "for":
            is_unsigned = op.word == "unsigned"
            start, stop, step = (t.exact(op, node, (), is_unsigned) for node in op.operands[:3])
            span = new_range(op.regions[0].params[0].name or "step", start, stop, maximum(step, 1))
            t.define_number(op.regions[0].params[0], Index.of(span.variable))
            found = b.loop(span, self.along(op.operands, results), enter, like)
        else:
            found = self.while_loop(op, enter, like)
        for node, value in zip(results, found, strict=True):
            t.define(node, value)

    def while_loop(
        self, op: Op, enter: Callable[..., list[Value]], like: list[Value]
    ) -> tuple[Value, ...]:
        """It ends after a fault, which leaves it wrong values, and if it waits in vain."""
        b = self.b

        def give_way() -> None:
            b.foreign(I64, b.index(self.signature.give_way), [], [])

        def trip(*carried: Value) -> list[Value]:
            goes_on, *following = enter(*carried[:-1])
            trips = Expr(b, carried[-1]) + 1
            period = trips.like(_SELDOM)
            if op in self.kernel.idle:
                fault = Fault(lambda *_: OperatorError(_NEVER_ENDS, op.position))
                self.checks.note(fault, (trips > _MOST_POLLS).value)
                period = select(trips < _AT_FIRST, trips.like(_OFTEN), period)
            if op in self.kernel.waits:
                b.branch((trips & period - 1).eq(0).value, give_way, lambda: None)
            return [b.apply("and", goes_on, self.checks.is_clear()), *following, trips.value]

        initial = [*self.along(op.operands, op.results), b.const(0, I32)]
        return b.while_loop(initial, trip, [*like, Value(I32, name="trips")])[:-1]
