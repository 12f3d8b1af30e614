"""From a launch's arguments to the numbers that a translated kernel takes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from loopcast.codegen.errors import InvalidTypeError, InvalidValueError
from loopcast.triton._kernel import Kernel
from loopcast.triton._signature import GRID, SPANS, Layout, argument_places, marks
from loopcast.triton._tables import AddressBook, tabulate, words_at


def flattened(kinds: Sequence[Any], arguments: Sequence[Any]) -> Iterator[Any]:
    """The arguments that Triton IR has parameters for, given their kinds in Triton's signature."""
    for kind, argument in zip(kinds, arguments, strict=True):
        if isinstance(kind, tuple):
            yield from flattened(kind, argument)
        elif kind.startswith("tensordesc"):
            sizes = *argument.shape, *argument.strides
            flags = [argument.padding == "nan"]
            flags += [argument.round_f32_to_tf32] if hasattr(argument, "round_f32_to_tf32") else []
            yield from (argument.base, *sizes, *flags, *sizes)
        elif kind != "constexpr":
            yield argument


class Binder:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self._places, self._marks = kernel, argument_places(kernel), marks(kernel)
        self._readers = [self._reader(number) for number in range(len(kernel.body.params))]
        self._book = AddressBook()
        used = sorted({number for targets in kernel.targets.values() for number in targets})
        self._pairs = [
            (self._places[a], self._places[b], a, b)
            for a in used
            for b in used
            if a < b and b != kernel.elsewhere and (a in kernel.written or b in kernel.written)
        ]
        self._rank = max(kernel.grid_axes, default=0) + 1
        self._sizes = [GRID, GRID + 1, GRID + 2] + [
            self._places[number] + 2 * (number in kernel.pointers)
            for number, node in enumerate(kernel.params)
            if not node.dtype.is_float and number != kernel.elsewhere
        ]

    def bind(self, numbers: list[Any], arguments: Sequence[Any]) -> Layout:
        """Add the arguments to a list that has the grid, and say how they lie."""
        for read, argument in zip(self._readers, arguments, strict=True):
            numbers += read(argument)
        overlaps = [
            (first, second)
            for a, b, first, second in self._pairs
            if -numbers[b + 2] < numbers[b] - numbers[a] < numbers[a + 2]
        ]
        if self.kernel.elsewhere is not None:
            overlaps += self._bind_elsewhere(numbers, self.kernel.elsewhere)
        groups = self._merge(numbers, overlaps) if overlaps else ()
        marked = tuple([number for number, place, span in self._marks if numbers[place] in span])
        rank = 3 if numbers[GRID + 2] > 1 else 2 if numbers[GRID + 1] > 1 else 1
        return Layout(groups, marked, max(rank, self._rank))

    def _bind_elsewhere(self, numbers: list[Any], elsewhere: int) -> list[tuple[int, int]]:
        """Add the memory that addresses lead to. Gives the arguments that must be one with it."""
        kernel, addresses = self.kernel, set[int]()
        firsts = {n: numbers[self._places[n] :] for n in kernel.pointers[:-1]}
        given = {n: (start, start + size) for n, (start, _, size, *_) in firsts.items()}
        for number in kernel.tables:
            is_table = number in given
            addresses.update(
                words_at(*given[number]) if is_table else [numbers[self._places[number]]]
            )
        spans, owners = self._book.find(addresses - {0}, list(given.values()))
        shared = [
            number
            for number, (low, high) in given.items()
            if kernel.written & {number, elsewhere} and any(a < high and low < b for a, b in spans)
        ]
        table, start, size = tabulate([*spans, *(given[number] for number in shared)])
        numbers[SPANS : SPANS + 2] = table, len(table)
        numbers += [start, 0, size, owners]
        return [(number, elsewhere) for number in shared]

    def sizes(self, numbers: list[Any]) -> tuple[Any, ...]:
        """The numbers of a launch that are likely to come again: no address, and no float."""
        return tuple([numbers[place] for place in self._sizes])

    def _merge(
        self, numbers: list[Any], overlaps: list[tuple[int, int]]
    ) -> tuple[tuple[tuple[int, ...], ...], ...]:
        """Give each group of overlapping storages one that covers them."""
        groups: list[set[int]] = []
        for pair in overlaps:
            joined = set(pair).union(*(group for group in groups if group.intersection(pair)))
            groups = [*(group for group in groups if not group & joined), joined]
        found = []
        for group in groups:
            places = {number: self._places[number] for number in sorted(group)}
            start = min(numbers[place] for place in places.values())
            end = max(numbers[place] + numbers[place + 2] for place in places.values())
            equal: dict[int, list[int]] = {}
            for number, place in places.items():
                size = self._size(number)
                offset = numbers[place] + numbers[place + 1] * size - start
                numbers[place : place + 3] = start, self._elements(number, offset), end - start
                equal.setdefault(offset, []).append(number)
            found.append(tuple(map(tuple, equal.values())))
        return tuple(found)

    def _size(self, number: int) -> int:
        pointee = self.kernel.params[number].type.pointee
        assert pointee is not None
        return pointee.size

    def _elements(self, number: int, offset: int) -> int:
        if offset % self._size(number):
            raise InvalidValueError(
                f"{self._name(number)} is not aligned in its storage; pass a copy"
            )
        return offset // self._size(number)

    def _name(self, number: int) -> str:
        return f"the argument {self.kernel.params[number].name} of {self.kernel.name}"

    def _reader(self, number: int) -> Callable[[Any], Sequence[Any]]:
        node = self.kernel.params[number]
        dtype, low, high = node.dtype, node.dtype.lowest, node.dtype.highest
        if dtype.is_float:
            return lambda x: (x,)
        if not node.type.pointee:
            return lambda x: (int(x) if low <= x <= high else dtype.round(x),)
        size, tensor = self._size(number), getattr(sys.modules.get("torch"), "Tensor", ())

        def read(x: Any) -> Sequence[int]:
            if isinstance(x, tensor) and x.is_cpu and x.itemsize == size and not x.is_neg():
                storage = x.untyped_storage()
                if start := storage.data_ptr():
                    return start, x.storage_offset(), storage.nbytes()
            return self._locate(number, x)

        return read

    def _locate(self, number: int, x: Any) -> tuple[int, int, int]:
        if isinstance(x, np.ndarray):
            if number in self.kernel.changed and not x.flags.writeable:
                raise InvalidValueError(f"{self._name(number)} is written, and is read-only")
            base: object = (owner := x)
            while (base := getattr(base, "base", None)) is not None:
                owner = base if isinstance(base, np.ndarray) else owner
            (start, end), address = byte_bounds(owner), x.ctypes.data
            start += (address - start) % self._size(number)
            size = end - start if owner.size else 0
        elif hasattr(x, "untyped_storage") and x.untyped_storage().device.type == "cpu":
            if x.is_neg():
                raise InvalidValueError(f"{self._name(number)} has a lazy sign; use resolve_neg()")
            storage, address = x.untyped_storage(), x.data_ptr()
            start, size = storage.data_ptr(), storage.nbytes()
            address, size = address or start, size if start else 0
        elif type(x).__name__ == "TensorWrapper":  # what `triton.reinterpret` gives
            return self._locate(number, x.base)
        else:
            what = f"on {x.device}" if hasattr(x, "device") else f"a {type(x).__name__}"
            raise InvalidTypeError(
                f"{self._name(number)} is {what}; pass a CPU tensor or an ndarray"
            )
        return start, self._elements(number, address - start), size
