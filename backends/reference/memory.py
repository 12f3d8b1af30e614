"""Buffers as the reference interpreter sees them, with every access checked."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from loopcast.backends.cpu.pools import Pool
from loopcast.codegen.errors import OutOfRangeError
from loopcast.codegen.ir.nodes import Buffer
from loopcast.codegen.operators import OPERATORS, Array


class Memory:
    def __init__(self, buffer: Buffer, array: Array) -> None:
        self.name = buffer.name
        self.array, self.origin = (array, 0) if buffer.shape is not None else _span(array)

    def advance(self, offset: int) -> Memory:
        moved = copy.copy(self)
        moved.origin += offset
        return moved

    def read(self, indices: Sequence[Array], active: Array) -> Array:
        result = np.zeros(active.shape, self.array.dtype)
        array, places = self._subscript(self.locate(indices, active))
        result[active] = array[places]
        return result

    def write(
        self, indices: Sequence[Array], active: Array, values: Array, combine: str | None = None
    ) -> None:
        chosen = np.broadcast_to(values, active.shape)[active]
        array, places = self._subscript(self.locate(indices, active))
        if combine not in (None, "any"):
            array, places = (array, places) if places else (array[None], (0 * active[active],))
            OPERATORS[str(combine)].meaning.at(array, places, chosen)  # type: ignore[attr-defined]
        elif chosen.size:
            array[places] = chosen if indices else chosen[-1]

    def _subscript(self, places: tuple[Array, ...]) -> tuple[Array, tuple[Array, ...]]:
        """The array and a subscript. NumPy allows 64 dimensions, but only 63 index arrays."""
        if len(places) < 64 or 1 not in self.array.shape:
            return self.array, places
        d = self.array.shape.index(1)
        return self.array.squeeze(d), places[:d] + places[d + 1 :]

    def locate(self, indices: Sequence[Array], active: Array) -> tuple[Array, ...]:
        places = tuple(np.broadcast_to(i, active.shape)[active] + self.origin for i in indices)
        for place, size in zip(places, self.array.shape, strict=True):
            if (outside := place[(place < 0) | (place >= size)]).size:
                raise OutOfRangeError(f"index {outside[0]} is outside {self.name}, of size {size}")
        return places


class PoolMemory(Memory):
    """It grows by just what is asked for, so that any access beyond that is out of range."""

    def __init__(self, buffer: Buffer, pool: Pool) -> None:
        self.name, self.pool, self.origin = buffer.name, pool, 0
        self._dtype, self._row = buffer.dtype.numpy, buffer.strides[0].constant or 1
        self._rank = len(buffer.strides)
        self.follow()

    def follow(self) -> None:
        """After the pool may have moved."""
        flat = self.pool.view(self._dtype)
        self.array = flat if self._rank == 1 else flat.reshape(-1, self._row)

    def grow(self, count: int) -> bool:
        old = self.pool.bytes
        has_room = self.pool.grow(count, self._dtype)
        self.pool.view(np.dtype(np.uint8))[old:] = 0xFF
        self.follow()
        return has_room


def allocate(count: int, dtype: np.dtype[np.generic]) -> Array:
    """Fresh memory, filled so that a read before any write shows up in the result."""
    return np.full(count * dtype.itemsize, 0xFF, np.uint8).view(dtype)


def _span(array: Array) -> tuple[Array, int]:
    """All the elements from an array's lowest address to its highest, and where its first is."""
    if array.size == 0:
        return array.reshape(0), 0
    pairs = list(zip(array.shape, array.strides, strict=True))
    reaches = [(size - 1) * stride // array.itemsize for size, stride in pairs]
    backwards = tuple(d for d, reach in enumerate(reaches) if reach < 0)
    lowest = np.flip(array, backwards) if backwards else array
    span = as_strided(lowest, (sum(map(abs, reaches)) + 1,), (array.itemsize,))
    return span, -sum(reach for reach in reaches if reach < 0)
