"""The atomic updates of the kernel language. Uncompiled, they are done one after another."""

import functools
from typing import Any

import numpy as np

from loopcast._numpy import indexing
from loopcast._python.host_scope import in_kernel
from loopcast._python.kernel_scope import KernelScope
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.operands import filling
from loopcast.codegen import dtypes
from loopcast.codegen.errors import InvalidTypeError
from loopcast.codegen.index import ZERO

_JOINS = {"add": np.add, "max": np.maximum, "min": np.minimum}


def atomic_add(array: Any, index: Any, value: Any) -> Any:
    """`array[index] += value`, where iterations of a parallel loop may name the same element.

    So may an array of indices, as in `np.add.at`. It gives what each update found there. The value
    is first converted to the array's dtype, which has 32 or 64 bits.
    """
    return _update("add", array, index, value)


def atomic_max(array: Any, index: Any, value: Any) -> Any:
    """Like `atomic_add`, with `np.maximum`."""
    return _update("max", array, index, value)


def atomic_min(array: Any, index: Any, value: Any) -> Any:
    """Like `atomic_add`, with `np.minimum`."""
    return _update("min", array, index, value)


def atomic_cas(array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Like `atomic_add`, but stores `value` if it finds the bits of `expected`."""
    return _update("swap", array, index, value, expected)


def _update(action: str, array: Any, index: Any, *values: Any) -> Any:
    if not isinstance(array, np.ndarray | TracedArray) or getattr(array, "is_scalar", False):
        raise InvalidTypeError("an atomic updates an element of an array; use one of shape (1,)")
    dtype = dtypes.from_numpy(array.dtype)
    if dtype.bits < 32 or (dtype.is_complex and action != "add"):
        numbers = "numbers" if action == "add" else "real numbers"
        raise InvalidTypeError(f"this atomic takes 32- or 64-bit {numbers}, not {array.dtype}")
    if not isinstance(array, TracedArray):
        return _update_in_order(action, array, index, values)
    array.check_writeable()
    if isinstance(context.scope(), KernelScope):
        return _update_in_kernel(action, array, index, values)
    like = array[index]
    old = np.empty_like(like)

    def fill() -> None:
        old[...] = _update_in_kernel(action, array, index, values)

    in_kernel(f"atomic_{action}", True, fill)
    return old[()] if like.is_scalar else old


def _update_in_kernel(action: str, array: TracedArray, index: Any, values: Any) -> TracedArray:
    scope, dtype = context.scope(), array.element
    assert isinstance(scope, KernelScope)
    target = indexing.read_elements(array, index)
    old = TracedArray.holding(scope.graph.empty(dtype, target.shape), not target.shape)
    if ZERO not in target.shape:
        operands = [scope.graph.cast(filling(x, target.shape, dtype), dtype) for x in values]
        scope.update(target, action, operands, old.storage)
    return old


def _update_in_order(action: str, array: Any, index: Any, values: Any) -> Any:
    old = np.array(array[index])
    # A Python int has to fit.
    typed = (np.asarray(x, array.dtype if type(x) is int else None) for x in values)
    given = [np.broadcast_to(x.astype(array.dtype), old.shape) for x in typed]
    places = [each[index] for each in _coordinates(array.shape)]
    for lane in np.ndindex(old.shape):
        at = tuple(each[lane] for each in places)
        found = old[lane] = array[at]
        if action in _JOINS:
            array[at] = _JOINS[action](found, given[0][lane])
        elif found.tobytes() == given[1][lane].tobytes():
            array[at] = given[0][lane]
    return old[()]


@functools.lru_cache(8)
def _coordinates(shape: tuple[int, ...]) -> tuple[Any, ...]:
    return np.broadcast_arrays(*np.indices(shape, sparse=True))
