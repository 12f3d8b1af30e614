"""Calls a program's native entry point."""

from __future__ import annotations

import ctypes
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from loopcast.backends.arrays import address_reader
from loopcast.backends.cpu import signals
from loopcast.backends.protocol import index_error
from loopcast.codegen.dtypes import F64, I64
from loopcast.codegen.ir import nodes as ir

# It takes the arguments, in one struct of 8-byte fields, and room for the results. It returns 0,
# or `signals.STOPPED`, or one more than the place in `Program.checks` of the check that failed.
ENTRY_POINT = "loopcast_call"
# In place of results, a failed check leaves its index and the size, and a stop leaves its error.
FAILURE_WORDS = 3
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)


class Entry:
    """An `Executable`. `owner` keeps the code at `address` in memory."""

    def __init__(self, program: ir.Program, address: int, owner: object) -> None:
        self.address, self._entry, self._owner = address, _SIGNATURE(address), owner
        fields = [_field(param) for param in program.all_params]
        self._pack = struct.Struct("=" + "".join(code for code, _ in fields)).pack
        self._fields = [encode for _, encode in fields]
        # The types of the last call's arguments, and what encodes each.
        self._last: tuple[list[type], list[Callable[[Any], Any]]] = [], []
        self._checks, self._count = program.checks, len(program.results)
        self.room = max(self._count, FAILURE_WORDS)
        self._results = ctypes.c_int64 * self.room

    def __call__(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        results, types, (known, encoders) = self._results(), [*map(type, arguments)], self._last
        if types != known:
            pairs = zip(self._fields, arguments, strict=True)
            encoders = [encode or address_reader(x) for encode, x in pairs]
            self._last = types, encoders
        if failed := self._entry(self._pack(*map(operator.call, encoders, arguments)), results):
            self.fail(failed, *results[:FAILURE_WORDS])
        return tuple(results[: self._count])

    def fail(self, status: int, *words: int) -> NoReturn:
        if status == signals.STOPPED:
            signals.raise_fetched(*words)
        raise index_error(self._checks[status - 1], *words[:2])


def field_bits(param: ir.Entity, argument: Any) -> int:
    """The field that holds this argument, read as an integer."""
    code, encode = _field(param)
    field = (encode or address_reader(argument))(argument)
    return int(struct.unpack("=q", struct.pack("=" + code, field))[0])


def _field(param: ir.Entity) -> tuple[str, Callable[[Any], Any] | None]:
    """Its code for `struct`, and what encodes it. For an array, that depends on the library."""
    if isinstance(param, ir.Buffer) and param.role is ir.Role.POOL:
        return "Q", ctypes.addressof
    if isinstance(param, ir.Buffer):
        return "Q", None
    if not isinstance(param, ir.Value) or param.dtype is I64:
        return "q", int
    if param.dtype is F64:
        return "d", float
    return "8s", lambda number: np.array(number, param.dtype.numpy).tobytes()
