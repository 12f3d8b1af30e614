"""What a function does to the state outside it, which would not happen again on later calls.

That is harmless only if the function never reads it. A number or a container that is seen to change
is noted, and the function is traced again with a stand-in there that can be added to but not read.
"""

from __future__ import annotations

import copy
import functools
import gc
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from loopcast._calling.trees import kinds
from loopcast._calling.trees.flatten import Branch, Flattened, is_countable
from loopcast._calling.trees.kinds import MISSING, Mutable, Parts
from loopcast._calling.trees.notes import Note
from loopcast._symbolic import refusals
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.scalars import Scalar, is_number
from loopcast.backends.arrays import is_array
from loopcast.codegen.errors import UnsupportedError

_ADVICE = (
    "which would happen only while compiling; "
    "pass it in and return the new value, or update an array in place, as in a[...] = b"
)


def _changes_and_reads(what: str) -> str:
    return f"the function reads {what} and also changes it, {_ADVICE}"


class Counter(refusals.Refused):
    """A number that may be stepped and stored."""

    def __init__(self, number: Any, what: str) -> None:
        super().__init__(_changes_and_reads(what))
        self._number, self._what = number, what

    def __add__(self, step: Any) -> Counter:
        if not (isinstance(step, Counter) or is_number(step)):
            self._refuse()
        return Counter(self._number + _plain(step), self._what)

    __radd__ = __add__

    def __sub__(self, step: Any) -> Counter:
        if not is_number(step):
            self._refuse()
        return Counter(self._number - _plain(step), self._what)


class Log(refusals.Refused):
    """A container that may be added to. A copy takes the entries until the trace is accepted."""

    def __init__(self, original: Any) -> None:
        self._what = f"a {type(original).__name__} from outside"
        super().__init__(_changes_and_reads(self._what))
        self._original, self._draft = original, copy.copy(original)
        self._entries: list[tuple[str, Any]] = []

    def _add(self, method: str, *args: Any) -> None:
        if method in ("extend", "update") and not isinstance(args[0], dict):
            args = (list(args[0]),)
        if _holds_data(args := _plain(args)):
            raise refusals.remember(_stores_array(self._what))
        getattr(self._draft, method)(*args)
        self._entries.append((method, args))

    def __getattr__(self, name: str) -> Any:
        if name == "get" and isinstance(self._draft, dict):
            return lambda *args: self._counter(self._draft.get(*_plain(args)))
        if name not in ("append", "appendleft", "extend", "add", "update", "clear"):
            self._refuse()
        return functools.partial(self._add, name)

    def __iadd__(self, entries: Any) -> Log:
        self._add("extend", entries)
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        self._add("__setitem__", key, value)

    def __getitem__(self, key: Any) -> Counter:
        if not isinstance(self._draft, dict):
            self._refuse()
        if key not in self._draft and not hasattr(self._draft, "__missing__"):
            self._refuse()
        return self._counter(self._draft[_plain(key)])

    def _counter(self, number: Any) -> Counter:
        return Counter(number, self._what) if is_countable(number) else self._refuse()


def write_log(log: Log) -> None:
    for method, args in log._entries:
        getattr(log._original, method)(*args)


def _plain(value: Any) -> Any:
    """With this call's numbers in place of their stand-ins."""
    if isinstance(value, Counter):
        return value._number
    if isinstance(value, Scalar):
        return value.example
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    return {_plain(k): _plain(v) for k, v in value.items()} if type(value) is dict else value


def reachable(value: Any) -> Iterator[Any]:
    """All that a value holds, whatever its type."""
    pending, seen = [value], {}
    while pending:
        value = pending.pop()
        if id(value) in seen or issubclass(type(value), type | ModuleType | FunctionType):
            continue
        seen[id(value)] = value
        yield value
        if isinstance(value, np.ndarray):
            pending += list(value.flat) if value.dtype == object else []
        elif not is_stand_in(value):
            pending += gc.get_referents(value)


def is_stand_in(value: object) -> bool:
    return isinstance(value, TracedArray | Scalar | refusals.Refused)


def _holds_data(value: Any) -> bool:
    return any(is_stand_in(x) or is_array(x) for x in reachable(value))


def _stores_array(what: str) -> UnsupportedError:
    return UnsupportedError(f"the function changes {what}, {_ADVICE}")


class Watched(NamedTuple):
    """A branch that can change, and what the function is given for it."""

    branch: Branch
    kind: Mutable
    used: Any
    # The parts of the original, and of `used`, before the function ran.
    original: Parts
    before: Parts

    def changes(self) -> Parts:
        before, after = self.before, self.kind.read(self.used)
        gone = {slot: MISSING for slot in before if slot not in after}
        return gone | {slot: x for slot, x in after.items() if before.get(slot, MISSING) is not x}

    def undo(self, changes: Parts) -> None:
        if self.used is self.branch.value:
            self.kind.store(self.used, {s: self.original.get(s, MISSING) for s in changes})


def judge(
    watched: Watched,
    changes: Parts,
    flat: Flattened,
    what: Callable[[Any], str],
    learn: Callable[[Any], Note],
) -> Parts:
    """The changes that may be made to the original. Others are noted, or refused."""
    branch, kind, _, original, _ = watched
    new = {slot: _plain(value) for slot, value in changes.items()}
    for slot, value in new.items():
        if _holds_data(value) and kind not in (kinds.LIST, kinds.DEQUE):
            raise _stores_array(what(slot))
    counted = [s for s in new if is_countable(original.get(s)) and is_countable(new[s])]
    if not kind.is_named and (len(counted) < len(new) or kind is kinds.DEQUE):
        # Entries that only moved, as in a full deque, are not new.
        old = set(map(id, watched.before.values()))
        if any(id(changes[slot]) not in old and _holds_data(new[slot]) for slot in new):
            raise _stores_array(what(None))
        learn(branch.value).is_log = True
        return {}
    for slot in new:
        if slot in counted and slot in branch.followed:
            if not (branch.note and slot in branch.note.counters):
                learn(branch.value).counters |= {slot}
        elif not kind.is_named:
            learn(branch.value).counters |= {slot}
        elif slot in branch.followed or (slot not in original and _may_read(flat, branch, slot)):
            raise UnsupportedError(_changes_and_reads(what(slot)))
    return new


def _may_read(flat: Flattened, branch: Branch, slot: Any) -> bool:
    """Whether code could have asked for a slot while it was empty."""
    if branch.kind is kinds.CELL:
        return False
    if branch.kind is kinds.SCOPE:
        return slot in flat.global_names
    return flat.is_reflective or slot in flat.names
