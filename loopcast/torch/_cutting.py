"""Cuts an ATen graph into regions, with Python's and ATen's calls between them.

A region begins at each product, which nothing before it could fuse with anyway. So the layers of a
model fall into the same few regions, and each of those is compiled once.
"""

from __future__ import annotations

import operator

from torch import fx

from loopcast.torch._lowerings import Category
from loopcast.torch._routes import Route, Routes
from loopcast.torch._tensors import tensors_in, value_of

# This bounds the time that one region takes to compile.
_MOST_NODES = 256
_PRODUCTS = (Category.PRODUCT, Category.BATCHED_PRODUCT)

# A node that runs by itself, or the nodes of a region. Views are left out.
Piece = fx.Node | list[fx.Node]


def cut(graph: fx.Graph, routes: Routes) -> list[Piece]:
    """The pieces, in an order in which they can run. Calls of ATen keep their order."""
    pieces: list[Piece] = []
    region: dict[fx.Node, None] = {}
    for node in graph.nodes:
        if routes[node] is Route.VIEW or _is_part(node, routes):
            continue
        moved: list[fx.Node] = []
        if routes[node] is not Route.COMPILED:
            # What does not need the region runs ahead of it, and leaves it open.
            ends = _writes(node) or any(routes.base(x) in region for x in node.all_input_nodes)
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
    return [*pieces[:-1], list(region), pieces[-1]] if region else pieces


def readers(node: fx.Node, routes: Routes) -> list[fx.Node]:
    """The nodes that use it, directly or through views."""
    return [
        reader
        for user in node.users
        for reader in (readers(user, routes) if routes[user] is Route.VIEW else [user])
    ]


def _is_part(node: fx.Node, routes: Routes) -> bool:
    """Whether it picks one result of a compiled operator."""
    return node.target is operator.getitem and routes[node] is Route.COMPILED


def _device(node: fx.Node) -> object:
    return tensors_in(value_of(node))[0].device


def _writes(node: fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and bool(schema.is_mutable)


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
        if may_move and moved.issuperset(readers(node, routes)):
            moved.add(node)
    return [node for node in region if node in moved]
