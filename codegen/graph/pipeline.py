"""The graph pipeline: from the graph that a front end has traced to one that `lower` takes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

from loopcast.codegen.gradients.setting import Sizes
from loopcast.codegen.graph.apply_patterns import apply_patterns
from loopcast.codegen.graph.apply_plugin_patterns import PluginPattern, apply_plugin_patterns
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.differentiate import differentiate
from loopcast.codegen.graph.fuse import fuse
from loopcast.codegen.graph.hoist_constants import hoist_constants
from loopcast.codegen.graph.nodes import Graph

# A function from graph to graph, with its other arguments given. Users see the function's name.
GraphPass = partial[Any]


def graph_passes(
    builder: GraphBuilder, patterns: Sequence[PluginPattern], sizes: Sizes, is_for_cpu: bool
) -> list[GraphPass]:
    return [
        partial(differentiate, builder=builder, sizes=sizes, is_for_cpu=is_for_cpu),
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
