"""Memory that a program grows as it runs."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from loopcast.codegen.ir.nodes import MOST_IN_POOL
from loopcast.codegen.operators import Array

_libc = ctypes.CDLL(None)
_realloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(("realloc", _libc))
_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", _libc))


class Pool(ctypes.Structure):
    """The argument for a `pool` parameter. Native code gives `data` to C's `realloc`.

    The memory is freed with the last reference to it, which a `view` holds too.
    """

    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_int64))
    data: int | None
    bytes: int

    def grow(self, count: int, dtype: np.dtype[Any]) -> bool:
        """Make room for so many elements, and keep those that it has. False if there is none."""
        if (wanted := count * dtype.itemsize) <= self.bytes:
            return True
        if count > MOST_IN_POOL or (data := _realloc(self.data, wanted)) is None:
            return False
        self.data, self.bytes = data, wanted
        return True

    def view(self, dtype: np.dtype[Any]) -> Array:
        """All its memory, until it next grows."""
        if not self.data:
            return np.empty(0, dtype)
        size = self.bytes // dtype.itemsize * dtype.itemsize
        interface = {"version": 3, "data": (self.data, False), "shape": (size,), "typestr": "|u1"}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self)).view(dtype)

    def release(self, free: Any = _free) -> None:  # which may be gone from the module at exit
        if data := self.data:
            self.data, self.bytes = None, 0
            free(data)

    __del__ = release
