"""Whether two nodes are computed in the same way from the same memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from loopcast.codegen.dtypes import exact_text
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import new_axes, point
from loopcast.codegen.graph.uses import Use, Uses, source


def are_equal(a: g.Node, b: g.Node, have_one_value: Callable[[g.Node, g.Node], bool]) -> bool:
    """True if all their elements provably are. False means only that no proof was found.

    `have_one_value` is asked about two parameters.
    """
    if a.shape != b.shape:
        return False
    uses, at = Uses(), point(new_axes(a.shape))
    pending, seen = [(Use(a, at), Use(b, at))], set()
    while pending:
        left, right = pair = tuple(source(use, uses) for use in pending.pop())
        if left == right or pair in seen:
            continue
        seen.add(pair)
        x, y = left.node, right.node
        if isinstance(x, g.Parameter) and isinstance(y, g.Parameter) and have_one_value(x, y):
            continue
        if (operation := _operation(left)) is None or operation != _operation(right):
            return False
        if isinstance(x, g.Reduce) and isinstance(y, g.Reduce):
            everywhere = point(new_axes(x.operand.shape))
            pending.append((Use(x.operand, everywhere), Use(y.operand, everywhere)))
        else:
            pending += zip(uses.operands(left), uses.operands(right), strict=True)
    return True


def _operation(use: Use) -> Hashable:
    """What it does with its operands. None where that is not known."""
    match node := use.node:
        case g.Constant():
            return node.dtype, exact_text(node.value)
        case g.Indices():
            return node.dtype, node.index.substitute(dict(zip(node.axes, use.at, strict=True)))
        case g.Elementwise():
            return node.operator, node.signature
        case g.Cast() | g.Bitcast():
            return isinstance(node, g.Cast), node.dtype
        case g.Reduce():
            return node.reducer, node.dtype, node.dimensions, node.operand.shape, use.at
    return None
