"""Cuts an ATen graph into native programs, with Python's and ATen's calls between them.

A program is a list of regions. One begins at each product, which nothing before it could fuse with
anyway. So the layers of a model fall into the same few regions, and each of those is compiled once.
"""

from __future__ import annotations

import operator
from collections.abc import Container

from torch import fx

from loopcast.torch._lowerings import Category
from loopcast.torch._routes import UPDATE, Route, Routes
from loopcast.torch._tensors import hint, tensors_in, value_of, writes
from loopcast.torch._updates import group_updates

# This bounds the time that one region takes to compile.
_MOST_NODES = 256
_PRODUCTS = (Category.PRODUCT, Category.BATCHED_PRODUCT)

# A program holds its inputs to its end. A backward graph with larger results frees them as it goes.
_MOST_GRADIENT_BYTES = 64 << 20

# Views are left out.
Region = list[fx.Node]


def cut(graph: fx.Graph, routes: Routes) -> list[fx.Node | list[Region]]:
    """Programs and single nodes, in an order in which they can run. Calls of ATen keep theirs."""
    pieces: list[fx.Node | list[Region]] = []
    program: list[Region] = []
    members: set[fx.Node] = set()
    joins = not _frees_much(graph)
    for piece in _regions(graph, routes):
        if isinstance(piece, list):
            ends = program and not (joins and _device(piece[0]) == _device(program[0][0]))
        else:
            ends = program and (piece.op == "output" or _waits_for(piece, members, routes))
        if ends:
            pieces.append(program)
            program, members = [], set()
        if isinstance(piece, list):
            program.append(piece)
            members.update(piece)
        else:
            pieces.append(piece)
    return pieces


def _frees_much(graph: fx.Graph) -> bool:
    is_backward = any("tangents" in node.name for node in graph.find_nodes(op="placeholder"))
    results = tensors_in(value_of(graph.find_nodes(op="output")[0].args))
    size = sum((hint(x.numel()) or 0) * x.itemsize for x in results)
    return is_backward and size > _MOST_GRADIENT_BYTES


def _waits_for(node: fx.Node, compiled: Container[fx.Node], routes: Routes) -> bool:
    """Whether a node of Python's or ATen's cannot run ahead of these."""
    return writes(node) or any(routes.base(x) in compiled for x in node.all_input_nodes)


def _regions(graph: fx.Graph, routes: Routes) -> list[fx.Node | Region]:
    pieces: list[fx.Node | Region] = []
    region: dict[fx.Node, None] = {}
    groups = group_updates(graph, routes)
    copies = [x for x in graph.nodes if groups and x.target is UPDATE and routes[x] is Route.HOST]
    last = {*(node for group in groups for node in group), *copies, graph.output_node()}
    for node in graph.nodes:
        if routes[node] is Route.VIEW or _is_part(node, routes) or node in last:
            continue
        moved: list[fx.Node] = []
        if routes[node] is not Route.COMPILED:
            ends = _waits_for(node, region, routes)
        elif region and _device(node) != _device(next(iter(region))):
            ends = True
        elif routes.category(node) in _PRODUCTS:
            ends = not _continues_attention(node, region, routes)
            moved = _prologue(node, region, routes) if ends else []
        else:
            ends = len(region) >= _MOST_NODES
        if ends:
            if staying := [member for member in region if member not in moved]:
                pieces.append(staying)
            region = dict.fromkeys(moved)
        if routes[node] is Route.COMPILED:
            region.update(dict.fromkeys([node, *(x for x in node.users if _is_part(x, routes))]))
        else:
            pieces.append(node)
    pieces += [list(region)] if region else []
    for group in groups:
        pieces += (group[n : n + _MOST_NODES] for n in range(0, len(group), _MOST_NODES))
    return [*pieces, *copies, graph.output_node()]


def _is_part(node: fx.Node, routes: Routes) -> bool:
    """Whether it picks one result of a compiled operator."""
    return node.target is operator.getitem and routes[node] is Route.COMPILED


def _device(node: fx.Node) -> object:
    return tensors_in(value_of(node))[0].device


def _continues_attention(node: fx.Node, region: dict[fx.Node, None], routes: Routes) -> bool:
    """Two batched products stay together, so that the tensor graph's pattern can see both."""
    categories = map(routes.category, [*region, node])
    return [category for category in categories if category in _PRODUCTS] == [
        Category.BATCHED_PRODUCT
    ] * 2


def _prologue(product: fx.Node, region: dict[fx.Node, None], routes: Routes) -> list[fx.Node]:
    """The nodes that only prepare its operands, such as the dequantising of a weight."""
    # These fuse with what they are computed from.
    anchored: set[fx.Node] = set()
    for node in region:
        is_cheap = routes.category(node) in (Category.ELEMENTWISE, Category.COPY)
        if not is_cheap or any(routes.base(x) in anchored for x in node.all_input_nodes):
            anchored.add(node)
    moved = {product}
    for node in reversed(region):
        may_move = node not in anchored or routes.category(node) is Category.COPY
        if may_move and moved.issuperset(routes.readers(node)):
            moved.add(node)
    return [node for node in region if node in moved]
