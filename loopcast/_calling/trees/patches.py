"""Replaces attributes of the user's classes, as seen from one trace alone.

A copy of a class would break `super`, `isinstance` and registries. So while a trace runs, the class
itself holds a descriptor that gives every other thread the original.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from loopcast.backends.cpu.forking import at_fork

Replacements = Mapping[tuple[type, str], Any]

_replacements: ContextVar[Replacements | None] = ContextVar("replacements", default=None)
_lock = threading.Lock()
at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Patch:
    def __init__(self, place: tuple[type, str], original: Any) -> None:
        self.place, self.original, self.users = place, original, 0

    def value(self) -> Any:
        return (_replacements.get() or {}).get(self.place, self.original)

    def release(self) -> None:
        self.users -= 1
        owner, name = self.place
        if not self.users and vars(owner).get(name) is self:
            type.__setattr__(owner, name, self.original)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        value = self.value()
        bind = getattr(type(value), "__get__", None)
        return value if bind is None else bind(value, instance, owner)


class _DataPatch(_Patch):
    def __set__(self, instance: object, value: object) -> None:
        self.value().__set__(instance, value)

    def __delete__(self, instance: object) -> None:
        self.value().__delete__(instance)


def attributes_of(owner: type) -> dict[str, Any]:
    found = vars(owner).copy()
    return {name: x.value() if type(x) in (_Patch, _DataPatch) else x for name, x in found.items()}


@contextlib.contextmanager
def patched(replacements: Replacements) -> Iterator[None]:
    patches: list[_Patch] = []
    token = _replacements.set(replacements)
    try:
        with _lock:
            for owner, name in replacements:
                patch = vars(owner)[name]
                if not isinstance(patch, _Patch):
                    kind = _DataPatch if hasattr(type(patch), "__set__") else _Patch
                    type.__setattr__(owner, name, patch := kind((owner, name), patch))
                patch.users += 1
                patches.append(patch)
        yield
    finally:
        _replacements.reset(token)
        with _lock:
            for patch in patches:
                patch.release()
