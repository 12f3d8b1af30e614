"""How a profiler learns of each kernel that a native call starts.

The host code looks for a C function under a key of its thread's, and gives that the kernel's name.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Generator, Iterator

# The global of a program that holds one more than the key.
VARIABLE = "loopcast_hook_key"
_HOOK = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_libc = ctypes.CDLL(None)


@functools.cache
def _key() -> int:
    """Make the key. It is -1 if the process has none left, and then nothing is observed."""
    key = ctypes.c_ulong()
    return -1 if _libc.pthread_key_create(ctypes.byref(key), None) else key.value


def connect(variable: int) -> None:
    """Given the address of a loaded program's `VARIABLE`."""
    ctypes.c_long.from_address(variable).value = _key() + 1


@contextlib.contextmanager
def observing(observe: Callable[[str], None]) -> Iterator[None]:
    """Have this thread's programs of several kernels give `observe` each one's name, before it."""
    errors: list[BaseException] = []

    # A signal's handler may raise as a function is entered, and ctypes would drop that error.
    def relay() -> Generator[None, bytes, None]:
        try:
            while True:
                observe((yield).decode())
        except GeneratorExit:
            return
        except BaseException as error:
            errors.append(error)
        while True:
            yield

    next(names := relay())
    key, hook = ctypes.c_long(_key()), _HOOK(names.send)
    try:
        _libc.pthread_setspecific(key, hook)
        yield
    finally:
        _libc.pthread_setspecific(key, None)
    if errors:
        raise errors[0]
