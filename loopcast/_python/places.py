"""Reads and writes of the places in objects: attributes, entries, globals and closure variables.

A write is kept beside the object until the epilogue. If a loop or a branch of the program makes
it, the place is a variable for as long as that lasts.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from loopcast._calling.prologue import MISSING
from loopcast._python.control import Control, UncarriedError
from loopcast._python.kinds import Entry, Place, arrays_in
from loopcast._python.proxies import record_of
from loopcast._python.state import current_state
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast.codegen.errors import UnsupportedError


def current_control() -> Control:
    control: Control = context.interpreter().control
    return control


@contextlib.contextmanager
def exchanging(exchange: Callable[[], None]) -> Iterator[None]:
    """Call this around each access to a place, for a function that has copies of some."""
    pending = current_control().around.exchanges
    pending.append(exchange)
    _exchange()
    try:
        yield
    finally:
        _exchange()
        pending.pop()


def _exchange() -> None:
    pending = current_control().around.exchanges
    waiting, pending[:] = pending[:], []  # they access places too
    try:
        for exchange in waiting:
            exchange()
    finally:
        pending[:] = waiting


def load(owner: Any, key: Hashable, read: Callable[[], Any]) -> Any:
    """What a place holds, or MISSING. `read` finds what it held before the call."""
    _exchange()
    record, variables = record_of(owner), current_control().variables
    if (place := Place(record, key)) in variables:
        return variables[place]
    if key in record.written or record.source is None:
        return record.written.get(key, MISSING)
    record.seen[key] = value = read()
    return value


def store(
    owner: Any, key: Hashable, value: Any, read: Callable[[], Any], write: Callable[..., None]
) -> None:
    """Put a value in a place, or with MISSING empty it. The epilogue calls `write` to do so."""
    _exchange()
    _store(owner, key, value, read, write)
    _exchange()


def _store(
    owner: Any, key: Hashable, value: Any, read: Callable[[], Any], write: Callable[..., None]
) -> None:
    record, control = record_of(owner), current_control()
    place, name = Place(record, key), key[0] if isinstance(key, tuple) else key
    old = control.variables.get(place, record.written.get(key, record.seen.get(key)))
    if value is old and isinstance(value, TracedArray):  # as in `self.u += 1`
        return
    if not control.may_change(owner):
        if control.around.is_in_parallel_loop or value is MISSING:
            raise UnsupportedError(
                f"{name} cannot be deleted in a loop or a branch, or assigned in a parallel loop; "
                "use a local variable there, and store it afterwards"
            )
        if place not in control.variables:
            raise UncarriedError(
                owner,
                place,
                lambda: _initial(name, load(owner, key, read)),
                lambda last: store(owner, key, last, read, write),
            )
    if place in control.variables:
        control.variables[place] = value
        return
    control.around.stored.update(array.storage for array in arrays_in(value))
    if record.source is None and value is MISSING:
        del record.written[key]
    else:
        record.written[key] = value
        if record.source is not None:
            is_stored = value is not MISSING
            operands = owner, name, *[value] * is_stored
            current_state().schedule.change(place if is_stored else None, write, *operands)


def store_locally(container: Any, key: Any, value: Any) -> None:
    """`container[key] = value`, for a real one that the function has made."""
    control = current_control()
    control.check_not_copied(container)
    if not control.may_change(container):
        keys = range(-len(container), len(container)) if type(container) is list else container
        is_entry = type(container) in (list, dict) and type(key) in (int, str) and key in keys
        if control.around.is_in_parallel_loop or not is_entry:
            control.check_may_change(container)
        entry = Entry(container, key % len(container) if type(container) is list else key)
        if entry not in control.variables:
            store = functools.partial(store_locally, container, key)
            raise UncarriedError(container, entry, lambda: container[key], store)
        control.variables[entry] = value
    container[key] = value


def _initial(name: object, value: Any) -> Any:
    if value is MISSING:
        raise UnsupportedError(
            f"{name} would exist on only some paths; give it a value before the loop or branch"
        )
    return value
