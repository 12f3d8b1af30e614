"""Takes the arrays of any other library without copying them."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast.backends.arrays.kind import ArrayKind, GpuKind
from loopcast.codegen.errors import InvalidTypeError

# DLPack's numbers for CUDA and ROCm devices.
_GPUS = (2, 10)
_GPU_LIBRARIES = ("torch", "cupy")
# The flags of an export that must not be written: it is read-only, or it is a copy.
_READ_ONLY, _IS_COPIED = 1, 2

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _VersionedExport(ctypes.Structure):
    """The start of DLPack's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


def from_dlpack(array: Any, kind_of: Callable[[Any], ArrayKind]) -> Any:
    """A NumPy array on the host. On a GPU, an array of PyTorch, or else of CuPy."""
    name = f"{type(array).__module__}.{type(array).__name__}"
    if not hasattr(array, "__dlpack__"):
        raise InvalidTypeError(
            f"a {name} has only __cuda_array_interface__, and loopcast takes DLPack; pass "
            'cupy.asarray(x) or torch.as_tensor(x, device="cuda"), which share its memory'
        )
    try:
        if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _GPUS:
            taken = _gpu_library().from_dlpack(array)
            if isinstance(kind := kind_of(taken), GpuKind) and not _allows_writes(array):
                kind.forbid_writes(taken)
            return taken
        try:
            return np.from_dlpack(array)
        except (BufferError, RuntimeError):
            if not hasattr(array, "__array__"):
                raise
            # In NumPy 2.4 DLPack has no bfloat16. This may be a copy, so a write could be lost.
            view = np.asarray(array).view()
            view.flags.writeable = False
            return view
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidTypeError(
            f"a {name} cannot be taken through DLPack ({error}); pass a NumPy array"
        ) from error


def _allows_writes(array: Any) -> bool:
    """Whether DLPack or the CUDA array interface allows a write, and neither forbids it.

    Before version 1 DLPack could not say, and NumPy takes that for no on the host.
    """
    answers = []
    if (flags := _export_flags(array)) is not None:
        answers.append(not flags & (_READ_ONLY | _IS_COPIED))
    if interface := getattr(array, "__cuda_array_interface__", None):
        _, is_read_only = interface["data"]
        answers.append(not is_read_only)
    return bool(answers) and all(answers)


def _export_flags(array: Any) -> int | None:
    """The flags that DLPack gives the array. None if its library is from before there were any."""
    try:
        capsule = array.__dlpack__(max_version=(1, 0))
        address = _capsule_pointer(capsule, b"dltensor_versioned")
    except (TypeError, ValueError):  # it takes no version, or it gave the old kind of capsule
        return None
    return int(_VersionedExport.from_address(address).flags)


def _gpu_library() -> Any:
    for name in sorted(_GPU_LIBRARIES, key=lambda name: name not in sys.modules):
        if name in sys.modules or importlib.util.find_spec(name):
            return importlib.import_module(name)
    raise BufferError("it is on a GPU, which takes PyTorch or CuPy")
