"""The CPU schedule."""

from __future__ import annotations

import dataclasses
import math

from loopcast.codegen.index import Symbol, estimate, power_of_two_below, product
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import combined_axes, cost, lane_count, near_stride, stride_along
from loopcast.codegen.ir.nodes import Axis
from loopcast.codegen.ir.rewriter import map_kernels
from loopcast.codegen.options import CpuTuning
from loopcast.codegen.passes.common.blocking.axes import distribute, name_axes
from loopcast.codegen.passes.common.blocking.roll import roll
from loopcast.codegen.passes.common.blocking.segments import branch_on_segments
from loopcast.codegen.passes.common.blocking.survey import Survey
from loopcast.codegen.passes.cpu.blocking.transpose import stage_blocks, stage_transposes
from loopcast.codegen.reasons import Topic, because
from loopcast.codegen.targets import CACHE_LINE, THREADED_WORK, CpuTarget

_OPEN_TILE_WIDTH = 256
# About the work that one point of the parallel grid gets.
_TASK_WORK = 100_000
# The tile of a transposed access: (along its contiguous axis, along the lanes).
_CROSSED_TILE = (64, 128)
# What it takes to load a vector of such a tile, turn it, store it and load it again.
_STAGED_COST = 8
# A tile takes rows up to this long whole, so that it reads memory in order.
_SHORT_ROW = 128
_SHORT = 4
# In one trip of a loop. More of them only take longer to build.
_MOST_ACCESSES = 24
# Where the threads have a grid of rows already, they share out only rows longer than this.
_LONG_RUN = 4096
# About the work that a store takes if another core keeps writing to its cache line.
_CONTESTED_COST = 32
# Threads that share out a row as short as this meet in most of its lines.
_CONTESTED_BYTES = 3 * CACHE_LINE


def block_for_cpu(program: ir.Program, target: CpuTarget, tuning: CpuTuning) -> ir.Program:
    """Choose the threads' grid, the loop order and the axis that goes into vectors.

    Needs: a unified program with flat addresses and no contractions. Guarantees: a blocked
    program in which each value has at most one axis, a whole number of vector registers wide, and
    each kernel says how large it must be to use threads.
    """
    blocked = map_kernels(program, lambda kernel: _block(kernel, target, tuning))
    threads = program.threads or Symbol("threads", 1)
    return dataclasses.replace(blocked, stage=ir.Stage.BLOCKED, threads=threads)


def _block(kernel: ir.Kernel, target: CpuTarget, tuning: CpuTuning) -> ir.Kernel:
    kernel = name_axes(kernel, lambda _: _OPEN_TILE_WIDTH)
    survey = Survey(kernel)
    least_work = int(THREADED_WORK * tuning.threshold)
    threaded = survey.cost_beyond(least_work) if kernel.threaded is None else kernel.threaded
    # Each axis that becomes loops, outermost first, with the axis in the vectors of those loops.
    loops: list[tuple[Axis, Axis]] = []
    staged: set[Axis] = set()
    for axes in survey.connected_axes():
        lanes = min(reversed(axes), key=lambda axis: _cost_with_lanes(survey, axis, target))
        order = survey.nesting(axis for axis in axes if axis not in survey.parallel)
        if len(order) < len(axes):
            grid = _grid(survey, lanes, _width(survey, lanes, target, tuning), tuning)
            tiled = [a for a in survey.parallel if a is not lanes and grid.get(a.name, 1) > 1]
            order = tiled + [lanes] * (lanes in survey.parallel) + _short(survey, lanes) + order
            kernel = distribute(kernel, grid)
            if crossed := _crossed(survey, lanes):
                kernel = stage_transposes(kernel, crossed.name, lanes.name, target.vector_bytes)
        if (turned := stage_blocks(kernel, lanes.name, target.vector_bytes)) is not kernel:
            kernel = turned
            staged.add(lanes)
        loops += [(axis, lanes) for axis in order]
    layout = [axis.name for axis, lanes in sorted(loops, key=lambda loop: loop[0] is loop[1])]
    for axis, lanes in loops:
        width = _width(survey, lanes, target, tuning, lanes in staged) if axis is lanes else 1
        kernel = roll(kernel, axis.name, width, layout, lanes.name)
    kernel = branch_on_segments(kernel)
    has_work = threaded is not None and threaded.bounds[1] >= 0
    is_shared = not _shares_lines(survey) and survey.is_shared_out(kernel.par, has_work)
    return dataclasses.replace(kernel, threaded=threaded if is_shared else None)


def _shares_lines(survey: Survey) -> bool:
    """Whether threads would do little but write to the same cache lines, as in a few columns."""
    if survey.kernel.par is not None or not survey.parallel:
        return False
    for work in survey.work:
        if not (isinstance(op := work.op, ir.Store) and work.axes > set(survey.parallel)):
            continue
        steps = ((stride_along(op, axis), axis.extent) for axis in survey.parallel)
        span = sum(math.inf if by is None else (by * count).bounds[1] for by, count in steps)
        is_narrow = 0 < span * op.buffer.dtype.size <= _CONTESTED_BYTES
        if is_narrow and survey.points(work) * _CONTESTED_COST > survey.total_cost:
            why = "its threads would write to the same cache lines"
            return because(True, Topic.SERIAL, why, survey.kernel, None)
    return False


def _cost_with_lanes(survey: Survey, lanes: Axis, target: CpuTarget) -> float:
    """Roughly how many instructions the kernel takes with this axis in its vectors."""
    count = lane_count(survey.kernel, lanes, target.vector_bytes)
    extent = max(estimate(lanes.extent), 1)
    share = math.ceil(extent / count) / extent
    result, grid = 0.0, set(survey.parallel) - {lanes, *_short(survey, lanes)}
    crossed = _crossed(survey, lanes)
    for work in survey.work:
        op = work.op
        # The grid is outermost, so nothing is hoisted out of it.
        points = survey.points(work) * survey.size(grid - work.axes)
        if lanes not in work.axes:
            result += points * cost(op)
            continue
        each: float = cost(op)
        if isinstance(op, ir.Load | ir.Store):
            each = _access_cost(op, lanes, count, extent)
            is_staged = crossed and isinstance(op, ir.Load) and stride_along(op, crossed) == 1
            if is_staged and extent >= count and work.axes <= set(survey.parallel):
                each = min(each, _STAGED_COST)
        elif isinstance(op, ir.Reduce) and lanes in combined_axes(op):
            result += 12 * len(op.results) * points / extent
        result += points * share * each
    return result


def _access_cost(op: ir.Load | ir.Store, lanes: Axis, count: int, extent: int) -> float:
    stride = stride_along(op, lanes)
    if stride == 1:
        return 1 if extent >= count else 4
    # Stores are shuffled only if a short loop fills their gaps.
    if (near := near_stride(op, lanes, count)) and (isinstance(op, ir.Load) or near <= _SHORT):
        return abs(near) + 1 if extent >= count else count
    # Near elements share a cache line, and far ones do not even share a page.
    distance = 64 if stride is None else abs(estimate(stride))
    each = 1 if distance <= _SHORT else 1.5 if distance < 1024 else 3
    return (each + 0.5 * isinstance(op, ir.Store)) * count


def _short(survey: Survey, lanes: Axis) -> list[Axis]:
    """Parallel axes, such as an image's channels, that are best walked inside the lanes' loop."""
    inside = survey.parallel[survey.parallel.index(lanes) + 1 :] if lanes in survey.parallel else []
    return [axis for axis in inside if axis.extent.bounds[1] <= _SHORT]


def _width(
    survey: Survey, lanes: Axis, target: CpuTarget, tuning: CpuTuning, is_staged: bool = False
) -> int:
    """The lanes in a trip. Several registers hide latency, until temporaries no longer fit."""
    count = lane_count(survey.kernel, lanes, target.vector_bytes)
    body = sum(cost(work.op) for work in survey.work if lanes in work.axes)
    if not (is_staged or _crossed(survey, lanes)):
        body += sum(4 * count for _, stride in survey.strides(lanes) if stride != 1)
    registers = 4 if body <= 64 else 2 if body <= 256 else 1
    registers = min(registers, _MOST_ACCESSES // max(len(survey.strides(lanes)), 1))
    return count * power_of_two_below(
        min(registers * tuning.registers, lanes.extent.bounds[1] / count)
    )


def _grid(survey: Survey, lanes: Axis, width: int, tuning: CpuTuning) -> dict[str, int]:
    """The tile that one point of the grid takes of each parallel axis, outermost first."""
    outer = [axis for axis in survey.parallel if axis not in (lanes, *_short(survey, lanes))]
    grid = {axis.name: 1 for axis in outer}
    if lanes not in survey.parallel:
        return grid
    if crossed := _crossed(survey, lanes):
        along, across = int(_CROSSED_TILE[0] * tuning.rows), _CROSSED_TILE[1] * tuning.columns
        if crossed.extent.bounds[1] <= _SHORT_ROW:
            along, across = _SHORT_ROW, width
        return {**grid, crossed.name: along, lanes.name: max(across, width)}
    points = survey.size([*survey.parallel, *(a for a in survey.tiles if _in_grid(survey, a))])
    points //= survey.size(_short(survey, lanes))
    chunk = max(
        power_of_two_below(
            _TASK_WORK * min(tuning.threshold, 1) * points / max(survey.total_cost, 1)
        ),
        width,
    )
    if _has_grid_of_rows(survey.kernel):
        chunk = max(chunk, _LONG_RUN)
    rows = product(axis.extent for axis in outer).bounds[0]
    if not grid or (lanes.extent.bounds[1] > chunk and rows < 256):
        grid[lanes.name] = chunk
    return grid


def _has_grid_of_rows(kernel: ir.Kernel) -> bool:
    return kernel.par is not None and any(span.axis is None for span in kernel.par.ranges)


def _crossed(survey: Survey, lanes: Axis) -> Axis | None:
    """The axis that is tiled together with the lanes, because an access is transposed."""
    crossed = survey.crossed_axis(lanes) if lanes in survey.parallel else None
    return crossed if crossed and survey.size([crossed]) >= 8 else None


def _in_grid(survey: Survey, tile: Axis) -> bool:
    par = survey.kernel.par
    return par is not None and survey.tiles[tile] in par.ranges
