"""Puts roots together into kernels.

Two roots may share a kernel if, wherever one touches memory that the other writes, both mean the
same element. They do share one if that leaves enough parallel work, and rows that stay in cache.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import axis_name
from loopcast.codegen.graph.reshaping import Coordinates, reshape
from loopcast.codegen.graph.roots import Root, choose_roots, extent, points
from loopcast.codegen.graph.uses import Uses
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.reasons import Topic, because

# Below this many elements a kernel runs on one thread whatever is fused, and below the second
# figure it stays in cache whatever the order of its loops.
_TINY, _CACHED = 1 << 12, 1 << 17
# How many independent rows keep threads busy: at all, and well enough to give up others for.
_SOME_ROWS, _MANY_ROWS = 8, 64
# So few strided lines stay in cache from one pass over them to the next.
_SHORT_COLUMN = 256
# These bound the time that fusion takes, and the size of a kernel.
_MOST_TRIED, _MOST_MEMBERS = 4, 64

AxisMap = dict[Symbol, Symbol]


class Group:
    """The roots of one kernel, each with a map from its own axes to the kernel's."""

    def __init__(self, homes: dict[g.Node, g.Node]) -> None:
        self._homes = homes
        self.axes: list[Symbol] = []
        self.members: dict[Root, AxisMap] = {}
        # By the node that owns the memory, in terms of the group's axes.
        self.touched: dict[g.Node, dict[Coordinates, None]] = defaultdict(dict)
        self.written: set[g.Node] = set()
        self._parallel: set[Symbol] = set()
        self._kept_by_reductions: list[set[Symbol]] = []
        # The members that have to wait for a reduction to finish.
        self._late: set[g.Node] = set()

    @property
    def first(self) -> Root:
        """Its first root. A statement or a step on the host is always that of its group."""
        return next(iter(self.members))

    def accesses(self, root: Root) -> list[tuple[g.Node, Coordinates]]:
        reads = [(self._homes[use.node], use.at) for use in root.reads]
        return [*reads, *((self._homes[node], root.written) for node in root.results)]

    def fit(self, root: Root) -> Root:
        """Reshape a root to the axes of a call, whose loops stay as it wrote them."""
        if self.first.store is None or root.domain.node is not root.node:
            return root
        for use in root.reads:
            if len(root.axes) > len(self.axes) and (home := self._homes[use.node]) in self.written:
                return reshape(root, use, next(iter(self.touched[home])), self.axes) or root
        return root

    def align(self, root: Root) -> AxisMap:
        """Give the root the group's axes: first where they meet in memory, then by extent."""
        found: AxisMap = {axis: axis for axis in root.axes if axis in self.axes}

        def pair(own: Iterable[Symbol], theirs: Iterable[Symbol]) -> None:
            for a in own:
                free = (b for b in theirs if b not in found.values() and b.count == a.count)
                if a not in found and (b := next(free, None)):
                    found[a] = b

        shared = [access for access in self.accesses(root) if access[0] in self.touched]
        # An axis that meets only axes of another extent would cross them if it took a third.
        unlike: set[Symbol] = set()
        for home, at in sorted(shared, key=lambda access: access[0] not in self.written):
            for mine, other in zip(at, next(iter(self.touched[home])), strict=True):
                pair(own := _among(root.axes, mine), theirs := _among(self.axes, other))
                unlike.update(a for a in own if theirs and all(b.count != a.count for b in theirs))
        pair((axis for axis in root.axes if axis not in unlike), self.axes)
        fresh = (axis for axis in root.axes if axis not in found)
        for number, axis in enumerate(fresh, len(self.axes)):
            found[axis] = Symbol(axis_name(number), axis.low, axis.high, extent(axis))
        return found

    def refuses(self, root: Root, why: str) -> bool:
        """Give `explain` the reason that the root does not join, and return False."""
        return because(False, Topic.FUSION, why, root, self)

    def may_take(self, root: Root, axes: AxisMap) -> bool:
        own_home, first = self._homes[root.node], self.first
        if isinstance(first.node, g.KernelCall):
            # Only what can be done to one element as the call stores it.
            is_pointwise = root.domain.node is root.node and set(axes.values()) == set(self.axes)
            if first.store is None or not is_pointwise:
                return self.refuses(root, "only elementwise work on its result joins a call")
        for home, at in self.accesses(root):
            is_written = home in self.written or home is own_home
            if is_written and self.touched.get(home, {}).keys() - {rename(at, axes)}:
                return self.refuses(
                    root, "one of them needs elements that the other writes elsewhere"
                )
        is_full = len(self.members) >= _MOST_MEMBERS or next(reversed(self.members)).is_cut
        return not is_full or self.refuses(root, "that kernel is full")

    def gains_from(self, root: Root, axes: AxisMap) -> bool:
        """Whether fusing pays. Threads share the axes that all keep, and loop over the rest."""
        own = set(axes.values())
        kept = {axes[axis] for axis in root.axes if axis not in root.combined}
        if not all(kept <= other or other <= kept for other in self._kept_by_reductions):
            return self.refuses(root, "they reduce different axes, and each wants the inner loop")
        work = max(points(own), *(points(member.axes) for member in self.members))
        if work <= _TINY:
            return True
        parallel = self._parallel & kept
        rows, inner = points(parallel), own - parallel
        # A first reduction over all that the group computes can still be split into parts.
        can_split = not self._kept_by_reductions and own.issuperset(self.axes)
        if parallel != self._parallel and rows < _MANY_ROWS and not can_split:
            return self.refuses(root, "too few independent rows would be left for the threads")
        if inner and (kept != parallel or self._waits(root)):
            assert root.innermost is not None
            stays_cached = axes[root.innermost] in inner or points(inner) <= _SHORT_COLUMN
            if work > _CACHED and not stays_cached:
                return self.refuses(root, "its second pass would find the data out of the cache")
            if work > _CACHED and rows < _SOME_ROWS:
                return self.refuses(root, "its second pass would have too few rows for the threads")
        return True

    def _waits(self, root: Root) -> bool:
        return any(use.node in self._late for use in root.reads)

    def add(self, root: Root, axes: AxisMap) -> None:
        kept = {axes[axis] for axis in root.axes if axis not in root.combined}
        self._parallel = self._parallel & kept if self.members else kept
        if root.combined:
            self._kept_by_reductions.append(kept)
        if self._waits(root) or (root.combined and isinstance(root.node, g.Reduce)):
            self._late.add(root.node)
        self.members[root] = axes
        self.axes += [axes[axis] for axis in root.axes if axes[axis] not in self.axes]
        self.written.update(self._homes[node] for node in root.results)
        for home, at in self.accesses(root):
            self.touched[home][rename(at, axes)] = None


def _among(axes: Sequence[Symbol], coordinate: Index) -> list[Symbol]:
    return [axis for axis in axes if axis in coordinate.symbols]


def rename(at: Coordinates, axes: AxisMap) -> Coordinates:
    mapping = {old: Index.of(new) for old, new in axes.items()}
    return tuple(coordinate.substitute(mapping) for coordinate in at)


@dataclass(frozen=True, eq=False, kw_only=True)
class Fused(g.Graph):
    """A graph with its groups, and the fused bodies of the loops and branches among them."""

    groups: list[Group]
    bodies: dict[g.Node, tuple[Fused, ...]]


def fuse(graph: g.Graph) -> Fused:
    """Choose the roots of a graph and of its bodies, and group them into kernels.

    Needs: no `MatMul`. Guarantees: the groups can run in their order, and do nothing unneeded.
    """
    roots = choose_roots(graph, Uses())
    controls = (root.node for root in roots if isinstance(root.node, g.Control))
    fuse_once = functools.cache(fuse)
    bodies: dict[g.Node, tuple[Fused, ...]] = {x: (*map(fuse_once, x.bodies),) for x in controls}
    return Fused(**vars(graph), groups=_group(roots, graph.homes()), bodies=bodies)


def _group(roots: Sequence[Root], homes: dict[g.Node, g.Node]) -> list[Group]:
    groups: list[Group] = []
    # For each piece of memory, the numbers of the groups that wrote it and that touched it.
    writer: dict[g.Node, int] = {}
    users: dict[g.Node, set[int]] = defaultdict(set)
    first_open = 0
    for root in _factors_first(roots, homes):
        read, own = {homes[use.node] for use in root.reads}, {homes[node] for node in root.results}
        before = [
            *(writer.get(home, -1) for home in read),
            *(n for home in own for n in users[home]),
        ]
        latest = max(before, default=-1)
        # It may join the last group that it depends on, or a later one that reads what it reads.
        siblings = sorted({n for home in read for n in users[home] if n > latest})
        open_groups = (n for n in (latest, *siblings[-_MOST_TRIED:]) if n >= first_open)
        joined = (n for n in open_groups if _joins(root, groups[n], n == latest))
        if (number := next(joined, len(groups))) == len(groups):
            if 0 <= latest < first_open:
                groups[latest].refuses(root, "nothing moves across a call or a step on the host")
            groups.append(group := Group(homes))
            group.add(root, group.align(root))
        writer.update(dict.fromkeys(own, number))
        for home in read | own:
            users[home].add(number)
        if _is_barrier(root):
            first_open = len(groups)
    return groups


def _is_barrier(root: Root) -> bool:
    return isinstance(root.node, g.HostStep | g.Statement) and not root.store


def _factors_first(roots: Sequence[Root], homes: dict[g.Node, g.Node]) -> list[Root]:
    """Move small arrays made from arguments alone ahead of a call, so their users can join it."""
    changing = {homes[node] for root in roots for node in root.results}
    ordered: list[Root] = []
    last_call: int | None = None
    for root in roots:
        is_small = root.domain.node is root.node and points(root.axes) <= _TINY
        is_ready = changing.isdisjoint(homes[use.node] for use in root.reads)
        if (
            last_call is not None
            and is_small
            and is_ready
            and not isinstance(root.node, g.HostStep | g.Statement)
        ):
            ordered.insert(last_call, root)
            last_call += 1
            continue
        if _is_barrier(root) or root.store:
            last_call = len(ordered) if root.store else None
        ordered.append(root)
    return ordered


def _joins(root: Root, group: Group, depends: bool) -> bool:
    """Add the root to the group, if it may and should be."""
    if isinstance(root.node, g.HostStep | g.Statement):
        return group.refuses(root, "a call or a step on the host waits for its operands")
    root = group.fit(root)
    axes = group.align(root)
    if not (depends or set(axes.values()) == set(group.axes)):
        return group.refuses(root, "they read the same array, but loop over different axes")
    if joins := group.may_take(root, axes) and group.gains_from(root, axes):
        group.add(root, axes)
    return joins
