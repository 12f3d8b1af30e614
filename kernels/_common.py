"""What the kernels share."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopcast.codegen import dtypes, promotion
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError

# An ndarray when a kernel runs uncompiled, and a stand-in while it is compiled.
Array = Any


def summing_dtype(*arrays: Array) -> np.dtype[Any]:
    """The dtype in which `lc.dot` sums: float32 for 16-bit floats, and int32 for int8."""
    common = dtypes.from_numpy(np.result_type(*(array.dtype for array in arrays)))
    return promotion.contraction_dtype(common).numpy


def working_dtype(x: Array) -> np.dtype[Any]:
    if not dtypes.from_numpy(x.dtype).is_float:
        raise InvalidTypeError(f"this kernel takes floats, not {x.dtype}; convert them with astype")
    return summing_dtype(x)


def inside(index: Any, size: int) -> Any:
    """Clamp an index that is in range, to show the compiler that it is."""
    return min(max(int(index), 0), size - 1)


def require(holds: Any, rule: str, *arrays: Array) -> None:
    if not holds:
        shapes = " and ".join(str(tuple(map(int, array.shape))) for array in arrays)
        raise InvalidValueError(f"{rule}, but the shapes are {shapes}")


def require_one_dtype(names: str, *arrays: Array) -> None:
    if len({array.dtype for array in arrays}) > 1:
        given = " and ".join([str(array.dtype) for array in arrays])
        raise InvalidTypeError(f"{names} need one dtype, not {given}; convert them with astype")


def require_integers(name: str, array: Array) -> None:
    if array.dtype.kind not in "iu":
        raise InvalidTypeError(f"{name} must be integers, not {array.dtype}")


def require_vectors(length: int, rule: str, x: Array, *vectors: Array) -> None:
    """Refuse a vector that is neither None nor of this length."""
    for vector in vectors:
        if vector is not None:
            require(vector.shape == (length,), rule, x, vector)
