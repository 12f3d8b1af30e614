"""What the compiler decided about a program, and why.

What was decided is read from the IR between passes. Why comes from the functions that decided:
they give their reasons through `codegen.reasons`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from loopcast._explain.casts import Casts, half_notes
from loopcast._explain.costs import cost_notes
from loopcast._explain.fusion import fused_notes
from loopcast._explain.journal import Journal
from loopcast._explain.memory import Memory, memory_of
from loopcast._explain.notes import HEADINGS, Note, in_reading_order
from loopcast._explain.schedule import Schedule, find_schedules, schedule_notes
from loopcast._explain.tiles import tile_notes
from loopcast.codegen.graph.nodes import External
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.passes.common.remove_dead_code import remove_dead_code
from loopcast.codegen.pipeline import Pass, stages
from loopcast.codegen.promotion import Policy
from loopcast.codegen.reasons import Reason, listening

__all__ = ["Casts", "Explanation", "Journal", "Note", "explain"]


class Explanation(NamedTuple):
    notes: list[Note]
    kernels: list[Schedule]
    # One for each program.
    memory: list[Memory]


def explain(
    steps: Sequence[Program | External], passes: Sequence[Pass], policy: Policy, journal: Journal
) -> Explanation:
    """Run the passes and describe them. `journal` was kept during tracing and lowering."""
    notes, kernels, memory = list(journal.notes), [], []
    for step in steps:
        if isinstance(step, External):
            why = "it has no lowering, so its operands and results go through memory"
            notes.append(Note(step.position, "external", f"{step.name} is called in NumPy", why))
            continue
        reasons: list[Reason] = []
        with listening(reasons.append):
            history = [("", step), *stages(step, passes)]
        own, live = find_schedules(history), remove_dead_code(step)
        notes += Casts(live, policy, journal).notes
        notes += (*half_notes(history), *fused_notes(live))
        notes += schedule_notes(history, own, reasons, journal)
        notes += (*tile_notes(history, reasons), *cost_notes(history))
        kernels += own
        memory.append(memory_of(live, history[-1][1]))
    notes.sort(key=lambda note: (in_reading_order(note.position), HEADINGS.index(note.heading)))
    return Explanation(list(dict.fromkeys(notes)), kernels, memory)
