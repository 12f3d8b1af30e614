"""From wide tiles to vector registers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import overload

from loopcast.codegen.index import Index, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.ir.analysis import has_lanes, lane_count
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.nodes import Axis, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels
from loopcast.codegen.passes.cpu.blocking.overlap import has_narrow_access, is_repeatable
from loopcast.codegen.targets import CpuTarget


def split_lanes(program: ir.Program, target: CpuTarget) -> ir.Program:
    """Cut each value into pieces of one register, and peel the tail off each tile loop.

    Needs: the output of `block_for_cpu`, with no divergent control flow. Guarantees: the widest
    dtype along an axis fills one register. Only loops of one piece have tails. Where masks are
    slow and lanes can be done twice, the last piece may overlap the one before instead.

        for j1, j in tiles(0, n) { body }    ->    for j1 in range(0, n // 32 * 32, 32) { 4 bodies }
                                                   for j1, j in tiles(n // 32 * 32, n) { 1 body }
    """

    def split(kernel: ir.Kernel) -> ir.Kernel:
        is_scalar = not any(map(has_lanes, kernel.body.walk()))
        return kernel if is_scalar else _Splitter(kernel, target).run_on(kernel)

    return map_kernels(program, split)


class _Splitter(Rewriter):
    def __init__(self, kernel: ir.Kernel, target: CpuTarget) -> None:
        super().__init__()
        axes = [op.axis for op in kernel.body.walk() if isinstance(op, ir.DefineAxis)]
        self.lanes = {a: min(lane_count(kernel, a, target.vector_bytes), a.width) for a in axes}
        # How many pieces each axis has at the current op, and which is being built.
        self.counts = {axis: axis.width // self.lanes[axis] for axis in axes}
        self.piece = 0
        self.sizes, self.are_masks_slow = kernel.uses, not target.has_mask_registers
        self.pieces: dict[tuple[Value, int], Value] = {}

    @overload
    def __getitem__(self, value: Value) -> Value: ...
    @overload
    def __getitem__(self, value: Value | None) -> Value | None: ...
    def __getitem__(self, value: Value | None) -> Value | None:
        if value is not None and value.axes:
            return self.pieces[value, self.piece]
        return super().__getitem__(value)

    def slots(self, values: Iterable[Value]) -> list[tuple[Value, int]]:
        counts = ((v, math.prod(self.counts[axis] for axis in v.axes)) for v in values)
        return [(value, piece) for value, count in counts for piece in range(count)]

    def flat(self, values: Sequence[Value], like: Sequence[Value]) -> list[Value]:
        """The pieces of values that go into slots of the types `like`."""
        pairs = zip(values, like, strict=True)
        return [
            self.pieces[value, piece] if value.axes else self[value]
            for value, slot in pairs
            for _, piece in self.slots([slot])
        ]

    def bind_pieces(self, slots: Iterable[tuple[Value, int]], new: Iterable[Value]) -> None:
        for (old, piece), value in zip(slots, new, strict=True):
            self.bind([old], [value])
            self.pieces[old, piece] = value

    def visit(self, op: ir.Op) -> None:
        axis = next((entity for entity in op.uses if isinstance(entity, Axis)), None)
        self.builder.position = op.position
        if isinstance(op, ir.For | ir.While | ir.If):
            self.control(op)
        elif axis is None or op.blocks:
            super().visit(op)
        elif isinstance(op, ir.Reduce | ir.Extract):
            self.bind(op.values, self.across_pieces(op, axis))
        else:
            for piece in range(self.counts[axis]):
                self.piece = piece
                self.symbols[axis] = Index.of(self.axis(axis)) + piece * self.lanes[axis]
                result = self.rewrite(op)
                if isinstance(op, ir.Compute | ir.Atomic):
                    assert isinstance(result, Value)
                    self.bind_pieces([(op.result, self.piece)], [result])

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        if isinstance(op, ir.DefineAxis):
            self.axes[op.axis] = b.axis(op.axis.name, self.lanes[op.axis])
            return None
        result = super().rewrite(op)
        if isinstance(op, ir.Scan) and self.piece:
            assert isinstance(result, Value)
            before = self.pieces[op.result, self.piece - 1]
            return b.apply(
                op.reducer, b.extract(before, self.axis(op.axis), self.lanes[op.axis] - 1), result
            )
        return result

    def across_pieces(self, op: ir.Reduce | ir.Extract, axis: Axis) -> Sequence[Value]:
        b, lanes, count = self.builder, self.lanes[axis], self.counts[axis]
        if isinstance(op, ir.Extract):
            self.piece = min(op.lane // lanes, count - 1)
            return [b.extract(self[op.operand], self.axis(axis), op.lane % lanes)]
        parts = []
        for piece in range(count):
            self.piece = piece
            parts.append(self.each(op.operands))
        while len(parts) > 1:
            parts = [
                reducers.combine(b, op.reducer, *p)
                for p in zip(parts[::2], parts[1::2], strict=True)
            ]
        return b.reduce(op.reducer, parts[0], [self.axis(axis)])

    def run_block(self, block: ir.Block, like: Sequence[Value], *arguments: Value) -> list[Value]:
        self.bind_pieces(self.slots(block.params), arguments)
        for op in block.ops:
            self.visit(op)
        return self.flat(block.yields, like)

    def control(self, op: ir.For | ir.While | ir.If) -> None:
        slots = self.slots(op.results)
        results: Sequence[Value]
        if isinstance(op, ir.If):
            results = self.builder.branch(
                self[op.condition],
                lambda: self.run_block(op.then, op.results),
                lambda: self.run_block(op.otherwise, op.results),
                self.carried(value for value, _ in slots),
            )
        elif isinstance(op, ir.For) and op.range.axis is not None:
            results = self.peel(op, op.range.axis)
        else:
            results = self.loop(op, self.flat(op.initial, op.results))
        self.bind_pieces(slots, results)

    def loop(
        self, op: ir.For | ir.While, initial: Sequence[Value], span: ir.Range | None = None
    ) -> Sequence[Value]:
        def body(*carried: Value) -> list[Value]:
            return self.run_block(op.body, op.results, *carried)

        like = self.carried(value for value, _ in self.slots(op.body.params))
        if span is None:
            return self.loop_like(op, initial, body, like)
        assert isinstance(op, ir.For)
        self.symbols[op.range.variable] = Index.of(span.variable)
        self.builder.position = op.position
        return self.builder.loop(span, initial, body, like)

    def peel(self, op: ir.For, axis: Axis) -> Sequence[Value]:
        name, (start, stop) = op.range.variable.name, self.indices((op.range.start, op.range.stop))
        middle = start + (stop - start) // axis.width * axis.width
        state = self.flat(op.initial, op.results)
        if middle != start:
            state = list(self.loop(op, state, new_range(name, start, middle, axis.width)))
        if middle == stop:
            return state
        # The tail goes on with the first piece of each carried value.
        slots = enumerate(self.slots(op.results))
        firsts = [n for n, (value, piece) in slots if piece == 0 or axis not in value.axes]
        count, self.counts[axis] = self.counts[axis], 1
        tail = new_range(name, middle, stop, axis=self.axis(axis))
        ends = self.tail(op, [state[n] for n in firsts], tail, stop - start)
        for n, value in zip(firsts, ends, strict=True):
            state[n] = value
        self.counts[axis] = count
        return state

    def tail(
        self, op: ir.For, initial: Sequence[Value], span: ir.Range, length: Index
    ) -> Sequence[Value]:
        b, past_one_register = self.builder, length - span.stride

        def masked() -> Sequence[Value]:
            return self.loop(op, initial, span)

        def overlap() -> Sequence[Value]:
            return self.overlap(op, initial, span)

        if not (self.are_masks_slow and span.may_have_tail and is_repeatable(op)):
            return masked()
        is_narrow = has_narrow_access(op)
        if past_one_register.is_nonnegative() and (is_narrow or not initial):
            return overlap()
        # Code for both pays only where masks are slowest, and all rows end at the same place.
        if past_one_register.bounds[1] >= 0 and is_narrow and op.range.stop.symbols <= self.sizes:
            return b.branch(b.nonnegative(past_one_register), overlap, masked)
        return masked()

    def overlap(self, op: ir.For, initial: Sequence[Value], span: ir.Range) -> Sequence[Value]:
        """The last piece is moved back to end with the range. What it repeats is not carried."""
        b, lane = self.builder, span.axis
        assert lane is not None
        pieces = new_range(span.variable.name, span.start, span.stop, span.stride)

        def piece(*carried: Value) -> list[Value]:
            start = b.named("start", minimum(Index.of(pieces.variable), span.stop - span.stride))
            self.symbols[op.range.variable] = start
            pairs = zip(self.run_block(op.body, op.results, *carried), carried, strict=True)
            is_new = start + lane - pieces.variable
            return [b.apply("select", b.nonnegative(is_new), new, old) for new, old in pairs]

        return b.loop(pieces, initial, piece, self.carried(op.body.params))
