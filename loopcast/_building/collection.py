"""Passes make many objects and few cycles, and each full collection would walk all of them."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from loopcast.backends.cpu.forking import at_fork

# Those that found the collector on, and have yet to turn it on again.
_pausers: set[object] = set()


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    token = object()
    if gc.isenabled():
        _pausers.add(token)
        gc.disable()
    try:
        yield
    finally:
        if token in _pausers:
            gc.enable()
            _pausers.discard(token)


def _after_fork() -> None:
    """Turn the collector on again, since the thread that would have done so may not be there."""
    if _pausers:
        _pausers.clear()
        gc.enable()


at_fork(after_in_child=_after_fork)
