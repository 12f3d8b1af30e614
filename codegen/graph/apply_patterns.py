"""Replaces the parts of a graph that a library kernel does better."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.registry import Match, Pattern, lowerings
from loopcast.codegen.graph.rewriter import Rewriter
from loopcast.codegen.reasons import Topic, because

Found = tuple[Pattern, Match]


def apply_patterns(graph: g.Graph, builder: GraphBuilder) -> g.Graph:
    """Put the kernel of each registered pattern in the place of what the pattern matches.

    Needs: the builder of a running trace, since the kernels are traced and may add guards.
    Guarantees: no `MatMul` is left. One that no pattern takes becomes a sum of products.
    """
    return _Replacer(builder).run(graph)


class _Replacer(Rewriter):
    def __init__(self, builder: GraphBuilder) -> None:
        super().__init__(builder)
        self.found: dict[g.Node, Found] = {}
        self.dropped: set[g.Node] = set()

    def run(self, graph: g.Graph) -> g.Graph:
        # Every pattern has a product in it, and most graphs have none.
        if any(isinstance(node, g.MatMul) for node in graph.nodes):
            found, dropped = _find(graph.nodes, set(graph.outputs))
            self.found |= found
            self.dropped |= dropped
        return super().run(graph)

    def rewrite(self, node: g.Node) -> g.Node:
        if node in self.dropped:
            return node
        if node not in self.found and not isinstance(node, g.MatMul):
            return super().rewrite(node)
        builder, (pattern, match) = self.builder, self.found.get(node, (None, None))
        because(pattern, Topic.PATTERN, "", node, match)
        with builder.collecting() as added, builder.located(node.position):
            if match is not None:
                result = match.replace()
            else:
                assert isinstance(node, g.MatMul)
                result = builder.sum_of_products(node)
            builder.copy(result, node.dtype, node.layout).name = node.name
        # They were built on the old graph's nodes.
        return [self.visit(new) for new in added][-1]


def _find(nodes: Sequence[g.Node], outputs: set[g.Node]) -> tuple[dict[g.Node, Found], set[g.Node]]:
    """The pattern that ends at each node, and the nodes that those make unnecessary."""
    times = {node: time for time, node in enumerate(nodes)}
    overwritten = {node.base: times[node] for node in nodes if isinstance(node, g.InPlace)}
    users: dict[g.Node, list[g.Node]] = defaultdict(list)
    for node in reversed(nodes):
        if users[node] or node in outputs or isinstance(node, g.InPlace | g.Statement | g.HostStep):
            for operand in node.operands:
                users[operand].append(node)
    found: dict[g.Node, Found] = {}
    dropped: set[g.Node] = set()
    for node in reversed(nodes):
        for pattern in lowerings(type(node)) if node not in dropped else ():
            if (match := pattern(node)) is None:
                because(pattern, Topic.MISMATCH, "", node)
                continue
            inside = _between(match.first, node, users)
            is_late = any(overwritten.get(x, len(nodes)) < times[node] for x in match.operands)
            if inside is None or not inside.isdisjoint((*outputs, *match.operands)):
                because(
                    pattern, Topic.PATTERN, "a value on its way is needed elsewhere", node, match
                )
            elif is_late:
                because(pattern, Topic.PATTERN, "an operand is updated before it ends", node, match)
            else:
                found[node] = pattern, match
                dropped |= inside
                break
    # What was computed from a dropped node, and never used, goes with it.
    for node in nodes:
        if node not in found and not dropped.isdisjoint(node.operands):
            dropped.add(node)
    return found, dropped


def _between(first: g.Node, last: g.Node, users: dict[g.Node, list[g.Node]]) -> set[g.Node] | None:
    """The nodes on the way from one to the other. None if any is also used for something else."""
    inside: set[g.Node] = set()
    pending = [first]
    while pending:
        if (node := pending.pop()) is last or node in inside:
            continue
        if not users[node] or isinstance(node, g.InPlace | g.Statement | g.HostStep):
            return None
        inside.add(node)
        pending += users[node]
    return inside
