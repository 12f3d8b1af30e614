"""The record of one trace: its graph, the calls that it is right for, and how to run it."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from loopcast._calling.epilogue import Filler
from loopcast._calling.heap import HeapRecord
from loopcast._calling.overlap import Clusters
from loopcast._calling.patterns import ArrayPattern, Pattern, match
from loopcast._symbolic.formulas import Formula, Symbolic
from loopcast._symbolic.guards import Bindings, Guards
from loopcast.codegen.graph.nodes import Graph
from loopcast.codegen.index import Index, Symbol, product, symbols_of, total
from loopcast.codegen.ir.nodes import Buffer, Role


@dataclass(frozen=True, eq=False)
class TraceRecord:
    """A call is a flat list of *leaves*, which are arrays and numbers, known by their places."""

    graph: Graph
    # One for each leaf, and then for each of `overlap.shared_leaves`.
    patterns: Sequence[Pattern]
    guards: Guards
    # What computes each of the graph's parameters.
    parameters: list[Formula]
    # For each of the graph's inputs: the place of a leaf, a constant, a `PoolSource` or itself.
    sources: Sequence[Any]
    # The leaves that the function writes to. One that only overlaps such a leaf is not listed.
    written: tuple[int, ...]
    fill_result: Filler
    # The leaves that were traced as views of shared memory.
    clusters: Clusters = field(default=(), kw_only=True)
    # What the caller has prescribed, in the place of the graph's outputs.
    declared_outputs: Sequence[Buffer] | None = field(default=None, kw_only=True)

    heap: HeapRecord | None = field(default=None, kw_only=True)

    @functools.cached_property
    def outputs(self) -> Sequence[Buffer]:
        """What each call allocates."""
        homes = self.graph.homes()
        nodes = (homes[node] for node in self.graph.outputs)
        return self.declared_outputs or [
            Buffer(node.name, node.dtype, node.shape, node.strides, Role.OUT) for node in nodes
        ]

    @functools.cached_property
    def alike_outputs(self) -> list[Buffer]:
        """For each output, the first that is allocated in the same way."""
        first: dict[Hashable, Buffer] = {}
        return [first.setdefault((x.dtype, x.shape, x.strides), x) for x in self.outputs]

    @functools.cached_property
    def numbers(self) -> list[Formula]:
        """What computes each of the sizes and scalars that the program takes."""
        return [*map(Symbolic, self.graph.sizes), *self.parameters]

    @functools.cached_property
    def dimensions(self) -> frozenset[Symbol]:
        """The symbols in the shapes of the leaves."""
        arrays = (pattern for pattern in self.patterns if isinstance(pattern, ArrayPattern))
        return frozenset(symbols_of(size for array in arrays for size in array.shape))

    @functools.cached_property
    def elements(self) -> Index:
        """How many the leaves and the outputs have."""
        arrays = (pattern for pattern in self.patterns if isinstance(pattern, ArrayPattern))
        shapes = *(array.shape for array in arrays), *(out.shape or () for out in self.outputs)
        return total(map(product, shapes))

    @functools.cached_property
    def node_count(self) -> int:
        return sum(1 for _ in self.graph.walk())

    def inputs(self, leaves: Sequence[Any]) -> list[Any]:
        """The sources, with the leaves in their places."""
        return [leaves[source] if type(source) is int else source for source in self.sources]

    def bind(self, leaves: Sequence[Any], places: Sequence[int]) -> Bindings | None:
        """The value of each symbol, if the guards hold, and the patterns at these places do."""
        bindings = match([self.patterns[place] for place in places], leaves)
        return bindings if bindings is not None and self.guards.hold(bindings) else None
