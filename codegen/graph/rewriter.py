"""One forward rebuild of a graph and its bodies, which is the shape of most graph passes."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder


class Rewriter:
    """Copies a graph through a builder. A pass overrides `rewrite` for the nodes that it changes.

    The old graph stays as it was, and shares with the new one the nodes that did not change.
    """

    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self.replaced: dict[g.Node, g.Node] = {}
        self._run_body = functools.cache(self.run_body)

    def run_body(self, body: g.Graph) -> g.Graph:
        return self.run(body)

    def run(self, graph: g.Graph) -> g.Graph:
        with self.builder.collecting() as nodes:
            for node in graph.nodes:
                self.visit(node)
        if tuple(nodes) == graph.nodes:
            return graph
        return dataclasses.replace(graph, nodes=with_shared(nodes), outputs=self[graph.outputs])

    def visit(self, node: g.Node) -> g.Node:
        if (new := self.rewrite(node)) is not node:
            self.replaced[node] = new
        return new

    def __getitem__(self, old: Any) -> Any:
        """What stands for a node, or for the nodes in nested tuples."""
        if type(old) is tuple:
            return tuple(self[item] for item in old)
        return self.replaced.get(old, old) if isinstance(old, g.Node) else old

    def rewrite(self, node: g.Node) -> g.Node:
        """Add what replaces a node to the builder, and return it. By default, a copy."""
        if isinstance(node, g.Control):
            node = dataclasses.replace(node, bodies=tuple(map(self._run_body, node.bodies)))
        if any(operand in self.replaced for operand in node.operands):
            fields = {name: self[value] for name, value in vars(node).items()}
            node = dataclasses.replace(node, **fields)
        self.builder.nodes.append(node)
        return node


def with_shared(nodes: Iterable[g.Node]) -> tuple[g.Node, ...]:
    """The nodes, with each parameter and constant array that they or their bodies use."""

    def shared(node: g.Node) -> Iterator[g.Node]:
        yield from (operand for operand in node.operands if isinstance(operand, g.Parameter))
        for body in node.bodies if isinstance(node, g.Control) else ():
            yield from (*body.parameters, *(x for x in body.inputs if x.buffer is None))

    return tuple(dict.fromkeys(each for node in nodes for each in (*shared(node), node)))
