"""Cuts a graph at its external calls, into graphs that can be lowered."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.patterns import redirect
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir.nodes import Block


class Region(NamedTuple):
    """It has the sizes and the parameters of the whole graph, and returns no sizes."""

    graph: g.Graph
    # For each of its inputs and then its outputs, the node of the whole graph that owns the memory.
    memory: tuple[g.Node, ...]


class Handover(NamedTuple):
    call: g.External
    # The nodes that own the memory of the arguments, or else are numbers: see `External`.
    arguments: tuple[g.Node, ...]
    results: tuple[g.Received, ...]


def cut(graph: g.Graph) -> list[Region | Handover]:
    """The steps, in program order. What one passes to another lies in memory."""
    nodes = _with_fetches_repeated(graph.nodes)
    homes = dataclasses.replace(graph, nodes=tuple(nodes)).homes()
    wanted, steps, part = set(graph.outputs), list[Region | Handover](), list[g.Node]()
    results: list[g.Received] = []
    for node in (*reversed(nodes), None):
        if isinstance(node, g.Received):
            results.insert(0, node)
        elif node is not None and not isinstance(node, g.External):
            part.append(node)
        else:
            steps += _region(graph, part[::-1], wanted, homes)
            if node is not None:
                wanted.update(x for x in node.arguments if not x.dtype.weak)
                steps.append(
                    Handover(node, tuple(map(homes.__getitem__, node.arguments)), (*results,))
                )
            part, results = [], []
    return steps[::-1]


def _region(
    whole: g.Graph, part: Sequence[g.Node], wanted: set[g.Node], homes: dict[g.Node, g.Node]
) -> list[Region]:
    """None where there is nothing to compute. What it needs from earlier ones joins `wanted`."""
    own = {node for node in part if not isinstance(node, g.Input | g.Parameter)}
    outputs = [node for node in part if node in wanted and homes[node] in own]
    needed = {*outputs, *(n for n in part if isinstance(n, g.InPlace | g.Call | g.HostStep))}
    if all(isinstance(node, g.Empty) for node in needed):
        return []
    copies: dict[g.Node, g.Node] = {node: node for node in whole.parameters}
    pending, inputs = list(needed), []
    while pending:
        node = pending.pop()
        # No memory holds a Python number, so each region that needs one computes it.
        if node in own or node.dtype.weak:
            operands = {*node.operands, *([node.base] if isinstance(node, g.InPlace) else [])}
            pending += operands - needed
            needed |= operands
    for node in (node for node in homes if node in needed and node not in copies):
        if node in own or node.dtype.weak:
            redirect(copies.setdefault(node, copy.copy(node)), copies)
            continue
        _check_known(whole, node)
        fields = node.dtype, node.shape, node.layout, homes[node].strides
        copies[node] = g.Input(*fields, name=node.name or "earlier", position=node.position)
        inputs.append(node)
    wanted.update(inputs)
    graph = g.Graph(
        whole.name, whole.sizes, (*copies.values(),), (*map(copies.__getitem__, outputs),)
    )
    return [Region(graph, tuple(homes[node] for node in (*inputs, *outputs)))]


def _check_known(whole: g.Graph, node: g.Node) -> None:
    if not all(size.symbols.issubset(whole.sizes) for size in node.shape):
        raise UnsupportedError(
            "an array whose shape depends on array values cannot be kept across a call of "
            f"{whole.external_calls[0]}; make it after that call",
            node.position,
        )


def _with_fetches_repeated(nodes: Sequence[g.Node]) -> list[g.Node]:
    """A number that was fetched before an external call is fetched again where it is next used."""
    result: list[g.Node] = []
    kept: dict[Symbol, g.Fetch] = {}
    at_hand: set[Symbol] = set()
    for node in nodes:
        if isinstance(node, g.External):
            at_hand = set()
        elif isinstance(node, g.Fetch):
            # The operand itself may be updated later.
            result.append(held := g.Cast(node.operand.dtype, (), (), node.operand, name="fetched"))
            kept[node.value] = dataclasses.replace(node, operand=held)
            at_hand.add(node.value)
        elif kept:
            used = _symbols([getattr(node, field.name) for field in dataclasses.fields(node)])
            for symbol in sorted(kept.keys() & set(used) - at_hand, key=lambda s: s.key):
                result.append(copy.copy(kept[symbol]))
                at_hand.add(symbol)
        result.append(node)
    return result


def _symbols(item: Any) -> Iterator[Any]:
    if isinstance(item, Index):
        yield from item.symbols
    elif isinstance(item, Symbol):
        yield from _symbols(item.count)
    elif isinstance(item, Block):
        yield from item.uses
    elif isinstance(item, list | tuple):
        for part in item:
            yield from _symbols(part)
