"""How wide the axes of a GPU kernel are that no contraction has."""

from __future__ import annotations

import math

from loopcast.codegen.index import power_of_two_above, power_of_two_below
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import combined_axes, cost, dependents
from loopcast.codegen.ir.nodes import Axis
from loopcast.codegen.options import GpuTuning
from loopcast.codegen.passes.common.blocking.survey import Survey
from loopcast.codegen.targets import GpuTarget

# What a thread can load or store at once.
_ACCESS_BYTES = 16
_STREAMING_THREADS, _LANES_PER_THREAD = 128, 8
# In float32 instructions for each element.
_HEAVY = 256
# The elements of one value, in a kernel that combines lanes.
_COMBINING_BLOCK = 4096
# Lanes that loop wait for each other, so such a block is what one warp takes.
_LOOPING_BLOCK = 64
# A row that is needed again after a reduction stays in registers, up to this size.
HELD_BYTES = 64 << 10
# One step of a loop along a row, and the run of a tile that has several rows.
_ROW_STEP, _TILE_ROW = 1024, 128
# So many rows share one load of an operand that is the same for all of them.
_SHARING_ROWS = 8


def block_widths(
    survey: Survey, given: dict[Axis, int], target: GpuTarget, tuning: GpuTuning
) -> dict[Axis, int]:
    """Hand out the block from the contiguous axis outwards, so that accesses coalesce."""
    fixed = (
        op for op in survey.kernel.body.walk() if isinstance(op, ir.DefineAxis) and op.is_fixed
    )
    given = given | {op.axis: op.axis.width for op in fixed}
    widths = dict(given)
    inner_first = [a for a in reversed(survey.outermost_first(survey.axes)) if a not in given]
    if not inner_first:
        return widths
    inner = inner_first[0]
    budget = power_of_two_below(_budget(survey, inner) * tuning.blocks)

    def room(axis: Axis) -> int:
        beside = [work.axes - {axis} for work in survey.work if axis in work.axes]
        taken = max((math.prod(widths.get(a, 1) for a in axes) for axes in beside), default=1)
        return max(budget // taken, 1)

    def fit(axis: Axis, most: int) -> None:
        widths[axis] = power_of_two_above(min(most, survey.longest(axis)))

    if held := [] if given else _held_axes(survey, inner_first):
        widths |= {axis: power_of_two_above(survey.longest(axis)) for axis in held}
        row = math.prod(widths[axis] for axis in held)
        shares = _has_shared_operand(survey, inner)
        budget = max(budget, min(row * _SHARING_ROWS, 2 * budget) if shares else row)
    else:
        fit(inner, min(room(inner), _first_run(survey, inner, budget)))
    for axis in inner_first:
        if axis not in widths:
            fit(axis, room(axis))
    if not held and not given:  # what the outer axes were too short to use
        fit(inner, room(inner))

    # Smaller blocks are better than idle processors, down to one wide access for each thread.
    least = target.warp_size * (1 if _has_loops(survey) else lanes_per_access(survey))
    tiles = [span.axis for span in survey.kernel.par.ranges] if survey.kernel.par else []
    open_tiles = [axis for axis in tiles if axis and axis.count is None]
    for axis in (a for a in (*open_tiles, *survey.parallel) if a not in given):
        narrowest = 4 * lanes_per_access(survey) if axis is inner and len(widths) > 1 else 1
        while survey.most_programs(widths) < target.processors and widths[axis] > narrowest:
            if budget // room(axis) * widths[axis] <= least:
                break
            widths[axis] //= 2
    return widths


def lanes_of(value: ir.Value) -> int:
    """The elements of a blocked value."""
    return math.prod(axis.width for axis in value.axes)


def lanes_per_thread(survey: Survey) -> int:
    """The lanes of a thread. More hide latency, unless the arithmetic needs the registers."""
    applied = (work.op for work in survey.work if isinstance(work.op, ir.Apply) and work.axes)
    weight = sum(cost(op) * max(op.signature[-1].size, 4) ** 2 // 16 for op in applied)
    return max(lanes_per_access(survey), _LANES_PER_THREAD if weight < _HEAVY else 1)


def lanes_per_access(survey: Survey) -> int:
    """How many neighbours a thread needs for each of the large accesses to be a wide one."""
    return _ACCESS_BYTES // min((op.buffer.dtype.size for op in _large_accesses(survey)), default=4)


def _large_accesses(survey: Survey) -> list[ir.Load | ir.Store]:
    sizes = {w.op: survey.size(w.axes) for w in survey.work if isinstance(w.op, ir.Load | ir.Store)}
    return [op for op, size in sizes.items() if 4 * size >= max(sizes.values())]


def _has_loops(survey: Survey) -> bool:
    return any(isinstance(op, ir.For | ir.While) and op.values for op in survey.kernel.body.walk())


def _budget(survey: Survey, inner: Axis) -> int:
    if any(combined_axes(work.op) for work in survey.work):
        widest = max((v.dtype.size for w in survey.work for v in w.op.values if v.axes), default=4)
        return _COMBINING_BLOCK * 4 // max(widest, 4)
    if _has_loops(survey):
        return _LOOPING_BLOCK
    if survey.crossed_axis(inner):  # a square whose sides are each a cache line or two
        return _COMBINING_BLOCK
    return _STREAMING_THREADS * lanes_per_thread(survey)


def _first_run(survey: Survey, inner: Axis, budget: int) -> int:
    """The most lanes that the contiguous axis takes at first, leaving room for the others."""
    if inner not in survey.parallel:
        return budget // _SHARING_ROWS if _has_shared_operand(survey, inner) else _ROW_STEP
    return math.isqrt(_COMBINING_BLOCK) if survey.crossed_axis(inner) else _TILE_ROW


def _has_shared_operand(survey: Survey, inner: Axis) -> bool:
    loads = (work for work in survey.work if isinstance(work.op, ir.Load) and inner in work.axes)
    return any(not work.axes.issuperset(survey.parallel) for work in loads)


def _held_axes(survey: Survey, inner_first: list[Axis]) -> list[Axis]:
    """The reduced axes of a persistent reduction, which reads its row once and has no loop."""
    ops = [work.op for work in survey.work]
    reductions = [op for op in ops if isinstance(op, ir.Reduce)]
    axes = [axis for axis in inner_first if any(axis in op.axes for op in reductions)]
    if axes[:1] != inner_first[:1] or any(math.isinf(survey.longest(axis)) for axis in axes):
        return []
    row = math.prod(power_of_two_above(survey.longest(axis)) for axis in axes)
    widest = max(max(value.dtype.size for value in op.operands) for op in reductions)
    is_needed_again = any(axes[0] in op.uses for op in dependents(ops, reductions))
    return axes if row <= (HELD_BYTES // max(widest, 4) if is_needed_again else _ROW_STEP) else []
