"""Finds or makes the trace for a call whose arguments are its leaves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from loopcast._building.locks import new_lock
from loopcast._calling.compiled import BoundCall, CompiledTrace
from loopcast._calling.shortcuts import MISS, Shortcuts

# These calls cost little in Python, so a shortcut takes that many times longer to pay.
_PATIENCE = 16


class Dispatcher(ABC):
    """A front end with no Python structure to check says only how to convert and to trace."""

    def __init__(self) -> None:
        self._traces: tuple[CompiledTrace, ...] = ()
        self._shortcuts, self._lock = Shortcuts(_PATIENCE), new_lock()

    @abstractmethod
    def convert(self, leaves: Sequence[Any]) -> Sequence[Any]:
        """Refuse leaves that fit no trace so far, or give them in a form that one can take."""

    @abstractmethod
    def specialise(self, leaves: Sequence[Any]) -> CompiledTrace:
        """Make a trace for converted leaves."""

    def call(self, leaves: tuple[Any, ...]) -> Any:
        for shortcut in self._shortcuts.newest_first:
            if (result := shortcut(leaves, {})) is not MISS:
                return result
        return self.bind(leaves).run()

    def bind(self, leaves: Sequence[Any]) -> BoundCall:
        if (bound := self._find(leaves)) is not None:
            self._shortcuts.count(bound)
            return bound
        leaves = self.convert(leaves)
        with self._lock:
            if (bound := self._find(leaves)) is None:
                self._traces = self.specialise(leaves), *self._traces
                bound = self._find(leaves)
        assert bound is not None
        return bound

    def _find(self, leaves: Sequence[Any]) -> BoundCall | None:
        for trace in self._traces:
            if (bound := trace.bind(leaves)) is not None:
                return bound
        return None
