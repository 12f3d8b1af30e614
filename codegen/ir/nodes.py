"""The nodes of the loop IR. docs/reference/ir.md explains them and gives their text.

A value is a dtype and a set of named axes; a scalar has none. Operands broadcast by name, so
there is no transpose, and "does not vary along j" is "lacks the axis j". Memory is positional.
Nodes are immutable: a pass builds a new program.
"""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from loopcast.codegen.dtypes import DType, Number
from loopcast.codegen.errors import InvalidValueError, LoopcastError, Position
from loopcast.codegen.index import ONE, ZERO, Index, Symbol, minimum, product, total
from loopcast.codegen.ir.caching import cached_property

# No target chooses more lanes for a tile.
WIDEST_TILE = 1 << 16


class Axis(Symbol):
    """A named dimension of values. In an index it stands for the lane number.

    The extent is None for a tile whose width the target has yet to choose.
    """

    __slots__ = ()

    def __init__(self, name: str, extent: Index | None) -> None:
        high = math.inf if extent is None else max(extent.bounds[1] - 1, 0)
        super().__init__(name, 0, high, extent)

    @property
    def extent(self) -> Index:
        assert self.count is not None, f"axis {self.name} has no width yet"
        return self.count

    @property
    def width(self) -> int:
        """The extent, once blocking has made it a constant."""
        assert self.extent.constant is not None, f"axis {self.name} is not blocked"
        return self.extent.constant


Axes = frozenset[Axis]
NO_AXES: Axes = frozenset()


class Value(Symbol):
    """An SSA value. An integer one may stand in an index. Its name is a hint, and may be empty."""

    __slots__ = ("axes", "dtype")

    def __init__(self, dtype: DType, axes: Axes = NO_AXES, name: str = "") -> None:
        super().__init__(name)
        self.dtype, self.axes = dtype, axes


class Role(enum.StrEnum):
    IN = "in"
    OUT = "out"
    INOUT = "inout"
    TEMP = "temp"
    POOL = "pool"  # memory that `Grow` makes, and may move


# The most elements that a pool takes, so that no count of its bytes overflows.
MOST_IN_POOL = 1 << 56


@dataclass(eq=False)
class Buffer:
    """An array in memory. Buffers that are written overlap no others.

    Strides count elements. A buffer with no shape is a bare pointer, indexed by one offset.
    Only its name, which is a hint, ever changes.
    """

    name: str
    dtype: DType
    shape: tuple[Index, ...] | None
    strides: tuple[Index, ...]
    role: Role

    @staticmethod
    def dense(name: str, dtype: DType, shape: Iterable[Index], role: Role = Role.TEMP) -> Buffer:
        shape = tuple(shape)
        return Buffer(name, dtype, shape, row_major_strides(shape), role)

    @staticmethod
    def pointer(name: str, dtype: DType, role: Role) -> Buffer:
        return Buffer(name, dtype, None, (ONE,), role)

    @property
    def count(self) -> Index:
        assert self.shape is not None
        return product(self.shape)

    def offset(self, indices: Iterable[Index]) -> Index:
        terms = [i * s for i, s in zip(indices, self.strides, strict=True)]
        return (terms[0] if len(terms) == 1 else total(terms)).recombined()


def row_major_strides(shape: tuple[Index, ...]) -> tuple[Index, ...]:
    return tuple(product(shape[d + 1 :]) for d in range(len(shape)))


def row_major_offset(indices: Iterable[Index | Symbol], shape: tuple[Index, ...]) -> Index:
    return total(s * i for i, s in zip(indices, row_major_strides(shape), strict=True))


Entity = Symbol | Buffer  # whatever has a name


class Range(NamedTuple):
    """`variable in range(start, stop, step)`, with a positive step.

    With an axis it is a loop over tiles. The step is then the axis's extent, and inside the loop
    only the lanes with `variable + axis < stop` exist: the others touch no memory, enter no
    reduction and keep their carried values. A CPU does not make lanes of one that `is_scalar`.
    """

    variable: Symbol
    start: Index
    stop: Index
    step: Index | None
    axis: Axis | None = None
    is_scalar: bool = False

    @property
    def stride(self) -> Index:
        assert self.step is not None, "the tile has no width yet"
        return self.step

    @property
    def trips(self) -> Index:
        return (self.stop - self.start).ceil_div(self.stride)

    @property
    def may_have_tail(self) -> bool:
        return self.axis is not None and (self.stop - self.start) % self.stride != 0

    @property
    def tile_length(self) -> Index:
        """How many lanes of the current tile exist."""
        whole = self.stride
        return minimum(whole, self.stop - self.variable) if self.may_have_tail else whole


@dataclass(frozen=True, eq=False)
class Block:
    ops: tuple[Op, ...]
    params: tuple[Value, ...] = ()
    yields: tuple[Value, ...] = ()

    def walk(self) -> Iterator[Op]:
        """Every op, nested ones too, in order."""
        return iter(self._all_ops)

    @cached_property
    def _all_ops(self) -> list[Op]:
        found: list[Op] = []
        for op in self.ops:
            found.append(op)
            for block in op.blocks:
                found += block._all_ops
        return found

    @cached_property
    def uses(self) -> frozenset[Entity]:
        """What is used here and defined outside."""
        used = _entities(self.yields).union(*(op.uses for op in self.ops))
        used.update(axis for value in self.params for axis in value.axes)
        return frozenset(used.difference(self.params, *(op.defines for op in self.ops)))


@dataclass(frozen=True, eq=False)
class Op:
    position: Position | None = field(default=None, kw_only=True)
    # The field that holds what the op defines. Every other field is something that it uses.
    output: ClassVar[str] = ""

    @cached_property
    def defines(self) -> tuple[Entity, ...]:
        defined = getattr(self, self.output, ())
        return defined if isinstance(defined, tuple) else (defined,)

    @cached_property
    def values(self) -> tuple[Value, ...]:
        return tuple([entity for entity in self.defines if isinstance(entity, Value)])

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()

    @property
    def loop_ranges(self) -> tuple[Range, ...]:
        return ()

    @property
    def inputs(self) -> list[Any]:
        """The contents of every field but the output."""
        return [getattr(self, name) for name in _field_names(self) if name != self.output]

    @cached_property
    def uses(self) -> frozenset[Entity]:
        """Everything from outside that the op needs, the axes of its values included."""
        used = _entities(self.inputs)
        for defined in self.defines:
            if isinstance(defined, Value):
                used.update(defined.axes)
            elif isinstance(defined, Buffer):
                used.update(_entities([defined.shape, defined.strides]))
            elif defined.count is not None:
                used.update(defined.count.symbols)
        for span in self.loop_ranges:
            used.discard(span.variable)
        return frozenset(used)


def _field_names(op: Op) -> tuple[str, ...]:
    """The names of its fields but the position. `dataclasses.fields` is too slow for every op."""
    return op.__match_args__


def _entities(items: Iterable[Any]) -> set[Entity]:
    found: set[Entity] = set()
    for item in items:
        if isinstance(item, Value):
            found.add(item)
            found |= item.axes
        elif isinstance(item, tuple):
            found |= _entities(item)
        elif isinstance(item, Index):
            found |= _entities(item.symbols)
        elif isinstance(item, (Symbol, Buffer)):
            found.add(item)
        elif isinstance(item, Block):
            found |= item.uses
    return found


def with_blocks(op: Op, change: Callable[[Block], Block]) -> Op:
    """The op, with each of its blocks changed."""
    fields = {name: getattr(op, name) for name in _field_names(op)} if op.blocks else {}
    changed: dict[str, Any] = {n: change(v) for n, v in fields.items() if isinstance(v, Block)}
    return dataclasses.replace(op, **changed) if changed else op


def in_order(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    """Axes in the order of their definition: a set's own order changes from run to run."""
    return tuple(sorted(axes, key=lambda axis: axis.key))


def axes_of(*items: Value | Index | None) -> Axes:
    """The axes along which any of the items varies."""
    found = NO_AXES
    for item in items:
        for symbol in item.symbols if isinstance(item, Index) else (item,):
            if isinstance(symbol, Value):
                found = found | symbol.axes if found else symbol.axes
            elif isinstance(symbol, Axis):
                found |= {symbol}
    return found


# Values


@dataclass(frozen=True, eq=False)
class DefineAxis(Op):
    """Defines an axis. A fixed one already spans vector registers, so blocking leaves it."""

    output = "axis"
    axis: Axis
    is_fixed: bool = False


@dataclass(frozen=True, eq=False)
class Compute(Op):
    """An op that gives one value and has no effect."""

    output = "result"
    result: Value

    def __post_init__(self) -> None:
        # Every pass asks every op for these.
        self.__dict__["values"] = self.__dict__["defines"] = (self.result,)


@dataclass(frozen=True, eq=False)
class Const(Compute):
    value: Number


@dataclass(frozen=True, eq=False)
class IndexValue(Compute):
    index: Index


@dataclass(frozen=True, eq=False)
class NonNegative(Compute):
    """Whether `index >= 0`. Not data, so that bounds and loop splitting can decide it."""

    index: Index


@dataclass(frozen=True, eq=False)
class Apply(Compute):
    """An elementwise operator. `signature` has the dtypes in which it takes its operands."""

    operator: str
    operands: tuple[Value, ...]
    signature: tuple[DType, ...]


CastKind = Literal["cast", "convert", "bitcast"]


@dataclass(frozen=True, eq=False)
class Cast(Compute):
    """`cast` is defined for every value, `convert` is what one instruction does for values that
    fit, and `bitcast` keeps the bits."""

    kind: CastKind
    operand: Value


@dataclass(frozen=True, eq=False)
class Broadcast(Compute):
    operand: Value


@dataclass(frozen=True, eq=False)
class Shuffle(Compute):
    """Lane k is lane `lanes[k]` of `first` followed by `second`."""

    first: Value
    second: Value
    axis: Axis
    lanes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Extract(Compute):
    operand: Value
    axis: Axis
    lane: int


@dataclass(frozen=True, eq=False)
class Scan(Compute):
    """The inclusive running `add`, `mul`, `max` or `min` along an axis."""

    reducer: str
    operand: Value
    axis: Axis


@dataclass(frozen=True, eq=False)
class Contract(Compute):
    """`initial + sum(left * right over axis)`, with products in the dtype of the result."""

    left: Value
    right: Value
    axis: Axis
    initial: Value
    operand_dtype: DType


@dataclass(frozen=True, eq=False)
class Call(Compute):
    function: str
    operands: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Reduce(Op):
    """Combines lanes in any order, in the dtypes of the results. See `reducers`."""

    output = "results"
    results: tuple[Value, ...]
    reducer: str
    operands: tuple[Value, ...]
    axes: tuple[Axis, ...]


# Memory


@dataclass(frozen=True, eq=False)
class Load(Compute):
    """Reads memory. A lane whose mask is false is not read, and gives zero.

    From a flat buffer, a wider integer can be loaded: it is several elements, the first lowest.
    """

    buffer: Buffer
    indices: tuple[Index, ...]
    mask: Value | None = None


@dataclass(frozen=True, eq=False)
class Store(Op):
    """Writes memory. With `combine`, lanes and the points of a `Par` may meet at one address.

    A reducer's name joins each value to what is there, atomically. "any" keeps one of them.
    """

    buffer: Buffer
    indices: tuple[Index, ...]
    value: Value
    mask: Value | None = None
    combine: str | None = None

    @property
    def axes(self) -> Axes:
        return axes_of(*self.indices, *self.operands, self.mask)

    @property
    def operands(self) -> tuple[Value, ...]:
        return (self.value,)


@dataclass(frozen=True, eq=False)
class Atomic(Store):
    """A combining store that gives what each lane found there, or zero where its mask is false.

    Besides a reducer it may "swap": store the value only where it finds the bits of `expected`.
    """

    output = "result"
    expected: Value | None = None
    result: Value = field(kw_only=True)

    @property
    def operands(self) -> tuple[Value, ...]:
        return (self.value,) if self.expected is None else (self.value, self.expected)


@dataclass(frozen=True, eq=False)
class Prefetch(Op):
    """A hint that a cache line is needed soon, or else `later`. It may lie outside the buffer."""

    buffer: Buffer
    offset: Index
    later: bool = False


@dataclass(frozen=True, eq=False)
class Alloc(Op):
    output = "buffer"
    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Place(Op):
    """Lays a temporary in the workspace, `offset` bytes from its start."""

    output = "buffer"
    buffer: Buffer
    workspace: Buffer
    offset: Index


@dataclass(frozen=True, eq=False)
class Barrier(Op):
    """Makes one GPU program's stores visible to all its threads."""


@dataclass(frozen=True, eq=False)
class Poll(Op):
    """A place at which the caller may stop the call. It accounts for about `work` instructions."""

    work: int


@dataclass(frozen=True, eq=False)
class MatrixOp(Op):
    """One of the actions in `matrices`, on numbered registers. A product adds to its first.

    A load or a store moves rows that lie `stride` elements apart in a flat buffer.
    """

    action: str
    registers: tuple[int, ...]
    buffer: Buffer | None = None
    offset: Index = ZERO
    stride: Index = ZERO


# Control


class _WithBody(Op):
    """An op that has one block."""

    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(frozen=True, eq=False)
class Matrices(_WithBody):
    """The scope of the matrix registers, which start as zeros."""

    body: Block


@dataclass(frozen=True, eq=False)
class For(_WithBody):
    """A serial loop. The body's parameters start as `initial` and become what it yields."""

    output = "results"
    results: tuple[Value, ...]
    range: Range
    initial: tuple[Value, ...]
    body: Block

    @property
    def loop_ranges(self) -> tuple[Range, ...]:
        return (self.range,)


@dataclass(frozen=True, eq=False)
class Par(_WithBody):
    """A grid of independent points: none touches memory that another writes."""

    ranges: tuple[Range, ...]
    body: Block

    @property
    def loop_ranges(self) -> tuple[Range, ...]:
        return self.ranges


@dataclass(frozen=True, eq=False)
class While(_WithBody):
    """Loops while its first carried value is true. If that has axes, each lane loops for itself."""

    output = "results"
    results: tuple[Value, ...]
    initial: tuple[Value, ...]
    body: Block

    @property
    def condition(self) -> Value:
        return self.body.params[0]


@dataclass(frozen=True, eq=False)
class If(Op):
    """A branch. If the condition has axes, each lane takes its own arm."""

    output = "results"
    results: tuple[Value, ...]
    condition: Value
    then: Block
    otherwise: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.then, self.otherwise)


@dataclass(frozen=True, eq=False)
class Worker(Op):
    """The number of the CPU thread or GPU program that runs this point of a `Par`."""

    output = "symbol"
    symbol: Symbol


# Effects, which only a CPU has


class Effect(Op):
    """An op of serial, scalar code that keeps its place among all loads and stores."""

    @property
    def changed(self) -> tuple[Buffer, ...]:
        return ()


@dataclass(frozen=True, eq=False)
class Grow(Effect):
    """Makes room in a pool for `count` elements, and keeps those that it has.

    The result is false if there is no memory for them.
    """

    output = "result"
    result: Value
    buffer: Buffer
    count: Index

    @property
    def changed(self) -> tuple[Buffer, ...]:
        return (self.buffer,)


@dataclass(frozen=True, eq=False)
class Foreign(Effect):
    """Calls the C function at an address, on scalars and then on pools, which it may change.

    One that takes no pool may use any buffer that the kernel writes.
    """

    output = "result"
    result: Value
    function: Value
    operands: tuple[Value, ...]
    pools: tuple[Buffer, ...]

    @property
    def changed(self) -> tuple[Buffer, ...]:
        return self.pools


@dataclass(frozen=True, eq=False)
class Leave(Effect):
    """Ends its kernel."""


@dataclass(frozen=True, eq=False)
class Recurse(Effect):
    """Runs the block that has this label again, from within. See `lower_recursion`.

    It exists only between a front end and that pass, and has no text.
    """

    label: int


# Checks inside a kernel. They exist only between a front end and `lower_checks`, and have no text.


@dataclass(frozen=True, eq=False)
class Locate(Op):
    """Where an index points, counting from the end if it is negative, and whether it is in range.

    If it is not, the place is 0 and the program stops with an IndexError. With no dimension, the
    author vouches for it.
    """

    output = "results"
    results: tuple[Value, ...]
    index: Index
    size: Index
    dimension: int | None


@dataclass(frozen=True, eq=False)
class Require(Op):
    """Stops the program with an error if a scalar is true.

    It `guards_memory` if later accesses have been proved to be in range on the strength of it.
    """

    failed: Value
    cause: str
    error: type[LoopcastError]
    guards_memory: bool


# Host


class Launch(NamedTuple):
    """The warps that run each point of a GPU's grid, and how many trips its loops overlap."""

    warps: int
    stages: int


@dataclass(frozen=True, eq=False)
class Kernel(_WithBody):
    """One GPU launch or one CPU parallel region. What stands outside kernels is host code.

    On the CPU it uses more than one thread only where `threaded >= 0`.
    """

    name: str
    body: Block
    threaded: Index | None = None
    launch: Launch | None = None

    @property
    def par(self) -> Par | None:
        return next((op for op in self.body.ops if isinstance(op, Par)), None)


@dataclass(frozen=True, eq=False)
class Routine(_WithBody):
    """Host code that does nothing here, and is done by each `Run` of its label.

    Its parameters are the only buffers from outside that it touches. One that is not a bare
    pointer takes a whole buffer of its own shape and strides.
    """

    output = "label"
    label: Symbol
    params: tuple[Buffer, ...]
    body: Block

    @cached_property
    def uses(self) -> frozenset[Entity]:
        return self.body.uses.difference(self.params)


@dataclass(frozen=True, eq=False)
class Run(Op):
    """Runs a routine. Each parameter points `offset` elements into one of the buffers."""

    label: Symbol
    buffers: tuple[Buffer, ...]
    offsets: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class CheckIndex(Op):
    """Stops the program with an IndexError unless `-size <= index < size`.

    With no dimension it stands for some other check, which raises `error` for `cause`.
    """

    index: Index
    size: Index
    dimension: int | None
    cause: str = ""
    error: type[LoopcastError] = InvalidValueError


@dataclass(frozen=True, eq=False)
class Function:
    """A routine on scalars, or on vectors along `axis`, that yields one value.

    It is inlined unless it `is_rare`.
    """

    name: str
    axis: Axis | None
    body: Block
    is_rare: bool = False


class Stage(enum.IntEnum):
    """How far a program has come. Each stage adds rules, which `verify` checks."""

    LOGICAL = enum.auto()  # operands may differ from their signatures
    UNIFIED = enum.auto()  # every cast is explicit
    BLOCKED = enum.auto()  # every axis has a constant width
    VECTOR = enum.auto()  # a value has at most one axis, and no loop has a tail


@dataclass(frozen=True, eq=False)
class Program:
    """One native call. Its parameters are sizes (bare symbols), scalars and buffers.

    `threads`, `workspace` and `pools` are more, which passes add and the launcher supplies.
    """

    name: str
    params: tuple[Entity, ...]
    body: Block
    results: tuple[Index, ...] = ()
    stage: Stage = Stage.LOGICAL
    functions: tuple[Function, ...] = ()
    threads: Symbol | None = None
    workspace: Buffer | None = None
    pools: tuple[Buffer, ...] = ()

    @property
    def all_params(self) -> tuple[Entity, ...]:
        added = (self.threads, *self.pools, self.workspace)
        return self.params + tuple(p for p in added if p is not None)

    @property
    def kernels(self) -> list[Kernel]:
        return [op for op in self.body.walk() if isinstance(op, Kernel)]

    @property
    def checks(self) -> list[CheckIndex]:
        return [op for op in self.body.walk() if isinstance(op, CheckIndex)]
