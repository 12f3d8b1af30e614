"""What happens when the process forks."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, which a system that cannot fork does not have."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


# There is only one, so no two can be taken in the wrong order.
_lock = threading.RLock()
at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextlib.contextmanager
def no_fork() -> Iterator[None]:
    """Make other threads' forks wait, during work whose locks a child could never get."""
    with _lock:
        yield
