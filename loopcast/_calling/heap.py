"""The memory that one call's program grows, and the Python that it calls back.

docs/internals/heap.md explains the layout, which `loopcast/_python/heap/` compiles for.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import enum
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopcast._calling.epilogue import Outcome
from loopcast._calling.prologue import Invocation
from loopcast.backends.cpu.pools import Pool
from loopcast.codegen.errors import LoopcastError
from loopcast.codegen.operators import Array

# The first two pools.
STATE, HEADERS = range(2)


class Word(enum.IntEnum):
    """The first words of the state."""

    CALLBACK = 0  # its address
    HEADERS = 1  # how many there are. The first is no object's
    FREE = 2  # the first header that may be used again, or 0. Its start is the next
    BIRTHS = 3
    BYTES = 4  # those in use, garbage included
    DEPTH = 5  # how much further calls may nest


class Field(enum.IntEnum):
    """The words of an object's header. Its handle is the place of the first."""

    START = 0  # of its block, in its pool
    CAPACITY = 1  # the elements of that block
    LENGTH = 2
    ROWS = 3  # of a dict or a set, with those that have been deleted
    SLOTS = 4  # of its hash table. For a list: the words that are free before its start
    BIRTH = 5
    TENANT = 6  # -1 if the header is free


HEADER = len(Field)
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


class PoolSource(NamedTuple):
    """What a call passes for an input of the graph: one of its heap's pools."""

    number: int


class Tenant(NamedTuple):
    """A kind of object: where its blocks lie, and which words of a row are handles."""

    pool: int
    width: int = 1
    handles: tuple[int, ...] = ()


class HeapRecord(NamedTuple):
    """What a trace needs of each call's heap."""

    dtypes: Sequence[np.dtype[Any]]
    word_count: int
    tenants: Sequence[Tenant]
    # For each pool of blocks, the word that says where they end.
    tops: dict[int, int]
    # What the program may ask for, by number.
    requests: Sequence[Callable[[Heap], None]]
    # What has to hold for as long as the program runs.
    loans: Sequence[Callable[[Heap], contextlib.AbstractContextManager[Any]]]


class Heap:
    def __init__(
        self,
        record: HeapRecord,
        outcome: Outcome,
        convert: Callable[[Array], Any],
        replayed: Invocation | None = None,
    ) -> None:
        """`convert` gives an array of the call's kind. A call that is `replayed` may be undone."""
        self._replayed, self._reports, self.may_be_undone = replayed, 0, replayed is not None
        self.record, self.outcome, self.convert = record, outcome, convert
        self._taken: dict[int, Any] = {}
        self.pools = [Pool() for _ in record.dtypes]
        # What a request has raised.
        self.error: BaseException | None = None
        # The Python objects that have been made of the program's, by their handles.
        self.decoded: dict[int, Any] = {}
        # The bit generators that the program draws from.
        self.lent: dict[int, Any] = {}
        self.state = self.filled(STATE, record.word_count)
        self.state[:] = self.filled(HEADERS, HEADER)[:] = 0
        self.state[Word.HEADERS], self.state[Word.DEPTH] = 1, sys.getrecursionlimit()

    def array(self, pool: int) -> Array:
        return self.pools[pool].view(self.record.dtypes[pool])

    def filled(self, pool: int, count: int) -> Array:
        """The first elements of a pool, which grows to have them."""
        if not self.pools[pool].grow(count, self.record.dtypes[pool]):
            raise MemoryError
        return self.array(pool)[:count]

    def take(self, pool: int) -> Any:
        """A pool's memory, which then outlives the call."""
        if pool not in self._taken:
            self._taken[pool], self.pools[pool] = self.convert(self.array(pool)), Pool()
        return self._taken[pool]

    def header(self, handle: int) -> list[int]:
        fields: list[int] = self.array(HEADERS)[handle : handle + HEADER].tolist()
        return fields

    def report(self, function: Callable[..., Any], *args: Any) -> None:
        """Print or log, unless an earlier run of the same call has done so."""
        self._reports += 1
        if self._replayed is None or self._reports > self._replayed.reports_made:
            if self._replayed is not None:
                self._replayed.reports_made = self._reports
            function(*args)

    def fresh_outcome(self) -> Outcome:
        return dataclasses.replace(self.outcome, made={}, heap=self)

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Answer the program's requests. One that raises has the program stop with a check."""
        next(server := self._serve())
        callback = _CALLBACK(server.send)
        self.state[Word.CALLBACK] = ctypes.c_int64.from_buffer(callback).value
        try:
            with contextlib.ExitStack() as stack:
                for loan in self.record.loans:
                    stack.enter_context(loan(self))
                yield
        except LoopcastError as error:
            error.instead, self.error = self.error, None
            raise
        finally:
            server.close()

    def _serve(self) -> Generator[int, int, None]:
        # A signal's handler runs as soon as Python does. A generator resumes inside its `try`.
        try:
            while True:
                self.record.requests[(yield 1)](self)
                self.decoded.clear()
        except GeneratorExit:
            return
        except BaseException as error:
            self.error = error
        while True:
            yield 0

    def release(self) -> None:
        for pool in self.pools:
            pool.release()
