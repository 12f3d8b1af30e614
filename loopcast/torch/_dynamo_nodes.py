"""Reads the nodes of Dynamo's graph, which spell an operator as the program did."""

from __future__ import annotations

from typing import Any

from torch import fx

from loopcast._symbolic.operators import BINARY

# Python's augmented assignments.
IN_PLACE = frozenset("i" + name for name in BINARY)


def name_of(node: Any) -> str:
    """Name what a node calls, be it a function, an operator or a method. A user's has no name."""
    if not isinstance(node, fx.Node) or node.op not in ("call_function", "call_method"):
        return ""
    if isinstance(node.target, str):
        return node.target
    owner = str(getattr(node.target, "__module__", ""))
    is_known = owner in ("torch", "_operator") or owner.startswith(
        ("torch.nn.", "torch._C", "torch.autograd", "torch.ops.higher_order")
    )
    return getattr(node.target, "__name__", "") if is_known else ""


def example_of(value: Any) -> Any:
    return value.meta.get("example_value") if isinstance(value, fx.Node) else value
