"""Reverse mode through a kernel.

A block is run again, and then its ops are undone from the last to the first. A loop is undone trip
by trip in the same way, so all that can be computed again is. The rest is kept on tapes: what loops
carry, and what is loaded from memory that changes later. Tapes that nothing reads are dead code.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence

from loopcast.codegen import dtypes
from loopcast.codegen.gradients.lanes import flip_lanes, places_of_extremes, scatter_lanes
from loopcast.codegen.gradients.rerunning import Rerun, change_of
from loopcast.codegen.gradients.spreading import may_spread, spread
from loopcast.codegen.gradients.tapes import (
    Counted,
    Counting,
    Loop,
    Room,
    Series,
    Tape,
    new_counter,
    number_of_trip,
)
from loopcast.codegen.gradients.terms import BITS, Chain, OfValues, no_derivative, working
from loopcast.codegen.index import Index, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import nested
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.dependence import has_own_elements
from loopcast.codegen.ir.nodes import Axes, Axis, Buffer, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter


class Reverser(Counting):
    """`twins` has a buffer for each active argument. It holds the cotangent of what the kernel
    leaves there, and for the `wanted` ones it comes to hold that of what the kernel finds."""

    def __init__(
        self,
        rerun: Rerun,
        twins: dict[Buffer, Buffer],
        wanted: Collection[Buffer],
        is_nested: bool,
    ) -> None:
        super().__init__(rerun)
        self.room, self.chain = Room(rerun.kernel), Chain(OfValues(self.builder), is_nested)
        self.twins, self.cotangent_buffers, self.wanted = twins, dict(twins), wanted
        self.results, self.all_tapes = [twins[buffer] for buffer in wanted], set[Buffer]()
        self.cotangents: dict[Value, Value] = {}
        self.tapes: dict[Value, Tape] = {}
        # For each series, what counts its trips, and the taped number at which a run of it starts.
        self.series: dict[Series, tuple[Buffer, Value]] = {}
        # While a block is run again: the buffers that are filled again, and the values to tape.
        self.redone: set[Buffer] = set()
        self.taping: Collection[Value] = ()
        # In a serial kernel, how many ops come before it begins to undo them.
        self.turn = 0

    def kernel(self) -> ir.Kernel:
        b, kernel = self.builder, self.rerun.kernel

        def body() -> None:
            if (par := kernel.par) is None:
                self.run_again(kernel.body, self.rerun.redone)
                self.turn = b.op_count
                self.undo(kernel.body, ())
                return
            self.inline(ir.Block(kernel.body.ops[:-1]))
            spans = list(map(self.range, par.ranges))
            b.par(spans, lambda: self.sweep(par.body, (), self.rerun.redone))

        b.position = kernel.position
        return ir.Kernel(f"{kernel.name}_backward", b.block(body), position=kernel.position)

    def sweep(
        self, block: ir.Block, seeds: Sequence[Value | None], arguments: Collection[Buffer] = ()
    ) -> None:
        self.run_again(block, arguments)
        self.undo(block, seeds)

    def run_again(self, block: ir.Block, arguments: Collection[Buffer]) -> None:
        own = {*arguments, *(op.buffer for op in block.ops if isinstance(op, ir.Alloc))}
        self.redone = own | {op.buffer for op in block.walk() if isinstance(op, ir.Alloc)}
        for op in block.ops:
            self.taping = self.open_tapes(op, own)
            self.visit(op)

    def undo(self, block: ir.Block, seeds: Sequence[Value | None]) -> None:
        """Pull the cotangents of what a block yields back through it."""
        for op in block.ops:
            if isinstance(op, ir.Alloc) and op.buffer in self.rerun.active:
                self.cotangent_buffers[op.buffer] = self.zeros(change_of(self.buffers[op.buffer]))
        for value, seed in zip(block.yields, seeds, strict=False):
            self.add(value, seed)
        for op in reversed(block.ops):
            self.builder.position = op.position
            self.pull(op)

    def zeros(self, buffer: Buffer) -> Buffer:
        b = self.builder
        b.emit(ir.Alloc(buffer, position=b.position))
        at = [Index.of(0 if size == 1 else b.axis("i", size)) for size in buffer.shape or ()]
        b.store(buffer, at, b.const(0, buffer.dtype))
        return buffer

    # Running again

    def open_tapes(self, op: ir.Op, own: Collection[Buffer]) -> Collection[Value]:
        """Make room for what a loop carries, and for what it loads from a block's own buffers."""

        def loads(op: ir.Op, loops: list[Loop]) -> Iterator[tuple[Value, list[Loop]]]:
            for inner in (inner for block in op.blocks for inner in block.ops):
                around = [*loops, op] if isinstance(op, Loop) else loops
                if isinstance(inner, ir.Load) and inner.buffer in own:
                    yield from [(inner.result, around)] * (inner in self.rerun.volatile)
                yield from loads(inner, around)

        taped = dict(loads(op, []))
        taped |= {value: [op] for value in op.body.params} if isinstance(op, Loop) else {}
        self.builder.position = op.position
        starts: dict[Series, Value] = {}
        for value, loops in taped.items():
            self.open_tape(value, loops, starts)
        return {*taped, *starts.values()}

    def open_tape(self, value: Value, loops: list[Loop], starts: dict[Series, Value]) -> None:
        """The runs of a ragged loop lie end to end, and where each starts is taped in turn."""
        dimensions: list[Counted] = [*loops, *ir.in_order(value.axes)]
        if ragged := [n for n, loop in enumerate(loops) if n and self.room.is_ragged(loop)]:
            depth = ragged[-1]
            dimensions[: depth + 1] = [series := Series(loops[0], loops[depth])]
            if series not in starts:
                starts[series] = Value(dtypes.I64, name="start")
                self.series[series] = new_counter(self.builder), starts[series]
                self.open_tape(starts[series], loops[:depth], starts)
        shape, dtype = map(self.room.of, dimensions), dtypes.strong(value.dtype)
        buffer = self.builder.alloc(f"{value.name}_tape".lstrip("_"), dtype, shape)
        self.tapes[value] = Tape(buffer, dimensions)
        self.all_tapes.add(buffer)

    def place(self, value: Value) -> tuple[Buffer, list[Index], Value | None]:
        """Where its tape has it now. A count that comes of values is no promise, hence the mask."""
        b, (buffer, dimensions) = self.builder, self.tapes[value]
        at = list(map(self.number_in, dimensions))
        pairs = zip(dimensions, at, buffer.shape or (), strict=True)
        inside = (b.nonnegative(size - 1 - i) for x, i, size in pairs if x in self.room.doubted)
        return buffer, at, functools.reduce(b.both, inside, None)

    def number_in(self, counted: Counted) -> Index:
        if isinstance(counted, Series):
            return Index.of(self[self.series[counted][1]]) + self.trips[counted.loop]
        return Index.of(self.axis(counted)) if isinstance(counted, Axis) else self.trips[counted]

    def keep(self, value: Value, new: Value) -> Value:
        if value in self.taping:
            buffer, at, mask = self.place(value)
            self.builder.store(buffer, at, new, mask)
        return new

    def recall(self, value: Value) -> Value:
        return self.builder.load(*self.place(value))

    def begin_trip(self, loop: Loop) -> None:
        for param in loop.body.params:
            self.keep(param, self[param])

    def rewrite(self, op: ir.Op) -> Results:
        if isinstance(op, ir.Load) and op in self.rerun.volatile:
            is_redone = op.buffer in self.redone
            return self.keep(op.result, self.load(op)) if is_redone else self.recall(op.result)
        if isinstance(op, ir.Store) and op.buffer not in self.redone:
            return None
        return self.run_loop(op) if isinstance(op, Loop) else super().rewrite(op)

    def run_loop(self, loop: Loop) -> Results:
        b, own = self.builder, [x for series, x in self.series.items() if series.loop is loop]
        for counter, start in own:
            is_new = start in self.taping
            self.values[start] = (
                self.keep(start, b.load(counter, [])) if is_new else self.recall(start)
            )
        results = super().rewrite(loop)
        for counter, start in own:
            if start in self.taping:
                b.store(counter, [], b.index(Index.of(self[start]) + self.counts[loop]))
        return results

    # Undoing

    def add(self, value: Value, change: Value | None, over: Axes = ir.NO_AXES) -> None:
        """Add to a cotangent what a use of the value gives it, which has run along some axes."""
        if change is None or value not in self.rerun.active:
            return
        b = self.builder
        if not value.dtype.is_inexact:
            raise no_derivative(BITS, b.position)
        extra = ir.in_order(self.axis_set(over - value.axes))
        [change] = b.reduce("add", [b.cast(change, working(value.dtype))], extra)
        known = self.cotangents.get(value)
        self.cotangents[value] = change if known is None else b.apply("add", known, change)

    def pull(self, op: ir.Op) -> None:
        if isinstance(op, ir.Store):
            self.pull_store(op)
        elif isinstance(op, Loop | ir.If):
            stores = (x for x in nested(op) if isinstance(x, ir.Store))
            is_seeded = not self.cotangents.keys().isdisjoint(op.results)
            if is_seeded or any(x.buffer in self.cotangent_buffers for x in stores):
                self.pull_branch(op) if isinstance(op, ir.If) else self.pull_loop(op)
        elif op.values and (change := self.cotangents.pop(op.values[0], None)) is not None:
            self.pull_value(op, change)

    def pull_store(self, op: ir.Store) -> None:
        if (buffer := self.cotangent_buffers.get(op.buffer)) is None:
            return
        b, at, mask = self.builder, self.indices(op.indices), self[op.mask]
        self.add(op.value, b.load(buffer, at, mask), op.axes)
        if op.combine != "add" and (
            op.buffer in self.wanted or self.rerun.overwrites.overwrites(op)
        ):
            b.store(buffer, at, b.const(0, buffer.dtype), mask, op.combine)

    def pull_value(self, op: ir.Op, change: Value) -> None:
        b, chain, result = self.builder, self.chain, op.values[0]
        match op:
            case ir.Load():
                self.pull_load(op, change)
            case ir.Cast() | ir.Broadcast():
                self.add(op.operand, change, result.axes)
            case ir.Apply():
                taken = self[result], self.each(op.operands), op.signature, op.position
                for x, partial in zip(
                    op.operands, chain.partials(op.operator, *taken), strict=True
                ):
                    if x in self.rerun.active:
                        self.add(x, chain.through(change, partial, x.dtype), result.axes)
            case ir.Contract():
                self.add(op.initial, change, result.axes)
                self.pull_factor(op, op.left, op.right, change)
                self.pull_factor(op, op.right, op.left, change)
            case ir.Reduce(operands=[operand, *_]) if op.reducer != "mul":
                if op.reducer != "add":
                    axes = self.surviving(op.axes)
                    partial = chain.extreme_partial(
                        self[operand], self[result], lambda x: b.reduce("add", [x], axes)[0]
                    )
                    change = chain.through(change, partial, operand.dtype)
                self.add(operand, change, result.axes.union(op.axes))
            case ir.Scan(reducer="add"):
                axis = self.axis(op.axis)
                running = b.scan("add", flip_lanes(b, change, axis), axis)
                self.add(op.operand, flip_lanes(b, running, axis), result.axes)
            case ir.Scan(reducer="max" | "min"):
                places = places_of_extremes(b, self[op.operand], self[result], self.axis(op.axis))
                self.add(
                    op.operand, scatter_lanes(b, change, self.axis(op.axis), places), result.axes
                )
            case _:
                raise no_derivative(f"this {type(op).__name__.lower()}", op.position)

    def pull_load(self, op: ir.Load, change: Value) -> None:
        b, at, mask = self.builder, self.indices(op.indices), self[op.mask]
        axes = ir.axes_of(*at)
        if extra := self.axis_set(op.result.axes) - axes:
            if mask is not None:
                change, mask = (
                    b.apply("select", mask, change, b.const(0, change.dtype)),
                    b.reduce("or", [mask], ir.in_order(extra))[0],
                )
            [change] = b.reduce("add", [change], ir.in_order(extra))
        b.store(self.cotangent_buffers[op.buffer], at, b.broadcast(change, axes), mask, "add")

    def pull_factor(self, op: ir.Contract, factor: Value, other: Value, change: Value) -> None:
        if factor not in self.rerun.active:
            return
        b, over = self.builder, op.result.axes | {op.axis}
        partner = b.cast(b.cast(self[other], op.operand_dtype), change.dtype)
        if summed := ir.in_order((over - factor.axes) & other.axes):
            pair = (change, partner) if factor is op.left else (partner, change)
            product = b.contract(*pair, self.axis(summed[-1]), b.const(0, change.dtype))
            self.add(factor, product, over - {summed[-1]})
        else:
            self.add(factor, b.apply("mul", change, partner), over)

    def outer_values(self, op: ir.Op) -> list[Value]:
        """The active values from outside that its blocks use."""
        used = (x for block in op.blocks for x in block.uses if isinstance(x, Value))
        active = {x for x in used if x in self.rerun.active and x.dtype.is_inexact}
        return sorted(active, key=lambda value: value.key)

    def cotangent(self, value: Value) -> Value:
        return self.cotangents.get(value) or self.builder.const(0, working(value.dtype))

    def slot(self, value: Value) -> Value:
        name = value.name and f"d_{value.name}"
        return Value(working(value.dtype), self.axis_set(value.axes), name)

    def pull_branch(self, op: ir.If) -> None:
        b, outer, free = self.builder, self.cotangents, self.outer_values(op)
        seeds = [outer.pop(result, None) for result in op.results]

        def undo(arm: ir.Block) -> list[Value]:
            self.cotangents = {value: outer[value] for value in free if value in outer}
            self.sweep(arm, seeds)
            return list(map(self.cotangent, free))

        arms = [b.block(functools.partial(undo, arm)) for arm in op.blocks]
        self.cotangents = outer | dict(zip(free, arms[0].yields, strict=True))
        # What both arms leave alike stays the same value, by which a loop can tell a plain sum.
        differing = [n for n in range(len(free)) if arms[0].yields[n] is not arms[1].yields[n]]
        results = tuple(self.slot(free[n]) for n in differing)
        arms = [ir.Block(arm.ops, (), tuple(arm.yields[n] for n in differing)) for arm in arms]
        b.emit(ir.If(results, self[op.condition], *arms, position=op.position))
        self.cotangents.update(zip((free[n] for n in differing), results, strict=True))

    def pull_loop(self, op: Loop) -> None:
        b, outer, free = self.builder, self.cotangents, self.outer_values(op)
        params = op.body.params
        active = [n for n, x in enumerate(params) if x in self.rerun.active and x.dtype.is_inexact]
        carried = [*(params[n] for n in active), *free]
        initial = list(map(self.cotangent, [*(op.results[n] for n in active), *free]))
        span = (
            self.range(op.range)
            if isinstance(op, ir.For)
            else new_range("trip", 0, self.counts[op])
        )

        def trip(*now: Value) -> list[Value]:
            self.trips[op] = number_of_trip(span)
            self.bind(params, list(map(self.recall, params)))
            self.cotangents = dict(zip(free, now[len(active) :], strict=True))
            seeds = dict(zip(active, now, strict=False))
            self.sweep(op.body, [seeds.get(n) for n in range(len(params))])
            return list(map(self.cotangent, carried))

        body = b.block(trip, list(map(self.slot, carried)))
        is_sum = all(x is y for x, y in zip(body.params[: len(active)], body.yields, strict=False))
        has_order = not (
            is_sum and (self.only_adds(body) or (isinstance(op, ir.For) and has_own_elements(op)))
        )
        results = self.emit_loop(span, body, initial, is_backward=has_order)
        self.cotangents = outer | dict(zip(free, results[len(active) :], strict=True))
        for n, result in zip(active, results, strict=False):
            self.add(op.initial[n], result, params[n].axes)

    def only_adds(self, body: ir.Block) -> bool:
        """Whether trips pass nothing on to each other through the cotangents in memory."""
        kinds: dict[Buffer, set[str | None]] = {}
        for op in body.walk():
            if isinstance(op, ir.Load | ir.Store) and op.buffer in body.uses:
                kinds.setdefault(op.buffer, set()).add(getattr(op, "combine", "load"))
        return all(found in ({"load"}, {"add"}) for found in kinds.values())

    def emit_loop(
        self, span: ir.Range, body: ir.Block, initial: Sequence[Value], is_backward: bool
    ) -> list[Value]:
        """Loop over a block. It carries only what the block changes."""
        b, copier = self.builder, Rewriter()
        copier.builder, copier.values = b, dict(zip(body.params, initial, strict=True))
        changing = {x: y for x, y in zip(body.params, body.yields, strict=True) if x is not y}
        block, like = ir.Block(body.ops, (*changing,), (*changing.values(),)), list(changing)

        def trips(span: ir.Range, *first: Value) -> Sequence[Value]:
            return b.loop(span, first, lambda *now: copier.enter(block, now), like)

        def from_the_end(*now: Value) -> Sequence[Value]:
            at = span.start + (span.trips - 1 - done.variable) * span.stride
            if span.axis is not None:
                return trips(
                    span._replace(start=at, stop=minimum(at + span.stride, span.stop)), *now
                )
            copier.symbols[span.variable] = at
            return copier.enter(block, now)

        done = new_range(f"{span.variable.name}_undone", 0, span.trips)._replace(
            is_scalar=span.is_scalar
        )
        if is_backward:
            results = b.loop(done, copier.each(like), from_the_end, like)
        elif may_spread(span, block):
            results = tuple(spread(copier, span, block))
        else:
            results = tuple(trips(span, *copier.each(like)))
        found = dict(zip(like, results, strict=True))
        return [found.get(param, value) for param, value in zip(body.params, initial, strict=True)]
