"""How an item of a container lies in words of 64 bits, in the program and for Python to read.

Each number takes a word, and a complex one two. If an item has choices or may be None, its first
word has the flags that say which it is.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from loopcast._calling.heap import Heap
from loopcast._python.heap import census
from loopcast._python.heap.arrays import HeapForm
from loopcast._python.kinds import (
    Either,
    Items,
    Kind,
    Maybe,
    Same,
    Slot,
    choices_by_kind,
    form_of,
    items_of,
    join,
    parts_by_kind,
    parts_of,
)
from loopcast._python.stand_ins import type_of
from loopcast._symbolic import context, mixed
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.mixed import Choice, Mixed, Variant, negation, variant_of
from loopcast._symbolic.operands import as_array
from loopcast._symbolic.python_errors import OUTGROWN, fail_if
from loopcast._symbolic.run_time import (
    RunTimeNumber,
    converted,
    from_low_bits,
    low_bits,
    overflow_of,
    span_of,
)
from loopcast._symbolic.spans import Span
from loopcast._symbolic.text import character_of, is_character
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, I64, U64, WEAK_INT, DType
from loopcast.codegen.errors import IntegerOverflowError, UnsupportedError
from loopcast.codegen.operators import Array

ITEM = "an item of this container"
_NATURAL = Span(0, int(I64.highest))
_MOST_FLAGS = 63
Path = tuple[object, ...]


def kind_of_item(value: Any) -> Kind:
    """It says nothing that is particular to one trace."""
    if value is None:
        return Same(None)
    if isinstance(value, Mixed):
        kinds = (kind_of_item(choice.value) for choice in value.choices.values())
        return functools.reduce(join_items, kinds)
    if isinstance(value, census.Growing):
        return items_of(value._family)
    if is_character(value):
        return Items((Slot(Variant(WEAK_INT, True), _NATURAL),), character_of)
    if isinstance(value, tuple):
        return Items(tuple(map(kind_of_item, value)), getattr(type(value), "_make", type(value)))
    if (variant := variant_of(value)) is None:
        census.needs_to_grow(value)
        raise UnsupportedError(
            f"a container that the program changes cannot hold a {type_of(value).__name__}; "
            "use numbers, characters, arrays, None, and tuples or containers of those"
        )
    if variant.shape is not None:
        return items_of(HeapForm.of(as_array(value), lambda n: n.constant is not None))
    if variant.dtype is not WEAK_INT:
        return Slot(variant)
    span = span_of(value)
    is_masked = (span.low, span.high) == (0, U64.highest) or (
        span.is_unsigned and type(value) is int
    )
    return Slot(variant, Span.of(U64) if is_masked else _NATURAL if span.low >= 0 else Span.of(I64))


def join_items(a: Kind | None, b: Kind) -> Kind:
    return join(ITEM, a, b)


def _is_unsigned(kind: Slot) -> bool:
    return kind.span is not None and kind.span.is_unsigned


def _shared_with(kind: Either, variant: Variant) -> Variant:
    """The choice whose words hold this one's numbers too, bit for bit."""
    dtype = dtypes.strong(variant.dtype)
    own = kind.kinds[variant]
    alike = (v for v in kind.kinds if v.dtype is dtype and v.shape is None and v.absorbs(variant))
    return variant if isinstance(own, Slot) and _is_unsigned(own) else next(alike, variant)


def to_words(number: Any) -> list[Any]:
    """Of a NumPy scalar, or the stand-in for one."""
    if number.dtype.kind == "c":
        return [*to_words(number.real), *to_words(number.imag)]
    bits = number if number.dtype.kind in "biu" else number.view(f"i{number.itemsize}")
    return [bits.astype(np.int64)]


def from_words(words: Sequence[Any], dtype: DType) -> Any:
    """The words are scalars or arrays, real or traced."""
    dtype = dtypes.strong(dtype)
    if not dtype.is_complex:
        bits = words[0].astype(f"i{dtype.size}" if dtype.is_float else dtype.numpy, copy=False)
        return bits.view(dtype.numpy) if dtype.is_float else bits
    real, imag = (from_words([word], dtype.part) for word in words)
    if isinstance(real, TracedArray):
        return TracedArray.holding(context.graph().apply("complex", real.read(), imag.read()))
    return np.stack([real, imag], -1).view(dtype.numpy)[..., 0]


class Layout:
    """The columns of a kind of item."""

    def __init__(self, kind: Kind) -> None:
        self.kind, self.bits, self.columns = kind, dict[Path, int](), dict[Path, range]()
        self.handles: list[int] = []
        # Equal for layouts for which the same code is compiled.
        self.key: list[object] = []
        self.width = int(_has_flags(kind))
        self._add((), kind)
        if len(self.bits) > _MOST_FLAGS:
            raise UnsupportedError(f"{ITEM} has too many types; convert its numbers to one")

    def _add(self, path: Path, kind: Kind) -> None:
        if isinstance(kind, Items):
            form = form_of(kind)
            self.key.append((path, form.key if form else kind.make))
            self.handles += [self.width] if form else []
            for number, item in enumerate(kind.kinds):
                self._add((*path, number), item)
        elif isinstance(kind, Maybe):
            self.bits[*path, None] = len(self.bits)
            self.key.append((path, None))
            self._add(path, kind.otherwise)
        elif isinstance(kind, Either):
            for variant, each in reversed(kind.kinds.items()):
                self.bits[*path, variant] = len(self.bits)
                if (home := _shared_with(kind, variant)) == variant:
                    self._add((*path, variant), each)
                else:
                    self.columns[*path, variant] = self.columns[*path, home]
                    self.key.append((path, variant))
        elif isinstance(kind, Slot):
            self.columns[path] = range(self.width, self.width + 1 + kind.variant.dtype.is_complex)
            self.width = self.columns[path].stop
            self.key.append((path, kind.variant, _is_unsigned(kind)))

    # In the program

    def encode(self, value: Any) -> list[Any]:
        words: list[Any] = [0] * self.width
        for place, word in self._words((), self.kind, value, True):
            if isinstance(place, int):
                words[place] = word
            elif word is not False:
                words[0] = words[0] | (word << self.bits[place])
        return words

    def _words(self, path: Path, kind: Kind, value: Any, is_real: Any) -> Iterator[tuple[Any, Any]]:
        """Each column with its word, and each flag's path with its truth."""
        if isinstance(kind, Items):
            named = context.interpreter().control.count_names
            parts = parts_by_kind(kind, value, lambda memory: 1 + named(memory))
            for number, item in enumerate(kind.kinds):
                yield from self._words((*path, number), item, parts[number], is_real)
        elif isinstance(kind, Maybe):
            is_none, present = mixed.split_none(value)
            yield (*path, None), is_none
            if value is not None:
                yield from self._words(path, kind.otherwise, present, is_real & negation(is_none))
        elif isinstance(kind, Either):
            choices = choices_by_kind(kind, value)
            for variant, each in kind.kinds.items():
                flag, held = choices.get(variant, (False, None))
                yield (*path, variant), flag
                if flag is not False and isinstance(each, Slot):
                    _check_fits(each, held, is_real & flag)
                held = mixed.held_by(variant, value) if isinstance(each, Slot) else held
                if held is not None and _shared_with(kind, variant) == variant:
                    yield from self._words((*path, variant), each, held, False)
        elif isinstance(kind, Slot):
            _check_fits(kind, value, is_real)
            if kind.span is not None and not isinstance(value, TracedArray):
                yield self.columns[path].start, low_bits(value)
            else:
                words = to_words(converted(value, dtypes.strong(kind.variant.dtype)))
                yield from zip(self.columns[path], words, strict=True)

    def decode(self, words: Sequence[Any]) -> Any:
        """The words are scalars of int64."""
        return self._value((), self.kind, words)

    def flag(self, path: Path, first_word: Any) -> Any:
        return first_word & (1 << self.bits[path]) != 0

    def _value(self, path: Path, kind: Kind, words: Sequence[Any]) -> Any:
        if isinstance(kind, Same):
            return None
        if isinstance(kind, Items):
            return kind.make([self._value((*path, n), x, words) for n, x in enumerate(kind.kinds)])
        if isinstance(kind, Maybe):
            is_none = RunTimeNumber(self.flag((*path, None), words[0]))
            return mixed.optional(is_none, self._value(path, kind.otherwise, words))
        if isinstance(kind, Either):
            choices = {}
            for variant, each in kind.kinds.items():
                value = self._value((*path, variant), each, words)
                flag = RunTimeNumber(self.flag((*path, variant), words[0]))
                choices[variant_of(value) or variant] = Choice(flag, value)
            return Mixed(choices)
        number = from_words([words[n] for n in self.columns[path]], kind.variant.dtype)
        if kind.span is not None:
            return from_low_bits(number, Span.of(U64 if _is_unsigned(kind) else I64))
        return RunTimeNumber(number) if kind.variant.is_python else number

    # In Python

    def decoder(self) -> Callable[[Heap, Array], list[Any]]:
        """What makes the real items of some rows."""
        return self._decoder((), self.kind)

    def _decoder(self, path: Path, kind: Kind) -> Callable[[Heap, Array], list[Any]]:
        if isinstance(kind, Same):
            return lambda heap, rows: [None] * len(rows)
        if isinstance(kind, Slot):
            dtype, columns = U64 if _is_unsigned(kind) else kind.variant.dtype, self.columns[path]
            listed: Any = np.ndarray.tolist if kind.variant.is_python else list
            return lambda heap, rows: listed(from_words([rows[:, n] for n in columns], dtype))
        if isinstance(kind, Items):
            parts = [self._decoder((*path, n), item) for n, item in enumerate(kind.kinds)]
            form: Any = form_of(kind)
            make = form.decoder() if form else functools.partial(_make, kind.make)

            def decode(heap: Heap, rows: Array) -> list[Any]:
                items = zip(*(part(heap, rows) for part in parts), strict=True)
                found = list(items) if parts else [()] * len(rows)
                return found if kind.make is tuple else [make(heap, item) for item in found]

            return decode
        if isinstance(kind, Maybe):
            bit, present = 1 << self.bits[*path, None], self._decoder(path, kind.otherwise)
            return functools.partial(_merge, [(bit, 0, present)])
        bits = {variant: 1 << self.bits[*path, variant] for variant in kind.kinds}
        arms = [(bits[v], bits[v], self._decoder((*path, v), x)) for v, x in kind.kinds.items()]
        return functools.partial(_merge, arms)


def _make(make: Callable[[Any], Any], heap: Heap, parts: Sequence[Any]) -> Any:
    return make(parts)


def _merge(arms: Sequence[tuple[int, int, Any]], heap: Heap, rows: Array) -> list[Any]:
    """Each arm decodes the rows whose flags have some bits under a mask. Other rows are None."""
    items: list[Any] = [None] * len(rows)
    for mask, bits, decode in arms:
        chosen = np.flatnonzero(rows[:, 0] & mask == bits)
        for place, item in zip(chosen.tolist(), decode(heap, rows[chosen]), strict=True):
            items[place] = item
    return items


def _has_flags(kind: Kind) -> bool:
    return (
        any(map(_has_flags, kind.kinds))
        if isinstance(kind, Items)
        else isinstance(kind, Maybe | Either)
    )


def _check_fits(kind: Slot, number: Any, is_real: Any) -> None:
    if is_real is False or kind.span is None or isinstance(number, TracedArray):
        return
    fits = span_of(number).fits(U64 if _is_unsigned(kind) else I64)
    if not fits and (failed := operator.and_(overflow_of(number), is_real)) is not False:
        fail_if(converted(failed, BOOL), OUTGROWN, IntegerOverflowError)


# Keys


class KeyLayout:
    """The words by which a table finds a kind of key. Equal keys have the same, whatever type."""

    def __init__(self, kind: Kind) -> None:
        self.shape = _key_shape(kind)
        self.width = _count_words(self.shape)

    def encode(self, key: Any) -> tuple[list[Any], Any]:
        """Also gives whether it has a NaN, which is equal to no key."""
        found = list(_key_words(self.shape, key))
        has_nan = functools.reduce(operator.or_, (is_nan for _, is_nan in found), False)
        return [word for words, _ in found for word in words], has_nan


# For a number, the one dtype that holds all, or None if it takes a word for its class as well.
KeyShape = Any
_SIGNED, _UNSIGNED, _FRACTION, _NONE = range(4)


def _key_shape(kind: Kind) -> KeyShape:
    inner = kind.otherwise if isinstance(kind, Maybe) else kind
    choices = list(inner.kinds.values()) if isinstance(inner, Either) else [inner]
    if isinstance(kind, Items) and not form_of(kind):
        return tuple(map(_key_shape, kind.kinds))
    if any(isinstance(each, Items) for each in choices):
        raise UnsupportedError("a key can be a number, a character or a tuple of those")
    slots = [each for each in choices if isinstance(each, Slot)]
    if any(slot.variant.dtype.is_complex for slot in slots):
        raise UnsupportedError("a key cannot be complex; use a tuple of its parts")
    if not isinstance(kind, Slot | Either) or any(slot.variant.dtype.is_float for slot in slots):
        return None
    are_unsigned = {slot.variant.dtype is U64 or _is_unsigned(slot) for slot in slots}
    return None if len(are_unsigned) > 1 else U64 if are_unsigned.pop() else I64


def _count_words(shape: KeyShape) -> int:
    return sum(map(_count_words, shape)) if isinstance(shape, tuple) else 1 + (shape is None)


def _key_words(shape: KeyShape, key: Any) -> Iterator[tuple[list[Any], Any]]:
    if isinstance(shape, tuple):
        for inner, part in zip(shape, parts_of(key), strict=True):
            yield from _key_words(inner, part)
        return
    is_none, present = mixed.split_none(key)
    found: list[Any] = [_NONE, 0, False]
    for number, (flag, value) in enumerate(mixed.choices_of(present).values()):
        own = _classify(value, operator.and_(flag, negation(is_none)))
        found = _either(flag, own, found) if number else own
    if is_none is not False and present is not None:
        found = _either(is_none, [_NONE, 0, False], found)
    yield found[shape is not None : 2], found[2]


def _either(flag: Any, chosen: list[Any], others: list[Any]) -> list[Any]:
    return [np.where(converted(flag, BOOL), *pair)[()] for pair in zip(chosen, others, strict=True)]


def _classify(number: Any, is_real: Any) -> list[Any]:
    """Its class, its word, and whether it is NaN."""
    variant = variant_of(number)
    assert variant is not None
    if variant.dtype is WEAK_INT:
        kind = kind_of_item(number)
        assert isinstance(kind, Slot)
        _check_fits(kind, number, is_real)
        word = low_bits(number)
        return [(word < 0).astype(np.int64) if _is_unsigned(kind) else _SIGNED, word, False]
    if not variant.dtype.is_float:
        word = converted(number, I64)
        return [(word < 0).astype(np.int64) if variant.dtype is U64 else _SIGNED, word, False]
    x: Any = converted(number, dtypes.F64)
    is_whole, is_large = (np.floor(x) == x) & (x >= -(2.0**63)) & (x < 2.0**64), x >= 2.0**63
    whole = np.where(is_large, x.astype(np.uint64).astype(np.int64), x.astype(np.int64))
    kind_of_number = np.where(is_whole, is_large.astype(np.int64), _FRACTION)[()]
    return [kind_of_number, np.where(is_whole, whole, x.view(np.int64))[()], x != x]
