"""Turns an axis into loops."""

from __future__ import annotations

from collections.abc import Sequence

from loopcast.codegen.index import Index, Symbol, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.nodes import Axis, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.passes.common.blocking.phases import plan_phases
from loopcast.codegen.passes.common.blocking.spill import Stash, spill_carries
from loopcast.codegen.passes.common.blocking.sweep import Sweep
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code


def roll(
    kernel: ir.Kernel, name: str, width: int, layout: Sequence[str], lanes: str | None = None
) -> ir.Kernel:
    """Put the ops that have an axis into loops over it, `width` lanes at a time.

    Ops that lack the axis stay outside. A new loop starts where an op needs a finished reduction.
    A value that a later loop needs is computed again, or else stashed in scratch memory: see
    `plan_phases` for `lanes` and `Stash` for `layout`. The narrower axis keeps the name; at width
    1 there is none.

        top = reduce max(x) over j       part = for j1, j in tiles(0, n) { ... yield max(part, x) }
        store y[j] = sub(x, top)    ->   top = reduce max(part) over j
                                         for j1, j in tiles(0, n) { ... store y[j1 + j] = ... }
    """
    kernel = spill_carries(kernel, name, layout)
    return without_dead_code(_Roller(kernel, name, width, layout, lanes).run_on(kernel))


class _Roller(Rewriter):
    def __init__(
        self, kernel: ir.Kernel, name: str, width: int, layout: Sequence[str], lanes: str | None
    ) -> None:
        super().__init__()
        self.name, self.width, self.layout, self.lanes = name, width, layout, lanes
        self.order = {op: number for number, op in enumerate(kernel.body.walk())}
        self.producers = {value: op for op in self.order for value in op.values}
        self.stashes: dict[Value, Stash] = {}
        # For each axis being rolled (a step may have made copies): its replacement, and how many
        # of its lanes exist at the current op.
        self.narrow: dict[Axis, Axis | None] = {}
        self.lengths: dict[Axis, Index] = {}
        self.in_sweep = False
        self.places: dict[Symbol, Index] = {}

    def index(self, index: Index) -> Index:
        found = super().index(index)
        return found.substitute(self.places) if self.places else found

    def rewrite(self, op: ir.Op) -> Results:
        if isinstance(op, ir.DefineAxis) and op.axis.name == self.name:
            new = self.builder.axis(self.name, self.width) if self.width > 1 else None
            self.narrow[op.axis], self.lengths[op.axis] = new, self.index(op.axis.extent)
            return None
        outer = dict(self.lengths)
        results = super().rewrite(op)
        self.lengths = outer
        return results

    def range(self, span: ir.Range) -> ir.Range:
        if span.axis is None or span.axis.name != self.name:
            return super().range(span)
        start, stop, step = self.indices((span.start, span.stop, span.stride))
        new = new_range(span.variable.name, start, stop, step)
        self.symbols[span.variable] = Index.of(new.variable)
        if span.may_have_tail:
            self.lengths[span.axis] = minimum(new.stride, new.stop - new.variable)
        return new

    def inline(self, block: ir.Block) -> Sequence[Value]:
        used = (entity for op in block.ops for entity in op.uses)
        axis = next((a for a in used if isinstance(a, Axis) and a.name == self.name), None)
        if axis is None or self.in_sweep:
            return super().inline(block)
        phases = plan_phases(block, axis, self.lanes)
        for time, ops in sorted(phases.ops.items()):
            if time % 2:
                self.sweep(axis, ops, phases.stashed)
            else:
                for op in ops:
                    self.visit(op)
        return self.each(block.yields)

    def sweep(self, axis: Axis, anchors: Sequence[ir.Op], stashed: set[ir.Op]) -> None:
        ops, reloaded = self.needed(axis, anchors)
        kept = {op: op.values for op in anchors if op in stashed}
        for value in (value for values in kept.values() for value in values):
            self.stashes[value] = Stash.make(self, value, self.layout)

        def reload() -> None:
            self.bind(reloaded, [self.stashes[value].load(self) for value in reloaded])

        def keep(op: ir.Op) -> None:
            for value in kept.get(op, ()):
                self.stashes[value].store(self, self[value])

        self.in_sweep = True
        places = self.places if self.lanes else None
        Sweep(self, axis, self.narrow[axis], ops, reload, keep, places).build(self.lengths[axis])
        self.in_sweep = False

    def needed(self, axis: Axis, anchors: Sequence[ir.Op]) -> tuple[list[ir.Op], list[Value]]:
        """The ops of one loop, in order, and the values that it takes from stashes."""
        ops, reloaded, pending = set(anchors), set(), list(anchors)
        while pending:
            for value in pending.pop().uses:
                if not (isinstance(value, Value) and axis in value.axes):
                    continue
                if value in self.stashes:
                    reloaded.add(value)
                elif (producer := self.producers[value]) not in ops:
                    ops.add(producer)
                    pending.append(producer)
        return sorted(ops, key=self.order.__getitem__), sorted(reloaded, key=lambda v: v.key)
