"""What runs on the host: loops and branches between kernels, and the kernels' launches."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from loopcast._python.kernel_scope import KernelScope
from loopcast._symbolic import context
from loopcast._symbolic.scope import Scope
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.graph.patterns import apply_patterns
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.passes.common.lower_checks import lower_checks
from loopcast.codegen.passes.common.promote_temporaries import promote_temporaries


def new_host_scope() -> Scope:
    """For a body that is traced as a graph of its own."""
    trace = context.current()
    return Scope(GraphBuilder(trace.policy, trace.locate), trace.guards, trace.scope)


def host_block(name: str, scope: Scope) -> ir.Block:
    """Lower what has been traced in such a scope."""
    with context.current().within(scope):
        apply_patterns(scope.graph, ())
    nodes = scope.graph.nodes
    # The program's scalar parameters belong to the outermost graph.
    borrowed = (x for node in nodes for x in node.operands if isinstance(x, g.Parameter))
    graph = g.Graph(name, (), (*dict.fromkeys(borrowed), *nodes), ())
    return lower(graph).body


def emit_on_host(ops: Sequence[ir.Op]) -> None:
    """Add ops of the loop IR to the current graph."""
    trace = context.current()
    scope = trace.scope
    body = lower_checks(
        ir.Block(tuple(ops)), [b for b, m in scope.memories.items() if m.is_callers]
    )
    accesses = (op for op in body.walk() if isinstance(op, ir.Load | ir.Store))
    shared = dict.fromkeys(op.buffer for op in accesses if op.buffer in body.uses)
    arguments = {buffer: scope.contents(scope.memories[buffer]) for buffer in shared}
    for buffer, node in scope.graph.call(body, arguments).items():
        scope.replace(scope.memories[buffer], node)
        trace.owned.add(node)


def traced_kernel(name: str, is_parallel: bool, body: Callable[[], None]) -> ir.Kernel:
    trace = context.current()
    scope, position = KernelScope(trace, is_parallel), trace.locate()
    with trace.within(scope):
        block = scope.block(body)
    return promote_temporaries(ir.Kernel(name, block, position=position))


def in_kernel(name: str, is_parallel: bool, body: Callable[[], None]) -> None:
    emit_on_host([traced_kernel(name, is_parallel, body)])
