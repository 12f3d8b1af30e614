"""Keeps a fork from falling in the middle of work whose locks the child could never get."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator

# There is only one, so no two can be taken in the wrong order.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@contextlib.contextmanager
def no_fork() -> Iterator[None]:
    """Another thread's fork waits for the end of this."""
    with _lock:
        yield
