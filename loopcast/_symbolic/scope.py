"""Where operations on arrays go. At the top of a function that is one tensor graph."""

from __future__ import annotations

import functools
import itertools

from loopcast._symbolic.guards import Guards
from loopcast._symbolic.spans import Span
from loopcast._symbolic.window import Window
from loopcast.codegen.dtypes import I64
from loopcast.codegen.errors import LoopcastError, OutOfRangeError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.constants import is_constant_input
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.index import ONE, Index, maximum
from loopcast.codegen.ir.nodes import Buffer, Role

LENGTHS_DIFFER = "the lengths of the arrays in this line differ"

# Tells which of two things in a trace came first.
now = itertools.count().__next__


class Memory:
    """What stays the same about an array's storage, whatever is written to it."""

    def __init__(self, node: Node) -> None:
        self.name, self.dtype, self.layout = node.name, node.dtype, node.layout
        self.shape, self.strides = node.shape, node.strides
        self.is_constant = is_constant_input(node)
        # Set once writing to it could no longer be compiled faithfully.
        self.why_frozen = ""
        self.made_at, self.written_at = now(), -1

    @property
    def is_callers(self) -> bool:
        """Whether the caller can see what is written to it, even after an error."""
        return False

    @functools.cached_property
    def buffer(self) -> Buffer:
        """What stands for it in the loop IR of a scope further in."""
        return Buffer(self.name, self.dtype, self.shape, self.strides, Role.INOUT)


class Scope:
    # Whether a scalar is at hand as a value, where a graph would have to fetch it.
    has_values = False

    def __init__(self, graph: GraphBuilder, guards: Guards, parent: Scope | None = None) -> None:
        self.graph, self.guards, self.parent = graph, guards, parent
        # Whether it is in a loop or a branch.
        self.is_in_body = parent is not None
        self.outermost: Scope = parent.outermost if parent else self
        # The memory that each buffer stands for, for all scopes.
        self.memories: dict[Buffer, Memory] = parent.memories if parent else {}
        self._contents: dict[Memory, Node] = {}
        self._own: set[Memory] = set()

    def hold(self, memory: Memory, node: Node) -> None:
        """Make new memory with these contents."""
        self._contents[memory] = node
        if not isinstance(node, g.Input):
            self._own.add(memory)

    def contents(self, memory: Memory) -> Node:
        if memory not in self._contents:
            self.memories[memory.buffer] = memory
            self._contents[memory] = self.graph.memory(
                memory.buffer, memory.layout, memory.is_constant
            )
        return self._contents[memory]

    def replace(self, memory: Memory, node: Node) -> None:
        self._contents[memory] = node

    def write(self, memory: Memory, window: Window, value: Node) -> None:
        old = self.contents(memory)
        if memory in self._own and window.covers(old.shape):
            new = self.graph.copy(value, old.dtype, old.layout)
            new.name = old.name
        else:
            new = self.graph.update(old, window.axes, window.coordinates, value)
        self.replace(memory, new)

    def name(self, memory: Memory, name: str) -> None:
        if memory in self._own and not memory.name:
            memory.name = self._contents[memory].name = name

    def require_host(self, name: str, why: str) -> None:
        """Make sure that a function which no kernel can hold may be called here."""

    # Numbers that only the running program has

    def index_of(self, scalar: Node) -> Index:
        index = self.fetch_index(self.graph.cast(scalar, I64))
        if scalar.dtype.bits < I64.bits:
            self.guards.bound(index, Span.of(scalar.dtype))
        return index

    def fetch_index(self, scalar: Node) -> Index:
        return Index.of(self.graph.fetch(scalar))

    def refuse(
        self, failed: Node, cause: str, error: type[LoopcastError], guards_memory: bool = False
    ) -> None:
        """Stop the program with an error where a scalar is true. See the IR's `Require`."""
        self.graph.refuse(failed, cause, error)

    def set_in_this_block(self, number: object, **known: object) -> None:
        """Change what is known of a number, if the scope can undo that where its block ends."""

    def position(self, index: Index, size: Index, dimension: int) -> Index:
        """Where in `range(size)` an index points. One that lies outside stops the program."""
        guards = self.guards
        position = guards.from_end(index, size)
        if guards.proves(position) and guards.proves(size - 1 - position):
            return position
        # Inside a loop or a branch the line may never run.
        if self.parent is None and guards.is_known(index, size):
            # A handler may go on from here, which is right only for indices that are outside.
            _ = guards.at_least(position, 0) and guards.at_least(position, size)
            cause = f"index {guards.hint(index)} is out of bounds for axis {dimension}"
            raise OutOfRangeError(f"{cause} with size {guards.hint(size)}")
        return self.checked(index, size, dimension)

    def checked(self, index: Index, size: Index, dimension: int) -> Index:
        self.graph.check(index, size, dimension)
        return self.guards.from_end(index, size)

    def takes_to_fit(self, start: Index, stop: Index, size: Index) -> bool:
        """Whether a slice is sure to lie within its dimension, by a test that is made elsewhere."""
        return False

    def give_up_clipping(self, length: Index) -> None:
        """Trace again with slices taken to fit, if that would make this length simpler."""

    def agree(self, a: Index, b: Index) -> bool:
        """Whether two lengths are equal. Where only the running program can tell, it must."""
        if a == b or self.guards.is_known(a - b):
            return self.guards.equal(a, b)
        self.require_equal(a, b)
        return True

    def require_equal(self, a: Index, b: Index) -> None:
        self.graph.check(maximum(a - b, b - a), ONE, None, LENGTHS_DIFFER)

    def require(self, margin: Index, cause: str) -> None:
        """The program stops with a ValueError where `margin` is negative."""
        if not self.guards.proves(margin):
            self.check_margin(margin, cause)

    def require_zero(self, excess: Index, cause: str) -> None:
        for margin in (excess, -excess):
            self.require(margin, cause)

    def check_margin(self, margin: Index, cause: str, guards_memory: bool = False) -> None:
        self.graph.check(maximum(-margin, 0), ONE, None, cause)
