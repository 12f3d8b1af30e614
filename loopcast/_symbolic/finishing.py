"""Where every front end hands its trace to the graph pipeline."""

from __future__ import annotations

import math
from collections.abc import Iterable

from loopcast._symbolic.context import Trace
from loopcast._symbolic.own_patterns import with_patterns
from loopcast._symbolic.plugin import passes_of
from loopcast.codegen.graph.nodes import Graph, Node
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
    trace.operations_left = math.inf  # what patterns add is not the user's doing
    with trace.running():
        outputs = with_patterns([*outputs])
    nodes, passes = tuple(trace.graph.nodes), passes_of(trace.plugins)
    return Graph(name, tuple(sizes), nodes, outputs, tuple(returned_sizes), passes)
