"""Two GPUs that are not there, and a Triton driver for them.

Triton binds, specialises and compiles as it would for hardware. A launch is then recorded, and
runs in the interpreter on host memory.
"""

import contextlib
import functools
import itertools
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np
from triton.backends.compiler import GPUTarget
from triton.runtime import _allocation

from loopcast.backends.triton import mends
from loopcast.codegen import dtypes

H100, MI300 = GPUTarget("cuda", 90, 32), GPUTarget("hip", "gfx942", 64)
# Triton's names for the types of a kernel's parameters.
_DTYPES = {t.name: t for t in dtypes.ARRAY_DTYPES} | {"u1": dtypes.BOOL, "i1": dtypes.BOOL}
_DTYPES |= {f"fp{t.bits}": t for t in (dtypes.F16, dtypes.F32, dtypes.F64)}


class Launch(NamedTuple):
    device: int
    stream: int
    grid: tuple[int, int, int]
    pointers: list[int]
    # What Triton compiled it with: the name, the warps, the options.
    metadata: tuple


class Machine:
    """What the driver and the array libraries share."""

    def __init__(self):
        self.target, self.name, self.shared_memory = H100, "Stand-in", 227 << 10
        self.device = 0
        self.launches, self.waits, self.uploads = [], 0, 0
        self.clock, self.duration_of = 0.0, lambda launch: 1e-5
        self._blocks = set()
        self._handles = itertools.count(1000)

    def new_stream(self):
        return next(self._handles)

    @contextlib.contextmanager
    def on(self, device):
        outer, self.device = self.device, device
        try:
            yield
        finally:
            self.device = outer

    def wait(self, *_):
        self.waits += 1

    def add_block(self, device, start, size):
        end = start + size
        kept = {block for block in self._blocks if block[2] <= start or end <= block[1]}
        self._blocks = kept | {(device, start, end)}

    def blocks_at(self, pointer):
        found = [(a, b) for d, a, b in self._blocks if d == self.device and a <= pointer <= b]
        assert found or not pointer, "a pointer is not into the current device's memory"
        return found


class Event:
    def __init__(self, machine, **_):
        self.machine, self.synchronize = machine, machine.wait

    def record(self):
        self.machine.clock += 1e-6
        self.time = self.machine.clock

    def elapsed_time(self, end):
        return (end.time - self.time) * 1e3


class Driver:
    """Its own stream is refused at a launch: a real driver's is PyTorch's, whatever the arrays."""

    def __init__(self, machine):
        self.machine = machine
        self.utils = SimpleNamespace(
            get_device_properties=lambda device: {
                "max_shared_mem": machine.shared_memory,
                "multiprocessor_count": 132,
            },
            # With no module, Triton has nothing to unload after this driver has gone.
            load_binary=lambda name, binary, shared, device: (None, device, 32, 0, 1024),
        )

    def get_current_device(self):
        return self.machine.device

    def get_current_stream(self, device):
        return None

    def get_current_target(self):
        return self.machine.target

    def launcher_cls(self, unit, metadata):
        return functools.partial(self._launch, unit, metadata)

    def _launch(self, unit, metadata, x, y, z, stream, loaded_on, _a, _b, _c, _d, *arguments):
        machine, kinds = self.machine, list(unit.signature.values())
        assert loaded_on == machine.device
        assert stream is not None
        assert 0 < x < 2**31
        for (number,), hints in unit.attrs.items():
            for name, divisor in hints:
                assert name == "tt.divisibility" and arguments[number] % divisor == 0
        pairs = list(zip(kinds, arguments, strict=True))
        pointers = [argument for kind, argument in pairs if kind[0] == "*"]
        machine.launches.append(Launch(machine.device, stream, (x, y, z), pointers, metadata))
        machine.clock += machine.duration_of(machine.launches[-1])

        if size := x * getattr(metadata, "global_scratch_size", 0):
            scratch = _allocation._allocator.get()(size, metadata.global_scratch_align, stream)
            assert machine.blocks_at(scratch.data_ptr())

        body, module = unit.fn.fn, unit.fn.fn.__globals__
        spans = [span for pointer in pointers for span in machine.blocks_at(pointer)]
        with mock.patch.dict(module), mends.interpreting(module), np.errstate(all="ignore"):
            values = [_unpacked(kind, argument) for kind, argument in pairs]
            mends.run_grid(functools.partial(body, *values), x, mends.confine_to(spans))


def _unpacked(kind, argument):
    """What a kernel gets from the strictest of Triton's launchers, which are written in C."""
    assert type(argument) in (bool, int, float)
    if kind == "constexpr":
        return argument
    if kind[0] == "*":
        return mends.pointer(argument, _DTYPES[kind[1:]])
    if kind == "i8":
        assert 0 <= argument <= 255
    if kind == "bf16":
        argument = (np.float32(argument).view(np.uint32) & 0xFFFF0000).view(np.float32)
    return mends.scalar(_DTYPES[kind].round(argument), _DTYPES[kind])
