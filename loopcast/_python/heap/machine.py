"""Builds the loop IR of the heap's own routines, which need no checks and no promotion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from loopcast._calling.heap import HEADER, Field, Word
from loopcast._python.kernel_scope import KernelScope
from loopcast._symbolic.array import Storage
from loopcast.codegen.dtypes import I64, DType
from loopcast.codegen.errors import NO_MEMORY, LoopcastError, OutOfMemoryError
from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.expr import Expr, select

if TYPE_CHECKING:
    from loopcast._python.heap.pools import Pools

Int = Expr | int
Arm = Callable[[], Sequence[Int] | None]
# How many elements are copied at once.
_WIDTH = 8
_PYTHON_RAISED = "Python has raised an exception"


class Machine:
    """Emits into the current kernel. Numbers are int64 unless they are given another dtype."""

    def __init__(self, pools: Pools, scope: KernelScope) -> None:
        self.pools, self.scope, self.builder = pools, scope, scope.builder

    def number(self, number: Int) -> Expr:
        if isinstance(number, Expr):
            return number
        return Expr(self.builder, self.builder.const(number, I64))

    def index(self, number: Int) -> Index:
        known = self.number(number).constant
        return Index.of(self.number(number).value if known is None else int(known))

    # Control

    def branch(self, condition: Expr, then: Arm, otherwise: Arm = lambda: None) -> list[Expr]:
        def arm(body: Arm) -> Callable[[], list[ir.Value]]:
            return lambda: [self.number(x).value for x in body() or ()]

        results = self.builder.branch(condition.value, arm(then), arm(otherwise))
        return [Expr(self.builder, value) for value in results]

    def repeat(
        self, count: Int, body: Callable[..., Sequence[Expr] | None], *initial: Int
    ) -> list[Expr]:
        """The body is given the trip's number, and then what is carried."""
        b = self.builder

        def trip(number: Index, *carried: ir.Value) -> list[ir.Value]:
            return [x.value for x in body(*(Expr(b, v) for v in (b.index(number), *carried))) or ()]

        span = new_range("k", 0, self.index(count))
        return [Expr(b, v) for v in b.repeat(span, trip, *(self.number(x).value for x in initial))]

    def fail_if(self, failed: Expr, cause: str, error: type[LoopcastError]) -> None:
        """Stop with an error that the user's code cannot be expected to catch."""
        trace = self.scope.trace
        if trace.state is not None:
            trace.state.schedule.note_possible_error()
        self.builder.require(failed.value, cause, error, guards_memory=True)

    # Memory

    def buffer(self, pool: Storage) -> ir.Buffer:
        self.scope.contents(pool)
        return pool.buffer

    def load(self, pool: Storage, at: Int) -> Expr:
        return Expr(self.builder, self.builder.load(self.buffer(pool), [self.index(at)]))

    def store(self, pool: Storage, at: Int, value: Int) -> None:
        self.builder.store(self.buffer(pool), [self.index(at)], self.number(value).value)

    def word(self, number: Int) -> Expr:
        return self.load(self.pools.state, number)

    def set_word(self, number: Int, value: Int) -> None:
        self.store(self.pools.state, number, value)

    def field(self, handle: Expr, field: Field) -> Expr:
        return self.load(self.pools.headers, handle + field.value)

    def set_fields(self, handle: Expr, **values: Int) -> None:
        for name, value in values.items():
            self.store(self.pools.headers, handle + Field[name.upper()].value, value)

    def copy(self, pool: Storage, target: Expr, source: Expr, count: Expr) -> None:
        """Between places that do not overlap."""
        b, buffer = self.builder, self.buffer(pool)

        def move(first: Expr, width: int) -> None:
            lanes = b.axis("lane", width) if width > 1 else 0
            found = b.load(buffer, [self.index(source + first) + lanes])
            b.store(buffer, [self.index(target + first) + lanes], found)

        rest = count & (_WIDTH - 1)
        self.repeat(count >> _WIDTH.bit_length() - 1, lambda k: move(k * _WIDTH, _WIDTH))
        self.repeat(rest, lambda k: move(count - rest + k, 1))

    def grow(self, pool: Storage, count: Int) -> None:
        has_room = self.builder.grow(self.buffer(pool), self.index(count))
        self.fail_if(~Expr(self.builder, has_room), NO_MEMORY, OutOfMemoryError)

    def extend_top(self, pool: Storage, count: Expr) -> Expr:
        """Take the next elements of a pool of blocks. Gives the place of the first."""
        start = self.word(top := self.pools.top_of(pool))
        self.grow(pool, start + count)
        self.set_word(top, start + count)
        self.set_word(Word.BYTES, self.word(Word.BYTES) + count * pool.dtype.size)
        return start

    def new_object(self, tenant: int, start: Int = 0, capacity: Int = 0) -> Expr:
        self.pools.litter += 1
        free, births = self.word(Word.FREE), self.word(Word.BIRTHS)

        def reuse() -> list[Expr]:
            self.set_word(Word.FREE, self.field(free, Field.START))
            return [free]

        def add() -> list[Expr]:
            count = self.word(Word.HEADERS)
            self.grow(self.pools.headers, (count + 1) * HEADER)
            self.set_word(Word.HEADERS, count + 1)
            return [count * HEADER]

        [handle] = self.branch(free.ne(0), reuse, add)
        self.set_fields(handle, start=start, capacity=capacity, length=0, rows=0, slots=0)
        self.set_fields(handle, birth=births, tenant=tenant)
        self.set_word(Word.BIRTHS, births + 1)
        self.set_word(Word.BYTES, self.word(Word.BYTES) + HEADER * I64.size)
        return handle

    def reserve(self, handle: Expr, kept: Expr, wanted: Expr) -> None:
        """Give an object's block room for so many words, of which the first are `kept`."""
        words = self.pools.words

        def enlarge() -> None:
            start, capacity = self.field(handle, Field.START), self.field(handle, Field.CAPACITY)
            size = wanted.apply("max", 2 * kept + _WIDTH)
            is_last = (start + capacity).eq(self.word(self.pools.top_of(words)))
            top = self.extend_top(words, select(is_last, size - capacity, size))
            self.branch(~is_last, lambda: self.copy(words, top, start, kept))
            self.set_fields(handle, start=select(is_last, start, top), capacity=size, slots=0)

        self.branch(wanted > self.field(handle, Field.CAPACITY), enlarge)

    # Calls

    def call(self, dtype: DType, function: Expr, *operands: Int) -> Expr:
        """Call a C function that touches no pool."""
        given = [self.number(operand).value for operand in operands]
        state = self.buffer(self.pools.state)  # which keeps such calls in their order
        return Expr(self.builder, self.builder.foreign(dtype, function.value, given, [state]))

    def request(self, number: int) -> None:
        """Have Python answer one of the trace's requests, which may move any pool made so far."""
        b, pools = self.builder, list(map(self.buffer, self.pools.all))
        is_done = b.foreign(I64, self.word(Word.CALLBACK).value, [self.number(number).value], pools)
        self.fail_if(Expr(b, is_done).eq(0), _PYTHON_RAISED, OutOfMemoryError)
