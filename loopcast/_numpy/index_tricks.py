"""`np.r_`, `np.c_`, `np.mgrid` and `np.ogrid`, which are subscripted instead of called."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopcast._numpy import number_calls
from loopcast._numpy.creation import arange
from loopcast._symbolic.array import TracedArray, implements, unsupported
from loopcast._symbolic.limits import elements
from loopcast._symbolic.operands import common_dtype, joining
from loopcast._symbolic.scalars import Size
from loopcast.codegen.errors import InvalidValueError


@dataclass(frozen=True)
class _Subscripted:
    original: Any
    # Gives None where NumPy can do it with the numbers themselves.
    lowering: Callable[[Any, Any], Any]

    def __getitem__(self, key: Any) -> Any:
        if (result := self.lowering(self.original, key)) is not None:
            return result
        return number_calls.made_from_numbers(self.original[_pin(key)])


def _parts(item: slice) -> list[Any]:
    return [item.start, item.stop, item.step]


def _pin(key: Any) -> Any:
    if isinstance(key, slice):
        return slice(*number_calls.resolve(_parts(key)))
    return tuple(map(_pin, key)) if isinstance(key, tuple) else number_calls.resolve(key)


def _join(original: Any, key: Any) -> Any:
    if not any(isinstance(x, TracedArray) for x in elements(key)):
        return None
    given = key if isinstance(key, tuple) else (key,)
    if isinstance(given[0], str):
        raise unsupported("a string in np.r_ or np.c_")
    items = [np.r_[_pin(x)] if isinstance(x, slice) else x for x in given]
    dtype = common_dtype(*items)
    parts = [np.atleast_1d(joining(x, dtype, checks_ints=True).astype(dtype)) for x in items]
    if original is np.r_:
        return np.concatenate(parts)
    return np.concatenate([part[:, None] if part.ndim == 1 else part for part in parts], -1)


def _grid(original: Any, key: Any) -> Any:
    slices = key if isinstance(key, tuple) else (key,)
    numbers = [x for item in slices for x in _parts(item) if x is not None]
    if {type(x) for x in numbers} - {int} != {Size}:
        return None
    lines = [arange(s.start or 0, s.stop, 1 if s.step is None else s.step) for s in slices]
    if not isinstance(key, tuple):
        return lines[0]
    grids: Any = np.meshgrid(*lines, indexing="ij", sparse=original is np.ogrid)
    return grids if original is np.ogrid else np.stack(grids)


INDEX_TRICKS = {
    id(original): _Subscripted(original, lowering)
    for original, lowering in (
        (np.r_, _join),
        (np.c_, _join),
        (np.mgrid, _grid),
        (np.ogrid, _grid),
    )
}


@implements(np.diag_indices_from)
def diag_indices_from(arr: TracedArray) -> tuple[TracedArray, ...]:
    if arr.ndim < 2 or any(size != arr.shape[0] for size in arr.shape):
        raise InvalidValueError("the array must have at least two dimensions, of equal length")
    return (arange(arr.shape[0]),) * arr.ndim


def _triangle_of(indices: Any, /, arr: TracedArray, k: Any = 0) -> Any:
    if arr.ndim != 2:
        raise InvalidValueError("the array must have two dimensions")
    return number_calls.call(indices, arr.shape[0], k, arr.shape[1])


implements(np.tril_indices_from)(functools.partial(_triangle_of, np.tril_indices))
implements(np.triu_indices_from)(functools.partial(_triangle_of, np.triu_indices))
