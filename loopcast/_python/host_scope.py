"""What runs on the host: loops and branches between kernels, and the kernels' launches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from loopcast._python.kernel_scope import KernelScope
from loopcast._symbolic import context
from loopcast._symbolic.scope import Scope
from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.gradients.checkpoints import needs_checkpoints
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.rewriter import with_shared
from loopcast.codegen.index import ONE, Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import named_buffers
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.passes.common.forward_temporaries import forward_temporaries
from loopcast.codegen.passes.common.lower_checks import lower_checks, lower_in_order
from loopcast.codegen.passes.common.promote_temporaries import promote_temporaries
from loopcast.codegen.passes.common.thread_loops import Surroundings, has_inner_grid, thread_loops


def new_host_scope() -> Scope:
    """For a body that is traced as a graph of its own."""
    trace = context.current()
    return Scope(trace.new_graph(), trace.guards, trace.scope)


@dataclass(frozen=True, eq=False, kw_only=True)
class HostBlock(ir.Block):
    """A block of a loop or a branch on the host. It holds a graph in the place of ops."""

    graph: g.Graph


def host_block(
    name: str, scope: Scope, params: tuple[Value, ...], yields: tuple[Value, ...]
) -> HostBlock:
    """What has been traced in such a scope."""
    return HostBlock(
        (), params, yields, graph=g.Graph(name, (), with_shared(scope.graph.nodes), ())
    )


def emit_control(op: ir.Op) -> None:
    """Add a loop or a branch of host blocks to the current graph, as a node."""
    bodies = tuple(block.graph for block in op.blocks if isinstance(block, HostBlock))
    inputs = (node.buffer for body in bodies for node in body.inputs if node.buffer)
    fields = BOOL, (), (), _arguments(inputs), bodies
    with context.graph().located(op.position):
        if isinstance(op, ir.For):
            _run(g.For(*fields, op.range))
        elif isinstance(op, ir.While):
            _run(g.While(*fields, op.initial[0], op.body.yields[0]))
        else:
            assert isinstance(op, ir.If)
            _run(g.If(*fields, op.condition))


def emit_on_host(ops: Sequence[ir.Op], meaning: ir.Kernel) -> None:
    """Add ops of the loop IR, which do what one kernel means, to the current graph as a call."""
    body = lower_checks(ir.Block(tuple(ops)), _visible())
    shared = (each for op in body.ops for each in named_buffers(op) if each in body.uses)
    _run(g.KernelCall(BOOL, (), (), _arguments(shared), body, meaning))


def _visible() -> list[ir.Buffer]:
    return [buffer for buffer, memory in context.scope().memories.items() if memory.is_callers]


def _arguments(buffers: Iterable[ir.Buffer]) -> tuple[tuple[ir.Buffer, g.Node], ...]:
    scope = context.scope()
    return tuple((each, scope.contents(scope.memories[each])) for each in dict.fromkeys(buffers))


def _run(statement: g.Statement) -> None:
    trace = context.current()
    for buffer, node in trace.graph.run(statement).items():
        trace.scope.replace(trace.scope.memories[buffer], node)
        trace.owned.add(node)


def traced_kernel(name: str, is_parallel: bool, body: Callable[[], None]) -> ir.Kernel:
    trace = context.current()
    scope, position = KernelScope(trace, is_parallel), trace.locate()
    with trace.within(scope):
        block = scope.block(body)
    kernel = forward_temporaries(promote_temporaries(ir.Kernel(name, block, position=position)))
    # What atomics find would depend on the threads, which no result on a CPU may.
    is_ordered = any(isinstance(op, ir.Atomic) for op in kernel.body.walk())
    return replace(kernel, threaded=-ONE) if is_ordered else kernel


def in_kernel(name: str, is_parallel: bool, body: Callable[[], None]) -> None:
    trace = context.current()
    position, guards = trace.position, trace.guards
    kernel = traced_kernel(name, is_parallel, body)

    def reaches(index: Index) -> bool:
        highest = guards.extremes.highest(index)
        return highest is not None and guards.at_least(highest, 0)

    around = Surroundings(guards.proves, reaches, _visible())
    if (grid := thread_loops(kernel, around)) is not kernel:
        emit_on_host(lower_in_order(kernel, grid, around.visible), grid)
        return
    wants_checkpoints = trace.derivatives and needs_checkpoints(kernel, guards)
    if not is_parallel and (wants_checkpoints or has_inner_grid(kernel, around)):
        trace.loops_to_host.add(position)
    emit_on_host([kernel], kernel)
