"""Follows one element of a node back to the elements that it is computed from."""

from __future__ import annotations

from typing import NamedTuple

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.index import ZERO, Index, Symbol


class Use(NamedTuple):
    """The element of a node at some coordinates. It exists only where every guard is >= 0."""

    node: g.Node
    at: tuple[Index, ...]
    guards: tuple[Index, ...] = ()


class Lookup(Symbol):
    """A coordinate that is itself an element of an array."""

    __slots__ = ("use",)

    def __init__(self, like: Symbol, use: Use) -> None:
        super().__init__(like.name, like.low, like.high)
        self.use = use


class Uses:
    """Finds operands, and remembers them so that a gather's lookups keep their symbols."""

    def __init__(self) -> None:
        self._operands: dict[Use, list[Use]] = {}

    def operands(self, use: Use) -> list[Use]:
        """The one element that it needs of each operand. A lookup precedes what it indexes."""
        if use not in self._operands:
            self._operands[use] = _operands(use)
        return self._operands[use]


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


def _operands(use: Use) -> list[Use]:
    node, at, guards = use
    if isinstance(node, g.View):
        mapping = dict(zip(node.axes, at, strict=True))
        lookups = [Use(indices, at, guards) for _, indices in node.lookups]
        for (symbol, _), lookup in zip(node.lookups, lookups, strict=True):
            mapping[symbol] = Index.of(Lookup(symbol, lookup))
        coordinates = tuple(c.substitute(mapping).recombined() for c in node.coordinates)
        return [*lookups, Use(node.operand, coordinates, guards)]
    if isinstance(node, g.Concatenate):
        return _parts(node, at, guards)
    return [Use(operand, at if operand.shape else (), guards) for operand in node.operands]


def _parts(node: g.Concatenate, at: tuple[Index, ...], guards: tuple[Index, ...]) -> list[Use]:
    """The element in each part. Its last guard says that it lies before the part's end."""
    d, start, uses = node.dimension, ZERO, []
    for part in node.parts:
        inside, length = at[d] - start, part.shape[d]
        coordinates = (*at[:d], ZERO if length == 1 else inside, *at[d + 1 :])
        uses.append(Use(part, coordinates, (*guards, inside, length - 1 - inside)))
        start += length
    return uses
