"""Chooses the roots: the nodes that get a loop nest of their own.

Every other node is computed anew wherever it is needed. Whether a root is ever stored is decided
later, once `fuse` has put roots together.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.calls import can_inline, sole_store
from loopcast.codegen.graph.layout import memory_order, new_axes, offset_of, point
from loopcast.codegen.graph.uses import Lookup, Use, Uses
from loopcast.codegen.index import Index, Symbol, atom_count, estimate, symbols_of
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.operators import OPERATORS

# In instructions per element: what storing a value and loading it again is worth.
_STORING = 12
# A broadcast that repeats work fewer times than this is not worth a loop of its own.
_FEWEST_REPEATS = 4
# How far to look for an update's reads of its own base, before assuming the worst.
_MOST_USES_SEARCHED = 2000
# A reshape of a transpose doubles the length of coordinates. Storing the node starts them afresh.
_MOST_ATOMS = 64
# A C++ compiler's time grows faster than the function, so a longer chain takes several kernels.
_LONGEST_CHAIN = 256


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
    # The nodes that it gives: its own, unless it is a call.
    results: list[g.Node] = field(default_factory=list)
    # For a call that others may join: see `calls.sole_store`.
    store: ir.Store | None = None
    # Whether it cuts a long chain, and so is the last of its kernel.
    is_cut: bool = False
    # Those of its domain's coordinates, unless it has taken another's: see `reshaping`.
    axes: list[Symbol] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.results = self.results or [self.node]
        self.axes = self.axes or [c.atom for c in self.domain.at if isinstance(c.atom, Symbol)]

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
    cuts = _cuts(graph)
    forced = _forced_roots(graph, uses, cuts)
    expense, homes = _expenses(graph, forced), graph.homes()
    needed = set(graph.outputs)
    # For each node, the roots that want an element of it. Dicts keep the order the same each run.
    wanted: dict[g.Node, dict[tuple[Root, Use], None]] = defaultdict(dict)
    written: dict[g.Node, list[g.Node]] = defaultdict(list)
    roots = []
    for node in reversed(graph.nodes):
        askers = list(wanted.pop(node, ()))
        if isinstance(node, g.Written | g.Received):
            written[node.call].append(node)
        if not (askers or node in needed or has_effect(node, homes[node])):
            continue
        is_root = node in forced or _is_worth_storing(node, askers, expense[node])
        if is_root or (_is_argument(askers) and _has_broken_rows(node, forced, uses)):
            for asker, use in askers:
                asker.reads.append(use)
            if isinstance(node, g.InPlace):
                needed.add(node.call if isinstance(node, g.Written) else node.base)
            if isinstance(node, g.Input | g.Empty | g.Written | g.Received) or 0 in node.shape:
                continue
            if isinstance(node, g.Statement | g.External):
                roots.append(root := _call_root(node, written[node]))
                filled = homes[root.results[0]] if root.store else None
                for given in (given for given in node.operands if given is not filled):
                    wanted[given][root, Use(given, point(new_axes(given.shape)))] = None
                continue
            roots.append(root := _root(node))
            root.is_cut = node in cuts
            if root.domain.node is not node:
                wanted[root.domain.node][root, root.domain] = None
                continue
            askers = [(root, root.domain)]
        for asker, use in askers:
            for operand in uses.operands(use):
                wanted[operand.node][asker, operand] = None
    return roots[::-1]


def _cuts(graph: g.Graph) -> set[g.Node]:
    length: dict[g.Node, int] = {}
    cuts: set[g.Node] = set()
    for node in graph.nodes:
        before = (length[operand] for operand in node.operands if operand not in cuts)
        length[node] = max(before, default=0) + 1 if isinstance(node, g.Elementwise | g.Cast) else 0
        if length[node] >= _LONGEST_CHAIN and not node.dtype.weak:
            cuts.add(node)
    return cuts


def has_effect(node: g.Node, home: g.Node) -> bool:
    """Whether it must run even if nothing needs it."""
    is_visible = node is not home and isinstance(home, g.Input)
    return is_visible or isinstance(node, g.HostStep) or _may_stop(node)


def _may_stop(node: g.Node) -> bool:
    """Whether it may raise an error or never end, and so must run even if nothing needs it."""
    if isinstance(node, g.KernelCall):
        return any(isinstance(op, ir.CheckIndex | ir.While) for op in node.body.walk())
    if isinstance(node, g.For | g.If | g.Call):
        return any(_may_stop(inner) for body in node.bodies for inner in body.nodes)
    return isinstance(node, g.Check | g.External | g.While)


def _call_root(call: g.Node, results: list[g.Node]) -> Root:
    """A call's root. If it stores each element of a new array once, others may take it there."""
    store = sole_store(call) if isinstance(call, g.KernelCall) else None
    domain = results[0] if store else call
    at = point(new_axes(domain.shape))
    return Root(call, Use(domain, at), at, results=results, store=store)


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


def _forced_roots(graph: g.Graph, uses: Uses, cuts: set[g.Node]) -> set[g.Node]:
    """What cannot be computed element by element, or would come too late if it were.

    A node that is not a root reads memory when its user runs, not at its own place in the graph.
    That is right as long as none of that memory has been overwritten by then.
    """
    forced, never = {*graph.outputs, *cuts}, len(graph.nodes)
    times = {node: time for time, node in enumerate(graph.nodes)}
    last_use: dict[g.Node, int] = {}
    overwritten: dict[g.Node, int] = {}
    for time, node in enumerate(graph.nodes):
        last_use.update(dict.fromkeys(node.operands, time))
        if isinstance(
            node, g.Input | g.Empty | g.Reduce | g.Scan | g.InPlace | g.KernelCall | g.Received
        ):
            forced.add(node)
        if isinstance(node, g.Packed):
            forced.add(node)
        is_opaque = isinstance(node, g.KernelCall) and not can_inline(node)
        if is_opaque or isinstance(node, g.HostStep | g.Control):
            forced.update((node, *node.operands))
        if isinstance(node, g.InPlace):
            forced.add(node.base)
            overwritten[node.base] = times[node.call if isinstance(node, g.Written) else node]
    # When an update destroys something that the node is read or computed from.
    expires: dict[g.Node, int] = {}
    for time, node in enumerate(graph.nodes):
        if isinstance(node, g.Update) and _reads_elsewhere(node, time, expires, forced, uses):
            forced.add(node.value)
        if isinstance(node, g.KernelCall):
            forced.update(argument for argument in node.operands if expires[argument] == time)
        expires[node] = min((expires[operand] for operand in node.operands), default=never)
        if last_use.get(node, time) > expires[node]:
            forced.add(node)
        if node in forced:
            expires[node] = overwritten.get(node, never)
    return forced


def _reads_elsewhere(
    update: g.Update, time: int, expires: dict[g.Node, int], forced: set[g.Node], uses: Uses
) -> bool:
    """Whether an element of the update may read one of the base that another replaces."""
    pending, seen = [Use(update.value, point(update.axes))], set()
    while pending:
        use = pending.pop()
        if use in seen or expires[use.node] != time:
            continue
        seen.add(use)
        if use.node is update.base and use.at != update.coordinates and not _avoids(use, update):
            return True
        if len(seen) > _MOST_USES_SEARCHED or _is_intricate(use):
            return True
        if use.node not in forced:
            pending += uses.operands(use)
    return False


def _avoids(use: Use, update: g.Update) -> bool:
    """Whether it provably lies outside all that the update writes, as row 0 does for row 1."""
    anywhere = dict(zip(update.axes, point(new_axes(update.value.shape)), strict=True))
    gaps = (a - b.substitute(anywhere) for a, b in zip(use.at, update.coordinates, strict=True))
    return any((gap - 1).is_nonnegative() or (-gap - 1).is_nonnegative() for gap in gaps)


def _is_intricate(use: Use) -> bool:
    return any(atom_count(coordinate) > _MOST_ATOMS for coordinate in use.at)


def _expenses(graph: g.Graph, forced: set[g.Node]) -> dict[g.Node, int]:
    """Roughly how many instructions it takes to get one element of each node.

    A costly node that is used beyond an external call joins `forced`, so its users are cheap.
    """
    expense: dict[g.Node, int] = {}
    counts = itertools.accumulate(isinstance(node, g.External) for node in graph.nodes)
    calls = dict(zip(graph.nodes, counts, strict=True))
    crossing = {x for node in graph.nodes for x in node.operands if calls[x] < calls[node]}
    for node in graph.nodes:
        own = OPERATORS[node.operator].cost if isinstance(node, g.Elementwise) else 0
        own += isinstance(node, g.Cast | g.Concatenate)
        feeding = sum(expense[operand] for operand in set(node.operands))
        if node in crossing and own and node.shape and own + feeding > _STORING / 2:
            forced.add(node)
        expense[node] = 1 if node in forced else min(own + feeding, 1000)
    return expense


def _has_broken_rows(node: g.Node, forced: set[g.Node], uses: Uses) -> bool:
    """Whether no one stride leads along a row, as after a reshape that NumPy has to copy for."""
    axes = new_axes(node.shape)
    along = [axes[d] for d in memory_order([node.layout]) if node.shape[d] != 1][-1:]
    pending, seen = [Use(node, point(axes))], set[Use]()
    while along and pending and len(seen) < _MOST_USES_SEARCHED:
        if (use := pending.pop()) not in seen and use.node not in forced:
            pending += uses.operands(use)
        elif use.node in forced and offset_of(use.at, use.node.strides).stride(along[0]) is None:
            return True
        seen.add(use)
    return False


def _is_argument(askers: list[tuple[Root, Use]]) -> bool:
    """Whether a call asks for it, which may read an element any number of times."""
    return any(isinstance(x.node, g.KernelCall) and not x.node.reads_once for x, _ in askers)


def _is_worth_storing(node: g.Node, askers: list[tuple[Root, Use]], expense: int) -> bool:
    if not node.dtype.weak and any(_is_intricate(use) for _, use in askers):
        return True
    is_argument = _is_argument(askers)
    if isinstance(node, g.View) or node.dtype.weak:
        return is_argument and isinstance(node, g.View) and bool(node.lookups)
    if is_argument and expense > _STORING / 2:
        return True
    if (len(askers) - 1) * expense > _STORING:
        return True
    for root, use in askers:
        symbols = symbols_of(use.at)
        if node.shape and not any(isinstance(symbol, Lookup) for symbol in symbols):
            repeats = points([axis for axis in root.axes if axis not in symbols])
            if repeats >= _FEWEST_REPEATS and expense > _STORING:
                return True
    return False
