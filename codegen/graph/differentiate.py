"""Gradients."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from loopcast.codegen.gradients.activity import Activity
from loopcast.codegen.gradients.forward import Forward
from loopcast.codegen.gradients.reverse import Reverse
from loopcast.codegen.gradients.setting import Setting, Sizes
from loopcast.codegen.gradients.terms import working
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.nesting import keep_overwritten
from loopcast.codegen.graph.replay import Replay
from loopcast.codegen.graph.rewriter import Rewriter, with_shared
from loopcast.codegen.graph.roots import has_effect
from loopcast.codegen.graph.slicing import slice_of


def differentiate(graph: g.Graph, builder: GraphBuilder, sizes: Sizes, is_for_cpu: bool) -> g.Graph:
    """Replace each `Derivative` by the nodes that compute it, from the innermost outward.

    Needs: the operations as they were written. A node may be named after it has been updated.
    Guarantees: none is, and no derivative, marker or rule is left.

        x = variable(w); y = mul(x, x)          ->    x = copy(w); y = mul(x, x)
        derivative of y by seed s; dx = derived       dx = add(mul(s, x), mul(s, x))
    """
    if not _is_marked(graph):
        return graph
    return _Eraser(builder).run(_Expander(builder, sizes, is_for_cpu).run(graph))


class _Expander:
    def __init__(self, builder: GraphBuilder, sizes: Sizes, is_for_cpu: bool) -> None:
        self._builder, self._given = builder, (builder, sizes, is_for_cpu)

    def run(self, graph: g.Graph) -> g.Graph:
        while True:
            graph = self._in_bodies(graph)
            derivative = next((x for x in graph.nodes if isinstance(x, g.Derivative)), None)
            if derivative is None:
                return self._tidy(graph)
            graph = self._expand(graph, derivative)

    def _in_bodies(self, graph: g.Graph) -> g.Graph:
        replay = Replay(self._builder, is_fresh=False)
        with self._builder.collecting() as nodes:
            for node in graph.nodes:
                new = replay.copy(node)
                if isinstance(new, g.Control):
                    new.bodies = tuple(self.run(x) if _is_marked(x) else x for x in new.bodies)
                elif isinstance(new, g.Rule) and _is_marked(new.backward):
                    new.backward = self.run(new.backward)
        return dataclasses.replace(graph, nodes=tuple(nodes), outputs=replay[graph.outputs])

    def _expand(self, graph: g.Graph, derivative: g.Derivative) -> g.Graph:
        b, level, end = self._builder, derivative.level, graph.nodes.index(derivative)
        variables = [x for x in graph.nodes[:end] if isinstance(x, g.Variable) and x.level is level]
        start = graph.nodes.index(variables[0]) if variables else end
        region = graph.nodes[start:end]
        setting = Setting(*self._given, level, derivative.is_nested, Activity(region, derivative))
        with b.collecting() as nodes, b.located(derivative.position):
            nodes += graph.nodes[:start]
            mode = _push if derivative.is_forward else _pull
            primal, results = mode(setting, region, variables, derivative)
            derived = (x for x in graph.nodes if isinstance(x, g.Derived) and x.call is derivative)
            for node, result in zip(derived, results, strict=True):
                primal.nodes[node] = b.copy(result, node.dtype, node.layout)
                primal.nodes[node].name = node.name
            primal.run(graph.nodes[end + 1 :])
        return dataclasses.replace(graph, nodes=tuple(nodes), outputs=primal[graph.outputs])

    def _tidy(self, graph: g.Graph) -> g.Graph:
        """Drop what is dead, which would make fusion store values, and copy what is overwritten."""
        homes = graph.homes()
        kept = (x for x in graph.nodes if _stays(x, homes[x]))
        live = slice_of(graph.nodes, [*graph.outputs, *kept])
        with self._builder.collecting() as nodes:
            outputs = keep_overwritten(self._builder, live, graph.outputs)
        return dataclasses.replace(graph, nodes=with_shared(nodes), outputs=tuple(outputs))


def _is_marked(graph: g.Graph) -> bool:
    return any(isinstance(node, g.Marker | g.Derivative) for node in graph.walk())


def _stays(node: g.Node, home: g.Node) -> bool:
    return isinstance(node, g.Input | g.Parameter | g.Variable) or has_effect(node, home)


def _push(
    setting: Setting,
    region: Sequence[g.Node],
    variables: Sequence[g.Node],
    derivative: g.Derivative,
) -> tuple[Replay, list[g.Node]]:
    b, sweep = setting.builder, Forward(setting, region)
    for variable, seed in zip(variables, derivative.seeds, strict=True):
        sweep.tangents[variable] = b.copy(seed, working(variable.dtype))
    sweep.sweep()
    return sweep.primal, list(map(sweep.tangent, derivative.outputs))


def _pull(
    setting: Setting,
    region: Sequence[g.Node],
    variables: Sequence[g.Node],
    derivative: g.Derivative,
) -> tuple[Replay, list[g.Node]]:
    b, sweep = setting.builder, Reverse(setting, region)
    sweep.run_all()
    for output, seed in zip(derivative.outputs, sweep.primal[derivative.seeds], strict=True):
        sweep.add(output, b.copy(seed, working(output.dtype)))
    sweep.undo_all()
    return sweep.primal, list(map(sweep.cotangent, variables))


class _Eraser(Rewriter):
    """Makes plain copies of the markers that no derivative has asked for."""

    def rewrite(self, node: g.Node) -> g.Node:
        if isinstance(node, g.Marker):
            with self.builder.located(node.position):
                return self.builder.copy(self[node.operand], node.dtype, node.layout)
        return node if isinstance(node, g.Rule) else super().rewrite(node)
