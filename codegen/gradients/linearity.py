"""Proves that a rule is linear in its cotangents, which forward mode needs to transpose it."""

from __future__ import annotations

from collections.abc import Sequence

from loopcast.codegen.gradients.activity import flows_to, reach
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.index import Symbol
from loopcast.codegen.ir import nodes as ir

# Tests of equality only guard zeros against NaN.
_LINEAR = frozenset({"add", "sub", "neg", "complex", "imag", "select", "eq", "ne"})


def is_linear(graph: g.Graph, cotangents: Sequence[g.Node], level: Symbol) -> bool:
    nodes = list(graph.walk())
    flows = [flow for node in nodes for flow in flows_to(node, level)]
    flows += [(seed, x) for x in nodes if isinstance(x, g.Derived) for seed in x.call.seeds]
    varied = reach(cotangents, flows)
    steps = [(_operator(node), [x in varied for x in node.operands]) for node in nodes]
    for call in (node for node in nodes if isinstance(node, g.KernelCall)):
        for op in call.meaning.body.walk():
            operands = (op.left, op.right) if isinstance(op, ir.Contract) else _operands(op)
            steps.append((_operator(op), [(call, x) in varied for x in operands]))
    return all(_keeps_linear(operator, varies) for operator, varies in steps if any(varies))


def _operands(op: ir.Op) -> Sequence[ir.Value]:
    if isinstance(op, ir.Apply | ir.Reduce):
        return op.operands
    return [op.operand] if isinstance(op, ir.Scan) else []


def _operator(step: g.Node | ir.Op) -> str:
    """What it computes with. A step that only moves data counts as a sum."""
    match step:
        case g.Elementwise() | ir.Apply():
            return step.operator
        case g.Reduce() | g.Scan() | ir.Reduce() | ir.Scan():
            return step.reducer
    return "mul" if isinstance(step, g.MatMul | ir.Contract) else "add"


def _keeps_linear(operator: str, varies: Sequence[bool]) -> bool:
    if operator in ("mul", "fma"):
        return len(varies) > 1 and not (varies[0] and varies[1])
    return not varies[1] if operator == "div" else operator in _LINEAR
