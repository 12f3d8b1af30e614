"""Counts what a program asks of memory, as Triton's interpreter runs it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np

from loopcast.codegen.operators import Array


class Traffic:
    """In bytes. Reading and writing count apart, and an atomic addition is both."""

    def __init__(self) -> None:
        self.launches = 0
        # Every load and store. Lanes of one that share an address count once.
        self.requested = 0
        # For each launch and direction: each access's elements, as their size and addresses.
        self._touched: dict[tuple[int, bool, int], list[Array]] = {}

    def access(self, addresses: Array, size: int, is_store: bool) -> None:
        distinct = _distinct(addresses)
        self.requested += size * len(distinct)
        self._touched.setdefault((self.launches, is_store, size), []).append(distinct)

    @property
    def distinct(self) -> int:
        """What is left if a cache serves all that one launch touches twice."""
        touched = self._touched.items()
        return sum(size * len(_distinct(np.concatenate(parts))) for (*_, size), parts in touched)


@contextlib.contextmanager
def counting() -> Iterator[Traffic]:
    """Counts all that the interpreter runs within it."""
    from loopcast.backends.triton import mends

    traffic, run_grid = Traffic(), mends.run_grid

    def run_and_count(program: Callable[[], None], count: int, check: mends.Watcher) -> None:
        def watch(addresses: Array, size: int, is_store: bool) -> None:
            check(addresses, size, is_store)
            traffic.access(addresses, size, is_store)

        traffic.launches += 1
        run_grid(program, count, watch)

    with mock.patch.object(mends, "run_grid", run_and_count):
        yield traffic


def _distinct(addresses: Array) -> Array:
    """Addresses come nearly in order, so a stable sort is far quicker than `np.unique`."""
    ordered = np.sort(addresses, kind="stable")
    firsts: Array = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    return firsts
