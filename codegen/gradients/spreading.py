"""Runs the trips of an undone loop side by side. Its sums, unlike the user's, may be regrouped."""

from __future__ import annotations

from collections.abc import Sequence

from loopcast.codegen.dtypes import BOOL, strong
from loopcast.codegen.index import Index, estimate, maximum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import address, is_computed
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import Results, Rewriter

# Vectors pay from so many trips, and up to this distance between elements.
_FEWEST_TRIPS, _WIDEST_STRIDE = 16, 4


def may_spread(span: ir.Range, body: ir.Block) -> bool:
    """For a loop whose trips only add: whether it is scalar code that runs along its arrays."""
    inner = {value for op in body.walk() for value in op.values}

    def runs_along(op: ir.Op) -> bool:
        if not isinstance(op, ir.Load | ir.Store):
            return isinstance(op, ir.Compute | ir.If)
        stride = (
            address(op).stride(span.variable) if inner.isdisjoint(address(op).symbols) else None
        )
        step = None if stride is None else (stride * span.stride).constant
        is_sum = isinstance(op, ir.Load) or op.combine == "add"
        return step is not None and abs(step) <= _WIDEST_STRIDE and (is_sum or step != 0)

    has_lanes = any(isinstance(entity, ir.Axis) for op in body.walk() for entity in op.uses)
    is_long = not (span.axis or span.is_scalar) and estimate(span.trips) >= _FEWEST_TRIPS
    is_known = not is_computed(span.trips)
    return is_long and is_known and not has_lanes and all(map(runs_along, body.walk()))


def spread(outer: Rewriter, span: ir.Range, body: ir.Block) -> list[Value]:
    """Copy such a loop as an axis. `outer` has what each carried sum starts from."""
    b, before = outer.builder, outer.each(body.params)
    spreader = _Spreader(b.axis(span.variable.name, maximum(span.trips, 0)))
    outer.fork(spreader).symbols[span.variable] = span.start + span.stride * spreader.lanes
    parts = spreader.enter(body, [b.const(0, param.dtype) for param in body.params])
    totals = (b.reduce("add", [part], [spreader.lanes])[0] for part in parts)
    return [b.apply("add", first, total) for first, total in zip(before, totals, strict=True)]


class _Spreader(Rewriter):
    def __init__(self, axis: ir.Axis) -> None:
        super().__init__()
        self.lanes = axis
        self.mask: Value | None = None

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        if isinstance(op, ir.If):
            taken = self[op.condition]
            arms = self.arm(op.then, taken), self.arm(op.otherwise, b.apply("not", taken))
            return [
                self.choose(taken, x, *pair) for x, *pair in zip(op.results, *arms, strict=True)
            ]
        if not isinstance(op, ir.Load | ir.Store):
            return super().rewrite(op)
        mask, at = b.both(self.mask, self[op.mask]), self.indices(op.indices)
        if isinstance(op, ir.Load):
            return self.load(op, at, mask)
        if ir.axes_of(*at):
            b.store(op.buffer, at, b.broadcast(self[op.value], ir.axes_of(*at)), mask, op.combine)
        else:
            self.add_lanes(op, at, mask)
        return None

    def arm(self, block: ir.Block, condition: Value) -> Sequence[Value]:
        outer, self.mask = self.mask, self.builder.both(self.mask, condition)
        yields = self.inline(block)
        self.mask = outer
        return yields

    def choose(self, condition: Value, result: Value, first: Value, second: Value) -> Value:
        chosen = (self.builder.cast(x, strong(result.dtype)) for x in (first, second))
        return self.builder.apply("select", condition, *chosen)

    def add_lanes(self, op: ir.Store, at: Sequence[Index], mask: Value | None) -> None:
        b, value = self.builder, self[op.value]
        value = b.apply("select", mask, value, b.const(0, value.dtype)) if mask else value
        [total] = b.reduce("add", [value], [self.lanes])
        [is_any] = b.reduce(
            "or", [b.broadcast(mask or b.const(True, BOOL), frozenset([self.lanes]))], [self.lanes]
        )
        b.store(op.buffer, at, total, is_any, "add")
