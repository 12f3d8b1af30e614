"""Lists, dicts and sets from outside the function, which the program looks into or changes.

Each call packs one into arrays, from which the program fills a container on its heap when it first
needs that. If the program may change it, the real one is refilled when the program stops.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from loopcast._calling.heap import Heap
from loopcast._numpy.external import UndoneError
from loopcast._python.heap import algorithms
from loopcast._python.heap.census import DICTS, site_outside
from loopcast._python.heap.families import WHAT, Family, family_at
from loopcast._python.heap.lists import run
from loopcast._python.heap.pools import Pools, current_pools
from loopcast._python.proxies import Proxy, Record, record_of
from loopcast._symbolic import context
from loopcast._symbolic.limits import elements
from loopcast._symbolic.text import character_of
from loopcast.codegen.errors import UnsupportedError

# A name, and what follows from it. A trace takes any other whose names and dtypes are the same.
Packed = tuple[Any, ...]
_PYTHONS = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
_FACTORIES = (None, bool, int, float)


def _sort_of(item: Any) -> tuple[Any, ...]:
    kind = type(item)
    if kind is np.ndarray:
        return kind.__name__, item.dtype.str, item.ndim
    return kind.__name__, len(item) if kind in (tuple, str) else 0


def _pack(items: Sequence[Any]) -> Packed:
    first, kind = items[0], type(items[0])
    if len({*map(type, items)}) > 1 or kind in (tuple, str, np.ndarray):
        sorts = [*map(_sort_of, items)]
        if len(distinct := sorted({*sorts})) > 1:
            tags = np.array([*map(distinct.index, sorts)])
            groups = [np.flatnonzero(tags == tag).tolist() for tag in range(len(distinct))]
            places = np.empty_like(tags)
            for group in groups:
                places[group] = np.arange(len(group))
            return "several", tags, places, *(_pack([items[n] for n in group]) for group in groups)
    if kind is tuple:
        return "tuple", *map(_pack, zip(*items, strict=True))
    if kind is str and len(first) == 1:
        return "character", np.array([*map(ord, items)], np.int32)
    if kind is np.ndarray and first.dtype.kind in "biufc" and first.ndim:
        ends, shapes = np.cumsum([0, *(x.size for x in items)]), np.array([x.shape for x in items])
        flat = np.concatenate([*map(np.ravel, items)])
        flat.flags.writeable = False  # a write to a result would not reach the item
        return "array", flat, ends, *shapes.T
    if kind in _PYTHONS:
        with contextlib.suppress(OverflowError):
            return "python", np.array(items, _PYTHONS[kind])
    if issubclass(kind, np.number | np.bool_):
        return "numpy", np.array(items, kind)
    return ("none",) if first is None else ("other", kind.__name__)


def _pack_all(container: Any) -> Packed:
    """Its length, and unless that is 0 its items."""
    items = list(container.items() if isinstance(container, dict) else container)
    return (np.empty(len(items), bool), _pack(items)) if items else ()


def _unpack(packed: Packed, place: Any) -> Any:
    match packed:
        case "python", numbers:
            return numbers[place].item()
        case "numpy", numbers:
            return numbers[place]
        case "character", codes:
            return character_of([codes[place].item()])
        case "tuple", *parts:
            return tuple(_unpack(part, place) for part in parts)
        case "array", whole, ends, *lengths:
            flat = whole[ends[place] : ends[place + 1]]
            return flat.reshape([each[place] for each in lengths]) if lengths[1:] else flat
        case "several", tags, places, first, *others:
            own = functools.partial(_unpack, first, places[place])
            rest = functools.partial(_unpack, ("several", tags - 1, places, *others), place)
            control = context.interpreter().control
            return control.choose(tags[place].item() == 0, own, rest) if others else own()
        case "other", name:
            raise UnsupportedError(
                f"the program cannot look into a container from outside that holds a {name} such "
                "as these; use numbers of up to 64 bits, characters, arrays or plain tuples of them"
            )
    return None


def stand_in(value: Any) -> Any:
    """The container on the heap, for a proxy whose container has been found to need one."""
    census = context.current().census
    if not isinstance(value, Proxy) or site_outside(record_of(value).value) not in census.families:
        return value
    pools, record = current_pools(WHAT), record_of(value)
    if record not in pools.borrowed:
        pools.borrowed[record] = _Loan(pools, record)
        pools.loans.append(pools.borrowed[record].lasting)
    return pools.borrowed[record].container()


class _Loan:
    def __init__(self, pools: Pools, record: Record) -> None:
        self._pools, self._record, self._state = pools, record, context.current().state
        self._family: Family = family_at(site_outside(record.value), record.kind)
        # It has the handle, or 0 until the container has been filled.
        self._word, self._at_hand = pools.new_words(1), None
        self._state.compares_identity = True
        self._decode: Any = None
        self._find: Any = record.source
        # The leaves that the program writes, if it has copies of arrays that might show them.
        self._written: list[int] = []
        pools.at_end.append(self._finish)

    def _read(self, function: Any, *operands: Any) -> Any:
        return self._state.read(self._record.name, function, self._find, *operands)

    def container(self) -> Any:
        if self._at_hand is not None:
            return self._at_hand
        pools, control = self._pools, context.interpreter().control

        def handle() -> list[Any]:
            return pools.run(lambda m: [m.word(self._word)], is_pure=True)

        trace = context.current()
        position, trace.position = trace.position, trace.locate()
        control.choose(handle()[0] == 0, self._fill, lambda: None)
        trace.position = position
        made = self._family(handle())
        self._at_hand = made if context.scope().parent is None else None
        return made

    def _fill(self) -> None:
        family, record, pools = self._family, self._record, self._pools
        factory, limit = (self._read(_option, name) for name in ("default_factory", "maxlen"))
        if limit != "None" or factory not in map(repr, _FACTORIES):
            raise UnsupportedError(f"the program cannot look into {record.name}; copy it first")
        was_changed, litter = family.is_changed, pools.litter
        family.widen(factory=getattr(record.value, "default_factory", None))
        family.widen(is_reordered=record.kind is set)
        made = family.new()
        if packed := self._read(_pack_all):
            run(algorithms.count_up, packed[0], lambda n: _add(made, _unpack(packed[1], n)))

        def keep(m: Any, handle: Any) -> None:
            m.set_word(self._word, handle)
            m.set_fields(handle, birth=-1)  # before any loop, so that none collects it

        made._run(keep)
        family.is_changed, pools.litter = was_changed, litter

    def _finish(self) -> None:
        rows = self._family.rows
        self._written = list(self._state.inputs.written()) if rows and rows.handles else []
        if any(member.is_changed for member in self._family.facts.members):
            if rows and rows.handles:
                raise UnsupportedError(
                    f"{self._record.name} is from outside, so the program cannot both change it "
                    "and keep arrays or containers in it; make a new one, and return that"
                )
            self._decode = self._family.decoder()

    @contextlib.contextmanager
    def lasting(self, heap: Heap) -> Iterator[None]:
        for leaf in self._written:
            real, written = self._find(heap.outcome), heap.outcome.given[leaf]
            items = elements([*(real.values() if isinstance(real, dict) else real)])
            if any(type(x) is np.ndarray and np.may_share_memory(x, written) for x in items):
                raise UnsupportedError(
                    f"an array in {self._record.name} shares memory with one that the function "
                    "writes to; index that one instead"
                )
        try:
            yield
        except UndoneError:
            heap.state[self._word] = 0
            raise
        finally:
            if handle := int(heap.state[self._word]):
                real = self._find(heap.outcome)
                if self._decode is not None:
                    _refill(real, self._decode(heap, [handle]))
                heap.decoded[handle] = real


def _add(container: Any, item: Any) -> None:
    if container.stands_for in DICTS:
        container[item[0]] = item[1]
    elif container.stands_for is set:
        container.add(item)
    else:
        container.append(item)


def _option(container: Any, name: str) -> str:
    return repr(getattr(container, name, None))


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    if isinstance(container, dict):
        dict.update(container, contents)
    else:
        (container.update if isinstance(container, set) else container.extend)(contents)
