"""The CPU, described as Triton and `triton.testing` expect a device to be."""

from __future__ import annotations

import time
from typing import Any

from loopcast._building.threads import default_threads

_UNLIMITED = (1 << 31) - 1


def load_binary(name: str, text: bytes, shared: int, device: object) -> tuple[Any, ...]:
    """The module, function, registers, spills and most threads. A launch builds the code."""
    return name, text, 32, 0, _UNLIMITED


def unload_module(module: object) -> None:
    pass


def get_device_properties(device: object = None) -> dict[str, int]:
    """Kernels size their grids and tiles by these, so all but the count are a typical GPU's."""
    return {
        "multiprocessor_count": default_threads(),
        "max_shared_mem": 101376,
        "max_num_regs": 65536,
        "warpSize": 32,
    }


def synchronize(device: object = None) -> None:
    """A launch has finished when it returns."""


class Event:
    def __init__(self, enable_timing: bool = False) -> None:
        self._time = 0.0

    def record(self) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: Event) -> float:
        """In milliseconds."""
        return (end._time - self._time) * 1e3
