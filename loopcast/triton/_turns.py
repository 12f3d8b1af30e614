"""Lets programs wait for each other. Only one runs at a time, so none needs a fence."""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections import deque
from collections.abc import Callable

import numpy as np

from loopcast.codegen.operators import Array

# More programs than this are not resident on a GPU either.
_MOST_WAITING = 2048
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64)


class Turns:
    """A call of the kernel runs programs until none is left to start. When one waits, its thread
    gives way to a new call on a new thread, or else to the call that has waited longest.
    """

    def __init__(self, count: int, notes: Array) -> None:
        self._count, self._notes = count, notes
        self.started = np.zeros(1, np.int64)
        self._callback = _CALLBACK(self._give_way)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value
        # What lets each call go on, but the one that is running.
        self._waiting: deque[threading.Event] = deque()
        self._errors: list[BaseException] = []
        self._is_done = threading.Event()

    def run(self, call: Callable[[], object]) -> None:
        # Threads do all of it, so that an interrupt finds this one outside the callback.
        self._call = call
        threading.Thread(target=self._take_turns, daemon=True).start()
        try:
            self._is_done.wait()
        except BaseException:
            self._notes[0] = 1
            self._is_done.wait()
            raise
        if self._errors:
            raise self._errors[0]

    def _take_turns(self) -> None:
        try:
            self._call()
        except BaseException as error:
            self._errors.append(error)
        (self._waiting.popleft() if self._waiting else self._is_done).set()

    def _give_way(self) -> int:
        self._waiting.append(own := threading.Event())
        if self.started[0] < self._count and len(self._waiting) < _MOST_WAITING:
            with contextlib.suppress(RuntimeError):  # there are no more threads
                threading.Thread(target=self._take_turns, daemon=True).start()
                return own.wait()
        self._waiting.popleft().set()
        return own.wait()
