"""Finds the tensors whose addresses a kernel is given as numbers, as in a grouped product."""

from __future__ import annotations

import bisect
import ctypes
import gc
import sys
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from loopcast.codegen.operators import Array

Span = tuple[int, int]
_ALIGNMENT = 16


class AddressBook:
    """Remembers which tensors it has found, since a search looks at all of Python's objects."""

    def __init__(self) -> None:
        self._known: list[weakref.ref[Any]] = []

    def find(self, addresses: set[int], given: list[Span]) -> tuple[list[Span], list[Any]]:
        """The spans of memory that hold these addresses, and what keeps them alive."""
        tensors = [tensor for reference in self._known if (tensor := reference()) is not None]
        found = _holders(addresses, given, tensors)
        if len(found) < len(addresses) and (torch := sys.modules.get("torch")):
            tensors = [each for each in gc.get_objects() if issubclass(type(each), torch.Tensor)]
            found = _holders(addresses, given, tensors)
        owners = {id(owner): owner for _, owner in found if owner is not None}
        self._known = list(map(weakref.ref, owners.values()))
        return [span for span, _ in found], list(owners.values())


def words_at(address: int, end: int) -> list[int]:
    return list((ctypes.c_int64 * max((end - address) // 8, 0)).from_address(address))


def tabulate(spans: list[Span]) -> tuple[Array, int, int]:
    """Disjoint starts and ends in order, and the aligned start and the size of them all."""
    spans = _merged(spans)
    start = spans[0][0] // _ALIGNMENT * _ALIGNMENT if spans else 0
    return np.array(spans, np.int64), start, spans[-1][1] - start if spans else 0


def _holders(addresses: set[int], given: list[Span], tensors: list[Any]) -> list[tuple[Span, Any]]:
    """For each address that is inside a storage, that one and its tensor."""
    ordered, found = sorted(addresses), {}
    for span, owner in (*((s, None) for s in given), *((_span(t), t) for t in tensors)):
        first, last = (bisect.bisect_left(ordered, end) for end in span)
        found.update(dict.fromkeys(ordered[first:last], (span, owner)))
    return list(found.values())


def _span(tensor: Any) -> Span:
    try:
        storage = tensor.untyped_storage()
        start = storage.data_ptr() if storage.device.type == "cpu" else 0
    except (RuntimeError, NotImplementedError):  # a sparse tensor, say
        return 0, 0
    return start, start and start + storage.nbytes()


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            start, end = merged[-1][0], max(merged.pop()[1], end)
        merged.append((start, end))
    return merged
