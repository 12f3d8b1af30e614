"""The kinds of array that a call can take. docs/guide/gpu.md says what users see of them.

No library is imported here: whoever holds one of its arrays has done that already.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from loopcast.backends.arrays import cupy_kind, torch_kind
from loopcast.backends.arrays.dlpack import from_dlpack
from loopcast.backends.arrays.kind import ArrayKind, GpuKind, Layout
from loopcast.backends.arrays.numpy_kind import NUMPY
from loopcast.codegen.dtypes import exact_text
from loopcast.codegen.errors import InvalidTypeError

__all__ = [
    "NUMPY",
    "ArrayKind",
    "GpuKind",
    "Layout",
    "address_reader",
    "all_imported",
    "common_kind",
    "describe",
    "identify",
    "imported",
    "is_array",
    "is_array_type",
    "is_foreign_type",
    "kind_of",
    "relocated",
]

# By the module and the name of an array class: what finds the kind of one of its instances.
_FINDERS: dict[tuple[str, str], Callable[[Any], ArrayKind]] = {
    ("numpy", "ndarray"): lambda _: NUMPY,
    ("torch", "Tensor"): torch_kind.kind_of,
    ("cupy", "ndarray"): cupy_kind.kind_of,
}
_NUMBERS = (float, int, np.generic)
_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__")


@functools.lru_cache(4096)
def _finder(array_type: type) -> Callable[[Any], ArrayKind] | None:
    for (module, name), finder in _FINDERS.items():
        if issubclass(array_type, getattr(sys.modules.get(module), name, ())):
            return finder
    return None


def is_array_type(candidate: type) -> bool:
    return _finder(candidate) is not None


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_array_type(type(value))


def is_foreign_type(candidate: type) -> bool:
    """Whether its instances are another library's arrays, which `imported` takes or refuses."""
    # NumPy's scalars have the method too, since 2.6.
    is_known = _finder(candidate) is not None or issubclass(candidate, _NUMBERS)
    return not is_known and any(hasattr(candidate, name) for name in _PROTOCOLS)


def imported(value: Any) -> Any:
    """A foreign array as one of a known kind, in the same memory. Anything else as it is."""
    return from_dlpack(value, kind_of) if is_foreign_type(type(value)) else value


def all_imported(values: Sequence[Any]) -> list[Any]:
    has_foreign = any(map(is_foreign_type, {*map(type, values)}))
    return list(map(imported, values) if has_foreign else values)


def kind_of(array: object) -> ArrayKind:
    array_type: type = type(array)
    if (finder := _finder(array_type)) is None:
        raise InvalidTypeError(f"a {array_type.__name__} is not an array")
    return finder(array)


def identify(value: object) -> object:
    """Sum up a number, or all of an array but its address and elements, as a key for a cache."""
    value_type: type = type(value)
    # Only zeros and NaNs need their text.
    if value_type is int or (value_type is float and value and value == value):
        return value, value_type
    if (finder := _finder(value_type)) is not None:
        return finder(value).identify(value)
    if isinstance(value, _NUMBERS):
        return exact_text(value), value_type
    return value if isinstance(value, Layout) else value_type


def address_reader(example: object) -> Callable[[Any], int]:
    """What gives the address of any array of this type, on whichever device. An int is one."""
    return int if type(example) is int else kind_of(example).address_reader()


def describe(array: object) -> Layout:
    return kind_of(array).describe(array)


def common_kind(arrays: Iterable[object]) -> ArrayKind:
    """The one kind that they all have."""
    first, *others = dict.fromkeys(map(kind_of, arrays)) or [NUMPY]
    if others:
        raise InvalidTypeError(
            f"one call cannot take both {first} and {others[0]}; "
            "move them to one device, as arrays of one library"
        )
    return first


def relocated(array: Any, move: Callable[[Any], Any]) -> Any:
    """An array that starts at the same element of `move(memory)`, so that the same strides apply.

    `memory` is a vector of all from the array's lowest address to its highest.
    """
    layout = describe(array)
    low, high = ((bound - layout.address) // layout.itemsize for bound in layout.bounds)
    return move(layout.kind.view(array, low, [high - low], [1]))[-low:]
