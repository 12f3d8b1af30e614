"""The tensor graph: whole arrays, in program order. docs/internals/graph.md explains it.

An `InPlace` node changes its base, so no later node may name that base.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from loopcast.codegen.dtypes import DType, Number
from loopcast.codegen.errors import LoopcastError, Position
from loopcast.codegen.graph.layout import Layout, Shape, dense_strides, memory_order
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir.nodes import Block, Buffer, Value
from loopcast.codegen.operators import Array
from loopcast.codegen.pipeline import Pass


@dataclass(eq=False, repr=False)
class Node:
    dtype: DType
    shape: Shape
    layout: Layout
    name: str = field(default="", kw_only=True)
    position: Position | None = field(default=None, kw_only=True)

    @property
    def operands(self) -> tuple[Node, ...]:
        return ()

    @property
    def strides(self) -> Shape:
        """How it lies in memory, if it is stored."""
        return dense_strides(self.shape, memory_order([self.layout]))


@dataclass(eq=False, repr=False)
class Input(Node):
    given_strides: Shape
    # Set in a graph that is part of a larger program, which already has the memory.
    buffer: Buffer | None = None

    @property
    def strides(self) -> Shape:
        return self.given_strides


@dataclass(eq=False, repr=False)
class Empty(Node):
    """Memory for updates to fill."""


@dataclass(eq=False, repr=False)
class Constant(Node):
    value: Number


@dataclass(eq=False, repr=False)
class Parameter(Node):
    """A scalar that each call supplies."""

    value: Value


@dataclass(eq=False, repr=False)
class Indices(Node):
    """The element at `axes` is `index`: a size, or an `arange`."""

    axes: tuple[Symbol, ...]
    index: Index


@dataclass(eq=False, repr=False)
class Elementwise(Node):
    """Each operand has the result's shape, or is a scalar."""

    operator: str
    arguments: tuple[Node, ...]
    signature: tuple[DType, ...]

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.arguments


@dataclass(eq=False, repr=False)
class Unary(Node):
    operand: Node

    @property
    def operands(self) -> tuple[Node, ...]:
        return (self.operand,)


@dataclass(eq=False, repr=False)
class Cast(Unary):
    """A new array, also where the dtype stays."""


@dataclass(eq=False, repr=False)
class Bitcast(Unary):
    """The same bits, as a dtype of the same width. Neither is bool."""


@dataclass(eq=False, repr=False)
class View(Unary):
    """The element at `axes` is the operand's at `coordinates`.

    In a gather the coordinates also name the symbols of `lookups`. Each stands for an element of
    an int64 array of the result's shape, which must be in range.
    """

    axes: tuple[Symbol, ...]
    coordinates: tuple[Index, ...]
    lookups: tuple[tuple[Symbol, Node], ...] = ()

    @property
    def operands(self) -> tuple[Node, ...]:
        return (*(node for _, node in self.lookups), self.operand)


@dataclass(eq=False, repr=False)
class Concatenate(Node):
    parts: tuple[Node, ...]
    dimension: int

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.parts


@dataclass(eq=False, repr=False)
class Reduce(Unary):
    """Drops `dimensions`. `argmax` and `argmin` count along them in row-major order."""

    reducer: str
    dimensions: tuple[int, ...]


@dataclass(eq=False, repr=False)
class Scan(Unary):
    reducer: str
    dimension: int


@dataclass(eq=False, repr=False)
class MatMul(Node):
    """`[..., m, k]` times `[..., k, n]`, accumulated in the node's dtype. See `patterns`."""

    left: Node
    right: Node

    @property
    def operands(self) -> tuple[Node, ...]:
        return (self.left, self.right)


@dataclass(eq=False, repr=False)
class InPlace(Node):
    """What `base` has become."""

    base: Node


@dataclass(eq=False, repr=False)
class Update(InPlace):
    """The element of `value` at `axes` is written at `coordinates`."""

    value: Node
    axes: tuple[Symbol, ...]
    coordinates: tuple[Index, ...]

    @property
    def operands(self) -> tuple[Node, ...]:
        return (self.base, self.value)


@dataclass(eq=False, repr=False)
class Call(Node):
    """Runs host ops of the loop IR, in which each of these buffers stands for a node."""

    body: Block
    arguments: tuple[tuple[Buffer, Node], ...]

    @property
    def operands(self) -> tuple[Node, ...]:
        return tuple(node for _, node in self.arguments)


@dataclass(eq=False, repr=False)
class Written(InPlace):
    """An argument that a call has written. These follow their call at once."""

    call: Call

    @property
    def operands(self) -> tuple[Node, ...]:
        return (self.call,)


@dataclass(eq=False, repr=False)
class HostStep(Node):
    """It happens between kernels, and nothing moves across it."""


@dataclass(eq=False, repr=False)
class Fetch(HostStep):
    """Brings a scalar to the host as `value`, which later indices may name."""

    operand: Node
    value: Value

    @property
    def operands(self) -> tuple[Node, ...]:
        return (self.operand,)


@dataclass(eq=False, repr=False)
class Check(HostStep):
    """The IR's `CheckIndex`."""

    index: Index
    size: Index
    dimension: int | None
    cause: str
    error: type[LoopcastError]


@dataclass(eq=False, repr=False)
class External(HostStep):
    """Calls a function that has no lowering, which `name` names. See `regions`.

    It is given a number for a `Constant`, a `Parameter` or a size, and otherwise a NumPy array,
    which it leaves as it is. It gives a new array for each `Received`.
    """

    function: Callable[..., Sequence[Array]]
    arguments: tuple[Node, ...]

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.arguments


@dataclass(eq=False, repr=False)
class Received(Node):
    """A result of an external call. These follow their call at once."""

    call: External

    @property
    def operands(self) -> tuple[Node, ...]:
        return (self.call,)


@dataclass(frozen=True)
class Graph:
    """Its program takes the sizes, the parameters, the inputs and the outputs, in that order."""

    name: str
    sizes: tuple[Symbol, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Node, ...]
    returned_sizes: tuple[Index, ...] = ()
    # Those of plug-ins, which end its lowering.
    passes: tuple[Pass, ...] = ()

    @property
    def parameters(self) -> list[Parameter]:
        return [node for node in self.nodes if isinstance(node, Parameter)]

    @property
    def inputs(self) -> list[Input]:
        return [node for node in self.nodes if isinstance(node, Input)]

    @property
    def externals(self) -> list[External]:
        return [node for node in self.nodes if isinstance(node, External)]

    @property
    def external_calls(self) -> tuple[str, ...]:
        """Such as "np.sort", in the order of the calls. With any, it is not one program."""
        return tuple(node.name for node in self.externals)

    def homes(self) -> dict[Node, Node]:
        """For each node, the first of the chain of updates whose memory it shares."""
        homes: dict[Node, Node] = {}
        for node in self.nodes:
            homes[node] = homes[node.base] if isinstance(node, InPlace) else node
        return homes
