"""CuPy's arrays."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from loopcast.backends.arrays.kind import ArrayKind, GpuKind, Layout, allocate_in_order
from loopcast.codegen import dtypes
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.operators import Array

_kinds: dict[int, ArrayKind] = {}


def kind_of(array: Any) -> ArrayKind:
    index = array.device.id
    return _kinds.get(index) or _kinds.setdefault(index, _CupyKind(index))


class _CupyKind(GpuKind):
    """CuPy's arrays on one device, which each operation makes the thread's current one."""

    def __init__(self, index: int) -> None:
        super().__init__()
        self._cupy: Any = sys.modules["cupy"]
        self._index = index

    def __str__(self) -> str:
        return f"CuPy arrays on device {self._index}"

    def check(self, array: Any) -> None:
        if math.gcd(array.data.ptr, *array.strides) % dtypes.from_numpy(array.dtype).size:
            raise UnsupportedError("a GPU cannot address an unaligned array; pass a copy")

    def identify(self, array: Any) -> object:
        misalignment = array.data.ptr % array.dtype.itemsize
        return self, array.shape, array.strides, array.dtype, misalignment, self.is_writeable(array)

    def describe(self, array: Any) -> Layout:
        is_writeable = self.is_writeable(array)
        return Layout(self, array.dtype, array.shape, array.strides, array.data.ptr, is_writeable)

    def owner_of(self, array: Any) -> object:
        return array if array.base is None else array.base

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def allocator(
        self, shape: Sequence[int], dtype: np.dtype[Any], strides: Sequence[int] = ()
    ) -> Callable[[], Any]:
        def empty(dense: tuple[int, ...]) -> Any:
            with self.on_device():
                return self._cupy.empty(dense, dtype)

        return allocate_in_order(empty, shape, strides)

    def view(self, array: Any, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
        size = array.dtype.itemsize
        start, steps = array.data + offset * size, tuple(stride * size for stride in strides)
        view = self._cupy.ndarray(tuple(shape), array.dtype, memptr=start, strides=steps)
        if not self.is_writeable(array):  # an array that is made from a pointer has no base
            self.forbid_writes(view)
        return view

    def copy(self, array: Any) -> Any:
        with self.on_device():
            return array.copy()

    def from_numpy(self, vector: Array) -> Any:
        with self.on_device():
            array = self._cupy.array(vector)
            self._cupy.cuda.get_current_stream().synchronize()
        return array

    def to_numpy(self, array: Any) -> Array:
        with self.on_device():
            return array.get()  # type: ignore[no-any-return]

    @property
    def device_name(self) -> str:
        return str(self._cupy.cuda.runtime.getDeviceProperties(self._index)["name"].decode())

    def on_device(self) -> AbstractContextManager[object]:
        return self._cupy.cuda.Device(self._index)  # type: ignore[no-any-return]

    def stream(self) -> int:
        return int(self._cupy.cuda.get_current_stream(self._index).ptr)

    def synchronise(self) -> None:
        self._cupy.cuda.Device(self._index).synchronize()

    def seconds(self, enqueue: Callable[[], object]) -> float:
        cuda = self._cupy.cuda
        with self.on_device():
            start, end = cuda.Event(), cuda.Event()
            start.record()
            enqueue()
            end.record()
            end.synchronize()
            return float(cuda.get_elapsed_time(start, end)) / 1e3
