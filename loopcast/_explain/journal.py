"""Keeps the reasons that are given while a function is traced and lowered."""

from __future__ import annotations

from collections import defaultdict
from contextlib import AbstractContextManager

from loopcast._explain.fusion import refusal_note
from loopcast._explain.notes import Note
from loopcast._explain.patterns import Patterns
from loopcast._symbolic import context
from loopcast.codegen.errors import Position
from loopcast.codegen.reasons import Reason, Topic, listening


class Journal:
    def __init__(self) -> None:
        self.notes: list[Note] = []
        # What each line has asked of the promotion table.
        self.promotions: dict[Position | None, list[Reason]] = defaultdict(list)
        # The loops of which a note says how they run.
        self.parallel_loops: set[Position | None] = set()
        self._patterns = Patterns()

    def keep(self) -> AbstractContextManager[None]:
        return listening(self._hear)

    def _hear(self, reason: Reason) -> None:
        # Groups and nodes go on changing, so they are described at once.
        if reason.topic is Topic.FUSION:
            said = {(note.position, note.message) for note in self.notes}
            self.notes += [n for n in refusal_note(reason) if (n.position, n.message) not in said]
        elif reason.topic in (Topic.PATTERN, Topic.MISMATCH, Topic.DECLINED):
            self.notes += self._patterns.notes(reason)
        elif reason.topic is Topic.PLUGIN:
            self.notes.append(Note(reason.about[0], "pattern", reason.text, "a plug-in has it"))
        elif reason.topic in (Topic.PARALLEL, Topic.THREADING):
            self.parallel_loops.add(reason.about[0])
            self.notes.append(Note(reason.about[0], "threads", reason.about[1], reason.text))
        elif context.is_tracing():
            self.promotions[context.current().locate()].append(reason)
