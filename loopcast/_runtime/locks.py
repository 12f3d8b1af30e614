"""Locks that a forked child finds free, since the thread that held one is not there."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> threading.RLock:
    _locks.add(lock := threading.RLock())
    return lock


def _after_fork() -> None:
    for lock in _locks:
        if not lock._is_owned():
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_after_fork)
