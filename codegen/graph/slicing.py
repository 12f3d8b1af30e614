"""Which nodes of a list some others need."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.replay import free_symbols
from loopcast.codegen.index import Symbol
from loopcast.codegen.operators import Array
from loopcast.codegen.reachability import reachable

Needs = dict[g.Node, list[g.Node]]


class Pause:
    """Does nothing, in Python. A GPU's program cannot make memory, but the next can be given it."""

    is_sure = True

    def __call__(self, *_: object) -> list[Array]:
        return []


def find_needs(nodes: Sequence[g.Node]) -> Needs:
    """What each node needs at first hand: its operands, and what fetches its numbers."""
    fetches: dict[Symbol, g.Node] = {x.value: x for x in nodes if isinstance(x, g.Fetch)}
    needs = {node: list(node.operands) for node in nodes}
    for node in nodes if fetches else ():
        symbols = sorted(free_symbols(node) & fetches.keys(), key=lambda symbol: symbol.key)
        needs[node] += map(fetches.__getitem__, symbols)
    return needs


def slice_of(
    nodes: Sequence[g.Node], wanted: Iterable[g.Node], given: Collection[g.Node] = ()
) -> list[g.Node]:
    """The nodes that compute the wanted ones from the given ones, in order.

    Every check and every pause is among them.
    """
    needs: Needs = find_needs(nodes) | {node: [] for node in given}
    found = reachable([*wanted, *filter(_always_stays, nodes)], needs)

    def is_kept(node: g.Node) -> bool:
        is_result = isinstance(node, g.Written | g.Received | g.Derived | g.Ruled)
        return node in found or (is_result and node.call in found)  # type: ignore[attr-defined]

    pending = [node.operand for node in nodes if isinstance(node, g.Ruled) and is_kept(node)]
    if not found.issuperset(pending):
        return slice_of(nodes, [*found, *pending], given)
    return list(filter(is_kept, nodes))


def _always_stays(node: g.Node) -> bool:
    is_pause = isinstance(node, g.External) and isinstance(node.function, Pause)
    return is_pause or isinstance(node, g.Check)
