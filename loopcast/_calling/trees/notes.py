"""What earlier traces have learnt about the objects that a function reaches."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

# By the id of the object. The values are `Note`s, which only this package looks into.
Notes = dict[int, Any]
_MOST_NOTES = 1024


@dataclass
class Note:
    # Kept so that its id is not reused.
    subject: object
    # A container that the function adds to. Its contents are no part of a call.
    is_log: bool = False
    # The slots whose numbers the function replaces. Nor are they.
    counters: frozenset[object] = frozenset()
    # A class whose instances are returned, which shows all of their attributes.
    is_returned: bool = False
    # For a memoised function: the arguments that it has been called with.
    calls: list[Any] = field(default_factory=list)


def note_on(subject: object, notes: Notes) -> Note:
    note: Note = notes.setdefault(id(subject), Note(subject))
    if len(notes) > _MOST_NOTES:
        del notes[next(iter(notes))]
    return note
