"""Dicts and sets on the heap.

A block has rows in the order of their insertion, and then twice as many slots. A slot is 0, or
one more than the place of a row. A search goes through the slots from that of its hash.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._calling.heap import Field
from loopcast._python.heap import algorithms
from loopcast._python.heap.callbacks import call_back
from loopcast._python.heap.census import CONTAINERS, DICTS, Growing, needs_to_grow
from loopcast._python.heap.families import STAND_INS, Entries, family_at
from loopcast._python.heap.lists import Container, as_int, as_source, run
from loopcast._python.heap.machine import Machine
from loopcast._python.heap.rows import KeyLayout, join_items, kind_of_item
from loopcast._python.iterables import Indexed, while_left
from loopcast._python.kinds import Slot
from loopcast._symbolic import context
from loopcast._symbolic.python_errors import fail_if
from loopcast._symbolic.refusals import Refused
from loopcast._symbolic.run_time import converted, python_int
from loopcast.codegen.dtypes import BOOL, I64, U64
from loopcast.codegen.errors import (
    InvalidValueError,
    LoopcastError,
    MissingKeyError,
    OperatorError,
    UnsupportedError,
)
from loopcast.codegen.ir.expr import Expr, iterate, select

# An odd number near 2**64 over the golden ratio.
_MULTIPLIER = 0x9E3779B97F4A7C15
_FEWEST_SLOTS = 8
_ABSENT: Any = object()


def _hash(m: Machine, words: Sequence[Expr]) -> Expr:
    mixed = m.number(0).cast(U64)
    for word in words:
        mixed = (mixed ^ word.cast(U64)) * _MULTIPLIER
        mixed ^= mixed >> 32
    return (mixed & I64.highest).cast(I64)


def _find(m: Machine, rows: Entries, handle: Expr, probe: Sequence[Expr]) -> Expr:
    """The place of a key's row in the block, or -1."""
    words, wanted = m.pools.words, [_hash(m, probe), *probe]
    start, slots = m.field(handle, Field.START), m.field(handle, Field.SLOTS)
    table = start + (slots >> 1) * rows.width

    def look(_: Expr, slot: Expr) -> list[Expr]:
        row = m.load(words, table + slot) - 1

        def compare() -> list[Expr]:
            differences = [m.load(words, start + row + n) ^ word for n, word in enumerate(wanted)]
            return [
                select(sum((x.ne(0).cast(I64) for x in differences), m.number(0)).eq(0), row, -2)
            ]

        return [*m.branch(row < 0, lambda: [-1], compare), (slot + 1) & (slots - 1)]

    first = select(slots.eq(0), m.number(-1), -2), wanted[0] & (slots - 1)
    return iterate(lambda row, _: row.eq(-2), look, *first)[0]


def _link(m: Machine, table: Expr, slots: Expr, hashed: Expr, row: Expr) -> None:
    words, mask = m.pools.words, slots - 1
    is_taken = lambda slot: m.load(words, table + slot).ne(0)  # noqa: E731
    [slot] = iterate(is_taken, lambda slot: [(slot + 1) & mask], hashed & mask)
    m.store(words, table + slot, row + 1)


def _rebuild(m: Machine, rows: Entries, handle: Expr) -> None:
    """Move the rows that are left to a new block, with room for half as many again at least."""
    words, width, length = m.pools.words, rows.width, m.field(handle, Field.LENGTH)
    [slots] = iterate(lambda n: n < 3 * length + 3, lambda n: [2 * n], m.number(_FEWEST_SLOTS))
    size = (slots >> 1) * width + slots
    old, start = m.field(handle, Field.START), m.extend_top(words, size)
    table = start + size - slots
    m.repeat(slots, lambda slot: m.store(words, table + slot, 0))

    def move(number: Expr, row: Expr) -> list[Expr]:
        hashed = m.load(words, old + number * width)

        def keep() -> list[Expr]:
            m.copy(words, start + row, old + number * width, m.number(width))
            _link(m, table, slots, hashed, row)
            return [row + width]

        return m.branch(hashed >= 0, keep, lambda: [row])

    m.repeat(m.field(handle, Field.ROWS), move, 0)
    m.set_fields(handle, start=start, capacity=size, slots=slots, rows=length)


def _add_row(m: Machine, rows: Entries, handle: Expr, key: Sequence[Expr]) -> Expr:
    is_full = 2 * m.field(handle, Field.ROWS) >= m.field(handle, Field.SLOTS)
    m.branch(is_full, lambda: _rebuild(m, rows, handle))
    start, _, length, count, slots = (m.field(handle, Field(n)) for n in range(5))
    row, hashed = count * rows.width, _hash(m, key[: rows.probe.width])
    for number, word in enumerate((hashed, *key)):
        m.store(m.pools.words, start + row + number, word)
    _link(m, start + (slots >> 1) * rows.width, slots, hashed, row)
    m.set_fields(handle, length=length + 1, rows=count + 1)
    return row


def _stop_if(failed: Any, cause: str, error: type[LoopcastError]) -> None:
    if failed is True:
        raise error(cause)
    if failed is not False:
        fail_if(converted(failed, BOOL), cause, error, guards_memory=True)


class Table(Container):
    def _find(self, key: Any) -> Any:
        """The place of a key's row, or -1."""
        if (kind := self._family.facts.keys) is None:
            return -1
        if KeyLayout(join_items(kind, kind_of_item(key))).shape != KeyLayout(kind).shape:
            self._family.widen(keys=kind_of_item(key))
        rows = self._family.rows
        probe, _ = rows.probe.encode(key)
        return self._run(lambda m, at, *w: [_find(m, rows, at, w)], *probe, is_pure=True)[0]

    def _contains(self, key: Any) -> Any:
        return self._find(key) >= 0

    def _row_of(self, key: Any) -> Any:
        row = self._find(key)
        _stop_if(row < 0, f"the {self.stands_for.__name__} has no such key", MissingKeyError)
        return row

    def _insert(self, key: Any) -> Any:
        """The place of a key's row, which is added if there is none."""
        rows = self._family.rows
        probe, has_nan = rows.probe.encode(key)
        cause = "a NaN cannot be a key in a compiled function; test for it with np.isnan"
        _stop_if(has_nan, cause, InvalidValueError)

        def insert(m: Machine, handle: Expr, *words: Expr) -> list[Expr]:
            row = _find(m, rows, handle, words[: len(probe)])
            return m.branch(row < 0, lambda: [_add_row(m, rows, handle, words)], lambda: [row])

        return self._run(insert, *probe, *([] if rows.has_plain_keys else rows.keys.encode(key)))[0]

    def _delete(self, row: Any) -> None:
        def delete(m: Machine, handle: Expr, place: Expr) -> None:
            m.store(m.pools.words, m.field(handle, Field.START) + place, -1)
            m.set_fields(handle, length=m.field(handle, Field.LENGTH) - 1)

        self._family.widen(has_deletions=True)
        self._pools.litter += 1
        self._run(delete, row)

    def _key(self, row: Any) -> Any:
        rows = self._family.rows
        return rows.keys.decode(self._words(as_int(row) + rows.key_at, rows.keys.width))

    def _each_row(self, item: Callable[[Any], Any]) -> Indexed:
        """In the order of their insertion. The loop may not add or delete any."""
        rows = self._family.rows
        if rows is not None and self._family.facts.has_deletions:

            def tidy(m: Machine, handle: Expr) -> None:
                has_gaps = m.field(handle, Field.ROWS).ne(m.field(handle, Field.LENGTH))
                m.branch(has_gaps, lambda: _rebuild(m, rows, handle))

            self._run(tidy)
        count = self._length

        def is_left(number: Any) -> Any:
            now = python_int(self._pools.field(self._handle, Field.ROWS)) if rows else 0
            cause = f"the {self.stands_for.__name__} has changed during iteration"
            _stop_if((now != count) | (self._length != count), cause, OperatorError)
            return number < count

        each = while_left(lambda n: item(n * rows.width), is_left)
        context.interpreter().control.made(each)
        return each

    def _unordered(self) -> Indexed:
        return self._each_row(self._key)

    def clear(self) -> None:
        self._pools.litter += 1
        self._run(lambda m, handle: m.set_fields(handle, length=0, rows=0, slots=0))

    def copy(self) -> Any:
        made = self._new()
        made.update(self)
        return made


class Dict(Table):
    def _value(self, row: Any) -> Any:
        rows = self._family.rows
        return rows.values.decode(self._words(as_int(row) + rows.value_at, rows.values.width))

    def _unless_absent(self, key: Any, found: Callable[[Any], Any], absent: Any) -> Any:
        row = self._find(key)
        return context.interpreter().control.choose(row >= 0, lambda: found(row), absent)

    def get(self, key: Any, default: Any = None) -> Any:
        return self._unless_absent(key, self._value, lambda: default)

    def __getitem__(self, key: Any) -> Any:
        if self.stands_for is collections.Counter:
            return self.get(key, 0)
        if self._family.facts.factory is None:
            return self._value(self._row_of(key))
        return self._unless_absent(key, self._value, lambda: self._store(key, self._default()))

    def _default(self) -> Any:
        if (factory := self._family.facts.factory) in CONTAINERS:
            return family_at(self._family, factory).new()
        return run(factory)

    def _store(self, key: Any, value: Any) -> Any:
        self._family.widen(kind_of_item(key), kind_of_item(value))
        rows = self._family.rows
        words = rows.values.encode(value)
        self._put(as_int(self._insert(key)) + rows.value_at, words)
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        self._store(key, value)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        return self._unless_absent(key, self._value, lambda: self._store(key, default))

    def _take(self, row: Any) -> Any:
        value = self._value(row)
        self._delete(row)
        return value

    def pop(self, key: Any, default: Any = _ABSENT) -> Any:
        if default is _ABSENT:
            return self._take(self._row_of(key))
        return self._unless_absent(key, self._take, lambda: default)

    def __delitem__(self, key: Any) -> None:
        self.pop(key, *[None] * (self.stands_for is collections.Counter))

    def update(self, other: Any = ()) -> None:
        is_dict = (other.stands_for if isinstance(other, Growing) else type(other)) in DICTS
        if self.stands_for is not collections.Counter:
            run(algorithms.store_pairs, self, as_source(other.items() if is_dict else other))
        elif is_dict:
            run(algorithms.add_pairs, self, other.items())
        else:
            run(algorithms.count_items, self, as_source(other))

    def __ior__(self, other: Any) -> Any:
        self._refuse() if self.stands_for is collections.Counter else self.update(other)
        return self

    def __or__(self, other: Any) -> Any:
        return self.copy().__ior__(other)

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, Dict) or collections.Counter in (
            self.stands_for,
            other.stands_for,
        ):
            needs_to_grow(other)
            self._refuse()
        return run(algorithms.have_equal_entries, self, other)

    def _iterate(self) -> Indexed:
        return self._unordered()

    def keys(self) -> View:
        return View(self, self._key)

    def values(self) -> View:
        return View(self, self._value)

    def items(self) -> View:
        return View(self, lambda row: (self._key(row), self._value(row)))


class View(Growing):
    """The keys, the values or the items of a dict, for as long as the block that has made it."""

    def __init__(self, whole: Dict, item: Callable[[Any], Any]) -> None:
        Refused.__init__(self, "this view of a dict can only be looped over; make a list of it")
        self._whole, self._item = whole, item

    stands_for: type = type({}.keys())

    @property
    def _length(self) -> Any:
        return self._whole._length

    def _iterate(self) -> Indexed:
        return self._whole._each_row(self._item)

    def _contains(self, value: Any) -> Any:
        is_key = self._item == self._whole._key
        return self._whole._contains(value) if is_key else run(algorithms.contains, self, value)


def _order_in_set(keys: list[Any]) -> Any:
    """The numbers of some keys, in the order of a set to which they have been added in turn."""
    places = {key: number for number, key in enumerate(keys)}
    return np.array([places[key] for key in set(keys)], np.int64)


def has_only_ints(table: Table) -> bool:
    """Whether its keys have one type of integer, and so the same sum in any order."""
    keys = table._family.facts.keys
    return keys is None or (isinstance(keys, Slot) and not keys.variant.dtype.is_inexact)


def in_any_order(iterable: Any) -> Any:
    return iterable._unordered() if isinstance(iterable, Set) else as_source(iterable)


class Set(Table):
    def add(self, key: Any) -> None:
        self._family.widen(kind_of_item(key))
        self._insert(key)

    def remove(self, key: Any) -> None:
        self._delete(self._row_of(key))

    def discard(self, key: Any) -> None:
        row = self._find(key)
        context.interpreter().control.choose(row >= 0, lambda: self._delete(row), lambda: None)

    def update(self, *others: Any) -> None:
        for other in others:
            kind = other.stands_for if isinstance(other, Growing) else type(other)
            # Python sizes the table for all of these at once.
            self._family.widen(is_reordered=kind in (set, frozenset, *DICTS))
            run(algorithms.add_all, self, in_any_order(other))

    def _iterate(self) -> Indexed:
        """In Python's order, which for keys other than ints only Python can tell."""
        facts = self._family.facts
        if facts.has_deletions or facts.is_reordered:
            raise UnsupportedError(
                "the order of a set is not known once items are removed, or come from another "
                "set or a display; loop over sorted() of it"
            )
        if facts.keys is None:
            return self._unordered()
        keys = family_at(self._family, list).new()
        keys.extend(self._unordered())
        if self._family.rows.probe.shape is I64 and isinstance(facts.keys, Slot):
            order = run(algorithms.order_in_set, keys)
        else:
            order = call_back(_order_in_set, [keys], {}, (I64, (as_int(self._length),)))
        return self._each_row(lambda row: keys._at(order[row // self._family.rows.width]))

    def _filtered(self, other: Any, is_kept: bool) -> Any:
        made, others = self._new(), other if isinstance(other, Set) else self._new().union(other)
        self._family.widen(is_reordered=True)
        run(algorithms.add_if_among, made, self._unordered(), others, is_kept)
        return made

    def union(self, *others: Any) -> Any:
        (made := self.copy()).update(*others)
        return made

    def intersection(self, other: Any) -> Any:
        return self._filtered(other, True)

    def difference(self, other: Any) -> Any:
        return self._filtered(other, False)

    def issubset(self, other: Any) -> Any:
        return self.difference(other)._length == 0

    def isdisjoint(self, other: Any) -> Any:
        return self.intersection(other)._length == 0

    def symmetric_difference(self, other: Any) -> Any:
        return self.difference(other).union(self._new().union(other).difference(self))

    def issuperset(self, other: Any) -> Any:
        return self._new().union(other).issubset(self)

    def __ior__(self, other: Any) -> Any:  # type: ignore[misc]
        self.update(other)
        return self

    def __isub__(self, other: Any) -> Any:  # type: ignore[misc]
        run(algorithms.discard_all, self, in_any_order(other.copy()))
        return self

    def __ixor__(self, other: Any) -> Any:  # type: ignore[misc]
        both = self.intersection(other)
        return self.__ior__(other).__isub__(both)

    def __iand__(self, other: Any) -> Any:  # type: ignore[misc]
        return self.__isub__(self.difference(other))

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, Set | set):
            self._refuse()
        return self.issubset(other) & (self._length == self._new().union(other)._length)

    __or__, __and__, __sub__, __le__ = union, intersection, difference, issubset
    __ror__, __rand__, __ge__ = union, intersection, issuperset
    __xor__ = __rxor__ = symmetric_difference


STAND_INS.update({**dict.fromkeys(DICTS, Dict), set: Set})
