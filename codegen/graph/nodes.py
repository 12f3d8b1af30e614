"""The tensor graph: whole arrays, in program order. docs/internals/graph.md explains it.

An `InPlace` node changes its base, so no later node may name that base.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from loopcast.codegen.dtypes import DType, Number
from loopcast.codegen.errors import LoopcastError, Position
from loopcast.codegen.graph.layout import Layout, Shape, dense_strides, memory_order
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir.nodes import MOST_IN_POOL, Block, Buffer, Kernel, Range, Value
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
    # Set in a body, for memory that the graph around it has.
    buffer: Buffer | None = None
    # Whether its calls grow it: see the IR's `Grow`.
    is_pool: bool = field(default=False, kw_only=True)
    # Whether it seldom changes from call to call: see `hoist_constants`.
    is_constant: bool = field(default=False, kw_only=True)

    @property
    def strides(self) -> Shape:
        return self.given_strides


@dataclass(eq=False, repr=False, kw_only=True)
class Prepared(Input):
    """What a fused graph gives for some constant inputs. The caller runs that when they change."""

    setup: Graph
    given: tuple[Input, ...]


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
    """Applies an operator. Each operand has the result's shape, or is a scalar."""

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
class Packed(Cast):
    """A copy that is always stored, for a kernel that reads each element many times."""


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
    """`[..., m, k]` times `[..., k, n]`, accumulated in the node's dtype. See `apply_patterns`."""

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
class Statement(Node):
    """Works on memory. Inside it, each of these buffers stands for a node."""

    arguments: tuple[tuple[Buffer, Node], ...]

    @property
    def operands(self) -> tuple[Node, ...]:
        return tuple(node for _, node in self.arguments)


@dataclass(eq=False, repr=False)
class KernelCall(Statement):
    """Runs host ops of the loop IR, such as a kernel of scalar or tile loops."""

    body: Block
    # What those do, as one kernel that still has its checks. Any `par` in it is free of races.
    meaning: Kernel
    # Whether it reads each element of an argument just once, so that none is worth storing first.
    reads_once: bool = False


@dataclass(eq=False, repr=False)
class Control(Statement):
    """A loop or a branch on the host. Its bodies take arguments as inputs, and update them."""

    bodies: tuple[Graph, ...]


@dataclass(eq=False, repr=False)
class For(Control):
    """Runs its body for each number of a range, which the body's indices may name."""

    range: Range


@dataclass(eq=False, repr=False)
class While(Control):
    """Runs its body if `first` is true, and then for as long as the body fetches a true `again`."""

    first: Value
    again: Value


@dataclass(eq=False, repr=False)
class If(Control):
    """Runs its first body if a fetched bool is true, and otherwise its second."""

    condition: Value


@dataclass(eq=False, repr=False)
class Call(Control):
    """Runs its body once, whose outputs fill the arguments that `results` names.

    Calls that have the same body, as the layers of a model do, share its code.
    """

    results: tuple[Buffer, ...]


@dataclass(eq=False, repr=False)
class Written(InPlace):
    """An argument that a statement has written. These follow their statement at once."""

    call: Statement

    @property
    def operands(self) -> tuple[Node, ...]:
        return (self.call,)


@dataclass(eq=False, repr=False)
class HostStep(Node):
    """A step that happens between kernels. Nothing moves across it."""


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

    It is given a number where `is_number` holds, and otherwise a NumPy array, which it leaves as
    it is, and then the shape of each `Received`. It gives a new array for each of those.
    """

    function: Callable[..., Sequence[Array]]
    arguments: tuple[Node, ...]

    @property
    def operands(self) -> tuple[Node, ...]:
        return tuple(node for node in self.arguments if not is_number(node))


@dataclass(eq=False, repr=False)
class Received(Node):
    """A result of an external call. These follow their call at once."""

    call: External

    @property
    def operands(self) -> tuple[Node, ...]:
        return (self.call,)


# What `differentiate` replaces. A `level` tells one derivative from others around or inside it.


@dataclass(eq=False, repr=False)
class Marker(Unary):
    """A copy, which means more than that only to the derivative of its level."""

    level: Symbol


@dataclass(eq=False, repr=False)
class Variable(Marker):
    """Something to differentiate by."""


@dataclass(eq=False, repr=False)
class Detached(Marker):
    """A copy that counts as a constant."""


@dataclass(eq=False, repr=False)
class Derivative(Node):
    """Differentiates `outputs` by the variables of its level, which lie before it in its graph.

    Forward, it has a seed for each variable and a `Derived` for each output. In reverse it is the
    other way round.
    """

    level: Symbol
    outputs: tuple[Node, ...]
    seeds: tuple[Node, ...]
    is_forward: bool
    # Whether its results may be differentiated in turn.
    is_nested: bool

    @property
    def operands(self) -> tuple[Node, ...]:
        return (*self.outputs, *self.seeds)


@dataclass(eq=False, repr=False)
class Derived(Node):
    """A result of a derivative. These follow it at once."""

    call: Derivative

    @property
    def operands(self) -> tuple[Node, ...]:
        return (self.call,)


@dataclass(eq=False, repr=False)
class Rule(Node):
    """States the derivative of its `Ruled` nodes by `inputs`.

    `backward` gives a cotangent for each of those inputs. Its own inputs are one for each `Ruled`
    node, and then one for each residual. It uses no other node but parameters.
    """

    level: Symbol
    inputs: tuple[Node, ...]
    residuals: tuple[Node, ...]
    backward: Graph
    # Whether `backward` is known to be linear in the cotangents.
    is_linear: bool

    @property
    def operands(self) -> tuple[Node, ...]:
        return (*self.inputs, *self.residuals)


@dataclass(eq=False, repr=False)
class Ruled(Marker):
    """A result of a function that has a rule. These follow their rule at once."""

    call: Rule

    @property
    def operands(self) -> tuple[Node, ...]:
        return (self.call, self.operand)


def is_pool(node: Node) -> bool:
    """Whether it is a pool of the heap, at any time and in any body."""
    return node.shape == (Index.of(MOST_IN_POOL),)


def is_number(node: Node) -> bool:
    """Whether the host has its value, so that it needs no memory."""
    return isinstance(node, Constant | Parameter) or (isinstance(node, Indices) and node.dtype.weak)


@dataclass(frozen=True, eq=False)
class Graph:
    """Its program takes the sizes, the parameters, the inputs and the outputs, in that order.

    A body has no sizes, and only that of a `Call` has outputs. It shares the parameters and
    constant arrays that it lists.
    """

    name: str
    sizes: tuple[Symbol, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Node, ...]
    returned_sizes: tuple[Index, ...] = ()
    # Those of plug-ins, which end its lowering.
    passes: tuple[Pass, ...] = ()
    # Once the pipeline has run: "graph" as it was traced, and what each pass made of that.
    stages: dict[str, Graph] = field(default_factory=dict)

    def walk(self) -> Iterator[Node]:
        """Every node, those of bodies too, in order."""
        for node in self.nodes:
            yield node
            for body in node.bodies if isinstance(node, Control) else ():
                yield from body.walk()

    @property
    def parameters(self) -> list[Parameter]:
        return [node for node in self.nodes if isinstance(node, Parameter)]

    @property
    def inputs(self) -> list[Input]:
        return [node for node in self.nodes if isinstance(node, Input)]

    @property
    def externals(self) -> list[External]:
        return [node for node in self.walk() if isinstance(node, External)]

    @property
    def external_calls(self) -> tuple[str, ...]:
        """Their names in order, such as "np.sort". With any, the graph is not one program."""
        return tuple(node.name for node in self.externals)

    def homes(self) -> dict[Node, Node]:
        """For each node, the first of the chain of updates whose memory it shares."""
        homes: dict[Node, Node] = {}
        for node in self.nodes:
            homes[node] = homes.get(node.base, node.base) if isinstance(node, InPlace) else node
        return homes

    def last_versions(self) -> dict[Input, Node]:
        """What each input has become in the end."""
        return {home: node for node, home in self.homes().items() if isinstance(home, Input)}
