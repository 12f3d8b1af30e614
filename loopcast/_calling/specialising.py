"""The traces of a function, and which of the sizes that they leave open get a trace of their own.

A filter's width or the length of a short row decides the schedule, so a program that takes it at
run time can be several times slower. Such a call is traced again with some *pins*: numbers that are
compiled in, wherever a size, a stride or an int has them.
"""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, TypeVar

from loopcast._calling.compiled import CompiledTrace, Plan
from loopcast._calling.history import NO_PINS, Pins
from loopcast.backends.arrays import is_array
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.index import Symbol

# Half of the traces with pins are kept for small sizes, which gain the most.
MOST_PINNED = 16
# A small size is pinned at first sight, for its first few values, if the graph builds quickly.
_FEW_VALUES, _FEW_NODES = 6, 256
# Any other number is pinned once so many calls have had it, within one stretch of calls.
RECURRING, _STRETCH = 32, 1024


class _Bound(Protocol):
    @property
    def plan(self) -> Plan: ...


B = TypeVar("B", bound=_Bound)
# It binds the call in hand to a trace, if that is right for it.
Bind = Callable[[CompiledTrace], B | None]
# It traces the call in hand, and binds it.
Make = Callable[[Pins], B]


class _Entry(NamedTuple):
    trace: CompiledTrace
    pins: Pins
    # Those of the pins that a glance at the arguments shows.
    shown: Pins


class Traces:
    """Those with the most pins are tried first, and then the newest. `most` are kept."""

    def __init__(self, lock: threading.RLock, most: int | None = None) -> None:
        self.entries: tuple[_Entry, ...] = ()
        self._lock, self._most = lock, most
        self._counts, self._calls = Counter[tuple[Symbol, int]](), 0
        self._early: dict[Symbol, set[int]] = defaultdict(set)
        self._refused, self._pinned = set[Pins](), 0

    def find(self, args: Iterable[Any], bind: Bind[B]) -> B | None:
        entries = self.entries
        numbers = _numbers_in(args) if entries and entries[0].pins else NO_PINS
        for trace, _, shown in entries:
            if shown <= numbers and (bound := bind(trace)) is not None:
                return bound
        return None

    def add(self, args: Iterable[Any], bind: Bind[B], make: Make[B]) -> B:
        """Trace a call that `find` had nothing for, unless another thread has by now."""
        with self._lock:
            return self.find(args, bind) or self._keep(make(NO_PINS), NO_PINS, args)

    def improve(self, bound: B, args: Iterable[Any], bind: Bind[B], make: Make[B]) -> B:
        """Count a call that has open numbers. If it is time, bind it to a trace with more pins."""
        if not (new := self._choose(plan := bound.plan)):
            return bound
        with self._lock:
            pins = new.union(*(entry.pins for entry in self.entries if entry.trace is plan.trace))
            if pins in self._refused:
                return bound
            # A first call's trace has everything compiled in, and another thread's may have.
            others = filter(None, (bind(entry.trace) for entry in self.entries))
            fitting = (x for x in others if pins.isdisjoint(x.plan.open_numbers.values()))
            if (better := next(fitting, None)) is None:
                self._pinned += 1
                try:
                    better = make(pins)
                except UnsupportedError:  # as when a loop is too long to unroll
                    self._refused.add(pins)
                    return bound
            return self._keep(better, pins, args)

    def is_watching(self, plan: Plan) -> bool:
        """Whether a small size may yet be pinned, so that no shortcut should hide such calls."""
        return bool(plan.small_sizes) and self._pinned < MOST_PINNED

    def _keep(self, bound: B, pins: Pins, args: Iterable[Any]) -> B:
        entry = _Entry(bound.plan.trace, pins, pins and pins & _numbers_in(args))
        entries = entry, *(other for other in self.entries if other.trace is not entry.trace)
        self.entries = tuple(sorted(entries, key=lambda each: -len(each.pins)))[: self._most]
        return bound

    def _choose(self, plan: Plan) -> Pins:
        self._calls += 1
        if self._calls % _STRETCH == 0:
            self._counts.clear()
        chosen = []
        for symbol, number in plan.open_numbers.items():
            self._counts[symbol, number] = count = self._counts[symbol, number] + 1
            is_small = symbol in plan.small_sizes
            is_early = is_small and plan.trace.record.node_count <= _FEW_NODES
            if is_early and len(self._early[symbol]) < _FEW_VALUES:
                self._early[symbol].add(number)
            is_due = count >= RECURRING or (is_early and number in self._early[symbol])
            if is_due and self._pinned < (MOST_PINNED if is_small else MOST_PINNED // 2):
                chosen.append(number)
        return frozenset(chosen)


def _numbers_in(args: Iterable[Any]) -> Pins:
    numbers: list[int] = []
    for argument in args:
        if type(argument) is int:
            numbers.append(argument)
        elif is_array(argument):
            numbers += argument.shape
    return frozenset(numbers)
