"""Calls a built library."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from loopcast.backends.cpp.printer import ENTRY_POINT, checks_of
from loopcast.backends.protocol import index_error
from loopcast.codegen.dtypes import F64, I64
from loopcast.codegen.ir import nodes as ir


class Library:
    """An `Executable`. Its arguments travel in one struct of 8-byte fields."""

    def __init__(self, program: ir.Program, path: Path) -> None:
        library = ctypes.CDLL(str(path))
        try:
            self._entry = library[ENTRY_POINT]
        except AttributeError:
            # While it is open, the loader would give it in place of a good build at this path.
            ctypes.CDLL(None).dlclose(ctypes.c_void_p(library._handle))
            raise
        self._entry.argtypes = (ctypes.c_char_p, ctypes.c_void_p)
        fields = [_field(param) for param in program.all_params]
        self._pack = struct.Struct("=" + "".join(code for code, _ in fields)).pack
        self._encoders = [encode for _, encode in fields]
        self._checks, self._count = checks_of(program), len(program.results)
        # A failed check leaves its index and the size there.
        self._results = ctypes.c_int64 * max(self._count, 2)

    def __call__(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        pairs = zip(self._encoders, arguments, strict=True)
        results = self._results()
        if failed := self._entry(self._pack(*[encode(a) for encode, a in pairs]), results):
            raise index_error(self._checks[failed - 1], results[0], results[1])
        return tuple(results[: self._count])


def _field(param: ir.Entity) -> tuple[str, Callable[[Any], Any]]:
    if isinstance(param, ir.Buffer):
        return "Q", lambda array: array.ctypes.data
    if not isinstance(param, ir.Value) or param.dtype is I64:
        return "q", int
    if param.dtype is F64:
        return "d", float
    return "8s", lambda number: np.array(number, param.dtype.numpy).tobytes()
