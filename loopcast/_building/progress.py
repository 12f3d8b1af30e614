"""One line on a terminal, which says what a long compile is doing and is gone when it ends."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

from loopcast.backends.cpu.forking import at_fork

QUIET_SECONDS, _REFRESH_SECONDS = 2.0, 0.2
_CLEAR = "\r\x1b[K"
# What all threads are doing, the oldest first. Whoever began it all owns the line.
_tasks: dict[object, str] = {}
at_fork(after_in_child=_tasks.clear)


@contextlib.contextmanager
def doing(task: str) -> Iterator[None]:
    _tasks[token := object()] = task
    try:
        is_first = list(_tasks)[:1] == [token]
        with _show_line(sys.stderr) if is_first and _is_terminal() else contextlib.nullcontext():
            yield
    finally:
        _tasks.pop(token, None)


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


@contextlib.contextmanager
def _show_line(stream: TextIO) -> Iterator[None]:
    start, finished = time.monotonic(), threading.Event()

    def show() -> None:
        if finished.wait(QUIET_SECONDS):
            return
        with contextlib.suppress(OSError, ValueError):  # the terminal has gone
            while not finished.is_set():
                print(_CLEAR + _line(time.monotonic() - start), end="", file=stream, flush=True)
                finished.wait(_REFRESH_SECONDS)
            print(_CLEAR, end="", file=stream, flush=True)

    (thread := threading.Thread(target=show, name="loopcast-progress", daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _line(seconds: float) -> str:
    first, *others = list(_tasks.values())
    text = f"loopcast, {seconds:.0f} s: {', '.join([first, *others[:1], *others[1:][-1:]])}"
    return "".join(filter(str.isprintable, text))[: shutil.get_terminal_size().columns - 1]
