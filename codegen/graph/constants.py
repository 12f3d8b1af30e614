"""Which nodes come from constant inputs alone, and which of those are worth keeping in memory."""

from __future__ import annotations

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.index import estimate, product, symbols_of

# None of these can fail, so they may be computed ahead of any check, loop or branch.
_PURE = g.Elementwise | g.Unary | g.Concatenate | g.Constant | g.Indices
# Reading this many times the bytes costs more than computing them, as with a quantised weight.
_MOST_GROWTH = 1.5


def is_constant_input(node: g.Node) -> bool:
    return isinstance(node, g.Input) and node.is_constant


def is_steady(node: g.Node) -> bool:
    """Whether it is the same in every call, provided that its operands are."""
    if isinstance(node, g.Input):
        return node.is_constant and not symbols_of([*node.shape, *node.strides])
    if not isinstance(node, _PURE) or symbols_of(node.shape):
        return False
    if isinstance(node, g.View | g.Indices):
        indices = node.coordinates if isinstance(node, g.View) else [node.index]
        return symbols_of(indices) <= set(node.axes)
    return True


def find_recipe(node: g.Node) -> set[g.Node]:
    """Collect a node and all that it comes from. Nothing, unless each of those is steady."""
    found, pending = set[g.Node](), [node]
    while pending:
        if not is_steady(each := pending.pop()):
            return set()
        found.add(each)
        pending += (operand for operand in each.operands if operand not in found)
    return found


def is_worth_keeping(node: g.Node) -> bool:
    """Whether it comes from constant inputs, and takes little more memory than they do."""
    given = sum(_bytes(each) for each in find_recipe(node) if isinstance(each, g.Input))
    return given > 0 and (isinstance(node, g.Packed) or 0 < _bytes(node) <= _MOST_GROWTH * given)


def _bytes(node: g.Node) -> int:
    return estimate(product(node.shape)) * node.dtype.size
