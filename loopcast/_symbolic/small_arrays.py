"""Whether an array that the function builds from numbers is a real one or a stand-in.

A real one can serve as a shape or decide a branch. A stand-in can be indexed by, and be assigned,
other stand-ins. Which is needed shows only later, so a refused trace is repeated the other way.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field


class Mode(enum.Enum):
    TRACED_IF_SYMBOLIC = enum.auto()
    TRACED = enum.auto()
    REAL = enum.auto()


@dataclass
class Attempt:
    mode: Mode
    # The modes under which some array would have been made differently.
    alternatives: list[Mode] = field(default_factory=list)


_attempt: ContextVar[Attempt] = ContextVar("attempt")


@contextlib.contextmanager
def attempting(attempt: Attempt) -> Iterator[None]:
    token = _attempt.set(attempt)
    try:
        yield
    finally:
        _attempt.reset(token)


def should_trace(is_symbolic: bool) -> bool:
    attempt = _attempt.get(None)
    if attempt is None:
        return is_symbolic
    if attempt.mode is not Mode.TRACED_IF_SYMBOLIC:
        return attempt.mode is Mode.TRACED
    if (other := Mode.REAL if is_symbolic else Mode.TRACED) not in attempt.alternatives:
        attempt.alternatives.append(other)
    return is_symbolic
