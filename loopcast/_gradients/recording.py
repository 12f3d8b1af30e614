"""Keeps what a function has done, so that it can be differentiated later, even in another trace.

That takes its nodes, a copy of each array that they read, and the numbers that they name. So
neither the function nor Python's state is asked again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from loopcast._calling.prologue import itself
from loopcast._symbolic import context, scalars
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.formulas import Computed
from loopcast._symbolic.operands import as_array
from loopcast._symbolic.run_time import python_int
from loopcast._symbolic.scalars import Scalar
from loopcast.codegen.dtypes import I64
from loopcast.codegen.gradients.terms import heap_refusal
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import new_axes, point
from loopcast.codegen.graph.replay import Replay, symbols_around
from loopcast.codegen.graph.slicing import slice_of
from loopcast.codegen.index import ZERO, Index, Symbol, symbols_of
from loopcast.codegen.ir.nodes import Value

# What a recording is given: an array for each source, and a number for each parameter and symbol.
Inputs = tuple[tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]]


class Recording(NamedTuple):
    level: Symbol
    nodes: list[g.Node]
    variables: tuple[g.Node, ...]
    outputs: tuple[g.Node, ...]
    sources: list[g.Node]
    parameters: list[g.Parameter]
    symbols: list[Symbol]

    def replay(
        self, inputs: Inputs, level: Symbol | None = None
    ) -> tuple[Symbol, Sequence[g.Node], Sequence[g.Node]]:
        """Add the nodes to the current trace. Gives their new level, variables and outputs."""
        trace, (arrays, numbers, sizes) = context.current(), inputs
        graph = trace.graph
        replay = Replay(graph)
        replay.rename(self.level, level or Symbol("level"))
        for symbol, size in zip(self.symbols, sizes, strict=True):
            if (index := scalars.as_index(size, "a size")) == Index.of(symbol):
                continue
            if isinstance(symbol, Value):
                replay.rename(symbol, graph.fetch(graph.copy(graph.size(index), I64)))
            else:
                replay.indices[symbol] = index
        for old, number in zip(self.parameters, numbers, strict=True):
            new = replay.nodes[old] = trace.scope.outermost.graph.parameter(old.name, old.dtype)
            is_symbolic = isinstance(number, Scalar)
            trace.parameters[new] = number.evaluate if is_symbolic else Computed(itself, (number,))
            replay.rename(old.value, new.value)
        updated = {node.base for node in self.nodes if isinstance(node, g.InPlace)}
        for source, array in zip(self.sources, arrays, strict=True):
            node, axes = as_array(array).read(), new_axes(replay[source.shape])
            if node.shape != replay[source.shape]:  # this trace has other symbols for those sizes
                at = [ZERO if n == 1 else i for n, i in zip(node.shape, point(axes), strict=True)]
                node = graph.view(node, axes, at, node.layout)
            replay.nodes[source] = graph.copy(node, node.dtype) if source in updated else node
        replay.run(self.nodes)
        return replay[self.level], replay[self.variables], replay[self.outputs]


def record(
    level: Symbol, nodes: Sequence[g.Node], variables: Sequence[g.Node], outputs: Sequence[g.Node]
) -> tuple[Recording, Inputs]:
    """Keep those of the latest nodes that some need."""
    trace, ends = context.current(), [*variables, *outputs]
    taken = [x for x in slice_of(nodes, ends) if not isinstance(x, g.Input | g.Parameter)]
    own, outside = set(taken), dict[g.Node, None]()

    def take(node: g.Node) -> None:
        if node.dtype.weak or isinstance(node, g.Constant):
            for operand in node.operands:
                take(operand)
        outside[node] = None

    for node in (*(operand for each in taken for operand in each.operands), *ends):
        if node not in own:
            take(node)
    numbers = [x for x in outside if x.dtype.weak or isinstance(x, g.Constant | g.Parameter)]
    sources = [x for x in outside if x not in numbers]
    if any(g.is_pool(node) for node in sources):
        raise heap_refusal(trace.locate())
    taken = [*(x for x in numbers if not isinstance(x, g.Parameter)), *taken]
    named = symbols_around(graph := g.Graph("", (), tuple(taken), ()))
    named |= symbols_of(size for node in sources for size in node.shape)
    parameters = [x for x in trace.parameters if isinstance(x, g.Parameter)]
    symbols = sorted(named.difference(x.value for x in parameters), key=lambda symbol: symbol.key)
    used = {x for node in graph.walk() for x in node.operands}
    parameters = [x for x in parameters if x.value in named or x in used or x in numbers]
    inputs = (
        tuple(TracedArray.holding(trace.graph.copy(x, x.dtype), False) for x in sources),
        tuple(Scalar(trace.parameters[x]) for x in parameters),
        tuple(python_int(Index.of(symbol)) for symbol in symbols),
    )
    return Recording(level, taken, (*variables,), (*outputs,), sources, parameters, symbols), inputs
