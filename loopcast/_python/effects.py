"""Calls that Python runs while compiling, from a line that the program runs many times or never."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, MutableMapping, MutableSequence, MutableSet
from typing import Any

import numpy as np

from loopcast.codegen.errors import UnsupportedError

ONLY_ONCE = (
    "would run once, while compiling, and not each time that the program gets here; "
    "write to an array instead"
)


@contextlib.contextmanager
def forbidding_changes(values: Iterable[Any]) -> Iterator[None]:
    """`values` were made outside the loop or branch."""
    watched = [(value, _contents(value)) for value in values]
    if any(isinstance(value, Iterator) for value, _ in watched):
        raise UnsupportedError(
            "an iterator cannot advance inside a loop or branch; index an array with a counter"
        )
    yield
    for value, before in watched:
        after = _contents(value)
        if len(after) != len(before) or not all(map(_is_same, before, after)):
            raise UnsupportedError(f"this change to a {type(value).__name__} {ONLY_ONCE}")


def _contents(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        return [value.tobytes()]
    if isinstance(value, MutableMapping):
        return [*value, *value.values()]
    return list(value) if isinstance(value, MutableSequence | MutableSet) else []


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) is bytes and a == b)
