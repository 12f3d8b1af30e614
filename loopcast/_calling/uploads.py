"""Copies of the NumPy arrays that a function captures, for calls on arrays of another kind."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

from loopcast._building.locks import new_lock
from loopcast.backends.arrays import ArrayKind, GpuKind, relocated
from loopcast.codegen.operators import Array


class _Upload(NamedTuple):
    contents: bytes
    copy: Any


# By the id of the original, for as long as that lives.
_uploads: dict[int, dict[ArrayKind, _Upload]] = {}
# Their originals are gone. A finaliser must not wait for a GPU, so the next upload frees them.
_retired: dict[ArrayKind, list[_Upload]] = {}
_lock = new_lock()


def upload(array: Array, kind: ArrayKind) -> Any:
    """Copy an array, to be read with the original's strides. The copy lasts until it changes."""

    def move(memory: Array) -> Any:
        if (copies := _uploads.get(id(array))) is None:
            copies = _uploads[id(array)] = {}
            weakref.finalize(array, _retire, id(array))
        contents, old = memory.tobytes(), copies.get(kind)
        if old is None or old.contents != contents:
            retired = _retired.pop(kind, [])
            if (retired or old is not None) and isinstance(kind, GpuKind):
                kind.synchronise()  # a kernel on any stream may still be reading those copies
            copies[kind] = _Upload(contents, kind.from_numpy(memory))
        return copies[kind].copy

    with _lock:
        return relocated(array, move)


def _retire(identity: int) -> None:
    for kind, upload in _uploads.pop(identity).items():
        _retired.setdefault(kind, []).append(upload)


def fresh_copy(array: Array, kind: ArrayKind) -> Any:
    """An array of that kind and the same values, which the caller may keep and change."""
    if not array.size:
        return kind.allocator(array.shape, array.dtype)()
    strides = [stride // array.itemsize for stride in array.strides]
    return kind.copy(kind.view(upload(array, kind), 0, array.shape, strides))
