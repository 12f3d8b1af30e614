"""Variables whose value depends on how the program ran: each gets memory for each of its types."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from loopcast._symbolic import aliases, context, scalars
from loopcast._symbolic.array import Storage, TracedArray
from loopcast._symbolic.mixed import (
    Choice,
    Mixed,
    Variant,
    choices_of,
    held_by,
    is_optional,
    mixed,
    optional,
    split_none,
    variant_of,
)
from loopcast._symbolic.operands import filling
from loopcast._symbolic.refusals import Refused
from loopcast._symbolic.run_time import RunTimeNumber, from_low_bits, low_bits, overflow_of, span_of
from loopcast._symbolic.scope import Memory, now
from loopcast._symbolic.spans import Span
from loopcast._symbolic.text import Text, character_of, code_of, is_character
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, I64, U64, WEAK_INT, DType, exact_text
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph.layout import Shape

# A loop may give an array a new shape at each trip.
_MOST_ARRAY_VARIANTS = 4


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
    # Whether no test of a long chain of `elif` has held so far.
    IS_UNDECIDED = "is_undecided"


class Unassigned(NamedTuple):
    """The variable that says whether a local has yet to be assigned."""

    name: str


class Place(NamedTuple):
    """An attribute or an entry of an object, while a loop or a branch assigns it."""

    owner: Any
    key: Hashable


class Entry(Place):
    """An entry of a real list or dict, which always shows what its variable holds."""

    def __hash__(self) -> int:
        return hash((id(self.owner), self.key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entry) and self.owner is other.owner and self.key == other.key


Variable = str | Hidden | Unassigned | Place
# One that is missing is not needed on this path.
Variables = dict[Variable, Any]


def with_flags(names: Iterable[Variable]) -> set[Variable]:
    names = set(names)
    return names | {Unassigned(name) for name in names if isinstance(name, str)}


class Same(NamedTuple):
    """On every path the variable has this value, which was made outside. It needs no slot."""

    value: Any


class Slot(NamedTuple):
    variant: Variant
    # For a Python int: what holds its values.
    span: Span | None = None


class Either(NamedTuple):
    """A mixed value. Only the narrowest choice may lack a slot, since the others hold it too."""

    kinds: dict[Variant, Same | Slot]


class Items(NamedTuple):
    kinds: tuple[Kind, ...]
    # `tuple`, a named one's `_make`, or `character_of`.
    make: Callable[[Iterable[Any]], Any]


class Maybe(NamedTuple):
    """None on some paths."""

    otherwise: Kind


Kind = Same | Slot | Either | Items | Maybe
Kinds = dict[Variable, Kind]


def label(variable: Variable) -> str:
    if isinstance(variable, Unassigned):
        return f"{variable.name}_is_unassigned"
    if isinstance(variable, Place):
        return str(variable.key[0] if isinstance(variable.key, tuple) else variable.key)
    return variable if isinstance(variable, str) else variable.value


def is_scalar(value: Any) -> bool:
    variants = choices_of(value)
    return bool(variants) and all(variant.shape is None for variant in variants)


def slot_for(variable: Variable, value: Any) -> Slot:
    if (variant := variant_of(value)) is None:
        if isinstance(value, Refused) and not isinstance(value, Text):
            value._refuse()
        kind = value.stands_for if isinstance(value, Text) else type(value)
        raise UnsupportedError(
            f"{label(variable)} would be a {kind.__name__} on only some paths; across a "
            "loop or a branch that runs in the program, only numbers, characters, arrays, None "
            "and tuples of them can change"
        )
    return Slot(variant, span_of(value, asks_sign=True) if variant.dtype is WEAK_INT else None)


def _items(value: Any, kind: Callable[[Any], Kind]) -> Items:
    make = character_of if is_character(value) else getattr(type(value), "_make", type(value))
    return Items(tuple(map(kind, _parts(value))), make)


def _parts(value: Any) -> Any:
    return [code_of(value)] if is_character(value) else value


def identities(values: Iterable[Any]) -> set[int]:
    """Of some values and their choices."""
    found = set()
    for value in values:
        found.add(id(value))
        if isinstance(value, Mixed):
            found.update(id(choice.value) for choice in value.choices.values())
    return found


def kind_of(variable: Variable, value: Any, outer: Collection[int]) -> Kind:
    """`outer` are the identities of the values that were there before the loop or branch."""
    is_known = isinstance(value, scalars.Scalar) and value.is_known
    if (
        is_known
        or isinstance(value, int | float | complex | np.generic | str | None)
        or id(value) in outer
    ):
        return Same(value)
    if is_optional(value):
        return Maybe(kind_of(variable, split_none(value)[1], outer))
    if isinstance(value, Mixed):
        return _either(
            variable, {v: kind_of(variable, x, outer) for v, (_, x) in value.choices.items()}
        )
    # A list is taken apart only where an expression has just made it.
    is_new_list = isinstance(value, list) and variable is Hidden.CHOICE
    if isinstance(value, tuple) or is_new_list or is_character(value):
        return _items(value, lambda item: kind_of(variable, item, outer))
    return slot_for(variable, value)


def join(variable: Variable, a: Kind | None, b: Kind) -> Kind:
    if a is None or (isinstance(a, Same) and isinstance(b, Same) and is_same(a.value, b.value)):
        return b
    present_a, present_b = _unless_none(a), _unless_none(b)
    if present_a is not a or present_b is not b:
        present = present_a if present_b is None else join(variable, present_a, present_b)
        assert present is not None
        return Maybe(present)
    a, b = _opened(variable, a), _opened(variable, b)
    assert not (isinstance(a, Maybe) or isinstance(b, Maybe))
    if isinstance(a, Items) and isinstance(b, Items) and _are_alike(a, b):
        pairs = zip(a.kinds, b.kinds, strict=True)
        return Items(tuple(join(variable, *pair) for pair in pairs), b.make)
    if isinstance(a, Items) or isinstance(b, Items):
        makers = [each.make for each in (a, b) if isinstance(each, Items)]
        what = "a string" if character_of in makers else "a tuple"
        raise UnsupportedError(
            f"{label(variable)} is {what} of different lengths on different paths"
        )
    kinds: dict[Variant, Kind] = dict(_by_variant(variable, a))
    for variant, kind in _by_variant(variable, b).items():
        other = kinds.get(variant, kind)
        if not (isinstance(kind, Same) and isinstance(other, Same) and is_same(kind[0], other[0])):
            first, second = _in_memory(variable, kind), _in_memory(variable, other)
            kind = Slot(variant, first.span and second.span and first.span.hull(second.span))
        kinds[variant] = kind
    return _either(variable, kinds)


def _are_alike(a: Items, b: Items) -> bool:
    return len(a.kinds) == len(b.kinds) and (a.make is character_of) == (b.make is character_of)


def _unless_none(kind: Kind) -> Kind | None:
    """The kind on the paths where the variable is not None, if there are any."""
    if isinstance(kind, Same) and is_optional(kind.value):
        return Same(split_none(kind.value)[1])
    if isinstance(kind, Same) and kind.value is None:
        return None
    return kind.otherwise if isinstance(kind, Maybe) else kind


def _either(variable: Variable, kinds: Mapping[Variant, Kind]) -> Kind:
    first, *others = sorted(kinds, key=lambda variant: variant.rank)
    if sum(variant.shape is not None for variant in kinds) > _MOST_ARRAY_VARIANTS:
        raise UnsupportedError(
            f"the shape of {label(variable)} keeps changing; give it one before the loop "
            "or branch, or use two variables"
        )
    if not others:
        return kinds[first]
    narrowest = kinds[first] if first.shape is None else _in_memory(variable, kinds[first])
    assert isinstance(narrowest, Same | Slot)
    return Either({first: narrowest, **{v: _in_memory(variable, kinds[v]) for v in others}})


def _in_memory(variable: Variable, kind: Kind) -> Slot:
    assert isinstance(kind, Same | Slot)
    return kind if isinstance(kind, Slot) else slot_for(variable, kind.value)


def _opened(variable: Variable, kind: Kind) -> Kind:
    if isinstance(kind, Same) and (isinstance(kind.value, tuple) or is_character(kind.value)):
        return _items(kind.value, Same)
    if isinstance(kind, Same) and isinstance(kind.value, Mixed):
        return _either(variable, {v: Same(x) for v, (_, x) in kind.value.choices.items()})
    return kind


def _by_variant(variable: Variable, kind: Same | Slot | Either) -> Mapping[Variant, Same | Slot]:
    if isinstance(kind, Either):
        return kind.kinds
    variant = variant_of(kind.value) if isinstance(kind, Same) else None
    return {variant or _in_memory(variable, kind).variant: kind}


def is_same(a: Any, b: Any) -> bool:
    if isinstance(a, scalars.Size) and isinstance(b, scalars.Size):
        return a.index == b.index
    is_plain = type(a) is type(b) and isinstance(a, int | float | complex | str)
    return a is b or (is_plain and exact_text(a) == exact_text(b))


# Guesses at what a loop carries


def first_guess(variable: Variable, value: Any) -> Kind:
    """For a variable that the loop assigns: its numbers change, and keep their types."""
    if isinstance(value, tuple):
        return _items(value, lambda item: first_guess(variable, item))
    is_number = is_scalar(value) and not isinstance(value, Mixed)
    return widened(slot_for(variable, value)) if is_number else Same(value)


def next_guess(variable: Variable, guess: Kind | None, start: Any, end: Kind) -> Kind:
    """`end` is what the body gave, when it began with `guess`."""
    if isinstance(guess, Items) and isinstance(end, Items) and _are_alike(guess, end):
        starts = start if isinstance(start, tuple) else [None] * len(end.kinds)
        parts = zip(guess.kinds, starts, end.kinds, strict=True)
        return Items(tuple(next_guess(variable, *part) for part in parts), end.make)
    found = join(variable, guess, end)
    if isinstance(guess, Slot) and isinstance(found, Either) and is_scalar(start):
        # It takes another type, so perhaps it never has this one but with its first value.
        others = {v: kind for v, kind in found.kinds.items() if v != guess.variant}
        found = _either(variable, {**others, guess.variant: Same(start)})
    return widened(found)


def widened(kind: Kind) -> Kind:
    match kind:
        case Slot(variant, Span() as span):
            return Slot(variant, span.widened())
        case Either(kinds):
            return Either({variant: widened(each) for variant, each in kinds.items()})  # type: ignore[misc]
        case Items(kinds, make):
            return Items(tuple(map(widened, kinds)), make)
        case Maybe(otherwise):
            return Maybe(widened(otherwise))
    return kind


def storage_of(kinds: Mapping[Variable, Kind]) -> dict[Variable, object]:
    """Equal for two sets of kinds that need the same memory, and say the same of its contents."""

    def needed(kind: Kind) -> object:
        if isinstance(kind, Items):
            return tuple(map(needed, kind.kinds))
        if isinstance(kind, Maybe):
            return [needed(kind.otherwise)]
        if isinstance(kind, Either):
            return {variant: needed(each) for variant, each in kind.kinds.items()}
        return kind if isinstance(kind, Slot) else None

    return {variable: need for variable, kind in kinds.items() if (need := needed(kind))}


def arrays_in(value: Any) -> list[TracedArray]:
    if isinstance(value, Mixed):
        value = [choice.value for choice in value.choices.values()]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [array for item in value for array in arrays_in(item)]
    return [value] if isinstance(value, TracedArray) and not value.is_scalar else []


# Memory

# A variable, and the way to one of its parts.
Path = tuple[object, ...]
_IS_REAL, _OVERFLOWED, _IS_NONE = "is_real", "overflowed", "is_none"


class Slots:
    """`sharers` counts the variables that show a piece of memory."""

    def __init__(self, kinds: Kinds, sharers: Callable[[Memory], int]) -> None:
        self.kinds, self._sharers = kinds, sharers
        self._is_final = False
        self._arrays: dict[Path, TracedArray] = {}
        for variable, kind in kinds.items():
            self._allocate((variable,), kind, label(variable))
        for slot in self._arrays.values():
            aliases.begin(slot)
        self._made_at = now()

    @property
    def count(self) -> int:
        return len(self._arrays)

    @property
    def has_arrays(self) -> bool:
        return any(array.ndim for array in self._arrays.values())

    def _allocate(self, path: Path, kind: Kind, name: str) -> None:
        def allocate(path: Path, dtype: DType, shape: Shape, name: str) -> None:
            node = context.graph().empty(dtypes.strong(dtype), shape)
            node.name = name
            self._arrays[path] = TracedArray.holding(node, False)

        if isinstance(kind, Items):
            for number, item in enumerate(kind.kinds):
                self._allocate((*path, number), item, name)
        elif isinstance(kind, Maybe):
            allocate((*path, _IS_NONE), BOOL, (), f"{name}_{_IS_NONE}")
            self._allocate(path, kind.otherwise, name)
        elif isinstance(kind, Either):
            for variant, each in kind.kinds.items():
                self._allocate((*path, variant), each, name)
                kind_name = "python" if variant.is_python else variant.dtype.name
                allocate((*path, variant, _IS_REAL), BOOL, (), f"{name}_is_{kind_name}")
        elif isinstance(kind, Slot):
            allocate(path, kind.variant.dtype, kind.variant.shape or (), name)
            if kind.span is not None and not (kind.span.fits(I64) or kind.span.fits(U64)):
                allocate((*path, _OVERFLOWED), BOOL, (), f"{name}_{_OVERFLOWED}")

    def _contents(self, path: Path, kind: Kind, value: Any) -> Iterator[tuple[TracedArray, Any]]:
        """What each slot of a variable has to hold."""
        if isinstance(kind, Items):
            for number, item in enumerate(kind.kinds):
                yield from self._contents((*path, number), item, _parts(value)[number])
        elif isinstance(kind, Maybe):
            is_none, present = split_none(value)
            yield self._arrays[*path, _IS_NONE], is_none
            if value is None:
                yield from self._blanks(path, kind.otherwise)
            else:
                yield from self._contents(path, kind.otherwise, present)
        elif isinstance(kind, Either):
            choices = choices_of(value)
            for variant, each in kind.kinds.items():
                is_real = variant in choices and choices[variant].flag
                yield self._arrays[*path, variant, _IS_REAL], is_real
                if isinstance(each, Slot) and (held := held_by(variant, value)) is not None:
                    yield from self._contents((*path, variant), each, held)
        elif isinstance(kind, Slot):
            is_int = kind.span is not None and not isinstance(value, TracedArray)
            yield self._arrays[path], low_bits(value) if is_int else value
            if (*path, _OVERFLOWED) in self._arrays:
                yield self._arrays[*path, _OVERFLOWED], overflow_of(value)

    def _blanks(self, path: Path, kind: Kind) -> Iterator[tuple[TracedArray, Any]]:
        """For the numbers of a variable that is None: what is said of them has to hold anyway."""
        if isinstance(kind, Items):
            for number, item in enumerate(kind.kinds):
                yield from self._blanks((*path, number), item)
        elif isinstance(kind, Maybe):
            yield from self._contents(path, kind, None)
        elif isinstance(kind, Either):
            for number, (variant, each) in enumerate(kind.kinds.items()):
                yield self._arrays[*path, variant, _IS_REAL], number == 0
                yield from self._blanks((*path, variant), each)
        elif isinstance(kind, Slot) and kind.variant.shape is None:
            span = kind.span
            yield from self._contents(path, kind, min(max(0, span.low), span.high) if span else 0)

    def put(self, variables: Mapping[Variable, Any]) -> None:
        """All at once, since one variable may hold another's slot."""
        pending = [
            (slot, value)
            for variable, kind in self.kinds.items()
            if variable in variables
            for slot, value in self._contents((variable,), kind, variables[variable])
            if value is not slot
        ]
        for slot, value in pending:
            self._check_unshared(value, slot)
        changing = {slot.storage for slot, _ in pending}
        copied = [
            (slot, value.copy() if any(a.storage in changing for a in arrays_in(value)) else value)
            for slot, value in pending
        ]
        aliases.assign(pending)
        for slot, value in copied:
            storage = slot.storage
            if frozen := storage.why_frozen:
                self._check_unwritten(storage)
            written_at, storage.why_frozen = storage.written_at, ""
            slot.write(filling(value, slot.extents, slot.element))
            storage.why_frozen, storage.written_at = frozen, written_at

    def _check_unwritten(self, storage: Storage) -> None:
        """What a loop's body has written before it shares an array, its next trip writes after."""
        for shown in aliases.shown_by(storage):
            if shown.why_frozen and shown.made_at < self._made_at < shown.written_at:
                raise UnsupportedError(storage.why_frozen)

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

    def get(self, now: Kinds | None = None, is_final: bool = True) -> Variables:
        """`now` may say more of what the slots hold at this point than their own kinds do.

        Unless this `is_final`, they will be written again, and so their numbers are copied.
        """
        self._is_final = is_final
        return {
            name: self._value((name,), kind, (now or {}).get(name, kind))
            for name, kind in self.kinds.items()
        }

    def _value(self, path: Path, kind: Kind, now: Kind) -> Any:
        if isinstance(now, Same) or isinstance(kind, Same):
            return (now if isinstance(now, Same) else kind)[0]
        if isinstance(kind, Maybe):
            if not isinstance(now, Maybe):
                return self._value(path, kind.otherwise, now)
            is_none = RunTimeNumber(self._number((*path, _IS_NONE)))
            return optional(is_none, self._value(path, kind.otherwise, now.otherwise))
        if isinstance(kind, Items):
            assert isinstance(now, Items)
            pairs = enumerate(zip(kind.kinds, now.kinds, strict=True))
            return kind.make(self._value((*path, n), *pair) for n, pair in pairs)
        assert not isinstance(now, Items | Maybe)
        if isinstance(kind, Either):
            possible = now.kinds if isinstance(now, Either) else {now.variant: now}
            return mixed(
                {
                    variant: Choice(
                        RunTimeNumber(self._number((*path, variant, _IS_REAL))),
                        self._value((*path, variant), kind.kinds[variant], each),
                    )
                    for variant, each in possible.items()
                }
            )
        if kind.variant.shape is not None:
            return self._arrays[path]
        number = self._number(path)
        if isinstance(now, Slot) and now.span is not None:
            return from_low_bits(number, now.span, lambda: self._number((*path, _OVERFLOWED)))
        return RunTimeNumber(number) if kind.variant.is_python else number

    def _number(self, path: Path) -> TracedArray:
        slot = self._arrays[path]
        return (
            TracedArray(slot.storage, slot.window, is_scalar=True) if self._is_final else slot[()]
        )
