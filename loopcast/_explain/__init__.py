"""What the compiler decided about a program, and why.

What was decided is read from the IR between passes. Why comes from the functions that decided:
they tell a `Journal`, or are asked again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from loopcast._explain.casts import Casts, half_notes
from loopcast._explain.fusion import fused_notes
from loopcast._explain.journal import Journal
from loopcast._explain.memory import Memory, memory_of
from loopcast._explain.notes import Note
from loopcast._explain.schedule import Schedule, schedule_notes, schedules
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.passes.remove_dead_code import remove_dead_code
from loopcast.codegen.pipeline import Pass, stages
from loopcast.codegen.promotion import Policy

__all__ = ["Casts", "Explanation", "Journal", "Note", "explain"]


class Explanation(NamedTuple):
    notes: list[Note]
    kernels: list[Schedule]
    memory: Memory


def explain(
    program: Program, passes: Sequence[Pass], policy: Policy, journal: Journal
) -> Explanation:
    """`journal` was kept while the program was traced and lowered."""
    history = [("", program), *stages(program, passes)]
    kernels, live = schedules(history), remove_dead_code(program)
    notes = [
        *Casts(live, policy, journal).notes,
        *half_notes(history),
        *journal.notes,
        *fused_notes(live),
        *schedule_notes(history, kernels),
    ]
    return Explanation(list(dict.fromkeys(notes)), kernels, memory_of(live, history[-1][1]))
