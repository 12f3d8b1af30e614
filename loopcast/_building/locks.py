"""Locks that a forked child finds free, since the thread that held one is not there."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from loopcast.backends.cpu.forking import at_fork

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> threading.RLock:
    _locks.add(lock := threading.RLock())
    return lock


def _after_fork() -> None:
    for lock in _locks:
        if not lock._is_owned():
            lock._at_fork_reinit()


at_fork(after_in_child=_after_fork)
