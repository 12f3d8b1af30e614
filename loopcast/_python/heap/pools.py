"""The heap as one trace sees it: its pools, and what each call has to set up for them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from loopcast._calling.collector import collect
from loopcast._calling.heap import Field, Heap, HeapRecord, PoolSource, Tenant, Word
from loopcast._python.heap.machine import Int, Machine
from loopcast._python.host_scope import in_kernel
from loopcast._python.kernel_scope import KernelScope, NeedsHostError
from loopcast._symbolic import context
from loopcast._symbolic.array import Storage, TracedArray
from loopcast._symbolic.run_time import (
    RunTimeNumber,
    known_index,
    low_bits,
    python_dtype,
    python_int,
)
from loopcast._symbolic.spans import Span
from loopcast._symbolic.window import Window
from loopcast.codegen.dtypes import F64, I64, WEAK_FLOAT, DType
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import Shape, new_axes, point
from loopcast.codegen.index import ONE, ZERO, Index, maximum, product, total
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr

# A loop is left to litter so many bytes, beyond as many again as were in use.
_SLACK = 1 << 20
Routine = Callable[..., Sequence[Int] | None]


class Pools:
    def __init__(self) -> None:
        self._trace = context.current()
        self.all: list[Storage] = []
        self._named: dict[Hashable, Storage] = {}
        self.state, self.headers = self.pool("state", I64), self.pool("headers", I64)
        self._word_count, self._tops = len(Word), dict[int, int]()
        self._words: dict[Hashable, int] = {}
        self._tenants: dict[Hashable, Callable[[], Tenant]] = {}
        self._requests: list[Callable[[Heap], None]] = []
        self.loans: list[Callable[[Heap], Any]] = []
        # The program's generators, and its containers from outside by their records.
        self.borrowed: dict[Hashable, Any] = {}
        # What has to wait until all of the function has been traced.
        self.at_end: list[Callable[[], None]] = []
        # How many operations so far may have left garbage.
        self.litter = 0
        # For each dtype: what the heap's arrays may be copies of, and why they cannot be written.
        self.shown: dict[DType, set[Storage]] = {}
        self.why_frozen: dict[DType, str] = {}
        self.written: set[DType] = set()
        # By an array's id and a block: the copy that was made there, and the array.
        self.frozen_copies: dict[Hashable, tuple[TracedArray, TracedArray]] = {}

    def record(self) -> HeapRecord:
        for finish in self.at_end:
            finish()
        dtypes = [pool.dtype.numpy for pool in self.all]
        tenants = [describe() for describe in self._tenants.values()]
        return HeapRecord(dtypes, self._word_count, tenants, self._tops, self._requests, self.loans)

    def pool(self, name: str, dtype: DType, number: int = 0) -> Storage:
        if (key := (name, dtype, number)) not in self._named:
            trace, shape = self._trace, (Index.of(ir.MOST_IN_POOL),)
            node = trace.scope.outermost.graph.input(name, dtype, shape, (ONE,), (1,))
            assert isinstance(node, g.Input)
            node.is_pool = True
            self._named[key] = pool = Storage(trace, node, PoolSource(len(self.all)))
            pool.buffer = ir.Buffer(name, dtype, shape, (ONE,), ir.Role.POOL)
            self.all.append(pool)
        return self._named[key]

    @property
    def words(self) -> Storage:
        """It has the rows of all containers."""
        return self.pool("words", I64)

    def number_of(self, pool: Storage) -> int:
        return self.all.index(pool)

    def new_words(self, count: int) -> int:
        """The first of some more words of the state, which begin as zeros."""
        self._word_count += count
        return self._word_count - count

    def top_of(self, pool: Storage) -> int:
        if (number := self.number_of(pool)) not in self._tops:
            self._tops[number] = self.new_words(1)
        return self._tops[number]

    def word_for(self, key: Hashable) -> int:
        if key not in self._words:
            self._words[key] = self.new_words(1)
        return self._words[key]

    def tenant(self, key: Hashable, describe: Callable[[], Tenant]) -> int:
        """The number of a kind of object. It is described once the trace has ended."""
        self._tenants.setdefault(key, describe)
        return list(self._tenants).index(key)

    def add_request(self, request: Callable[[Heap], None]) -> int:
        self._requests.append(request)
        return len(self._requests) - 1

    # In the program

    def view(self, pool: Storage, start: Index, shape: Shape, strides: Shape) -> TracedArray:
        """Elements that the caller knows to be there."""
        axes = new_axes(shape)
        place = start + total(s * i for s, i in zip(strides, point(axes), strict=True))
        return TracedArray(pool, Window(axes, (place,), strides, start))

    def fill(self, pool: Storage, contents: g.Node, strides: Shape) -> None:
        """Put an array at the start of a pool."""
        count = python_int(maximum(product(contents.shape), 1))
        self.run(lambda m, wanted: m.grow(pool, wanted), count)
        if not isinstance(contents, g.Empty):
            self.view(pool, ZERO, contents.shape, strides).write(contents)

    def field(self, handle: Index, field: Field) -> Index:
        """A word of a header."""
        number = self.view(self.headers, handle + field.value, (), ()).as_index("a word")
        self._trace.guards.bound(number, Span(0, ir.MOST_IN_POOL))
        return maximum(number, ZERO)

    def run(self, routine: Routine, *operands: Any, is_pure: bool = False) -> list[Any]:
        """Emit a routine, which takes a `Machine` and the operands. Gives its results.

        Python's ints and floats, and scalars of 64 bits, go in. Python's numbers come out.
        """
        trace, host = self._trace, self._trace.scope
        if isinstance(host, KernelScope):
            if host.is_grid and not is_pure:
                raise NeedsHostError("it grows memory, draws random numbers or prints")
            given = [Expr(host.builder, _value_of(host, operand)) for operand in operands]
            host.builder.position, machine = trace.locate(), Machine(self, host)
            return [_number(machine, result) for result in routine(machine, *given) or ()]
        results: list[TracedArray] = []

        def body() -> None:
            for number in self.run(routine, *operands):
                value = number.as_array()
                with trace.within(host):
                    results.append(TracedArray.holding(host.graph.empty(value.element, ()), False))
                results[-1].write(value.read())

        in_kernel(context.interpreter().control.name, False, body)
        return [RunTimeNumber(result[()]) for result in results]

    def begin_loop(self) -> Callable[[Sequence[Any]], None]:
        """Gives what ends each trip, and is given the handles that the loop carries."""
        since, first_limit = self.run(_mark, is_pure=True)
        limit = low_bits(first_limit)[...].copy()

        def end_trip(roots: Sequence[Any]) -> None:
            first, count = self.new_words(1 + len(roots)), 1 + len(roots)

            def request(heap: Heap) -> None:
                birth, *handles = heap.state[first : first + count].tolist()
                collect(heap, birth, handles)

            def routine(m: Machine, now: Expr, *given: Expr) -> list[Expr]:
                def collecting() -> list[Expr]:
                    for number, word in enumerate(given, first):
                        m.set_word(number, word)
                    m.request(self.add_request(request))
                    return _mark(m)[1:]

                return m.branch(m.word(Word.BYTES) > now, collecting, lambda: [now])

            limit[...] = self.run(routine, limit[()], since, *roots)[0]

        return end_trip


def _mark(m: Machine) -> list[Expr]:
    return [m.word(Word.BIRTHS), 2 * m.word(Word.BYTES) + _SLACK]


def _value_of(scope: KernelScope, operand: Any) -> ir.Value:
    if (index := known_index(operand)) is not None:
        return scope.builder.index(index)
    if python_dtype(operand) is WEAK_FLOAT:
        node = scope.graph.constant(operand) if type(operand) is float else operand.node()
        return scope.value_of(scope.graph.copy(node, F64))
    return scope.value_of(
        (operand if isinstance(operand, TracedArray) else low_bits(operand)).read()
    )


def _number(machine: Machine, result: Int) -> RunTimeNumber:
    value = machine.number(result)
    if value.dtype is I64:
        return RunTimeNumber(machine.index(value))
    bits = low_bits(RunTimeNumber(machine.index(value.bitcast(I64))))
    return RunTimeNumber(TracedArray.holding(context.graph().bitcast(bits.read(), F64)))


def has_heap() -> bool:
    """Whether the program will run where it can have one."""
    census = context.current().census
    return census is not None and bool(census.has_heap)


def current_pools(what: str) -> Pools:
    """`what` needs them, and is refused if the program can have none."""
    trace = context.current()
    if not has_heap():
        raise UnsupportedError(f"{what} needs loopcast's own back ends for the CPU")
    trace.pools, trace.census.was_needed = trace.pools or Pools(), True
    pools: Pools = trace.pools
    return pools
