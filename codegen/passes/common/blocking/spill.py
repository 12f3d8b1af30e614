"""Moves carried values into memory, where a loop has to stay outside the axis being rolled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from loopcast.codegen.index import Index, product
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import address, combined_axes, nested, ordered_accesses
from loopcast.codegen.ir.nodes import Axis, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter


class Stash(NamedTuple):
    """Scratch memory that holds one value. `offset` is in terms of that value's axes."""

    buffer: ir.Buffer
    offset: Index

    @staticmethod
    def make(rewriter: Rewriter, value: Value, layout: Sequence[str]) -> Stash:
        """`layout` names the axes from the outermost in memory to the innermost."""
        axes = sorted(value.axes, key=lambda axis: layout.index(axis.name))
        extents = tuple(axis.extent for axis in axes)
        offset = ir.row_major_offset(axes, extents)
        name = f"{value.name or 'value'}_stash"
        count = rewriter.index(product(extents))
        return Stash(rewriter.builder.alloc(name, value.dtype, [count]), offset)

    def store(self, rewriter: Rewriter, value: Value) -> None:
        rewriter.builder.store(self.buffer, [rewriter.index(self.offset)], value)

    def load(self, rewriter: Rewriter) -> Value:
        return rewriter.builder.load(self.buffer, [rewriter.index(self.offset)])


def runs_lane_by_lane(op: ir.Op, axis: Axis) -> bool:
    """Whether a loop or branch can go, whole, inside the loop over an axis."""
    for inner in nested(op):
        if axis in combined_axes(inner) or any(span.axis is axis for span in inner.loop_ranges):
            return False
    if isinstance(op, ir.While | ir.If) and axis in op.condition.axes:
        return True
    if not op.values or not all(axis in value.axes for value in op.values):
        return False
    # No lane may see what another wrote in an earlier iteration.
    if any(isinstance(inner, ir.Matrices | ir.Effect) for inner in nested(op)):
        return False
    touched = ordered_accesses(op)
    for store in (access for access in touched if isinstance(access, ir.Store)):
        first, *others = {address(a) for a in touched if a.buffer is store.buffer}
        if axis not in store.uses or (
            store.buffer in op.uses and (others or axis not in first.symbols)
        ):
            return False
    return True


def spill_carries(kernel: ir.Kernel, name: str, layout: Sequence[str]) -> ir.Kernel:
    """Stash the results that have the axis, unless their loop or branch runs lane by lane."""
    if any(_spills(op, name) for op in kernel.body.walk()):
        return _Spiller(name, layout).run_on(kernel)
    return kernel


def _spills(op: ir.Op, name: str) -> list[int]:
    """Which of the op's results have to go through memory."""
    axis = next((a for value in op.values for a in value.axes if a.name == name), None)
    if not op.blocks or axis is None or runs_lane_by_lane(op, axis):
        return []
    return [number for number, value in enumerate(op.values) if axis in value.axes]


class _Spiller(Rewriter):
    def __init__(self, name: str, layout: Sequence[str]) -> None:
        super().__init__()
        self.name, self.layout = name, layout

    def rewrite(self, op: ir.Op) -> Results:
        if not (spilled := _spills(op, self.name)):
            return super().rewrite(op)
        assert isinstance(op, ir.For | ir.While | ir.If)
        b = self.builder
        stashes = {n: Stash.make(self, op.results[n], self.layout) for n in spilled}

        def put(values: Sequence[Value]) -> list[Value]:
            for number, stash in stashes.items():
                stash.store(self, values[number])
            return [value for number, value in enumerate(values) if number not in stashes]

        def get(kept: Sequence[Value]) -> list[Value]:
            rest = iter(kept)
            slots = range(len(op.results))
            return [stashes[n].load(self) if n in stashes else next(rest) for n in slots]

        like = self.carried(v for n, v in enumerate(op.results) if n not in stashes)
        if isinstance(op, ir.If):
            arms = (lambda: put(self.inline(op.then)), lambda: put(self.inline(op.otherwise)))
            return get(b.branch(self[op.condition], *arms, like))

        def body(*carried: Value) -> list[Value]:
            return put(self.enter(op.body, get(carried)))

        return get(self.loop_like(op, put(self.each(op.initial)), body, like))
