"""Finds or makes the trace for a call whose arguments are its leaves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from loopcast._building.locks import new_lock
from loopcast._calling.compiled import BoundCall, CompiledTrace
from loopcast._calling.history import Pins
from loopcast._calling.shortcuts import MISS, Shortcuts
from loopcast._calling.specialising import Traces

# These calls cost little in Python, so a shortcut takes that many times longer to pay.
_PATIENCE = 16


class Dispatcher(ABC):
    """A front end with no Python structure to check says only how to convert and to trace."""

    def __init__(self) -> None:
        self._traces, self._shortcuts = Traces(new_lock()), Shortcuts(_PATIENCE)

    @abstractmethod
    def convert(self, leaves: Sequence[Any]) -> Sequence[Any]:
        """Refuse leaves that fit no trace so far, or give them in a form that one can take."""

    @abstractmethod
    def specialise(self, leaves: Sequence[Any], pins: Pins) -> CompiledTrace:
        """Make a trace for converted leaves."""

    def call(self, leaves: tuple[Any, ...]) -> Any:
        for shortcut in self._shortcuts.newest_first:
            if (result := shortcut(leaves, {})) is not MISS:
                return result
        return self.bind(leaves).run()

    def bind(self, leaves: Sequence[Any]) -> BoundCall:
        def bind(trace: CompiledTrace) -> BoundCall | None:
            return trace.bind(leaves)

        def make(pins: Pins) -> BoundCall:
            bound = bind(self.specialise(leaves, pins))
            assert bound is not None
            return bound

        traces = self._traces
        if (bound := (found := traces.find(leaves, bind))) is None:
            bound = traces.add(leaves := self.convert(leaves), bind, make)
        if bound.plan.open_numbers:
            bound = traces.improve(bound, leaves, bind, make)
        if bound is found and not traces.is_watching(bound.plan):
            self._shortcuts.count(bound)
        return bound
