"""Chooses what each trip of a loop keeps for its backward pass: the fewest bytes that will do."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.slicing import find_needs

# The two sides of a node: what needs it, and what it needs.
_Port = tuple[g.Node | None, bool]
_START: _Port = None, False
_END: _Port = None, True


def choose_residuals(
    nodes: Sequence[g.Node],
    wanted: Collection[g.Node],
    lost: Collection[g.Node],
    cost: Callable[[g.Node], float],
) -> list[g.Node] | None:
    """The cheapest nodes to keep, so that the wanted ones can be computed without the lost ones.

    Of equally cheap choices it takes that which leaves the least to compute. None if each costs
    infinitely much. This is a minimum cut, found through the greatest flow.
    """
    room: dict[_Port, dict[_Port, float]] = defaultdict(lambda: defaultdict(float))
    room[_START].update({(node, False): math.inf for node in wanted})
    doomed = set(lost)
    for node, needs in find_needs(nodes).items():
        needed: list[_Port] = [(x, False) for x in needs if x in doomed]
        if needed or node in doomed:
            doomed.add(node)
            room[node, False][node, True] = cost(node)
            room[node, True].update(dict.fromkeys(needed or [_END], math.inf))
    while _END in (origins := _reachable(room)):
        path, port = [], _END
        while port != _START:
            path.append((origins[port], port))
            port = origins[port]
        if (flow := min(room[a][b] for a, b in path)) == math.inf:
            return None
        for a, b in path:
            room[a][b] -= flow
            room[b][a] += flow
    return [x for x in nodes if x in doomed and (x, False) in origins and (x, True) not in origins]


def _reachable(room: dict[_Port, dict[_Port, float]]) -> dict[_Port, _Port]:
    origins, pending = {_START: _START}, deque[_Port]([_START])
    while pending:
        for other, left in room[port := pending.popleft()].items():
            if left > 0 and other not in origins:
                origins[other] = port
                pending.append(other)
    return origins
