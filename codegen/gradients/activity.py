"""Finds what is active: it depends on a variable, and an output depends on it.

Comparisons, indices and rounding cut the flow. The bits of a float do not, so that a derivative
through them is refused, and not taken to be zero.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from loopcast.codegen.gradients.terms import heap_refusal, no_derivative
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.index import Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.operators import OPERATORS, flat
from loopcast.codegen.reachability import reachable

Flow = tuple[Any, Any]


class Activity:
    """Of nodes, those of bodies too."""

    def __init__(self, nodes: Sequence[g.Node], derivative: g.Derivative) -> None:
        level, everything = derivative.level, list(g.Graph("", (), tuple(nodes), ()).walk())
        flows = [flow for node in everything for flow in flows_to(node, level)]
        variables = (x for x in nodes if isinstance(x, g.Variable) and x.level is level)
        varied = reach(variables, flows)
        useful = reach(derivative.outputs, [(b, a) for a, b in flows])
        self._active = varied & useful
        for node in everything:
            if g.is_pool(node) and node in self._active and not isinstance(node, g.Input):
                raise heap_refusal(node.position)
            if isinstance(node, g.Ruled) and node.level is level:  # noqa: SIM102
                if node in useful and node.operand in varied:
                    what = "what a function with a rule reads besides its arguments"
                    raise no_derivative(what, node.position)

    def __contains__(self, node: g.Node) -> bool:
        return node in self._active

    def buffers(self, statement: g.Statement) -> list[ir.Buffer]:
        """Those of its arguments that are active at some time while it runs."""
        return [buffer for buffer, _ in statement.arguments if (statement, buffer) in self._active]


def active_in(kernel: ir.Kernel, arguments: Sequence[ir.Buffer]) -> set[ir.Entity]:
    """The values and buffers on the way from one active argument of a kernel to another."""
    flows = [flow for op in kernel.body.walk() for flow in _flows_of(op)]
    return reach(arguments, flows) & reach(arguments, [(b, a) for a, b in flows])


def reach(starts: Iterable[Any], flows: Iterable[Flow]) -> set[Any]:
    targets = defaultdict(list)
    for source, target in flows:
        targets[source].append(target)
    return reachable(starts, targets)


def _carrying(sources: Iterable[Any], target: Any) -> Iterator[Flow]:
    """The flows of data. None goes into a bool, or from a float's value into an integer."""
    for source in sources if not target.dtype.is_bool else ():
        if target.dtype.is_inexact or not source.dtype.is_inexact:
            yield source, target


def flows_to(node: g.Node, level: Symbol) -> Iterator[Flow]:
    match node:
        case g.Ruled() if node.level is level:
            yield from ((source, node) for source in node.call.inputs)
        case g.Detached() if node.level is level:
            pass
        case g.Bitcast():
            yield node.operand, node
        case g.Unary():
            yield from _carrying([node.operand], node)
        case g.Elementwise() if OPERATORS[node.operator].partials is not flat:
            yield from _carrying(node.operands, node)
        case g.Concatenate() | g.MatMul() | g.Update():
            yield from _carrying(node.operands, node)
        case g.Received():
            yield from _carrying(node.call.operands, node)
        case g.Written():
            [buffer] = (buffer for buffer, given in node.call.arguments if given is node.base)
            yield from ((source, node) for source in (node.base, (node.call, buffer)))
        case g.Statement():
            yield from ((given, (node, buffer)) for buffer, given in node.arguments)
            yield from _flows_within(node)


def _flows_within(statement: g.Statement) -> Iterator[Flow]:
    if isinstance(statement, g.KernelCall):
        for op in statement.meaning.body.walk():
            yield from (((statement, a), (statement, b)) for a, b in _flows_of(op))
    for body in statement.bodies if isinstance(statement, g.Control) else ():
        for given, last in body.last_versions().items():
            yield (statement, given.buffer), given
            yield from [(last, (statement, given.buffer))] * (last is not given)


def _flows_of(op: ir.Op) -> Iterator[Flow]:
    match op:
        case ir.Cast(kind="bitcast"):
            yield op.operand, op.result
        case ir.Cast() | ir.Broadcast() | ir.Scan():
            yield from _carrying([op.operand], op.result)
        case ir.Apply() if OPERATORS[op.operator].partials is not flat:
            yield from _carrying(op.operands, op.result)
        case ir.Contract():
            yield from _carrying([op.left, op.right, op.initial], op.result)
        case ir.Reduce():
            yield from _carrying(op.operands[:1], op.results[0])
        case ir.Load():
            yield from _carrying([op.buffer], op.result)
        case ir.Store():
            yield from _carrying([op.value], op.buffer)
            yield from ((op.buffer, old) for old in op.values)
        case ir.Foreign():
            # It may do anything with them.
            yield from ((a, b) for a in (*op.operands, *op.pools) for b in (op.result, *op.pools))
        case ir.For() | ir.While():
            for first, now, following, result in zip(
                op.initial, op.body.params, op.body.yields, op.results, strict=True
            ):
                yield from (*_carrying([first, following], now), (now, result))
        case ir.If():
            for result, *chosen in zip(op.results, *(arm.yields for arm in op.blocks), strict=True):
                yield from _carrying(chosen, result)
