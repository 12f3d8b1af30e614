"""Follows which argument a pointer comes from, where the kernel chooses among several.

    p = a if c else b; load p + i   ->   and beside it: origin = 0 if c else 1

An access that runs off one argument is then a fault, even where it lands in another.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from loopcast.codegen.dtypes import I32
from loopcast.triton._ops import CONTROL, VIEWS, Node, Op, Region, Type

# The origin of an address that is loaded or computed as a number.
UNKNOWN = -1
_KEEPING = ("addptr", "bitcast", "ptr_to_int", "int_to_ptr")


def add_origins(body: Region, accesses: Iterable[Op]) -> dict[Op, Node]:
    """Add ops in place. Gives for each access the number of its pointer's parameter, by lane."""
    regions = [body, *(region for op in body.walk() for region in op.regions)]
    around = {op: region for region in regions for op in region.ops}
    loops = {node: op for op in around for region in op.regions for node in region.params}
    origins: dict[Node, Node] = {}

    def fresh(node: Node, op: Op | None = None) -> Node:
        origins[node] = Node(Type(node.shape, I32), "origin", op)
        return origins[node]

    def follow(node: Node) -> Node:
        if node in origins:
            return origins[node]
        op = node.op or loops.get(node)
        if op and op.name in _KEEPING:
            return follow(op.operands[0])
        if op and op.name in (*VIEWS, "select", "join"):
            kept = op.operands[: op.name == "select"]
            operands = [*kept, *map(follow, op.operands[len(kept) :])]
            if node not in origins:  # a loop may have led back to it
                copy = dataclasses.replace(op, operands=operands, results=[*map(fresh, op.results)])
                around[op].ops.insert(around[op].ops.index(op), copy)
        elif op and op.name in CONTROL and node.type.pointee:
            carry(op, next(slot for slot in op.slots() if node in slot[: 1 + (op.name != "if")]))
        else:
            is_argument = node in body.params and node.type.pointee
            number = body.params.index(node) if is_argument else UNKNOWN
            body.ops.insert(0, Op("constant", [], [fresh(node)], None, number=number))
        return origins[node]

    def carry(op: Op, slot: tuple[Node, ...]) -> None:
        """Give a loop or a branch one more result."""
        is_loop = op.name != "if"
        result, params = fresh(slot[0], op), [*map(fresh, slot[1 : 1 + is_loop])]
        sources = [*map(follow, slot[1 + is_loop :])]
        op.results.append(result)
        op.regions[0].params += params
        op.operands += sources[:is_loop]
        for region, source in zip(op.regions, sources[is_loop:], strict=True):
            region.yields.append(source)

    return {op: follow(op.operands[0]) for op in accesses}
