"""Opens a built library."""

from __future__ import annotations

import ctypes
from pathlib import Path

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
    return Entry(program, ctypes.cast(function, ctypes.c_void_p).value or 0, library)
