"""Gives a root the axes of what it reads through a reshape, so that the two can share a kernel."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import offset_of
from loopcast.codegen.graph.roots import Root, extent
from loopcast.codegen.graph.uses import Lookup, Use
from loopcast.codegen.index import Index, Symbol, product

Coordinates = tuple[Index, ...]


def reshape(root: Root, read: Use, written: Coordinates, axes: Sequence[Symbol]) -> Root | None:
    """An elementwise root over `axes`, such that `read` is the element at `written`.

    None unless that visits each of its elements once, and leaves each access a stride.
    """
    place: dict[Symbol, Index] = {}
    for mine, theirs in zip(read.at, written, strict=True):
        for axis in (axis for axis in root.axes if axis in mine.symbols):
            if (stride := mine.stride(axis)) is None or stride.bounds[0] < 1:
                return None
            place[axis] = theirs // stride % extent(axis)

    def move(at: Coordinates) -> Coordinates:
        return tuple(coordinate.substitute(place).recombined() for coordinate in at)

    def has_strides(node: g.Node, at: Coordinates) -> bool:
        address = offset_of(at, node.strides)
        is_gathered = any(isinstance(symbol, Lookup) for symbol in address.symbols)
        return not is_gathered and all(address.stride(axis) is not None for axis in axes)

    is_as_large = product(map(extent, root.axes)) == product(map(extent, axes))
    if not is_as_large or place.keys() != set(root.axes) or move(read.at) != written:
        return None
    reads, at = [use._replace(at=move(use.at)) for use in root.reads], move(root.written)
    if any(use.guards or not has_strides(use.node, use.at) for use in [*reads, Use(root.node, at)]):
        return None
    return dataclasses.replace(
        root, domain=Use(root.node, at), written=at, reads=reads, axes=[*axes]
    )
