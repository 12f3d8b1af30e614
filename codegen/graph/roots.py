"""Chooses the roots: the nodes that get a loop nest of their own.

Every other node is computed anew wherever it is needed. Whether a root is ever stored is decided
later, once `fusion` has put roots together.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import memory_order, new_axes, point
from loopcast.codegen.graph.uses import Lookup, Use, Uses
from loopcast.codegen.index import Index, Symbol, estimate
from loopcast.codegen.operators import OPERATORS

# In instructions per element: what storing a value and loading it again is worth.
_STORING = 12
# A broadcast that repeats work fewer times than this is not worth a loop of its own.
_FEWEST_REPEATS = 4
# How far to look for an update's reads of its own base, before assuming the worst.
_MOST_USES_SEARCHED = 2000


@dataclass(eq=False)
class Root:
    node: g.Node
    # What its loops run over, in terms of `axes`: the node itself, or the operand that it combines.
    domain: Use
    # The coordinates that it writes.
    written: tuple[Index, ...]
    # The axes along which it combines elements.
    combined: frozenset[Symbol] = frozenset()
    # The elements of inputs and other roots that it reads.
    reads: list[Use] = field(default_factory=list)

    @property
    def axes(self) -> list[Symbol]:
        return [c.atom for c in self.domain.at if isinstance(c.atom, Symbol)]

    @property
    def innermost(self) -> Symbol | None:
        """The axis along which its domain is contiguous."""
        atoms = (self.domain.at[d].atom for d in memory_order([self.domain.node.layout])[::-1])
        return next((atom for atom in atoms if isinstance(atom, Symbol)), None)


def extent(axis: Symbol) -> Index:
    assert axis.count is not None
    return axis.count


def points(axes: list[Symbol] | set[Symbol]) -> int:
    return math.prod(estimate(extent(axis)) for axis in axes)


def choose_roots(graph: g.Graph, uses: Uses) -> list[Root]:
    """The roots that the graph's results and effects need, in program order."""
    forced = _forced_roots(graph, uses)
    expense, homes = _expenses(graph, forced), graph.homes()
    needed = set(graph.outputs)
    # For each node, the roots that want an element of it. Dicts keep the order the same each run.
    wanted: dict[g.Node, dict[tuple[Root, Use], None]] = defaultdict(dict)
    roots = []
    for node in reversed(graph.nodes):
        askers = list(wanted.pop(node, ()))
        changes_input = isinstance(node, g.Update) and isinstance(homes[node], g.Input)
        if not (askers or node in needed or changes_input or isinstance(node, g.Check)):
            continue
        if node in forced or _is_worth_storing(node, askers, expense[node]):
            for asker, use in askers:
                asker.reads.append(use)
            if isinstance(node, g.Update):
                needed.add(node.base)
            if isinstance(node, g.Input | g.Empty) or 0 in node.shape:
                continue
            roots.append(root := _root(node))
            if root.domain.node is not node:
                wanted[root.domain.node][root, root.domain] = None
                continue
            askers = [(root, root.domain)]
        for asker, use in askers:
            for operand in uses.operands(use):
                wanted[operand.node][asker, operand] = None
    return roots[::-1]


def _root(node: g.Node) -> Root:
    if isinstance(node, g.Update):
        return Root(node, Use(node.value, point(node.axes)), node.coordinates)
    if not isinstance(node, g.Reduce | g.Scan):
        at = point(new_axes(node.shape))
        return Root(node, Use(node, at), at)
    axes = new_axes(node.operand.shape)
    at, dropped = point(axes), node.dimensions if isinstance(node, g.Reduce) else ()
    along = (node.dimension,) if isinstance(node, g.Scan) else dropped
    written = tuple(c for d, c in enumerate(at) if d not in dropped)
    combined = frozenset(axes[d] for d in along if axes[d].count != 1)
    return Root(node, Use(node.operand, at), written, combined)


def _forced_roots(graph: g.Graph, uses: Uses) -> set[g.Node]:
    """What cannot be computed element by element, or would come too late if it were."""
    forced, never = set(graph.outputs), len(graph.nodes)
    last_use: dict[g.Node, int] = {}
    overwritten: dict[g.Node, int] = {}
    for time, node in enumerate(graph.nodes):
        last_use.update(dict.fromkeys(node.operands, time))
        if isinstance(node, g.Input | g.Empty | g.Reduce | g.Scan | g.Update | g.Check):
            forced.add(node)
        if isinstance(node, g.Update):
            forced.add(node.base)
            overwritten[node.base] = time
    # When an update destroys something that the node is read or computed from.
    expires: dict[g.Node, int] = {}
    for time, node in enumerate(graph.nodes):
        if isinstance(node, g.Update) and _reads_elsewhere(node, time, expires, forced, uses):
            forced.add(node.value)
        expires[node] = min((expires[operand] for operand in node.operands), default=never)
        if last_use.get(node, time) > expires[node]:
            forced.add(node)
        if node in forced:
            expires[node] = overwritten.get(node, never)
    return forced


def _reads_elsewhere(
    update: g.Update, time: int, expires: dict[g.Node, int], forced: set[g.Node], uses: Uses
) -> bool:
    """Whether an element of the update reads one of the base other than that which it replaces."""
    pending, seen = [Use(update.value, point(update.axes))], set()
    while pending:
        use = pending.pop()
        if use in seen or expires[use.node] != time:
            continue
        seen.add(use)
        if use.node is update.base and use.at != update.coordinates:
            return True
        if len(seen) > _MOST_USES_SEARCHED:
            return True
        if use.node not in forced:
            pending += uses.operands(use)
    return False


def _expenses(graph: g.Graph, forced: set[g.Node]) -> dict[g.Node, int]:
    """Roughly how many instructions it takes to get one element of each node."""
    expense: dict[g.Node, int] = {}
    for node in graph.nodes:
        own = OPERATORS[node.operator].cost if isinstance(node, g.Elementwise) else 0
        own += isinstance(node, g.Cast | g.Concatenate)
        feeding = sum(expense[operand] for operand in set(node.operands))
        expense[node] = 1 if node in forced else min(own + feeding, 1000)
    return expense


def _is_worth_storing(node: g.Node, askers: list[tuple[Root, Use]], expense: int) -> bool:
    if isinstance(node, g.View) or node.dtype.weak:
        return False
    if (len(askers) - 1) * expense > _STORING:
        return True
    for root, use in askers:
        symbols = frozenset().union(*(coordinate.symbols for coordinate in use.at))
        if node.shape and not any(isinstance(symbol, Lookup) for symbol in symbols):
            repeats = points([axis for axis in root.axes if axis not in symbols])
            if repeats >= _FEWEST_REPEATS and expense > _STORING:
                return True
    return False
