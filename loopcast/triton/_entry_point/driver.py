"""Triton's side of launching."""

from __future__ import annotations

import importlib
import os
from typing import Any

from triton.backends.driver import DriverBase

from loopcast.triton._entry_point.compiler import TARGET


class LoopcastDriver(DriverBase):  # type: ignore[misc]
    def __init__(self) -> None:
        from loopcast.triton import _device, _hooks, _launcher

        _hooks.install_hooks(LoopcastDriver)
        self.utils, self.launcher_cls = _device, _launcher.Launcher

    @classmethod
    def is_active(cls) -> bool:
        return os.environ.get("TRITON_DEFAULT_BACKEND") == "loopcast"

    def get_current_target(self) -> Any:
        return TARGET

    def get_current_device(self) -> str:
        """Triton keeps kernels by device, so this is no GPU's number."""
        return "cpu"

    def set_current_device(self, device: object) -> None:
        pass

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return importlib.import_module("torch").device("cpu")

    def map_python_to_cpp_type(self, ty: str) -> str:
        from loopcast.codegen.errors import UnsupportedError

        raise UnsupportedError("loopcast writes no C launcher for a Triton kernel")

    def get_benchmarker(self) -> Any:
        return importlib.import_module("triton.testing").do_bench

    def get_device_interface(self) -> Any:
        return self.utils

    def get_empty_cache_for_benchmark(self) -> None:
        """Caches are left warm, as they are in other timings of a CPU."""

    def clear_cache(self, cache: None) -> None:
        pass
