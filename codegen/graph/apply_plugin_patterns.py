"""Shows each elementwise operation and cast to the patterns of plug-ins."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.rewriter import Rewriter

# Takes a node, and those that updates have destroyed by then. Builds its replacement, if any.
PluginPattern = Callable[[g.Node, set[g.Node]], g.Node | None]


def apply_plugin_patterns(
    graph: g.Graph, builder: GraphBuilder, patterns: Sequence[PluginPattern]
) -> g.Graph:
    """Replace each node by what the first pattern that takes it gives.

    Needs: the builder of a running trace. Guarantees: no pattern is shown what one has built.
    """
    return _Replacer(builder, patterns).run(graph) if patterns else graph


class _Replacer(Rewriter):
    def __init__(self, builder: GraphBuilder, patterns: Sequence[PluginPattern]) -> None:
        super().__init__(builder)
        self.patterns, self.overwritten = patterns, set[g.Node]()

    def rewrite(self, node: g.Node) -> g.Node:
        node = super().rewrite(node)
        if isinstance(node, g.InPlace):
            self.overwritten.add(node.base)
        if not isinstance(node, g.Elementwise | g.Cast) or node.dtype.weak:
            return node
        with self.builder.located(node.position):
            given = (pattern(node, self.overwritten) for pattern in self.patterns)
            return next(filter(None, given), node)
