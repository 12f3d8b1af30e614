"""Groups the copies into updated inputs with the arithmetic that only they need.

Each group becomes a region that runs after all else, and writes its inputs in place. An optimiser's
step has one for each parameter, whichever way it ordered its operators. Nothing in a group can
raise, and whatever else reads an input's old value is in the input's group or has run before.
"""

from __future__ import annotations

from collections.abc import Iterable

from torch import fx

from loopcast.torch._lowerings import Category
from loopcast.torch._routes import UPDATE, Route, Routes
from loopcast.torch._tensors import tensors_in, value_of

Group = frozenset[fx.Node]


def group_updates(graph: fx.Graph, routes: Routes) -> list[list[fx.Node]]:
    """List each group's nodes in order. Its copies come last."""
    nodes = [node for node in graph.nodes if routes[node] is Route.COMPILED]
    updates = {node.args[0]: node for node in nodes if node.target is UPDATE}
    groups: dict[fx.Node, Group] = {node: frozenset([node]) for node in updates.values()}
    for node in reversed(nodes if updates else []):
        readers = routes.readers(node)
        if not (readers and _may_wait(node, routes) and all(x in groups for x in readers)):
            continue
        joined = {groups[reader] for reader in readers}
        # A number that several tensors share, such as a learning rate, would join them all.
        if _is_scalar([node]) and sum(not _is_scalar(group) for group in joined) > 1:
            continue
        read = map(routes.base, node.all_input_nodes)
        group = frozenset([node]).union(
            *joined, *(groups[updates[x]] for x in read if x in updates)
        )
        groups.update(dict.fromkeys(group, group))
    ordered: dict[Group, list[fx.Node]] = {}
    for node in sorted(filter(groups.__contains__, nodes), key=lambda x: x.target is UPDATE):
        ordered.setdefault(groups[node], []).append(node)
    return list(ordered.values())


def _may_wait(node: fx.Node, routes: Routes) -> bool:
    is_cheap = routes.category(node) in (Category.ELEMENTWISE, Category.COPY)
    return (is_cheap or not node.all_input_nodes) and not routes.checks(node)


def _is_scalar(nodes: Iterable[fx.Node]) -> bool:
    return not any(x.ndim for node in nodes for x in tensors_in(value_of(node)))
