"""The variables of a function, and the kinds of value that each has on the paths of the program."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from loopcast._python.forms import Form, ViewForm, view_numbers
from loopcast._python.heap import census
from loopcast._python.heap.arrays import HeapForm
from loopcast._python.heap.pools import has_heap
from loopcast._symbolic import context, scalars
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.mixed import (
    Choice,
    Mixed,
    Variant,
    choices_of,
    is_optional,
    mixed,
    split_none,
    variant_of,
)
from loopcast._symbolic.operands import as_array
from loopcast._symbolic.refusals import Refused
from loopcast._symbolic.run_time import span_of
from loopcast._symbolic.scope import Memory, now
from loopcast._symbolic.spans import Span
from loopcast._symbolic.text import Text, character_of, code_of, is_character
from loopcast.codegen.dtypes import I64, WEAK_INT, exact_text
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph.layout import Shape
from loopcast.codegen.index import ZERO, Index, Symbol

# A loop may give an array a new shape at each trip.
_MOST_ARRAY_VARIANTS = 4
# Beyond so many shapes of one rank and dtype, its lengths become numbers of the program.
_MOST_SHAPES = 2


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


JUMP_FLAGS = (Hidden.SKIPS, Hidden.STOPS, Hidden.RETURNS)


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

    kinds: dict[Variant, Same | Slot | Items]


class Items(NamedTuple):
    kinds: tuple[Kind, ...]
    # `tuple`, a named one's `_make`, `character_of` or a `Form`.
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
        census.needs_to_grow(value)
        if isinstance(value, Refused) and not isinstance(value, Text):
            value._refuse()
        kind = value.stands_for if isinstance(value, Text) else type(value)
        raise UnsupportedError(
            f"{label(variable)} would be a {kind.__name__} on only some paths; across a "
            "loop or a branch that runs in the program, only numbers, characters, arrays, None "
            "and containers of them can change"
        )
    return Slot(variant, span_of(value, asks_sign=True) if variant.dtype is WEAK_INT else None)


def _items(value: Any, kind: Callable[[Any], Kind]) -> Items:
    make = character_of if is_character(value) else getattr(type(value), "_make", type(value))
    return Items(tuple(map(kind, parts_of(value))), make)


def parts_of(value: Any) -> Any:
    return [code_of(value)] if is_character(value) else value


def parts_by_kind(kind: Items, value: Any, sharers: Callable[[Memory], int]) -> Any:
    if (form := form_of(kind)) is None:
        return parts_of(value)
    if isinstance(value, Mixed):
        return context.interpreter().control.dispatch(lambda x: (*form.parts(x, sharers),), value)
    return form.parts(value, sharers)


def items_of(form: Form) -> Items:
    return Items((_WORD,) * form.count, form)


_WORD = Slot(Variant(WEAK_INT, is_python=True), Span.of(I64))


def form_of(kind: Kind) -> Form | None:
    return kind.make if isinstance(kind, Items) and isinstance(kind.make, Form) else None


def has_form(kind: Kind) -> bool:
    choices = kind.kinds.values() if isinstance(kind, Either) else [kind]
    return any(map(form_of, choices))


class Border:
    """Where a loop, a branch or a call begins. It tells what is from outside."""

    def __init__(self, before: Variables) -> None:
        self._before, self._entry, self._time = before, Symbol("entry"), now()
        self._identities = {id(value) for value in before.values()}
        for value in before.values():
            if isinstance(value, Mixed):
                self._identities.update(id(choice.value) for choice in value.choices.values())

    def has_had(self, value: Any) -> bool:
        return id(value) in self._identities

    def knows(self, number: Index) -> bool:
        given = context.guards().example
        return all(symbol.key < self._entry.key or symbol in given for symbol in number.symbols)

    def kind_of_array(self, variable: Variable, array: TracedArray) -> Kind:
        is_outer = array.storage.made_at < self._time
        if is_outer and (view := _view_form(array, self.knows)) is not None:
            return items_of(view)
        if not array.storage.home and all(map(self.knows, array.extents)):
            return slot_for(variable, array)
        if not has_heap():
            raise UnsupportedError(
                f"the shape of {label(variable)} is worked out inside a loop or branch, and it is "
                "used outside, which this back end cannot do; keep its bounds as numbers, and "
                "slice where it is used"
            )
        return items_of(HeapForm.of(array, self.knows))


def _view_form(array: TracedArray, is_fixed: Callable[[Index], bool]) -> ViewForm | None:
    scope, numbers = context.scope(), view_numbers(array)
    # A place that has failed its check is no place in an empty array.
    is_in_doubt = scope.has_values and scope.allowed(array.window.coordinates, False)  # type: ignore[attr-defined]
    if numbers is None or array.storage.home or is_in_doubt:
        return None
    fixed = tuple(n if is_fixed(n) else None for n in numbers)
    return ViewForm(array.storage, array.ndim, fixed, array.is_writeable)


def kind_of(variable: Variable, value: Any, border: Border) -> Kind:
    is_known = isinstance(value, scalars.Scalar) and value.is_known
    if is_known or isinstance(value, _CONSTANTS) or border.has_had(value):
        return Same(value)
    if is_optional(value):
        return Maybe(kind_of(variable, split_none(value)[1], border))
    if isinstance(value, Mixed):
        kinds = (kind_of(variable, choice.value, border) for choice in value.choices.values())
        return functools.reduce(functools.partial(join, variable), kinds)
    if isinstance(value, census.Growing):
        return items_of(value._family)
    # A list is taken apart only where an expression has just made it.
    is_new_list = isinstance(value, list) and variable is Hidden.CHOICE
    if isinstance(value, tuple) or is_new_list or is_character(value):
        return _items(value, lambda item: kind_of(variable, item, border))
    if isinstance(value, TracedArray) and not value.is_scalar:
        return border.kind_of_array(variable, value)
    return slot_for(variable, value)


_CONSTANTS = (int, float, complex, np.generic, str, type(None))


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
    if _is_whole(a) or _is_whole(b):
        return _join_items(variable, a, b)
    kinds: dict[Variant, Kind] = {}
    for variant, kind in (*_by_variant(variable, a).items(), *_by_variant(variable, b).items()):
        other = kinds.get(variant, kind)
        is_kept = other is kind or (
            isinstance(kind, Same) and isinstance(other, Same) and is_same(kind[0], other[0])
        )
        if not is_kept and variant.shape is not None:
            kind = _join_arrays(variable, other, kind)
        elif not is_kept:
            first, second = _in_memory(variable, kind), _in_memory(variable, other)
            kind = Slot(variant, first.span and second.span and first.span.hull(second.span))
        kinds[variant] = kind
    return _either(variable, kinds)


def _is_whole(kind: Kind) -> bool:
    """Whether it is a tuple, a character or a container, which can be no choice among others."""
    return isinstance(kind, Items) and not isinstance(kind.make, ViewForm | HeapForm)


def _join_items(variable: Variable, a: Kind, b: Kind) -> Kind:
    first, second = form_of(a), form_of(b)
    if first and second and _is_whole(a) and _is_whole(b):
        return items_of(first.joined(second))
    if isinstance(a, Items) and isinstance(b, Items) and _are_alike(a, b):
        pairs = zip(a.kinds, b.kinds, strict=True)
        return Items(tuple(join(variable, *pair) for pair in pairs), b.make)
    for kind in (a, b):
        census.needs_to_grow(kind.value if isinstance(kind, Same) else None)
    makers = [each.make for each in (a, b) if isinstance(each, Items)]
    if first or second or len(makers) == 1:
        raise UnsupportedError(f"{label(variable)} has another type on some paths; give it one")
    what = "a string" if character_of in makers else "a list" if list in makers else "a tuple"
    raise UnsupportedError(f"{label(variable)} is {what} of different lengths on different paths")


def _are_alike(a: Items, b: Items) -> bool:
    is_plain = not (form_of(a) or form_of(b)) and len(a.kinds) == len(b.kinds)
    return is_plain and (a.make is character_of) == (b.make is character_of)


# Arrays


def _array_form(kind: Kind) -> ViewForm | HeapForm:
    """What an array would be held as, if its shape were to change."""
    if isinstance(kind, Slot):
        return HeapForm(kind.variant.dtype, kind.variant.shape or ())
    if isinstance(kind, Same):
        array = as_array(kind.value)
        return _view_form(array, lambda _: True) or HeapForm.of(array, lambda _: True)
    form = form_of(kind)
    assert isinstance(form, ViewForm | HeapForm)
    return form


def _on_heap(form: ViewForm | HeapForm) -> HeapForm:
    return form if isinstance(form, HeapForm) else HeapForm(form.storage.dtype, form.lengths)


def _show_same(*kinds: Kind) -> bool:
    first, *others = map(_array_form, kinds)
    return isinstance(first, ViewForm) and all(map(first.shows_same, others))


def _is_on_heap(kind: Kind) -> bool:
    home = (
        isinstance(kind, Same) and isinstance(kind.value, TracedArray) and kind.value.storage.home
    )
    return bool(home) or isinstance(form_of(kind), HeapForm)


def _join_arrays(variable: Variable, a: Kind, b: Kind) -> Kind:
    """Of one rank and dtype. They stay where they are if they can, and are otherwise copied."""
    first, second = _array_form(a), _array_form(b)
    if _show_same(a, b):
        return items_of(first.joined(second))
    form = _on_heap(first).joined(_on_heap(second))
    assert isinstance(form, HeapForm)
    if None not in form.lengths and not (_is_on_heap(a) or _is_on_heap(b)):
        return Slot(Variant(form.dtype, shape=cast(Shape, form.lengths)))
    if not has_heap():
        raise _changing_shape(variable)
    return items_of(form)


def _changing_shape(variable: Variable) -> UnsupportedError:
    return UnsupportedError(
        f"the shape of {label(variable)} keeps changing; give it one before the loop "
        "or branch, or use two variables"
    )


def _variant_of_form(form: Form) -> Variant:
    assert isinstance(form, ViewForm | HeapForm)
    dtype, lengths = _on_heap(form).dtype, form.lengths
    if None in lengths:
        return Variant(dtype, shape=(ZERO,) * len(lengths), text=f"an array of {dtype.numpy}")
    return Variant(dtype, shape=cast(Shape, lengths))


def _with_fewer_shapes(variable: Variable, kinds: Mapping[Variant, Kind]) -> dict[Variant, Kind]:
    groups: dict[object, list[Variant]] = {}
    for variant in kinds:
        key = variant if variant.shape is None else (variant.dtype, len(variant.shape))
        groups.setdefault(key, []).append(variant)
    found = dict(kinds)
    for group in (group for group in groups.values() if len(group) > 1):
        members = [kinds[variant] for variant in group]
        varies = any(variant.text for variant in group) or any(map(_is_on_heap, members))
        is_in_loop = bool(context.interpreter().control.around.loops)
        is_filled = is_in_loop and any(ZERO in (variant.shape or ()) for variant in group)
        are_many = (len(group) > _MOST_SHAPES or is_filled) and has_heap()
        if varies or are_many or (is_in_loop and _show_same(*members)):
            joined = functools.reduce(functools.partial(_join_arrays, variable), members)
            found = {v: kind for v, kind in found.items() if v not in group}
            found |= _by_variant(variable, joined)
    return found


def with_arrays_on_heap(kind: Kind) -> Kind:
    """For memory that a deeper call fills again, and so can hold no array itself."""
    return _map_slots(kind, lambda s: s if s.variant.shape is None else items_of(_array_form(s)))


def choices_by_kind(kind: Either, value: Any) -> dict[Variant, Choice]:
    """The choices of a value, each under the variant that it has in a kind."""
    groups: dict[Variant, dict[Variant, Choice]] = {}
    for own, choice in choices_of(value).items():
        variant = own
        if own.shape is not None and own not in kind.kinds:
            variant = _variant_of_form(HeapForm(own.dtype, (None,) * len(own.shape)))
        groups.setdefault(variant, {})[own] = choice
    return {
        variant: Choice(functools.reduce(operator.or_, (x.flag for x in own.values())), mixed(own))
        for variant, own in groups.items()
    }


def _unless_none(kind: Kind) -> Kind | None:
    """The kind on the paths where the variable is not None, if there are any."""
    if isinstance(kind, Same) and is_optional(kind.value):
        return Same(split_none(kind.value)[1])
    if isinstance(kind, Same) and kind.value is None:
        return None
    return kind.otherwise if isinstance(kind, Maybe) else kind


def _either(variable: Variable, kinds: Mapping[Variant, Kind]) -> Kind:
    kinds = _with_fewer_shapes(variable, kinds)
    first, *others = sorted(kinds, key=lambda variant: variant.rank)
    if sum(variant.shape is not None for variant in kinds) > _MOST_ARRAY_VARIANTS:
        raise _changing_shape(variable)
    if not others:
        return kinds[first]

    def held(variant: Variant) -> Same | Slot | Items:
        kind = kinds[variant]
        if isinstance(kind, Items) and (variant.text or _is_on_heap(kind)):
            return kind
        if isinstance(kind, Same) and variant is first and variant.shape is None:
            return kind
        return Slot(variant) if isinstance(kind, Items) else _in_memory(variable, kind)

    return Either({variant: held(variant) for variant in (first, *others)})


def _in_memory(variable: Variable, kind: Kind) -> Slot:
    assert isinstance(kind, Same | Slot)
    return kind if isinstance(kind, Slot) else slot_for(variable, kind.value)


def _opened(variable: Variable, kind: Kind) -> Kind:
    if isinstance(kind, Same) and (isinstance(kind.value, tuple) or is_character(kind.value)):
        return _items(kind.value, Same)
    if isinstance(kind, Same) and isinstance(kind.value, census.Growing):
        return items_of(kind.value._family)
    if isinstance(kind, Same) and isinstance(kind.value, Mixed):
        return _either(variable, {v: Same(x) for v, (_, x) in kind.value.choices.items()})
    return kind


def _by_variant(variable: Variable, kind: Kind) -> Mapping[Variant, Kind]:
    if isinstance(kind, Either):
        return kind.kinds
    if (form := form_of(kind)) is not None:
        return {_variant_of_form(form): kind}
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
    def widen(slot: Slot) -> Kind:
        variant, span = slot
        return Slot(variant, span.widened()) if isinstance(span, Span) else slot

    return _map_slots(kind, widen)


def _map_slots(kind: Kind, change: Callable[[Slot], Kind]) -> Kind:
    match kind:
        case Slot():
            return change(kind)
        case Either(kinds):
            return Either({v: _map_slots(each, change) for v, each in kinds.items()})  # type: ignore[misc]
        case Items(kinds, make):
            return Items(tuple(_map_slots(each, change) for each in kinds), make)
        case Maybe(otherwise):
            return Maybe(_map_slots(otherwise, change))
    return kind


def storage_of(kinds: Mapping[Variable, Kind]) -> dict[Variable, object]:
    """Equal for two sets of kinds that need the same memory, and say the same of its contents."""

    def needed(kind: Kind) -> object:
        if isinstance(kind, Items):
            form = form_of(kind)
            return (form.key,) if form else tuple(map(needed, kind.kinds))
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
