"""Logs why a function compiles again: what the call has that the nearest earlier one did not."""

from __future__ import annotations

import enum
import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._calling.history import NO_PINS, Pins
from loopcast._calling.prologue import FIRST_STEP, MISSING, Finding, Raised, Step
from loopcast.backends import arrays

_LOG = logging.getLogger("loopcast")
_REMEMBERED, _MOST_LISTED, _LONGEST = 8, 4, 60

_UNSEEN = "no value differs that is listed here, which leaves what overlaps or is the same object"

# A few words on each argument and each piece of state, by its name.
Facts = dict[str, str]


class Journal:
    """Of one function."""

    def __init__(self, name: str) -> None:
        self._name, self._has_compiled = name, False
        self._earlier: deque[Facts] = deque(maxlen=_REMEMBERED)

    def compiles(self, describe: Callable[[], Facts], pins: Pins = NO_PINS) -> None:
        """Calls are described only while somebody listens."""
        is_first, self._has_compiled = not self._has_compiled, True
        if not _LOG.isEnabledFor(logging.INFO):
            return
        facts = describe()
        if is_first:
            _LOG.info("compiling %s", self._name)
        elif pins:
            _LOG.info(
                "compiling %s for the sizes %s, which are small or recur", self._name, sorted(pins)
            )
        elif not self._earlier:
            _LOG.info("compiling %s again: logging was off for its earlier calls", self._name)
        else:
            changes = min((_changes(old, facts) for old in reversed(self._earlier)), key=len)
            listed = changes[:_MOST_LISTED] + ["and more"] * (len(changes) > _MOST_LISTED)
            _LOG.info("compiling %s again: %s", self._name, "; ".join(listed) or _UNSEEN)
        self._earlier.append(facts)


def _changes(old: Facts, new: Facts) -> list[str]:
    pairs = ((name, old[name], now) for name, now in new.items() if name in old)
    return [f"{name} was {before}, and is {now}" for name, before, now in pairs if before != now]


def facts_of(steps: Sequence[Step], objects: Sequence[Any]) -> Facts:
    """Describe what each step of a prologue has found."""
    facts: Facts = {}
    for step, value in zip(steps, objects[FIRST_STEP:], strict=True):
        name = step.name
        while name in facts:  # another closure's variable, or a key that has no text
            name += "'"
        facts[name] = _describe(value, step.finding is Finding.IDENTICAL)
    return facts


def _describe(value: Any, is_identified: bool) -> str:
    if arrays.is_array(value) and not is_identified:
        layout = arrays.describe(value)
        strides = [stride // max(layout.itemsize, 1) for stride in layout.strides]
        text = array_text(layout.dtype, layout.shape, strides)
        text += "" if layout.kind is arrays.NUMPY else f" ({layout.kind})"
        return text + " (read-only)" * (not layout.is_writeable)
    if value is MISSING or isinstance(value, Raised):
        return "absent"
    if type(value) in (str, bytes) and len(value) > _LONGEST:
        return f"{value[:_LONGEST]!r}... (hash {hash(value):#x})"
    if type(value) is int and value.bit_length() > 256:
        return f"an int of {value.bit_length()} bits (hash {hash(value):#x})"
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    is_plain = type(value) in (str, bytes, bool, int, float, type, type(None))
    if is_plain or isinstance(value, np.generic | np.dtype):
        return repr(value)
    return f"a {type(value).__name__}" + f" at {id(value):#x}" * is_identified


def array_text(dtype: object, shape: Sequence[int], strides: Sequence[int]) -> str:
    dense, step = True, 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        dense, step = dense and (size < 2 or stride == step), step * size
    return f"{dtype}{list(shape)}" + ("" if dense else f" with strides {list(strides)}")
