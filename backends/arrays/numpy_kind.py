"""NumPy's arrays."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from loopcast.backends.arrays.kind import ArrayKind, Layout, allocate_in_order
from loopcast.codegen.errors import InvalidTypeError
from loopcast.codegen.operators import Array


class _NumpyKind(ArrayKind):
    def __str__(self) -> str:
        return "NumPy arrays on the host"

    def check(self, array: Array) -> None:
        # A subclass may give operators another meaning, as np.matrix and masked arrays do.
        if type(array) not in (np.ndarray, np.memmap):
            name = type(array).__name__
            raise InvalidTypeError(f"a {name} is not supported; pass a plain ndarray")

    def identify(self, array: Array) -> object:
        flags = array.flags
        access = flags.writeable or (is_frozen(array),)
        return array.shape, array.strides, array.dtype, access, flags.aligned, type(array)

    def describe(self, array: Array) -> Layout:
        address, is_writeable = array.ctypes.data, self.is_writeable(array)
        return Layout(self, array.dtype, array.shape, array.strides, address, is_writeable)

    def is_writeable(self, array: Array) -> bool:
        return array.flags.writeable

    def address(self, array: Array) -> int:
        # The field that NumPy's C macros read. `array.ctypes.data` takes five times as long.
        return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value

    def owner_of(self, array: Array) -> object:
        owner: object = array
        while isinstance(owner, np.ndarray) and owner.base is not None:
            owner = owner.base
        return owner

    def version(self, array: Array) -> Hashable:
        return is_frozen(array) or object()

    def allocator(
        self, shape: Sequence[int], dtype: np.dtype[Any], strides: Sequence[int] = ()
    ) -> Callable[[], Array]:
        return allocate_in_order(functools.partial(np.empty, dtype=dtype), shape, strides)

    def view(
        self, array: Array, offset: int, shape: Sequence[int], strides: Sequence[int]
    ) -> Array:
        size = array.itemsize
        start, steps = self.address(array) + offset * size, [stride * size for stride in strides]
        return array_at(Layout(self, array.dtype, tuple(shape), tuple(steps), start), array)

    def copy(self, array: Array) -> Array:
        return array.copy("K")

    def from_numpy(self, vector: Array) -> Array:
        return vector.copy()

    def to_numpy(self, array: Array) -> Array:
        return array


NUMPY = _NumpyKind()


class _Memory:
    """Shows addresses to NumPy."""

    is_read_only = False

    def __init__(self, layout: Layout, owner: object) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (layout.address, self.is_read_only),
            "shape": layout.shape,
            "strides": layout.strides,
            "typestr": f"|V{layout.itemsize}",  # the protocol has no name for bfloat16
        }


class _Frozen(_Memory):
    """Memory that nothing can change: it has no buffer, so NumPy cannot make it writeable."""

    is_read_only = True


def array_at(layout: Layout, owner: object = None) -> Array:
    """Make an ndarray at these addresses, which keeps `owner` alive."""
    return np.asarray(_Memory(layout, owner)).view(layout.dtype)


def freeze(array: Array) -> Array:
    """Make an unchangeable array of one that nobody else holds."""
    return np.asarray(_Frozen(NUMPY.describe(array), array)).view(array.dtype)


def is_frozen(value: Any) -> bool:
    is_read_only = isinstance(value, np.ndarray) and not value.flags.writeable
    return is_read_only and type(NUMPY.owner_of(value)) is _Frozen
