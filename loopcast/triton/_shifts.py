"""Has loops and branches carry how far a pointer has moved, in place of the pointer.

    for ... carry(p = first) { load p; yield p + step }
    ->  for ... carry(moved = 0) { load first + moved; yield moved + step }

A tensor of pointers or offsets then keeps its strides, and a pointer keeps its array.
"""

from __future__ import annotations

from loopcast.triton._ops import CONTROL, Node, Op, Region, Type

# Each step is "addi" or "subi", and a scalar.
Steps = list[tuple[str, Node]]


def carry_shifts(region: Region) -> None:
    """Rewrite a region in place."""
    ops, region.ops = region.ops, []
    for op in ops:
        for inner in op.regions:
            carry_shifts(inner)
        after: list[Op] = []
        for back in range(-len(op.results), 0) if op.name in CONTROL else ():
            result = op.results[back]
            if result.type.pointee or (result.shape and result.dtype.is_integer):
                _rewrite_slot(op, back, region.ops, after)
        region.ops += [op, *after]


def _rewrite_slot(op: Op, back: int, before: list[Op], after: list[Op]) -> None:
    def add(ops: list[Op], name: str, operands: list[Node], result: Node) -> Node:
        ops.append(Op(name, operands, [result], op.position))
        return result

    def shift(ops: list[Op], distance: Node, result: Node) -> None:
        if result.shape:
            distance = add(ops, "splat", [distance], Node(Type(result.shape, result.dtype)))
        add(ops, "addptr" if result.type.pointee else "addi", [start, distance], result)

    histories = [_history(region.yields[back]) for region in op.regions]
    body, scalar = op.regions[0], Type((), op.results[back].dtype)
    candidates = histories[0] if op.name == "if" else [body.params[back]]
    root = next((node for node in candidates if all(node in each for each in histories)), None)
    if root is None:
        return
    start, moved = root, add(before, "constant", [], Node(scalar))
    if op.name != "if":
        start, op.operands[back] = op.operands[back], moved
        moved = body.params[back] = Node(scalar, "moved")
        first: list[Op] = []
        shift(first, moved, root)
        body.ops[:0] = first
    for region, history in zip(op.regions, histories, strict=True):
        total = moved
        for name, step in history[root]:
            if step.dtype is not scalar.dtype:
                step = add(region.ops, "extsi", [step], Node(scalar))
            total = add(region.ops, name, [total, step], Node(scalar))
        region.yields[back] = total
    result, op.results[back] = op.results[back], Node(scalar, op=op)
    shift(after, op.results[back], result)


def _history(node: Node) -> dict[Node, Steps]:
    """The nodes that lead to this one by steps that are the same in every lane, nearest first."""
    found: dict[Node, Steps] = {node: []}
    while (op := node.op) and op.name in ("addptr", "addi", "subi"):
        earlier, step = op.operands
        if op.name == "addi" and _scalar(step) is None:
            earlier, step = step, earlier
        if (scalar := _scalar(step)) is None:
            break
        found[earlier] = [*found[node], ("subi" if op.name == "subi" else "addi", scalar)]
        node = earlier
    return found


def _scalar(node: Node) -> Node | None:
    if not node.shape:
        return node
    return node.op.operands[0] if node.op and node.op.name == "splat" else None
