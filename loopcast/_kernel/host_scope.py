"""Loops and branches that run on the host, between kernels."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from loopcast._trace import context
from loopcast._trace.scope import Scope
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.graph.patterns import apply_patterns
from loopcast.codegen.ir import nodes as ir


def host_block(name: str, body: Callable[[], Sequence[ir.Value] | None]) -> ir.Block:
    """Trace a body as a graph of its own, and lower it."""
    trace = context.current()
    scope = Scope(GraphBuilder(trace.policy, trace.locate), trace.guards, trace.scope)
    with trace.within(scope):
        yields = tuple(body() or ())
        apply_patterns(scope.graph, ())
    nodes = scope.graph.nodes
    # The program's scalar parameters belong to the outermost graph.
    borrowed = (x for node in nodes for x in node.operands if isinstance(x, g.Parameter))
    graph = g.Graph(name, (), (*dict.fromkeys(borrowed), *nodes), ())
    return dataclasses.replace(lower(graph).body, yields=yields)


def emit_on_host(ops: Sequence[ir.Op]) -> None:
    """Add ops of the loop IR to the current graph."""
    trace = context.current()
    scope, body = trace.scope, ir.Block(tuple(ops))
    accesses = (op for op in body.walk() if isinstance(op, ir.Load | ir.Store))
    shared = dict.fromkeys(op.buffer for op in accesses if op.buffer in body.uses)
    arguments = {buffer: scope.contents(scope.memories[buffer]) for buffer in shared}
    for buffer, node in scope.graph.call(body, arguments).items():
        scope.replace(scope.memories[buffer], node)
        trace.owned.add(node)
