"""Which of a kernel's parameters each access may reach."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from loopcast.codegen.dtypes import BOOL, I64
from loopcast.codegen.reachability import reachable
from loopcast.triton._ops import ACCESSES, CONTROL, Node, Op, Region


class Targets(NamedTuple):
    # For each access, the parameters that its pointer may come from. One past the last parameter
    # stands for an address that is made from a number.
    parameters: dict[Op, list[int]]
    # The parameters that those numbers are, or are loaded from.
    tables: set[int]


def find_targets(body: Region) -> Targets:
    ops, params = list(body.walk()), body.params
    flows = _flows(ops)
    reached = {n: reachable([node], flows) for n, node in enumerate(params) if node.type.pointee}
    targets = {
        op: [n for n, nodes in reached.items() if op.operands[0] in nodes]
        for op in ops
        if op.name in ACCESSES
    }

    given = set[Node]().union(*reached.values())
    roots = [op.result for op in ops if op.name in ("int_to_ptr", "load")]
    roots = [x for x in roots if x.type.pointee and x not in given]
    roots += [op.operands[0] for op, found in targets.items() if not found]
    made = reachable(roots, flows) & {op.operands[0] for op in targets}
    if not made:
        return Targets(targets, set())

    sources = {node: [n] for n, node in enumerate(params) if n not in reached}
    sources |= {op.result: found for op, found in targets.items() if op.name == "load"}
    tables: set[int] = set()
    for node, numbers in sources.items():
        if node.dtype is I64 and not made.isdisjoint(reachable([node], flows)):
            tables.update(numbers)
    for op, found in targets.items():
        if op.operands[0] in made:
            found.append(len(params))
    return Targets(targets, tables)


def _flows(ops: list[Op]) -> dict[Node, list[Node]]:
    """For each node, those that may take an address from it."""
    flows: dict[Node, list[Node]] = defaultdict(list)
    for op in ops:
        if op.name in CONTROL:
            for slot in op.slots():
                sinks = slot[: 1 if op.name == "if" else 2]
                for source in slot[len(sinks) :]:
                    flows[source] += sinks
        elif op.name not in ACCESSES:
            for source in op.operands[:1] if op.name == "addptr" else op.operands:
                flows[source] += [node for node in op.results if node.dtype is not BOOL]
    return flows
