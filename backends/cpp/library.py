"""Opens a built library."""

from __future__ import annotations

import contextlib
import ctypes
from pathlib import Path

from loopcast.backends.cpp import runtime
from loopcast.backends.cpu import observing, signals
from loopcast.backends.cpu.entry import ENTRY_POINT, Entry
from loopcast.codegen.ir.nodes import Program


def load(program: Program, path: Path) -> Entry:
    library = ctypes.CDLL(str(path))
    try:
        function = library[ENTRY_POINT]
    except AttributeError:
        # While it is open, the loader would give it in place of a good build at this path.
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(library._handle))
        raise
    # A program has only the variables that it needs.
    for module in (signals, observing):
        with contextlib.suppress(ValueError):
            module.connect(ctypes.addressof(ctypes.c_void_p.in_dll(library, module.VARIABLE)))
    with contextlib.suppress(ValueError):
        ctypes.c_long.in_dll(library, runtime.STACK_VARIABLE).value = runtime.stack_bytes()
    return Entry(program, ctypes.cast(function, ctypes.c_void_p).value or 0, library)
