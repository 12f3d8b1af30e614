"""From a block that runs itself again to a loop with a stack."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, I64, DType
from loopcast.codegen.errors import NO_MEMORY, OutOfMemoryError, TooDeepError, UnsupportedError
from loopcast.codegen.index import Index, Symbol, symbols_of
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import nested
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.nodes import Buffer, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.passes.common.promote_temporaries import promote_temporaries
from loopcast.codegen.promotion import Signature

# What the loop is doing, unless it is on its way back to the call that has this number.
_RUNNING, _CALLING = 0, -1
_TOO_DEEP = "maximum recursion depth exceeded; raise it with sys.setrecursionlimit"


class Stack(NamedTuple):
    """A pool, and the element of another buffer that says how much of it is in use."""

    pool: Buffer
    counters: Buffer
    top: int


def lower_recursion(
    body: ir.Block, label: int, stack_of: Callable[[DType], Stack], depth: tuple[Buffer, int]
) -> list[ir.Op]:
    """Make ops of a kernel that run a block, and at each `Recurse` of its label run it again.

    Needs: scalar conditions, and arrays that pass from line to line in memory. Arguments and
    results pass through memory from outside. The element `depth` says how many calls may yet nest.
    Guarantees: no such `Recurse` is left. A call pushes the values that are needed after it, and
    skips to the end of the block. Its return skips from the start to the call.

        a = ...; recurse; use a    ->    while not done {
                                           if running { a = ...; push a }
                                           if running or back at 1 { use a } }
    """

    def calls(op: ir.Op) -> list[ir.Op]:
        return [
            inner for inner in nested(op) if isinstance(inner, ir.Recurse) and inner.label == label
        ]

    kernel = promote_temporaries(ir.Kernel("", body), only_scalars=True)
    kernel = _Framer(calls, stack_of).run_on(kernel)
    resumer = _Resumer(kernel, calls, stack_of(I64), depth)
    return list(resumer.builder.block(resumer.drive).ops)


Calls = Callable[[ir.Op], list[ir.Op]]


class _Stacker(Rewriter):
    def top(self, stack: Stack) -> Expr:
        return Expr(self.builder, self.builder.load(stack.counters, [Index.of(stack.top)]))

    def set_top(self, stack: Stack, top: Expr) -> None:
        self.builder.store(stack.counters, [Index.of(stack.top)], top.value)

    def reserve(self, stack: Stack, count: Index) -> Expr:
        """Gives where the new elements start."""
        b, start = self.builder, self.top(stack)
        end = start + Expr(b, b.index(count))
        has_room = b.grow(stack.pool, Index.of(end.value))
        b.require(b.apply("not", has_room), NO_MEMORY, OutOfMemoryError, guards_memory=True)
        self.set_top(stack, end)
        return start


class _Framer(_Stacker):
    """Moves each array that has to outlast a call to a stack, until its block ends."""

    def __init__(self, calls: Calls, stack_of: Callable[[DType], Stack]) -> None:
        super().__init__()
        self.calls, self.stack_of = calls, stack_of
        self.starts: dict[Buffer, Value] = {}

    def inline(self, block: ir.Block) -> Sequence[Value]:
        taken: list[tuple[Stack, Expr]] = []
        for number, op in enumerate(block.ops):
            later = itertools.dropwhile(lambda each: not self.calls(each), block.ops[number:])
            if isinstance(op, ir.Alloc) and any(op.buffer in each.uses for each in later):
                self.builder.position, stack = op.position, self.stack_of(op.buffer.dtype)
                taken.append((stack, self.reserve(stack, self.index(op.buffer.count))))
                self.starts[op.buffer] = taken[-1][1].value
            else:
                self.visit(op)
        for stack, start in reversed(taken):
            self.set_top(stack, start)
        return self.each(block.yields)

    def rewrite(self, op: ir.Op) -> Results:
        if not (isinstance(op, ir.Load | ir.Store) and op.buffer in self.starts):
            return super().rewrite(op)
        place = self.index(op.buffer.offset(op.indices)) + self.starts[op.buffer]
        moved = dataclasses.replace(op, buffer=self.stack_of(op.buffer.dtype).pool)
        return self.access(moved, [place])


class _Resumer(_Stacker):
    """Keeps in memory each value that crosses from one stretch between calls to another."""

    def __init__(
        self, kernel: ir.Kernel, calls: Calls, stack: Stack, depth: tuple[Buffer, int]
    ) -> None:
        super().__init__()
        self.body, self.calls, self.stack, self.depth = kernel.body, calls, stack, depth
        self.numbers = {call: number for number, call in enumerate(calls(kernel), 1)}
        # What is made again where it is needed, and not kept.
        self.remade: dict[ir.Entity, ir.Op] = {
            made: op
            for op in nested(kernel)
            for made in op.defines
            if isinstance(op, ir.Const | ir.DefineAxis)
            or (isinstance(op, ir.Compute) and op.result.axes)
        }
        self.cells: dict[Symbol, Buffer] = {}
        self.saved: dict[ir.Op, list[Symbol]] = {}
        self.target: Buffer

    def survey(self, block: ir.Block, live: set[ir.Entity]) -> None:
        """Give a cell to what may need one. `live` is what is needed after the block."""
        live = live | self.sources(block.yields)
        for op in reversed(block.ops):
            for value in op.values:
                if value in live:
                    self.cell(value)
            live.difference_update(op.defines)
            if op in self.numbers:
                self.saved[op] = sorted(
                    (s for s in live if isinstance(s, Symbol)), key=lambda s: s.key
                )
            elif self.calls(op):
                again: set[ir.Entity] = set()
                if isinstance(op, ir.For | ir.While):
                    again = self.sources(op.body.uses)
                    for span in op.loop_ranges:
                        if span.axis is not None:
                            raise UnsupportedError("a function cannot call itself in a tile loop")
                        again |= self.sources(
                            [span.variable, *symbols_of([span.stop, span.stride])]
                        )
                    for own in (*op.body.params, *(span.variable for span in op.loop_ranges)):
                        self.cell(own)
                for value in op.values:
                    self.cell(value)
                for inner in op.blocks:
                    self.survey(inner, live | again)
            live |= self.sources(op.uses)

    def sources(self, entities: Iterable[ir.Entity]) -> set[ir.Entity]:
        """What has to be at hand for these to be."""
        found = set(entities)
        for entity in found & self.remade.keys():
            found |= self.sources(self.remade[entity].uses)
        return found.difference(self.remade)

    def cell(self, symbol: Symbol) -> None:
        if symbol not in self.cells:
            dtype = dtypes.strong(symbol.dtype) if isinstance(symbol, Value) else I64
            self.cells[symbol] = self.builder.alloc(symbol.name, dtype, ())

    def fetch(self, entities: Iterable[ir.Entity], done: set[Symbol] | None = None) -> None:
        """Have each of these stand for what its cell holds, or for itself made again."""
        b, done = self.builder, set() if done is None else done
        for symbol in sorted((e for e in entities if isinstance(e, Symbol)), key=lambda s: s.key):
            if symbol in done:
                continue
            done.add(symbol)
            if symbol in self.remade:
                self.fetch(self.remade[symbol].uses, done)
                self.visit(self.remade[symbol])
            elif isinstance(symbol, Value) and symbol in self.cells:
                self.values[symbol] = b.cast(b.load(self.cells[symbol], []), symbol.dtype)
            elif symbol in self.cells:
                self.symbols[symbol] = Index.of(b.load(self.cells[symbol], []))

    def assign(self, targets: Sequence[Symbol], values: Sequence[Value]) -> None:
        for target, value in zip(targets, values, strict=True):
            if target in self.cells:
                self.builder.store(self.cells[target], [], value)

    def aim(self) -> Expr:
        return Expr(self.builder, self.builder.load(self.target, []))

    def set_aim(self, number: int) -> None:
        self.builder.store(self.target, [], self.builder.const(number, I64))

    def when(
        self, condition: Expr, then: Callable[[], object], otherwise: Callable[[], object] = list
    ) -> None:
        def arm(body: Callable[[], object]) -> None:
            body()

        self.builder.branch(condition.value, lambda: arm(then), lambda: arm(otherwise))

    def if_running(self, body: Callable[[], object]) -> None:
        self.when(self.aim().eq(_RUNNING), body)

    def aims_into(self, ops: Iterable[ir.Op]) -> Expr:
        numbers, aim = [self.numbers[call] for op in ops for call in self.calls(op)], self.aim()
        return (aim >= min(numbers, default=1)) & (aim <= max(numbers, default=0))

    def goes_into(self, block: ir.Block, condition: Callable[[], Value]) -> Value:
        """Whether the block is to be entered, to run it or on the way back to a call."""
        arms = (lambda: [condition()], lambda: [self.aims_into(block.ops).value])
        return self.builder.branch(self.aim().eq(_RUNNING).value, *arms)[0]

    def take(self, values: Sequence[Value]) -> list[Value]:
        self.fetch(values)
        return self.each(values)

    def stretch(self, ops: Sequence[ir.Op]) -> None:
        block = ir.Block(tuple(ops))
        self.fetch(block.uses)
        self.inline(block)
        defined = [value for op in ops for value in op.values]
        self.assign(defined, self.each(defined))

    def resume(self, block: ir.Block, finish: Callable[[], object]) -> None:
        for has_calls, group in itertools.groupby(block.ops, lambda op: bool(self.calls(op))):
            ops = list(group)
            if not has_calls:
                self.if_running(functools.partial(self.stretch, ops))
            for op in ops if has_calls else ():
                self.builder.position = op.position
                if isinstance(op, ir.If):
                    self.resume_branch(op)
                elif isinstance(op, ir.For | ir.While):
                    self.resume_loop(op)
                else:
                    is_back = self.aim().eq(self.numbers[op])
                    back = functools.partial(self.when, is_back, lambda: self.set_aim(_RUNNING))
                    self.when(self.aim().eq(_RUNNING), functools.partial(self.push, op), back)
        self.if_running(finish)

    def resume_branch(self, op: ir.If) -> None:
        def arm(block: ir.Block) -> None:
            self.resume(block, lambda: self.assign(op.results, self.take(block.yields)))

        takes_first = self.goes_into(op.then, lambda: self.take([op.condition])[0])
        self.when(Expr(self.builder, takes_first), lambda: arm(op.then), lambda: arm(op.otherwise))

    def resume_loop(self, op: ir.For | ir.While) -> None:
        b, params, spans = self.builder, op.body.params, op.loop_ranges

        def number(index: Index) -> Index:
            self.fetch(index.symbols)
            return self.index(index)

        def begin(values: Sequence[Value], counts: Iterable[Index]) -> None:
            following = [*self.take(values), *(b.index(number(count)) for count in counts)]
            self.assign([*params, *(span.variable for span in spans)], following)

        def goes_on() -> Value:
            if spans:
                return b.nonnegative(number(spans[0].stop - 1 - spans[0].variable))
            return self.take(params[:1])[0]

        def trip(_: Value) -> list[Value]:
            steps = [span.stride + span.variable for span in spans]
            self.resume(op.body, lambda: begin(op.body.yields, steps))
            arms = (lambda: [goes_on()], lambda: [b.const(False, BOOL)])
            return [*b.branch(self.aim().eq(_RUNNING).value, *arms)]

        self.if_running(lambda: begin(op.initial, [span.start for span in spans]))
        b.while_loop([self.goes_into(op.body, goes_on)], trip)
        self.if_running(lambda: self.assign(op.results, self.take(params)))

    def frame(self, call: ir.Op) -> list[Buffer]:
        return [self.cells[symbol] for symbol in self.saved[call] if symbol in self.cells]

    def change_depth(self, change: int) -> Expr:
        b, (buffer, place) = self.builder, self.depth
        left = Expr(b, b.load(buffer, [Index.of(place)])) - change
        b.store(buffer, [Index.of(place)], left.value)
        return left

    def push(self, call: ir.Op) -> None:
        b = self.builder
        b.require((self.change_depth(1) <= 0).value, _TOO_DEEP, TooDeepError, guards_memory=True)
        words = [word for cell in self.frame(call) for word in _to_words(Expr(b, b.load(cell, [])))]
        self.push_words([*words, b.const(self.numbers[call], I64)])
        self.set_aim(_CALLING)

    def push_words(self, words: Sequence[Value]) -> None:
        start = Index.of(self.reserve(self.stack, Index.of(len(words))).value)
        for number, word in enumerate(words):
            self.builder.store(self.stack.pool, [start + number], word)

    def pop_words(self, count: int) -> list[Expr]:
        b, start = self.builder, self.top(self.stack) - count
        self.set_top(self.stack, start)
        return [Expr(b, b.load(self.stack.pool, [Index.of(start.value) + n])) for n in range(count)]

    def pop(self, call: ir.Op) -> None:
        cells = self.frame(call)
        words = iter(self.pop_words(sum(1 + cell.dtype.is_complex for cell in cells)))
        for cell in cells:
            self.builder.store(cell, [], _from_words(words, cell.dtype).value)
        self.change_depth(-1)

    def drive(self) -> None:
        b = self.builder
        self.target = b.alloc("resumes_at", I64, ())
        self.survey(self.body, set())
        self.set_aim(_RUNNING)
        self.push_words([b.const(_CALLING, I64)])  # the first call returns to no other

        def go_back() -> list[Value]:
            [number] = self.pop_words(1)
            b.store(self.target, [], number.value)
            for call, own in self.numbers.items():
                self.when(number.eq(own), functools.partial(self.pop, call))
            return [number.ne(_CALLING).value]

        def go_in() -> list[Value]:
            self.set_aim(_RUNNING)
            return [b.const(True, BOOL)]

        def trip(_: Value) -> Sequence[Value]:
            self.resume(self.body, list)
            return b.branch(self.aim().eq(_RUNNING).value, go_back, go_in)

        b.while_loop([b.const(True, BOOL)], trip)


def _to_words(x: Expr) -> list[Value]:
    b, dtype = x.builder, x.dtype
    if dtype.is_complex:
        imag = b.apply("imag", x.value, signature=Signature((dtype,), dtype.part))
        return [*_to_words(x.cast(dtype.part)), *_to_words(Expr(b, imag))]
    return [(x.bitcast(dtypes.signed(dtype.bits)) if dtype.is_float else x).cast(I64).value]


def _from_words(words: Iterator[Expr], dtype: DType) -> Expr:
    if dtype.is_complex:
        real, imag = (_from_words(words, dtype.part) for _ in range(2))
        signature = Signature((dtype.part,) * 2, dtype)
        return Expr(
            real.builder, real.builder.apply("complex", real.value, imag.value, signature=signature)
        )
    word = next(words)
    return (
        word.cast(dtypes.signed(dtype.bits)).bitcast(dtype) if dtype.is_float else word.cast(dtype)
    )
