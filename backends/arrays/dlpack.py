"""Takes the arrays of any other library without copying them."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from typing import Any

import numpy as np

from loopcast.codegen.errors import InvalidTypeError

# DLPack's numbers for CUDA and ROCm devices.
_GPUS = (2, 10)
_GPU_LIBRARIES = ("torch", "cupy")


def from_dlpack(array: Any) -> Any:
    """A NumPy array on the host. On a GPU, an array of PyTorch, or else of CuPy."""
    try:
        if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _GPUS:
            return _gpu_library().from_dlpack(array)
        try:
            return np.from_dlpack(array)
        except (BufferError, RuntimeError):
            if not hasattr(array, "__array__"):
                raise
            # NumPy's DLPack has no bfloat16. This may be a copy, so a write could be lost.
            view = np.asarray(array).view()
            view.flags.writeable = False
            return view
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        name = f"{type(array).__module__}.{type(array).__name__}"
        raise InvalidTypeError(
            f"a {name} cannot be taken through DLPack ({error}); pass a NumPy array"
        ) from error


def _gpu_library() -> Any:
    for name in sorted(_GPU_LIBRARIES, key=lambda name: name not in sys.modules):
        if name in sys.modules or importlib.util.find_spec(name):
            return importlib.import_module(name)
    raise BufferError("it is on a GPU, which takes PyTorch or CuPy")
