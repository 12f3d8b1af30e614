"""Logs why a function compiles again: what the call has that the nearest earlier one did not."""

from __future__ import annotations

import enum
import logging
from collections import deque
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from loopcast._calling.trees import Flattened, kinds
from loopcast._calling.trees.flatten import Branch
from loopcast.backends import arrays

_LOG = logging.getLogger("loopcast")
_REMEMBERED, _MOST_LISTED, _LONGEST = 8, 4, 60

_UNSEEN = (
    "no value differs that is listed here, which leaves the contents of large containers, "
    "and what overlaps or is the same object"
)

# A few words on each argument and each piece of state, by its name.
Facts = dict[str, str]


class Journal:
    """Of one function."""

    def __init__(self, name: str) -> None:
        self._name, self._has_compiled = name, False
        self._earlier: deque[Facts] = deque(maxlen=_REMEMBERED)

    def compiles(self, describe: Callable[[], Facts]) -> None:
        """Calls are described only while somebody listens."""
        is_first, self._has_compiled = not self._has_compiled, True
        if not _LOG.isEnabledFor(logging.INFO):
            return
        facts = describe()
        if is_first:
            _LOG.info("compiling %s", self._name)
        elif not self._earlier:
            _LOG.info("compiling %s again: logging was off for its earlier calls", self._name)
        else:
            changes = min((_changes(old, facts) for old in reversed(self._earlier)), key=len)
            listed = changes[:_MOST_LISTED] + ["and more"] * (len(changes) > _MOST_LISTED)
            _LOG.info("compiling %s again: %s", self._name, "; ".join(listed) or _UNSEEN)
        self._earlier.append(facts)


def _changes(old: Facts, new: Facts) -> list[str]:
    pairs = ((name, old.get(name, "absent"), new.get(name, "absent")) for name in new | old)
    return [f"{name} was {before}, and is {now}" for name, before, now in pairs if before != now]


def facts_of(flat: Flattened, names: Sequence[str], keywords: Sequence[str]) -> Facts:
    """`names` are those of the tree's top-level values."""
    facts: Facts = {"the list of keywords": str(list(keywords))}
    paths: dict[Branch, str] = {}
    for branch in flat.branches.values():
        if branch.kind is kinds.FUNCTION:
            cells = zip(
                branch.value.__code__.co_freevars, branch.value.__closure__ or (), strict=True
            )
            paths.update((flat.branches[id(cell)], name) for name, cell in cells)
        for slot, value in branch.followed.items():
            path = (
                names[slot] if branch is flat.root else _path(branch, paths.get(branch, ""), slot)
            )
            if (child := flat.branches.get(id(value))) is not None:
                paths.setdefault(child, path)
            while path in facts:  # another closure's variable, or another key that has no text
                path += "'"
            facts[path] = _described(value, child)
    return facts


def _path(branch: Branch, outer: str, slot: Any) -> str:
    if isinstance(slot, kinds.Role):
        return outer if slot is kinds.Role.CONTENTS else f"the {slot.name.lower()} of {outer}"
    if branch.kind in (kinds.TUPLE, kinds.LIST, kinds.DICT, kinds.DEQUE, kinds.SET):
        return (
            f"{outer}[{slot!r}]"
            if type(slot) is str or (type(slot) is int and slot.bit_length() < 64)
            else f"{outer}[...]"
        )
    return f"{outer}.{slot}".lstrip(".")


def _described(value: Any, branch: Branch | None) -> str:
    if arrays.is_array(value):
        layout = arrays.describe(value)
        strides = [stride // max(layout.itemsize, 1) for stride in layout.strides]
        text = array_text(layout.dtype, layout.shape, strides)
        text += "" if layout.kind is arrays.NUMPY else f" ({layout.kind})"
        return text + " (read-only)" * (not layout.is_writeable)
    if isinstance(value, FunctionType):
        return f"the function {value.__qualname__} (code {id(value.__code__):#x})"
    if type(value) in (str, bytes) and len(value) > _LONGEST:
        return f"{value[:_LONGEST]!r}... (hash {hash(value):#x})"
    if type(value) is int and value.bit_length() > 256:
        return f"an int of {value.bit_length()} bits (hash {hash(value):#x})"
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if type(value) in (str, bytes, bool, int, float, type, type(None)):
        return repr(value)
    if isinstance(value, np.generic | np.dtype):
        return repr(value)
    return f"a {type(value).__name__}" + ("" if branch else f" at {id(value):#x}")


def array_text(dtype: object, shape: Sequence[int], strides: Sequence[int]) -> str:
    dense, step = True, 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        dense, step = dense and (size < 2 or stride == step), step * size
    return f"{dtype}{list(shape)}" + ("" if dense else f" with strides {list(strides)}")
