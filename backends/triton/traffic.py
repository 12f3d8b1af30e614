"""Counts what a program asks of memory, as the interpreter runs it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

import numpy as np

from loopcast.codegen.errors import OutOfRangeError
from loopcast.codegen.operators import Array

Span = tuple[int, int]


class Watcher:
    """Sees each launch and access, and refuses an access that leaves the kernel's arrays."""

    def launch(self, spans: Sequence[Span]) -> None:
        self._spans = spans

    def access(self, addresses: Array, size: int, is_store: bool) -> None:
        """`addresses` are those of the lanes that the mask lets through."""
        low, high = addresses.min(), addresses.max() + size
        if not any(start <= low and high <= stop for start, stop in self._spans):
            raise OutOfRangeError("a kernel reached outside its arrays")


class Traffic(Watcher):
    """In bytes. Reading and writing count apart, and an atomic addition is both."""

    def __init__(self) -> None:
        self.launches = 0
        # Every load and store. Lanes of one that share an address count once.
        self.requested = 0
        # For each launch and direction: each access's elements, as their size and addresses.
        self._touched: dict[tuple[int, bool, int], list[Array]] = {}

    def launch(self, spans: Sequence[Span]) -> None:
        super().launch(spans)
        self.launches += 1

    def access(self, addresses: Array, size: int, is_store: bool) -> None:
        super().access(addresses, size, is_store)
        distinct = _distinct(addresses)
        self.requested += size * len(distinct)
        self._touched.setdefault((self.launches, is_store, size), []).append(distinct)

    @property
    def distinct(self) -> int:
        """What is left if a cache serves all that one launch touches twice."""
        touched = self._touched.items()
        return sum(size * len(_distinct(np.concatenate(parts))) for (*_, size), parts in touched)


_counter: ContextVar[Traffic | None] = ContextVar("counter", default=None)


@contextlib.contextmanager
def counting() -> Iterator[Traffic]:
    """Counts all that the interpreter runs within it."""
    token = _counter.set(traffic := Traffic())
    try:
        yield traffic
    finally:
        _counter.reset(token)


def current_watcher() -> Watcher:
    return _counter.get() or Watcher()


def _distinct(addresses: Array) -> Array:
    """Addresses come nearly in order, so a stable sort is far quicker than `np.unique`."""
    ordered = np.sort(addresses, kind="stable")
    firsts: Array = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    return firsts
