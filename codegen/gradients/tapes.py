"""Memory in which a kernel keeps a value for each trip of the loops around it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from loopcast.codegen.dtypes import BOOL, I64
from loopcast.codegen.gradients.rerunning import Rerun
from loopcast.codegen.gradients.setting import Setting
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.index import Index, maximum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import Builder, new_range
from loopcast.codegen.ir.extremes import Extremes
from loopcast.codegen.ir.loop_facts import LoopFacts, most_trips
from loopcast.codegen.ir.nodes import Axis, Buffer, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter

# A count that depends on values is measured, unless it surely is no more than this.
_MOST_ASSUMED = 4096
Loop = ir.For | ir.While


class Series(NamedTuple):
    """All the trips that a loop has while one around it runs, numbered in a row."""

    outer: Loop
    loop: Loop


# What a tape has a dimension for.
Counted = Loop | Series | Axis


class Tape(NamedTuple):
    buffer: Buffer
    dimensions: Sequence[Counted]


class Room:
    """How many trips or lanes each loop and axis of a kernel may have, as the host can tell it."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self._known = kernel.uses
        self._facts = LoopFacts(ir.For((), new_range("once", 0, 1), (), kernel.body))
        loops = {span.variable: span for span in self._facts.ranges.values()}
        self._extremes = Extremes(loops, kernel.uses.__contains__)
        # The counts that depend on values, and those of them that a run has to find out.
        self.doubted: set[Counted] = set()
        self.measured: dict[Counted, Value] = {}

    def of(self, counted: Counted) -> Index:
        if isinstance(counted, Series):
            count = None
        elif isinstance(counted, ir.While):
            count = most_trips(counted)
        else:
            count = counted.extent if isinstance(counted, Axis) else counted.range.trips
        most = count and self._extremes.highest(self._facts.expand(count))
        if count is None or any(isinstance(s, Value) for s in count.symbols - self._known):
            self.doubted.add(counted)
        if most is None or (counted in self.doubted and most.bounds[1] > _MOST_ASSUMED):
            self.doubted.add(counted)
            most = Index.of(self.measured.setdefault(counted, Value(I64, name="most")))
        return maximum(most, 0)

    def is_ragged(self, loop: Loop) -> bool:
        """Whether one run of it may be far longer than the others."""
        self.of(loop)
        return loop in self.measured

    def measure(self, setting: Setting, rerun: Rerun, needed: frozenset[ir.Entity]) -> None:
        """Add the call that finds the needed counts, and bring them to the host."""
        wanted = {counted: most for counted, most in self.measured.items() if most in needed}
        buffers = {counted: Buffer.dense("most", I64, (), ir.Role.INOUT) for counted in wanted}
        if buffers:
            kernel = _Measurer(rerun, buffers).run_on(rerun.kernel)
            zeros = {buffer: setting.builder.zeros(I64, ()) for buffer in buffers.values()}
            found = rerun.run(dataclasses.replace(kernel, name="count_trips"), zeros, list(zeros))
            for counted, most in wanted.items():
                setting.builder.add(g.Fetch(BOOL, (), (), found[buffers[counted]], most))


class Counting(Rewriter):
    """Copies a kernel that is run again, and numbers the trips of its loops."""

    def __init__(self, rerun: Rerun) -> None:
        super().__init__()
        self.rerun = rerun
        # The number of the trip in progress, and how many a loop has had once it has ended.
        self.trips: dict[Counted, Index] = {}
        self.counts: dict[Counted, Index] = {}

    def begin_trip(self, loop: Loop) -> None:
        """Emit what each trip starts with."""

    def rewrite(self, op: ir.Op) -> Results:
        if not isinstance(op, Loop):
            return super().rewrite(op)
        b, like, initial = self.builder, self.carried(op.body.params), self.each(op.initial)

        def trip(number: Index, *carried: Value) -> Sequence[Value]:
            self.trips[op] = number
            self.bind(op.body.params, carried)
            self.begin_trip(op)
            return self.inline(op.body)

        if isinstance(op, ir.For):
            span = self.range(op.range)
            self.counts[op] = maximum(span.trips, 0)
            return b.loop(span, initial, functools.partial(trip, number_of_trip(span)), like)

        def counted_trip(*now: Value) -> list[Value]:
            return [*trip(Index.of(now[-1]), *now[:-1]), b.index(Index.of(now[-1]) + 1)]

        counter = Value(I64, name="trips")
        *results, count = b.while_loop([*initial, b.const(0, I64)], counted_trip, [*like, counter])
        self.counts[op] = Index.of(count)
        return results


def number_of_trip(span: ir.Range) -> Index:
    return (Index.of(span.variable) - span.start) // span.stride


def new_counter(b: Builder) -> Buffer:
    counter = b.alloc("trips", I64, [])
    b.store(counter, [], b.const(0, I64))
    return counter


class _Measurer(Counting):
    def __init__(self, rerun: Rerun, buffers: dict[Counted, Buffer]) -> None:
        super().__init__(rerun)
        self.maxima = buffers
        self.totals: dict[Series, Buffer] = {}

    def rewrite(self, op: ir.Op) -> Results:
        rerun = self.rerun
        if isinstance(op, ir.Store) and op.buffer in rerun.kernel.uses - rerun.redone:
            return None
        b, own = self.builder, [x for x in self.maxima if isinstance(x, Series) and x.outer is op]
        self.totals |= {series: new_counter(b) for series in own}
        results = super().rewrite(op)
        for series, total in self.totals.items():
            if series.loop is op:
                b.store(total, [], b.index(Index.of(b.load(total, [])) + self.counts[op]))
        for series in own:
            b.store(self.maxima[series], [], b.load(self.totals[series], []), combine="max")
        if (counted := op.axis if isinstance(op, ir.DefineAxis) else op) in self.maxima:
            count = self.axis(counted).extent if isinstance(counted, Axis) else self.counts[counted]
            b.store(self.maxima[counted], [], b.index(count), combine="max")
        return results
