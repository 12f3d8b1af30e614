"""Calls that Python runs while compiling, from a line that the program runs many times or never."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, MutableMapping, MutableSequence, MutableSet
from typing import Any

import numpy as np

from loopcast._symbolic.context import Interpreted
from loopcast._symbolic.libraries import is_library
from loopcast.codegen.errors import UnsupportedError

ONLY_ONCE = (
    "would happen once, and not each time that the program gets here; write to an array instead"
)


@contextlib.contextmanager
def forbidding_changes(values: Iterable[Any]) -> Iterator[None]:
    """`values` were made outside the loop or branch."""
    watched = [(x, contents_of(x)) for x in values if not isinstance(x, Interpreted)]
    if any(isinstance(value, Iterator) for value, _ in watched):
        raise UnsupportedError(
            "an iterator cannot advance inside a loop or branch; index an array with a counter"
        )
    yield
    for value, before in watched:
        if has_changed(value, before):
            raise UnsupportedError(f"this change to a {type(value).__name__} {ONLY_ONCE}")


def contents_of(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        return [value.tobytes()]
    if isinstance(value, MutableMapping):
        return [*value, *value.values()]
    if isinstance(value, MutableSequence | MutableSet):
        return list(value)
    return [] if is_library(type(value).__module__) else [*getattr(value, "__dict__", {}).values()]


def has_changed(value: Any, before: list[Any]) -> bool:
    after = contents_of(value)
    return len(after) != len(before) or not all(map(_is_same, before, after))


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) is bytes and a == b)
