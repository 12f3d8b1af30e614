"""Finds the parts of a graph that a library kernel does better.

A pattern follows one element, so views and copies do not hide anything from it. It says what kind
of operand it takes at each place, and leaves the graph alone where it meets another.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.uses import Use, Uses
from loopcast.codegen.reasons import Topic, because


class Match(NamedTuple):
    # The nodes that the replacement reads, and the first of those that it makes unnecessary.
    operands: Sequence[g.Node]
    first: g.Node
    replace: Callable[[], g.Node]


Pattern = Callable[[g.Node], Match | None]
# Tried in order. The kernel library fills it.
PATTERNS: list[Pattern] = []


def source(use: Use, uses: Uses, through_rounding: bool = False) -> Use:
    """The element that this one is a view or a copy of, or else a float cast of."""
    while True:
        node = use.node
        if isinstance(node, g.Cast):
            rounds = through_rounding and node.dtype.is_float and node.operand.dtype.is_float
            if not (rounds or node.dtype is node.operand.dtype):
                return use
        elif not isinstance(node, g.View) or node.lookups:
            return use
        [use] = uses.operands(use)


def apply_patterns(builder: GraphBuilder, outputs: Iterable[g.Node]) -> dict[g.Node, g.Node]:
    """Rewrite the builder's nodes, and say what stands for each that was replaced.

    Guarantees: no `MatMul` is left.
    """
    replaced: dict[g.Node, g.Node] = {}
    if not any(isinstance(node, g.MatMul) for node in builder.nodes):
        return {}
    old = builder.start_over()
    patterns, dropped = _find(old, set(outputs))
    for node in old:
        redirect(node, replaced)
        if node in dropped:
            continue
        if node not in patterns and not isinstance(node, g.MatMul):
            builder.nodes.append(node)
            continue
        with builder.located(node.position):
            # Matched again, now that its operands may have been replaced.
            if node in patterns and (match := patterns[node](node)):
                because(patterns[node], Topic.PATTERN, "", node, match)
                result = match.replace()
            else:
                assert isinstance(node, g.MatMul)
                because(None, Topic.PATTERN, "", node, None)
                result = builder.sum_of_products(node)
            replaced[node] = builder.copy(result, node.dtype, node.layout)
            replaced[node].name = node.name
    return replaced


def _find(nodes: list[g.Node], outputs: set[g.Node]) -> tuple[dict[g.Node, Pattern], set[g.Node]]:
    """The pattern that ends at each node, and the nodes that those make unnecessary."""
    times = {node: time for time, node in enumerate(nodes)}
    overwritten = {node.base: times[node] for node in nodes if isinstance(node, g.InPlace)}
    users: dict[g.Node, list[g.Node]] = defaultdict(list)
    for node in reversed(nodes):
        if users[node] or node in outputs or isinstance(node, g.InPlace | g.Call | g.HostStep):
            for operand in node.operands:
                users[operand].append(node)
    found: dict[g.Node, Pattern] = {}
    dropped: set[g.Node] = set()
    for node in reversed(nodes):
        for pattern in PATTERNS if node not in dropped else ():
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
                found[node] = pattern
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
        if not users[node] or isinstance(node, g.InPlace | g.Call | g.HostStep):
            return None
        inside.add(node)
        pending += users[node]
    return inside


def redirect(node: g.Node, replaced: dict[g.Node, g.Node]) -> None:
    def redirected(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(redirected, value))
        return replaced.get(value, value) if isinstance(value, g.Node) else value

    if any(operand in replaced for operand in (*node.operands, getattr(node, "base", node))):
        for field in dataclasses.fields(node):
            setattr(node, field.name, redirected(getattr(node, field.name)))
