"""Variables whose value depends on how the program ran: each gets memory, of one type."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from loopcast._trace import aliases, context, scalars
from loopcast._trace.array import TracedArray
from loopcast._trace.operands import as_array, filling
from loopcast._trace.run_time import RunTimeNumber, python_dtype, room_in
from loopcast._trace.scope import Memory
from loopcast.codegen import dtypes, promotion
from loopcast.codegen.dtypes import BOOL, WEAK_FLOAT, WEAK_INT, DType, exact_text
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.promotion import Policy


class Hidden(enum.Enum):
    """Variables that the source does not name."""

    # Whether the rest of the loop's body is skipped, the loop ends, and the function ends.
    SKIPS = "skips"
    STOPS = "stops"
    RETURNS = "returns"
    RESULT = "result"
    COUNTER = "counter"
    CHOICE = "choice"
    # Whether a loop that swaps arrays has made an odd number of trips.
    IS_ODD = "is_odd"


Variable = str | Hidden
Variables = dict[Variable, Any]


class Same(NamedTuple):
    """On every path the variable has this value, which was made outside. It needs no slot."""

    value: Any


class Slot(NamedTuple):
    dtype: DType
    # None for a scalar.
    shape: Shape | None
    is_python: bool = False
    # For a Python int: the constants that it may be, which any dtype that it takes must hold.
    constants: frozenset[int] = frozenset()


class Items(NamedTuple):
    kinds: tuple[Kind, ...]
    # `tuple`, or a named one's `_make`.
    make: Callable[[Iterable[Any]], Any]


Kind = Same | Slot | Items
Kinds = dict[Variable, Kind]


def label(variable: Variable) -> str:
    return variable if isinstance(variable, str) else variable.value


def is_scalar(value: Any) -> bool:
    return scalars.is_number(value) or (isinstance(value, TracedArray) and value.is_scalar)


def slot_for(variable: Variable, value: Any) -> Kind:
    if isinstance(value, tuple):
        return _items(value, lambda item: slot_for(variable, item))
    if dtype := python_dtype(value):
        return Slot(dtype, None, True, frozenset([value] if type(value) is int else []))
    if scalars.is_number(value):
        return Slot(dtypes.from_numpy(value.dtype), None)
    if isinstance(value, TracedArray | np.ndarray):
        array = as_array(value)
        return Slot(array.element, None if array.is_scalar else array.extents)
    raise UnsupportedError(
        f"{label(variable)} would be {'None' if value is None else f'a {type(value).__name__}'} "
        "on only some paths; across a loop or a branch that runs in the program, only numbers, "
        "arrays and tuples of them can change"
    )


def _items(value: tuple[Any, ...], kind: Callable[[Any], Kind]) -> Items:
    return Items(tuple(map(kind, value)), getattr(type(value), "_make", tuple))


def kind_of(variable: Variable, value: Any, outer: Iterable[Any]) -> Kind:
    """`outer` are the values that were there before the loop or branch."""
    is_plain = isinstance(value, int | float | np.generic | str | scalars.Size | None)
    if is_plain or any(value is other for other in outer):
        return Same(value)
    if isinstance(value, tuple):
        return _items(value, lambda item: kind_of(variable, item, outer))
    return slot_for(variable, value)


def join(variable: Variable, a: Kind | None, b: Kind) -> Kind:
    if a is None or (isinstance(a, Same) and isinstance(b, Same) and _is_same(a.value, b.value)):
        return b
    a, b = (_opened(variable, kind) for kind in (a, b))
    if isinstance(a, Items) and isinstance(b, Items) and len(a.kinds) == len(b.kinds):
        pairs = zip(a.kinds, b.kinds, strict=True)
        return Items(tuple(join(variable, *pair) for pair in pairs), b.make)
    if isinstance(a, Items) or isinstance(b, Items):
        raise UnsupportedError(
            f"{label(variable)} is a tuple of different lengths on different paths"
        )
    if a.is_python and b.is_python:
        widest = next(t for t in (WEAK_FLOAT, WEAK_INT, BOOL) if t in (a.dtype, b.dtype))
        return Slot(widest, None, True, a.constants | b.constants)
    # A sum of arrays may start from a plain 0.
    if None not in (a.shape, b.shape) and a.shape != b.shape:
        shapes = " and ".join(context.guards().shape_text(s or ()) for s in (a.shape, b.shape))
        raise UnsupportedError(
            f"{label(variable)} has shapes {shapes} on different paths; "
            "give it one shape before the loop or branch, or use two variables"
        )
    dtype = promotion.common_dtype([a.dtype, b.dtype], Policy.NUMPY)
    # As when the search for the least of some bytes starts from 1000.
    constants = a.constants | b.constants
    if dtype.is_integer and not all(dtype.lowest <= c <= dtype.highest for c in constants):
        dtype = dtypes.I64
    return Slot(dtype, b.shape if a.shape is None else a.shape)


def _opened(variable: Variable, kind: Kind) -> Slot | Items:
    if not isinstance(kind, Same):
        return kind
    if isinstance(kind.value, tuple):
        return _items(kind.value, Same)
    opened = slot_for(variable, kind.value)
    assert isinstance(opened, Slot)
    return opened


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, scalars.Size) and isinstance(b, scalars.Size):
        return a.index == b.index
    return a is b or (
        type(a) is type(b) and isinstance(a, int | float | str) and exact_text(a) == exact_text(b)
    )


def storage_of(kinds: Mapping[Variable, Kind]) -> dict[Variable, object]:
    """Equal for two sets of kinds that need the same memory."""

    def needed(kind: Kind) -> object:
        if isinstance(kind, Items):
            return tuple(map(needed, kind.kinds))
        return kind._replace(constants=frozenset()) if isinstance(kind, Slot) else None

    return {variable: need for variable, kind in kinds.items() if (need := needed(kind))}


def arrays_in(value: Any) -> list[TracedArray]:
    if isinstance(value, tuple | list):
        return [array for item in value for array in arrays_in(item)]
    return [value] if isinstance(value, TracedArray) and not value.is_scalar else []


def _check_fits(value: Any, slot: TracedArray) -> None:
    """A Python int is converted where another path has a NumPy integer."""
    dtype = slot.element
    is_narrower = dtype.is_integer and dtype is not dtypes.I64
    if is_narrower and isinstance(value, RunTimeNumber) and python_dtype(value) is WEAK_INT:
        context.scope().require(
            room_in(dtype, value.as_index("a number")),
            f"{slot.storage.name} is a {dtype.numpy} on another path, which cannot hold its value "
            "on this one; convert both with int()",
        )


class Slots:
    """`sharers` counts the variables that show a piece of memory."""

    def __init__(self, kinds: Kinds, sharers: Callable[[Memory], int]) -> None:
        self.kinds, self._sharers = kinds, sharers
        self._arrays: dict[tuple[Variable | int, ...], TracedArray] = {}
        for variable, kind in kinds.items():
            self._allocate((variable,), kind, label(variable))
        for slot in self._arrays.values():
            aliases.begin(slot)

    def _allocate(self, path: tuple[Variable | int, ...], kind: Kind, name: str) -> None:
        if isinstance(kind, Items):
            for number, item in enumerate(kind.kinds):
                self._allocate((*path, number), item, name)
        elif isinstance(kind, Slot):
            node = context.graph().empty(dtypes.strong(kind.dtype), kind.shape or ())
            node.name = name
            self._arrays[path] = TracedArray.holding(node, False)

    def put(self, variables: Mapping[Variable, Any]) -> None:
        """All at once, since one variable may hold another's slot."""
        pending = []
        for (variable, *places), slot in self._arrays.items():
            if variable not in variables:
                continue
            value = variables[variable]  # type: ignore[index]
            for place in places:
                value = value[place]
            if value is not slot:
                self._check_unshared(value, slot)
                _check_fits(value, slot)
                pending.append((slot, value))
        changing = {slot.storage for slot, _ in pending}
        copied = [
            (slot, value.copy() if any(a.storage in changing for a in arrays_in(value)) else value)
            for slot, value in pending
        ]
        aliases.assign(pending)
        for slot, value in copied:
            frozen, slot.storage.why_frozen = slot.storage.why_frozen, ""
            slot.write(filling(value, slot.extents, slot.element))
            slot.storage.why_frozen = frozen

    def _check_unshared(self, value: Any, slot: TracedArray) -> None:
        """A slot holds a copy, which is as good as the array only while neither is written."""
        for array in arrays_in(value):
            storage = array.storage
            if storage.input or self._sharers(storage) > 1 or storage.why_frozen:
                storage.why_frozen = slot.storage.why_frozen = (
                    f"{slot.storage.name} is chosen between arrays as the program runs, so "
                    "neither it nor they can be written to; give it a .copy(), index one array, or "
                    "swap buffers ahead of any break"
                )

    def get(self, kinds: Kinds | None = None) -> Variables:
        """`kinds` need the same memory as this one's, and may differ in the rest."""
        return {name: self._value((name,), kind) for name, kind in (kinds or self.kinds).items()}

    def _value(self, path: tuple[Variable | int, ...], kind: Kind) -> Any:
        if isinstance(kind, Same):
            return kind.value
        if isinstance(kind, Items):
            return kind.make(self._value((*path, n), item) for n, item in enumerate(kind.kinds))
        slot = self._arrays[path]
        if kind.shape is not None:
            return slot
        scalar = slot[()]
        return RunTimeNumber(scalar) if kind.is_python else scalar
