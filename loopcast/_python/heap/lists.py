"""Lists and deques on the heap. What takes a loop over their items is in `algorithms`."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._calling.heap import Field
from loopcast._numpy.indexing import read_step
from loopcast._python.heap import algorithms
from loopcast._python.heap.census import Growing
from loopcast._python.heap.families import STAND_INS, WHAT
from loopcast._python.heap.machine import Machine
from loopcast._python.heap.pools import Pools, current_pools
from loopcast._python.heap.rows import kind_of_item
from loopcast._python.iterables import Indexed, indexed, while_left
from loopcast._python.loops import Steps
from loopcast._symbolic import context, scalars
from loopcast._symbolic.operands import as_array
from loopcast._symbolic.python_errors import fail_if
from loopcast._symbolic.run_time import converted, python_int
from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import (
    InvalidTypeError,
    InvalidValueError,
    OutOfRangeError,
    UnsupportedError,
)
from loopcast.codegen.index import ONE, ZERO, Index, maximum, minimum
from loopcast.codegen.ir.expr import Expr

# A longer list of Python's numbers goes to the heap as an array, and not item by item.
_MOST_UNROLLED = 16


def run(algorithm: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return context.interpreter().invoke(algorithm, [*args], kwargs)


def written(algorithm: Callable[..., Any]) -> Any:
    """A method that one of `algorithms` is the source of."""
    return lambda self, *args, **kwargs: run(algorithm, self, *args, **kwargs)


def as_int(number: Any, role: str = "an index") -> Index:
    return scalars.as_index(context.interpreter().as_ints(number, may_be_other=True), role)


def as_source(iterable: Any) -> Any:
    """What a loop can take the items of in its place, whatever is appended meanwhile."""
    made = context.interpreter().control.made
    if isinstance(iterable, List):
        return made(Indexed(Steps(ZERO, as_int(iterable._length)), iterable._at, iterable._refuse))
    if type(iterable) is list and len(iterable) > _MOST_UNROLLED:
        kinds = set(map(type, iterable))
        if len(kinds) == 1 and kinds <= {bool, int, float} and np.array(iterable).dtype != object:
            whole = indexed(as_array(iterable))
            assert whole is not None
            return made(Indexed(whole.steps, lambda n: whole.item(n).item(), lambda: iterable))
    return iterable


class Container(Growing):
    @property
    def _pools(self) -> Pools:
        return current_pools(WHAT)

    @property
    def _length(self) -> Any:
        is_empty = self._family.rows is None
        return 0 if is_empty else python_int(self._pools.field(self._handle, Field.LENGTH))

    def _run(self, routine: Callable[..., Any], *operands: Any, is_pure: bool = False) -> list[Any]:
        self._family.is_changed |= not is_pure
        return self._pools.run(routine, python_int(self._handle), *operands, is_pure=is_pure)

    def _words(self, first: Index, count: int) -> list[Any]:
        """Some words of its block."""
        pools = self._pools
        start = pools.field(self._handle, Field.START) + first
        return [pools.view(pools.words, start + n, (), ())[()] for n in range(count)]

    def _put(self, first: Index, words: Sequence[Any]) -> None:
        def put(m: Machine, handle: Expr, offset: Expr, *given: Expr) -> None:
            start = m.field(handle, Field.START) + offset
            for number, word in enumerate(given):
                m.store(m.pools.words, start + number, word)

        self._run(put, python_int(first), *words)

    def _new(self) -> Any:
        return self._family.new()

    def _snapshot(self) -> Any:
        if self._family.rows is not None and self._family.rows.handles:
            self._refuse()
        return self.copy()

    def __copy__(self) -> Any:
        return self.copy()

    def __ne__(self, other: object) -> Any:
        return (self == other) ^ True


class List(Container):
    def _at(self, number: Any) -> Any:
        """An item that is known to be there."""
        layout = self._family.rows
        return layout.decode(self._words(as_int(number) * layout.width, layout.width))

    def _place(self, key: Any) -> Index:
        if self._family.rows is None:
            raise OutOfRangeError("the list is empty, so no index is in range")
        return context.scope().position(as_int(key), as_int(self._length), 0)

    def _unpack(self, count: int) -> list[Any]:
        cause = f"the list cannot be unpacked into {count} values"
        fail_if(
            converted(self._length != count, BOOL), cause, InvalidValueError, guards_memory=True
        )
        return [self[number] for number in range(count)]

    def _range(self, key: slice) -> tuple[Any, Any, Any]:
        step = ONE if key.step is None else as_int(key.step)
        step, is_back, _ = read_step(step, "slice step cannot be zero")
        length, lowest = as_int(self._length), -is_back

        def clip(bound: Any, default: Index) -> Any:
            if bound is None:
                return python_int(default)
            place = context.guards().from_end(as_int(bound), length)
            return python_int(minimum(maximum(place, lowest), length + lowest))

        first, last = is_back * (length - 1), length - is_back * (length + 1)
        return clip(key.start, first), clip(key.stop, last), python_int(step)

    def _iterate(self) -> Indexed:
        return while_left(self._at, lambda number: number < self._length)

    def _reversed(self) -> Indexed:
        last = self._length - 1
        return while_left(
            lambda n: self._at(last - n), lambda n: (last - n < self._length) & (n <= last)
        )

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return run(algorithms.take, self, *self._range(key))
        return self._at(python_int(self._place(key)))

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, slice):
            run(algorithms.replace, self, *self._stretch(key), as_source(value))
            return
        place = self._place(key)
        self._family.widen(items=kind_of_item(value))
        layout = self._family.rows
        self._put(place * layout.width, layout.encode(value))

    def _stretch(self, key: slice) -> tuple[Any, Any]:
        start, stop, step = self._range(key)
        if type(step) is not int or step != 1:
            raise UnsupportedError("a slice of this list cannot be changed with a step; use a loop")
        return start, stop

    def __delitem__(self, key: Any) -> None:
        self.__setitem__(key, ()) if isinstance(key, slice) else self.pop(key)

    def append(self, value: Any) -> None:
        self._family.widen(items=kind_of_item(value))
        layout = self._family.rows

        def append(m: Machine, handle: Expr, *words: Expr) -> None:
            length = m.field(handle, Field.LENGTH)
            m.reserve(handle, length * layout.width, (length + 1) * layout.width)
            start = m.field(handle, Field.START) + length * layout.width
            for number, word in enumerate(words):
                m.store(m.pools.words, start + number, word)
            m.set_fields(handle, length=length + 1)

        self._run(append, *layout.encode(value))

    def _truncate(self, length: Any) -> None:
        self._run(lambda m, handle, kept: m.set_fields(handle, length=kept), length)

    def _move_start(self, m: Machine, handle: Expr, items: int) -> None:
        words = items * self._family.rows.width
        start, capacity, length, _, room = (m.field(handle, Field(n)) for n in range(5))
        m.set_fields(handle, start=start + words, capacity=capacity - words)
        m.set_fields(handle, length=length - items, slots=room + words)

    def pop(self, index: Any = -1) -> Any:
        place = python_int(self._place(index))
        item = self._at(place)
        if type(index) is int and index == 0:
            self._pools.litter += 1
            self._run(lambda m, handle: self._move_start(m, handle, 1))
        elif type(index) is int and index == -1:
            self._truncate(place)
        else:
            run(algorithms.close_gap, self, place)
        return item

    def clear(self) -> None:
        self._truncate(0)

    def copy(self) -> Any:
        return self._new().__iadd__(self)

    def extend(self, items: Any) -> None:
        run(algorithms.extend, self, as_source(items))

    def __iadd__(self, items: Any) -> Any:
        self.extend(items)
        return self

    def _check_alike(self, other: Any) -> None:
        if getattr(type(other), "stands_for", None) is None and type(other) is not self.stands_for:
            raise InvalidTypeError(f"only a {self.stands_for.__name__} can be added to one")

    def __add__(self, other: Any) -> Any:
        self._check_alike(other)
        return self.copy().__iadd__(other)

    def __radd__(self, other: Any) -> Any:
        self._check_alike(other)
        return self._new().__iadd__(other).__iadd__(self)

    def __mul__(self, count: Any) -> Any:
        return run(algorithms.repeat, self._new(), self, python_int(as_int(count, "a count")))

    def __imul__(self, count: Any) -> Any:
        self[:] = self * count
        return self

    def __eq__(self, other: object) -> Any:
        kind = other.stands_for if isinstance(other, Growing) else type(other)
        return run(algorithms.are_equal, self, other) if kind is self.stands_for else False

    __rmul__ = __mul__
    _contains = written(algorithms.contains)
    insert, remove = written(algorithms.insert), written(algorithms.remove)
    index, count = written(algorithms.index), written(algorithms.count)
    reverse, sort = written(algorithms.reverse), written(algorithms.sort)


class Deque(List):
    popleft = functools.partialmethod(List.pop, 0)
    maxlen = None

    def appendleft(self, value: Any) -> None:
        self._family.widen(items=kind_of_item(value))
        layout = self._family.rows

        def prepend(m: Machine, handle: Expr, *words: Expr) -> None:
            length, pool = m.field(handle, Field.LENGTH), m.pools.words

            def make_room() -> None:
                kept = length * layout.width
                room = kept + 2 * layout.width
                start = m.extend_top(pool, 2 * room + kept) + room
                m.copy(pool, start, m.field(handle, Field.START), kept)
                m.set_fields(handle, start=start, capacity=kept + room, slots=room)

            m.branch(m.field(handle, Field.SLOTS) < layout.width, make_room)
            self._move_start(m, handle, -1)
            for number, word in enumerate(words):
                m.store(pool, m.field(handle, Field.START) + number, word)

        self._pools.litter += 1
        self._run(prepend, *layout.encode(value))


STAND_INS.update({list: List, collections.deque: Deque})
