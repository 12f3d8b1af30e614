"""Lets a decision say why it was taken, to whoever is listening.

    return because(False, Topic.FUSION, "the kernel is full", root, group)

So `loopcast explain` reports the branch that really ran, and holds no copy of a rule.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Topic(enum.Enum):
    """Each says what a reason's answer is, and what it is about."""

    DTYPE = enum.auto()  # a dtype; those that it was chosen for
    ACCUMULATOR = enum.auto()  # the same, for the dtype in which terms are summed
    IMPLICIT_CAST = enum.auto()  # the target; the source. Its text names the operation
    FUSION = enum.auto()  # a refusal; a root, and the group that it does not join
    # The pattern or None; the node at which it ends, and the match. It has a text if it is unused.
    PATTERN = enum.auto()
    MISMATCH = enum.auto()  # a pattern; a node at which it found nothing to take
    DECLINED = enum.auto()  # None; a node at which a kernel would not pay, and its first product
    PARALLEL = enum.auto()  # anything; the position of a parallel loop, and how it runs
    THREADING = enum.auto()  # the same, for a serial loop
    SCALAR = enum.auto()  # anything; a loop that gets no vectors, and the op at fault or None
    SERIAL = enum.auto()  # anything; a kernel that is not shared out, and the loop at fault or None
    PRODUCT = enum.auto()  # anything; the position of a product. Its text says how a CPU does it
    PLUGIN = enum.auto()  # anything; a position or None. Its text says what a plug-in did


class Reason(NamedTuple):
    answer: Any
    topic: Topic
    text: str
    about: tuple[Any, ...]


_listener: ContextVar[Callable[[Reason], None] | None] = ContextVar("listener", default=None)


def because(answer: T, topic: Topic, text: str, *about: object) -> T:
    if (listener := _listener.get()) is not None:
        listener(Reason(answer, topic, text, about))
    return answer


@contextlib.contextmanager
def listening(listener: Callable[[Reason], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
