"""The parameters of a translated kernel, and where a launch finds each one's argument."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from loopcast.codegen.dtypes import BOOL, F64, I64, DType
from loopcast.codegen.index import ONE, Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.nodes import Buffer, Role, Value
from loopcast.codegen.targets import MOST_PRIVATE_ELEMENTS
from loopcast.triton._kernel import Kernel, accessed_dtype
from loopcast.triton._ops import Op

# A launch lists the notes, the log, a zero, the spans of memory that are `Kernel.elsewhere` and
# their count, the counter and the callback of `Turns`, and the grid. Then come a number for each
# scalar, and for each pointer the address of its storage, its offset there in elements, and the
# storage's bytes.
NOTES, LOG, _ZERO, SPANS, TURNS, GRID, FIRST_ARGUMENT = 0, 1, 2, 3, 5, 7, 10
_MOST_BYTES = 1 << 56


def first_numbers(x: int, y: int, z: int) -> list[Any]:
    return [None, None, 0, None, 0, None, 0, x, y, z]


class Layout(NamedTuple):
    """All that a translation takes for granted about the arguments. Numbers are of parameters."""

    # Pointers whose storages overlap, of which one is written. In each group those that are equal
    # are together.
    groups: tuple[tuple[tuple[int, ...], ...], ...] = ()
    # The int64 scalars that are 1, which Triton does not always say, and the storages that are
    # updated atomically and small enough for each thread to have a copy.
    marked: tuple[int, ...] = ()
    grid_rank: int = 1


class Storage:
    """The memory that some pointers point into. If it is written, it is one buffer."""

    def __init__(self, name: str, accesses: list[Op], is_written: bool, is_small: bool) -> None:
        self.name, self.start, self.size = name, Symbol(f"{name}_start"), Symbol(f"{name}_bytes")
        self.size.low, self.size.high = 0, _MOST_BYTES
        self.pointers: dict[int, Index] = {}
        self.buffers: dict[DType, Buffer] = {}
        self._unit = None
        if is_written:
            ranked = sorted(accesses, key=lambda op: op.name != "atomic_rmw")
            self._unit = min(map(accessed_dtype, ranked), key=lambda dtype: dtype.size)
        if self._unit and is_small:
            self.size.high = MOST_PRIVATE_ELEMENTS * self._unit.size
        self._has_shape = is_small
        # Whether it has holes, which only `Signature.spans` tell.
        self.is_scattered = False

    def buffer(self, dtype: DType) -> Buffer:
        dtype, role = (self._unit, Role.INOUT) if self._unit else (dtype, Role.IN)
        if dtype not in self.buffers:
            shape = (Index.of(self.size) // dtype.size,) if self._has_shape else None
            self.buffers[dtype] = Buffer(self.name, dtype, shape, (ONE,), role)
        return self.buffers[dtype]


class Signature:
    def __init__(self, kernel: Kernel, layout: Layout) -> None:
        self.grid = [Symbol(f"grid_{name}", 1, (1 << 31) - 1) for name in "xyz"]
        self.storages: dict[int, Storage] = {}
        # An index for each integer and pointer, and a value for each float.
        self.arguments: dict[int, Index | Value] = {}
        self._places: dict[ir.Entity, int] = {s: GRID + n for n, s in enumerate(self.grid)}
        self.zero = Symbol("zero", 0, 1)
        self.spans, self.span_count = (
            Buffer.pointer("spans", I64, Role.IN),
            Symbol("spans", 0, 1 << 31),
        )
        self._places |= {self.zero: _ZERO, self.spans: SPANS, self.span_count: SPANS + 1}
        self.started, self.give_way = Buffer.pointer("started", I64, Role.INOUT), Symbol("give_way")
        self._places |= {self.started: TURNS, self.give_way: TURNS + 1}
        places = argument_places(kernel)
        grouped = {number for group in layout.groups for equal in group for number in equal}
        alone = (((number,),) for number in kernel.pointers if number not in grouped)
        for group in (*layout.groups, *alone):
            self._add_storage(kernel, group, layout, places)
        # An update in several pieces is not atomic.
        self.is_serial = kernel.is_serial or any(
            self.storages[n].buffer(accessed_dtype(op)).dtype.size < accessed_dtype(op).size
            for op, targets in kernel.targets.items()
            for n in targets * (op.name == "atomic_rmw")
        )
        for number, node in enumerate(kernel.params):
            if node.dtype.is_float:
                self._places[value := Value(F64, name=node.name)] = places[number]
                self.arguments[number] = value
            elif not node.type.pointee:
                symbol = Symbol(node.name, int(node.dtype.lowest), int(node.dtype.highest))
                self._places[symbol] = places[number]
                self.arguments[number] = ONE if number in layout.marked else Index.of(symbol)

    def _add_storage(
        self,
        kernel: Kernel,
        group: tuple[tuple[int, ...], ...],
        layout: Layout,
        places: Mapping[int, int],
    ) -> None:
        members, first = {number for equal in group for number in equal}, group[0][0]
        accesses = [op for op, targets in kernel.targets.items() if members.intersection(targets)]
        is_small = len(members) == 1 and first in layout.marked
        name = kernel.params[first].name or "array"
        # A preflight must not read memory that has holes, and it reads none that is written.
        is_scattered = kernel.elsewhere in members
        is_written = is_scattered or not members.isdisjoint(kernel.written)
        storage = Storage(name, accesses, is_written, is_small and not is_scattered)
        storage.is_scattered = is_scattered
        self._places |= {storage.start: places[first], storage.size: places[first] + 2}
        for equal in group:
            node = kernel.params[equal[0]]
            offset = Symbol(f"{node.name}_offset", -_MOST_BYTES, _MOST_BYTES)
            self._places[offset] = places[equal[0]] + 1
            pointer = Index.of(offset) * (node.type.pointee or BOOL).size + storage.start
            for number in equal:
                self.storages[number] = storage
                self.arguments[number] = storage.pointers[number] = pointer

    @property
    def places(self) -> dict[ir.Entity, int]:
        """Where each parameter's argument is in the list that a launch makes."""
        storages = self.storages.values()
        buffers = {each: self._places[s.start] for s in storages for each in s.buffers.values()}
        return self._places | buffers


def argument_places(kernel: Kernel) -> dict[int, int]:
    before = (sum(p < number for p in kernel.pointers) for number in range(len(kernel.params)))
    return {number: FIRST_ARGUMENT + number + 2 * count for number, count in enumerate(before)}


def marks(kernel: Kernel) -> list[tuple[int, int, range]]:
    """Each parameter that `Layout.marked` may have, a place in the list, and what marks it."""
    places, found = argument_places(kernel), []
    for number, node in enumerate(kernel.params):
        uses = [op for op, targets in kernel.targets.items() if number in targets]
        if uses and all(op.name == "atomic_rmw" for op in uses) and not kernel.is_serial:
            most = MOST_PRIVATE_ELEMENTS * min(accessed_dtype(op).size for op in uses)
            found.append((number, places[number] + 2, range(most + 1)))
        elif node.dtype is I64 and not node.type.pointee:
            found.append((number, places[number], range(1, 2)))
    return found
