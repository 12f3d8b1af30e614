"""Short loops over what lies between the elements of a vector."""

from __future__ import annotations

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import cost, near_stride
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter

# Of an unrolled loop. A longer one gains little from faster accesses.
_MOST_COST = 400


def unroll_channels(program: ir.Program) -> ir.Program:
    """Write out each short loop whose trips take turns at the gaps of a strided access.

    Needs: values of one register, and masked tails. Guarantees: accesses that together cover a
    stretch of memory are in one block, where `shuffle_strides` finds them.

        for c in range(0, 2) { store y[2 * j + c] = a }    ->    store y[2 * j] = a
                                                                 store y[2 * j + 1] = a
    """
    return OpRewriter(ir.For, _unroll).run(program, only=_channels)


def _channels(loop: ir.Op) -> int | None:
    """The number of trips, for a loop that is to be unrolled."""
    if not isinstance(loop, ir.For) or not (trips := loop.range.trips.constant):
        return None
    strides = (
        near_stride(op, axis, axis.width) or 0
        for op in loop.body.ops
        if isinstance(op, ir.Load | ir.Store) and op.mask is None
        if op.indices[0].stride(loop.range.variable) in (1, -1)
        for axis in ir.axes_of(*op.indices)
    )
    fills_gaps = any(trips <= abs(stride) for stride in strides)
    return trips if fills_gaps and trips * sum(map(cost, loop.body.ops)) <= _MOST_COST else None


def _unroll(r: Rewriter, op: ir.For) -> Results:
    if not (trips := _channels(op)):
        return None
    span, carried = op.range, r.each(op.initial)
    for trip in range(trips):
        r.symbols[span.variable] = r.index(span.start + trip * span.stride)
        carried = list(r.enter(op.body, carried))
    return carried
