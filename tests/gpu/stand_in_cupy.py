"""As much of CuPy as loopcast and its tests use, for the stand-in's GPUs."""

import contextlib
import functools
import sys
from types import ModuleType, SimpleNamespace

import numpy as np

from loopcast.backends.arrays.numpy_kind import NUMPY, array_at

from .stand_in_driver import Event


class MemoryPointer:
    def __init__(self, block, offset, device_id):
        self.block, self.offset, self.device_id = block, offset, device_id
        self.ptr = block.ctypes.data + offset if block.size else 0

    def __add__(self, offset):
        return MemoryPointer(self.block, self.offset + offset, self.device_id)


def _array_type(machine):
    class ndarray:
        def __init__(self, shape, dtype, memptr=None, strides=None):
            if memptr is None:
                size = int(np.prod(shape)) * np.dtype(dtype).itemsize
                memptr = MemoryPointer(np.empty(size, np.uint8), 0, machine.device)
                if size < 1 << 24:  # the pages of a larger one are best left untouched
                    memptr.block[:] = 0xFF
                machine.add_block(machine.device, memptr.ptr, size)
            self._host = host = np.ndarray(shape, dtype, memptr.block, memptr.offset, strides)
            self.shape, self.dtype, self.strides = host.shape, host.dtype, host.strides
            self.data, self.device = memptr, SimpleNamespace(id=memptr.device_id)
            self.base = None

        def _showing(self, host):
            offset = host.ctypes.data - self._host.ctypes.data if host.size else 0
            view = ndarray(host.shape, host.dtype, self.data + offset, host.strides)
            view.base = self if self.base is None else self.base
            return view

        def _elements(self):
            assert self.device.id == machine.device, "the array is not on the current device"
            return self._host

        def __getitem__(self, key):
            key = key if isinstance(key, tuple) else (key,)
            return self._showing(self._host[key if ... in key else (*key, ...)])

        def __setitem__(self, key, value):
            self._elements()[key] = value._host if isinstance(value, ndarray) else value

        def transpose(self, axes):
            return self._showing(self._host.transpose(axes))

        def copy(self):
            copy = ndarray(self.shape, self.dtype)
            copy[...] = self._elements()
            return copy

        def get(self):
            machine.wait()
            return self._elements().copy()

        def item(self):
            with machine.on(self.device.id):
                return self.get().item()

    return ndarray


def install(machine, patch):
    ndarray = _array_type(machine)

    class Scope(contextlib.ExitStack):
        synchronize = machine.wait

    class Device(Scope):
        def __init__(self, index):
            super().__init__()
            self.id = index

        def __enter__(self):
            self.enter_context(machine.on(self.id))

    class Stream(Scope):
        def __init__(self, null=False, non_blocking=False):
            super().__init__()
            self.ptr = 0 if null else machine.new_stream()

        def __enter__(self):
            self.callback(streams.__setitem__, machine.device, streams[machine.device])
            streams[machine.device] = self
            return self

    def array(host):
        machine.uploads += 1
        copy = ndarray(host.shape, host.dtype)
        copy[...] = host
        return copy

    def from_dlpack(producer):
        host = array_at(NUMPY.describe(np.from_dlpack(producer)), producer)  # never read-only
        memory = MemoryPointer(host.reshape(-1).view(np.uint8), 0, machine.device)
        machine.add_block(machine.device, memory.ptr, host.nbytes)
        return ndarray(host.shape, host.dtype, memory)

    streams = {index: Stream(null=True) for index in range(2)}
    cupy = ModuleType("cupy")
    cupy.ndarray, cupy.empty, cupy.array = ndarray, ndarray, array
    cupy.from_dlpack = from_dlpack
    cupy.cuda = SimpleNamespace(
        Device=Device,
        Stream=Stream,
        Event=functools.partial(Event, machine),
        get_elapsed_time=Event.elapsed_time,
        get_current_stream=lambda device=-1: streams[machine.device if device < 0 else device],
        runtime=SimpleNamespace(getDeviceProperties=lambda _: {"name": machine.name.encode()}),
    )
    patch.setitem(sys.modules, "cupy", cupy)
