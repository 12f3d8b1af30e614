"""How native code lets Python's signal handlers run, and stops if one raises.

Each thread has *fuel*, from which a `poll` takes its work. When that runs out, the thread calls
the back end's `refuel`. On Python's main thread, and at most once in a `PERIOD`, this takes the
GIL and runs the handlers of the signals that have come. If none raises, the call carries on where
it was. If one does, the error goes into the call's results, and every thread of the call gets no
more fuel and returns. A main thread that waits for the others keeps calling `refuel` meanwhile.

So no handler is installed, and a short call pays nothing.
"""

from __future__ import annotations

import ctypes
import functools
import threading
import time

from loopcast.backends.cpu.forking import at_fork

# A few milliseconds' work, and in nanoseconds how long signals are left to wait.
FUEL, PERIOD = 1 << 23, 100_000_000
# What a kernel returns in place of its fuel, and the entry point as its status.
STOPPED = -1
# The global of a program that points to the `Interpreter`. While it is null, nothing stops a call.
VARIABLE = "loopcast_python"

_FUNCTIONS = {
    "this_thread": "PyThread_get_thread_ident",
    "take_gil": "PyGILState_Ensure",
    "run_handlers": "PyErr_CheckSignals",
    "fetch_error": "PyErr_Fetch",
    "release_gil": "PyGILState_Release",
}
FIELDS = ("main_thread", "clock", *_FUNCTIONS)


class Interpreter(ctypes.Structure):
    """What `refuel` needs of Python."""

    _fields_ = tuple((name, ctypes.c_void_p) for name in FIELDS)


@functools.cache
def _interpreter() -> Interpreter:
    functions = (ctypes.cast(ctypes.pythonapi[f], ctypes.c_void_p) for f in _FUNCTIONS.values())
    made = Interpreter(threading.main_thread().ident, time.CLOCK_MONOTONIC, *functions)
    # The thread that forks is the child's main one. This also keeps `made` alive.
    at_fork(after_in_child=lambda: setattr(made, "main_thread", threading.get_ident()))
    return made


def connect(variable: int) -> None:
    """Given the address of a loaded program's `VARIABLE`."""
    ctypes.c_void_p.from_address(variable).value = ctypes.addressof(_interpreter())


def raise_fetched(kind: int, error: int, traceback: int) -> None:
    """Raise what a handler raised. It takes over the three references that `refuel` has left."""
    restore = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))
    restore(kind, error, traceback)
