"""The widths that tile loops have got, and how their products are multiplied."""

from __future__ import annotations

from collections.abc import Iterator

from loopcast._explain.notes import History, Note, formula
from loopcast.codegen.errors import Position
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.reasons import Reason, Topic


def tile_notes(history: History, reasons: list[Reason]) -> Iterator[Note]:
    blocked = next((program for _, program in history if program.stage >= ir.Stage.BLOCKED), None)
    if blocked is None:
        return
    before = [program for _, program in history if program.stage < ir.Stage.BLOCKED]
    steps = _steps(blocked)
    for op in (op for program in before[:1] for op in program.body.walk()):
        parts = []
        for span in (span for span in op.loop_ranges if span.axis):
            length, step = span.stop - span.start, steps.get((op.position, span.variable.name))
            known = f" (of {formula(length)})" * (length.symbols <= {*blocked.params})
            parts.append(f"{step or 'all'} along {span.axis and span.axis.name}{known}")
        if parts:
            yield Note(op.position, "tiles", f"a tile takes {', '.join(parts)}")
    for reason in reasons:
        if reason.topic is Topic.PRODUCT:
            yield Note(reason.about[0], "tiles", f"the product is summed in {reason.text}")


def _steps(program: ir.Program) -> dict[tuple[Position | None, str], int | None]:
    """The step of the outermost loop that has each position and variable."""
    loops = reversed([(op, span) for op in program.body.walk() for span in op.loop_ranges])
    return {(op.position, span.variable.name): span.stride.constant for op, span in loops}
