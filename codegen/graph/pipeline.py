"""The graph pipeline: from the graph that a front end has traced to one that `lower` takes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

from loopcast.codegen.graph.apply_patterns import apply_patterns
from loopcast.codegen.graph.apply_plugin_patterns import PluginPattern, apply_plugin_patterns
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.fuse import fuse
from loopcast.codegen.graph.hoist_constants import hoist_constants
from loopcast.codegen.graph.nodes import Graph

# A function from graph to graph, with its other arguments given. Users see the function's name.
GraphPass = partial[Any]


def graph_passes(builder: GraphBuilder, patterns: Sequence[PluginPattern]) -> list[GraphPass]:
    return [
        # A pass that needs the operations as they were written goes here. Every product is still
        # a `MatMul`, in the bodies of loops and branches too.
        partial(apply_plugin_patterns, builder=builder, patterns=patterns),
        partial(apply_patterns, builder=builder),
        partial(hoist_constants, builder=builder),
        partial(fuse),
    ]


def run_graph_passes(graph: Graph, passes: Sequence[GraphPass]) -> Graph:
    """Run each in turn. The result keeps every stage, to be shown."""
    stages = {"graph": graph}
    for step in passes:
        graph = stages[step.func.__name__] = step(graph)
    return dataclasses.replace(graph, stages=stages)
