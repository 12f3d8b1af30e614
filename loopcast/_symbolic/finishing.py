"""Where every front end hands its trace to the graph pipeline."""

from __future__ import annotations

import math
from collections.abc import Iterable

from loopcast._symbolic.context import Trace
from loopcast._symbolic.own_patterns import patterns_of
from loopcast._symbolic.plugin import passes_of
from loopcast.codegen.graph.nodes import Graph, Node, Prepared
from loopcast.codegen.graph.pipeline import graph_passes, run_graph_passes
from loopcast.codegen.index import Index, Symbol


def finish_trace(
    trace: Trace,
    name: str,
    sizes: Iterable[Symbol],
    outputs: Iterable[Node],
    returned_sizes: Iterable[Index] = (),
) -> Graph:
    """Make a graph of what has been traced, and run the graph pipeline, after which comes `lower`.

    Patterns trace library kernels, so this may add guards, parameters and sources to the trace.
    """
    nodes, passes = tuple(trace.graph.nodes), passes_of(trace.plugins)
    graph = Graph(name, tuple(sizes), nodes, tuple(outputs), tuple(returned_sizes), passes)
    trace.operations_left = math.inf  # what patterns add is not the user's doing
    with trace.running():
        given = trace.graph, patterns_of(trace.plugins), trace.guards, trace.is_for_cpu
        graph = run_graph_passes(graph, graph_passes(*given))
    trace.sources |= {node: node for node in graph.inputs if isinstance(node, Prepared)}
    return graph
