"""What goes into vectors and onto threads, and why the rest does not."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from loopcast._explain.notes import History, Note, around, formula, home_of, lines
from loopcast.codegen.errors import Position
from loopcast.codegen.index import product
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, nested, stride_along
from loopcast.codegen.ir.dependence import has_own_elements
from loopcast.codegen.passes.common import spread_loops


class Schedule(NamedTuple):
    """How one kernel runs."""

    name: str
    position: Position | None
    # For each axis that is in vectors or in a GPU's block: its elements at a time.
    widths: dict[str, int]
    # How many points its grid has. None if it has no grid.
    grid: str | None
    # On a CPU: "always", "never", or the condition under which it uses threads.
    threaded: str | None
    launch: ir.Launch | None
    blocked: ir.Kernel


def schedules(history: History) -> list[Schedule]:
    programs = [program for _, program in history if program.stage >= ir.Stage.BLOCKED]
    if not programs:
        return []
    found, remaining = [], programs[-1].kernels
    for kernel in programs[0].kernels:
        # A later pass drops a kernel that has nothing to do.
        if not remaining or remaining[0].name != kernel.name:
            continue
        launch = remaining.pop(0).launch
        widths: dict[str, int] = {}
        for axis in _vector_axes(kernel):
            widths[axis.name] = max(axis.width, widths.get(axis.name, 0))
        points = product(span.trips for span in kernel.par.ranges) if kernel.par else None
        threaded = None if launch else "never" if points == 1 else _condition(kernel)
        grid = None if points is None else formula(points)
        found.append(Schedule(kernel.name, home_of(kernel), widths, grid, threaded, launch, kernel))
    return found


def _vector_axes(op: ir.Op) -> tuple[ir.Axis, ...]:
    used = (entity for inner in nested(op) if not inner.blocks for entity in inner.uses)
    return ir.in_order({entity for entity in used if isinstance(entity, ir.Axis)})


def _condition(kernel: ir.Kernel) -> str:
    if (margin := kernel.threaded) is None or (-margin - 1).is_nonnegative():
        return "never"
    if margin.is_nonnegative():
        return "always"
    least = -margin.terms.get((), 0)
    return f"{formula(margin + least)} >= {least}"


def schedule_notes(history: History, kernels: list[Schedule]) -> Iterator[Note]:
    unblocked = [program for _, program in history if program.stage < ir.Stage.BLOCKED]
    sources = {(k.name, home_of(k)): k for program in unblocked[-1:] for k in program.kernels}
    for schedule in kernels:
        source = sources.get((schedule.name, schedule.position), schedule.blocked)
        yield from _vector_notes(schedule, source)
        yield _thread_note(schedule, source)
    if kernels and (programs := around(history, "spread_loops")):
        for kernel in programs[1].kernels:
            yield from _scalar_loops(kernel)


def _vector_notes(schedule: Schedule, source: ir.Kernel) -> Iterator[Note]:
    """`source` is the kernel just before it was blocked."""
    kernel, axes = (
        schedule.blocked,
        [op for op in source.body.walk() if isinstance(op, ir.DefineAxis)],
    )
    if not schedule.widths:
        return
    covered = {op.axis.name: op.axis.count for op in axes if not op.is_fixed}
    for span in (span for op in source.body.walk() for span in op.loop_ranges if span.axis):
        covered[span.axis.name if span.axis else ""] = span.stop - span.start
    parts = [
        f"{width} along {name} (of {formula(extent)})"
        if (extent := covered.get(name)) is not None
        else f"{width} along {name}"
        for name, width in schedule.widths.items()
    ]
    if schedule.launch:
        message = f"each program of {kernel.name} takes a block of {', '.join(parts)}"
    elif any(op.is_fixed for op in axes):
        message = f"{kernel.name} is vectorised, and multiplies packed tiles in registers"
    else:
        message = f"{kernel.name} is vectorised, and takes {', '.join(parts)} at a time"
    yield Note(schedule.position, "vectors", message)
    for op in accesses(kernel):
        strides = [stride_along(op, axis) for axis in ir.in_order(ir.axes_of(*op.indices))]
        if op.buffer.role is ir.Role.TEMP or not strides or any(s in (0, 1) for s in strides):
            continue
        verb = "read" if isinstance(op, ir.Load) else "written"
        stride = strides[-1]
        why = (
            "its index is computed for each"
            if stride is None
            else f"they are {formula(stride)} apart"
        )
        yield Note(op.position, "vectors", f"{op.buffer.name} is {verb} with scattered lanes", why)


def _thread_note(schedule: Schedule, source: ir.Kernel) -> Note:
    name, position, _, grid, threaded, launch, _ = schedule
    if grid not in (None, "1") and threaded != "never":
        if launch:
            return Note(position, "threads", f"{name} runs {grid} programs; warps: {launch.warps}")
        when = "" if threaded == "always" else f" where {threaded}"
        return Note(position, "threads", f"{name} is threaded{when}")
    message = f"{name} runs as one program" if launch else f"{name} is not threaded"
    if grid is not None:
        why = "there is too little work to share"
    elif any(op.blocks for op in source.body.ops):
        why = "its outermost loop is serial; only lc.parallel and lc.tiles are shared out"
    elif _vector_axes(source):
        why = "no axis is kept by all of its reductions, scans and stores"
    else:
        why = "it has no loop"
    return Note(position, "threads", message, why)


def _scalar_loops(kernel: ir.Kernel) -> Iterator[Note]:
    """The grid and the innermost loops, where `spread_loops` left them with no axis."""
    for loop in kernel.body.walk():
        if not isinstance(loop, ir.Par | ir.For | ir.While) or _vector_axes(loop):
            continue
        is_innermost = not any(isinstance(op, ir.For) for op in loop.body.walk())
        if isinstance(loop, ir.While) and is_innermost:
            why = "each trip decides whether there is another"
            yield Note(loop.position, "vectors", "the loop is not vectorised", why)
        elif not isinstance(loop, ir.While) and (is_innermost or isinstance(loop, ir.Par)):
            names = ", ".join(span.variable.name for span in loop.loop_ranges)
            message = f"the loop over {names} is not vectorised"
            yield Note(loop.position, "vectors", message, _why_scalar(loop))


def _why_scalar(loop: ir.For | ir.Par) -> str:
    if isinstance(loop, ir.For):
        if loop.results:
            carried = ", ".join(filter(None, (value.name for value in loop.body.params)))
            return f"it carries {carried or 'a value'} from one trip to the next"
        if not has_own_elements(loop):
            return "one trip may touch an element that another writes"
    if (op := _obstacle(loop)) is not None:
        where = lines([op.position], loop.position)
        if op.loop_ranges:
            return f"the limits of the loop on {where} differ from lane to lane"
        if isinstance(op, ir.Store):
            return f"the store on {where} does not give each iteration an element of its own"
        return f"each iteration makes an array, on {where}"
    if any(isinstance(op, ir.Store) and op.combine for op in loop.body.walk()):
        return "its atomic additions may meet at one element"
    is_short = any(span.trips.bounds[1] < spread_loops._SHORTEST for span in loop.loop_ranges)
    return "it has too few trips" if is_short else "spread_loops does not take it"


def _obstacle(loop: ir.For | ir.Par) -> ir.Op | None:
    """The first op with which the pass no longer takes the loop."""
    kept: set[ir.Op] = set()

    def cut(block: ir.Block) -> ir.Block:
        ops = tuple(ir.with_blocks(op, cut) for op in block.ops if op in kept)
        return dataclasses.replace(block, ops=ops)

    for op in loop.body.walk():
        kept.add(op)
        if not spread_loops._can_spread(dataclasses.replace(loop, body=cut(loop.body))):
            return op
    return None
