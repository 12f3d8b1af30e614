"""What goes into vectors and onto threads, and why the rest does not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from loopcast._explain.journal import Journal
from loopcast._explain.notes import History, Note, formula, home_of, lines
from loopcast.codegen.errors import Position
from loopcast.codegen.index import product
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, nested, stride_along
from loopcast.codegen.reasons import Reason, Topic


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


def find_schedules(history: History) -> list[Schedule]:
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
        threaded = None if launch else _condition(kernel)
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


def schedule_notes(
    history: History, kernels: list[Schedule], reasons: list[Reason], journal: Journal
) -> Iterator[Note]:
    """Describe each kernel's vectors and threads, with the `reasons` that the passes gave."""
    unblocked = [program for _, program in history if program.stage < ir.Stage.BLOCKED]
    sources = {(k.name, home_of(k)): k for program in unblocked[-1:] for k in program.kernels}
    # The first decision that keeps a kernel serial is the cause of the later ones.
    serial: dict[tuple[str, Position | None], str] = {}
    for _, _, text, (kernel, loop) in (r for r in reasons if r.topic is Topic.SERIAL):
        is_explained = loop is not None and loop.position in journal.parallel_loops
        serial.setdefault((kernel.name, home_of(kernel)), "" if is_explained else text)
    for schedule in kernels:
        key = schedule.name, schedule.position
        yield from _vector_notes(schedule, sources.get(key, schedule.blocked))
        yield _thread_note(schedule, serial.get(key, ""))
    for reason in reasons:
        if reason.topic is Topic.SCALAR and not _vector_axes(reason.about[0]):
            yield _scalar_note(reason)


def _vector_notes(schedule: Schedule, source: ir.Kernel) -> Iterator[Note]:
    """Describe a kernel's vectors. `source` is the kernel just before it was blocked."""
    kernel = schedule.blocked
    axes = [op for op in source.body.walk() if isinstance(op, ir.DefineAxis)]
    if not schedule.widths:
        return
    covered = {op.axis.name: op.axis.count for op in axes if not op.is_fixed}
    for span in (span for op in source.body.walk() for span in op.loop_ranges if span.axis):
        covered[span.axis.name if span.axis else ""] = span.stop - span.start
    parts = [
        f"{width} along {name} (of {formula(extent)})"
        if (extent := covered.get(name)) is not None and extent.symbols <= source.uses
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


def _thread_note(schedule: Schedule, why: str) -> Note:
    name, position, _, grid, threaded, launch, _ = schedule
    if grid not in (None, "1") and threaded != "never":
        if launch:
            return Note(position, "threads", f"{name} runs {grid} programs; warps: {launch.warps}")
        when = "" if threaded == "always" else f" where {threaded}"
        return Note(position, "threads", f"{name} is threaded{when}")
    message = f"{name} runs as one program" if launch else f"{name} is not threaded"
    return Note(position, "threads", message, why)


def _scalar_note(reason: Reason) -> Note:
    loop, culprit = reason.about
    names = ", ".join(span.variable.name for span in loop.loop_ranges)
    message = f"the loop{f' over {names}' if names else ''} is not vectorised"
    where = lines([culprit and culprit.position], loop.position)
    return Note(loop.position, "vectors", message, reason.text + f", on {where}" * bool(where))
