"""Marks in a trace what the graph pass `differentiate` has to know."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.operands import filling
from loopcast._symbolic.scope import Scope
from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import NoDerivativeError
from loopcast.codegen.gradients import linearity
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import following
from loopcast.codegen.graph.rewriter import with_shared
from loopcast.codegen.index import Symbol

# From the cotangent of each result, that of each argument. None stands for zeros.
Backward = Callable[[list[TracedArray]], Sequence[Any]]


def is_differentiating() -> bool:
    return bool(context.current().derivatives)


@contextlib.contextmanager
def differentiating(derivatives: Sequence[tuple[Symbol, bool]]) -> Iterator[None]:
    trace = context.current()
    outer, trace.derivatives = trace.derivatives, tuple(derivatives)
    try:
        yield
    finally:
        trace.derivatives = outer


def marked(kind: type[g.Marker], x: g.Node, level: Symbol, *more: Any) -> g.Node:
    return context.graph().add(
        kind(x.dtype, x.shape, following(x.shape, [x.layout]), x, level, *more)
    )


def with_rule(
    name: str,
    arguments: Sequence[TracedArray],
    forward: Callable[[list[TracedArray]], tuple[Sequence[TracedArray], Backward]],
    is_linear: bool = False,
) -> list[TracedArray]:
    """Call a function whose derivative is stated, for the innermost derivative around it.

    The others differentiate what `forward` and its `Backward` do. Gives the results.
    `is_linear` vouches that the `Backward` is, which otherwise has to be proved.
    """
    trace, graph = context.current(), context.graph()
    trace.scope.require_host(name, "has a rule for its gradient")
    *outer, (level, may_be_forward) = trace.derivatives
    inputs = [x.read() for x in arguments]
    detached = [
        _like(x, marked(g.Detached, node, level)) for x, node in zip(arguments, inputs, strict=True)
    ]
    for array in detached:
        array.is_writeable = False
    with differentiating(outer):
        results, backward = forward(detached)
    outputs = [x.read() for x in results]
    cotangents = [_like(x, graph.empty(x.element, x.extents)) for x in results]
    scope = Scope(trace.new_graph(), trace.guards, trace.scope)
    scope.is_in_body = trace.scope.is_in_body
    # Forward mode differentiates the rule itself.
    with trace.within(scope), differentiating([*outer, *[(level, False)] * may_be_forward]):
        for array in cotangents:
            scope.contents(array.storage)
        pairs = zip(backward(cotangents), inputs, strict=True)
        ends = tuple(filling(0 if x is None else x, like.shape, like.dtype) for x, like in pairs)
    body = g.Graph(name, (), with_shared(scope.graph.nodes), ends)
    memories = [scope.memories[x.buffer] for x in body.inputs[len(results) :] if x.buffer]
    if any(x.is_callers and not isinstance(scope.contents(x), g.Input) for x in memories):
        raise NoDerivativeError(f"the backward rule of {name} cannot print or write outside itself")
    residuals = tuple(map(trace.scope.contents, memories))
    is_linear = is_linear or linearity.is_linear(body, body.inputs[: len(results)], level)
    fields = level, tuple(inputs), residuals, body, is_linear
    rule = graph.add(g.Rule(BOOL, (), (), *fields, name=name))
    ruled = [marked(g.Ruled, node, level, rule) for node in outputs]
    return list(map(_like, results, ruled))


def _like(array: TracedArray, node: g.Node) -> TracedArray:
    return TracedArray.holding(node, array.is_scalar)
