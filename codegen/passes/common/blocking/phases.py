"""Decides which loops over an axis a block needs, and what is computed in each."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from loopcast.codegen.dtypes import U8
from loopcast.codegen.index import ONE, ZERO, Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import (
    accesses,
    address,
    combined_axes,
    cost,
    effects_in,
    has_effects,
    nested,
    ordered_accesses,
    stride_along,
    written_buffers,
)
from loopcast.codegen.ir.nodes import Axis, Value
from loopcast.codegen.passes.common.blocking.spill import runs_lane_by_lane

# In instructions: what is worth computing again in a later loop, and in every trip of an outer one.
_RECOMPUTE_LATER = 6
_RECOMPUTE_NESTED = 2
_EVERYTHING = ir.Buffer.pointer("everything", U8, ir.Role.INOUT)


@dataclass
class Phases:
    """Ops by time, from 0. Those at an even time stand between loops; an odd time is one loop.

    A loop lists only the ops that must happen in it. It also computes whatever those need.
    """

    ops: dict[int, list[ir.Op]] = field(default_factory=lambda: defaultdict(list))
    # The ops whose values are kept in memory for later loops.
    stashed: set[ir.Op] = field(default_factory=set)


def reduces(op: ir.Op, axis: Axis) -> bool:
    return isinstance(op, ir.Reduce | ir.Contract) and axis in combined_axes(op)


def plan_phases(block: ir.Block, axis: Axis, lanes: str | None) -> Phases:
    """`lanes` names the axis of CPU vectors. With None, values are recomputed whatever the cost."""
    inside = {
        op for op in block.ops if axis in op.uses and (not op.blocks or runs_lane_by_lane(op, axis))
    }
    time, deadline = _earliest_times(block, axis, inside)
    producer = {v: op for op in inside for v in op.values if axis in v.axes}
    expense: dict[ir.Op, int] = {}
    for op in filter(inside.__contains__, block.ops):
        feeding = (producer[v] for v in op.uses if isinstance(v, Value) and v in producer)
        expense[op] = min(_cost(op, lanes) + sum(expense[other] for other in feeding), 1000)

    phases = Phases()
    wanted: dict[ir.Op, set[int]] = defaultdict(set)
    for op in reversed(block.ops):
        times, home = wanted[op], None
        if op not in inside or has_effects(op) or reduces(op, axis):
            home = time[op]
        elif times:
            # A use at an even time is from within a loop that stands between ours.
            is_nested = any(t % 2 == 0 for t in times)
            limit = _RECOMPUTE_NESTED if is_nested else _RECOMPUTE_LATER
            is_dear = lanes is not None and (is_nested or len(times) > 1) and expense[op] > limit
            if is_dear or max(times) > deadline.get(op, math.inf):
                home = min(*times, deadline.get(op, max(times)))
                home -= home % 2 == 0
        if home is not None:
            phases.ops[home].insert(0, op)
            if times - {home}:
                phases.stashed.add(op)
            times = {home}
        for value in op.uses:
            if isinstance(value, Value) and value in producer:
                wanted[producer[value]] |= times
    return phases


def _cost(op: ir.Op, lanes: str | None) -> int:
    if isinstance(op, ir.Reduce | ir.Contract):
        return 100  # it stands for a whole loop over another axis
    if isinstance(op, ir.NonNegative):
        return 0  # a loop is cut where it flips, and then it is a constant
    if isinstance(op, ir.Load) and any(
        axis.name == lanes and stride_along(op, axis) != 1 for axis in op.result.axes
    ):
        return 8
    return cost(op)


def _places(op: ir.Op) -> Iterator[tuple[ir.Buffer, Index]]:
    for access in ordered_accesses(op):
        yield access.buffer, address(access)
    for inner in nested(op):
        if isinstance(inner, ir.MatrixOp) and inner.buffer:
            yield inner.buffer, inner.offset


def _are_other_rows(first: ir.Op, second: ir.Op, axis: Axis) -> bool:
    """Whether they are stores of runs along the axis, which lie too far apart to meet."""
    if not (isinstance(first, ir.Store) and isinstance(second, ir.Store)):
        return False
    gap = (address(first) - address(second)).constant
    is_run = ir.axes_of(address(first)) == {axis} and stride_along(first, axis) == 1
    fits = first.value.dtype is second.value.dtype is first.buffer.dtype
    return is_run and fits and gap is not None and abs(gap) >= axis.extent.bounds[1]


def _earliest_times(
    block: ir.Block, axis: Axis, inside: set[ir.Op]
) -> tuple[dict[ir.Op, int], dict[ir.Op, int]]:
    """When each op can first run, and when an op that reads memory can last run."""
    time: dict[ir.Op, int] = {}
    ready: dict[ir.Entity, int] = {}
    # Each pair that must stay in order, and whether the two cannot share a loop.
    hazards: list[tuple[ir.Op, ir.Op, bool]] = []
    touched: dict[ir.Buffer, list[tuple[ir.Op, set[Index], bool]]] = defaultdict(list)
    has_effect = any(map(effects_in, block.ops))
    for op in block.ops:
        at = max((ready.get(entity, 0) for entity in op.uses), default=0)
        places: dict[ir.Buffer, set[Index]] = defaultdict(set)
        for buffer, place in _places(op):
            if buffer.role is not ir.Role.IN:
                places[buffer].add(place)
        written = written_buffers(op)
        if has_effect and (effects_in(op) or accesses(op)):
            # An effect keeps its place among all that touches memory, as a write of it would.
            places[_EVERYTHING] = {ZERO, ONE}
            written |= {_EVERYTHING} if effects_in(op) else set()
        for buffer, own in places.items():
            for earlier, theirs, they_write in touched[buffer]:
                if (they_write or buffer in written) and not _are_other_rows(earlier, op, axis):
                    apart = not (op in inside and earlier in inside and len(own | theirs) == 1)
                    hazards.append((earlier, op, apart))
                    at = max(at, time[earlier] + (apart and earlier in inside))
            touched[buffer].append((op, own, buffer in written))
        time[op] = at + (at % 2 != (op in inside))
        ready.update(dict.fromkeys(op.defines, time[op] + reduces(op, axis)))

    # An update in place waits for the last loop, so that earlier loops can read the old values.
    last_loop = max((time[op] for op in inside), default=0)
    for op in {later for _, later, _ in hazards} - {earlier for earlier, _, _ in hazards}:
        if isinstance(op, ir.Store) and op in inside:
            time[op] = last_loop
    deadline: dict[ir.Op, int] = {}
    for earlier, later, apart in hazards:
        latest = time[later] - apart
        deadline[earlier] = min(deadline.get(earlier, latest), latest)
    return time, deadline
