"""Moves what is computed from constant inputs alone into set-up graphs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.constants import find_recipe, is_steady, is_worth_keeping
from loopcast.codegen.graph.fuse import fuse
from loopcast.codegen.graph.rewriter import Rewriter
from loopcast.codegen.ir.nodes import Buffer, Role

# The nodes that compute one, in order. That one is the last.
Recipe = Sequence[g.Node]


def hoist_constants(graph: g.Graph, builder: GraphBuilder) -> g.Graph:
    """Replace each such node that is worth keeping by a `Prepared` input, in bodies too.

    Needs: no `MatMul`. Guarantees: a set-up graph has constant sizes, and cannot fail.

        wt = packed(transpose(w))    ->    wt: prepared from w
        y = call product(x, wt)            y = call product(x, wt)
    """
    if not any(node.is_constant for node in graph.inputs):
        return graph
    return _hoist(graph, builder, functools.partial(_prepared, builder))[0]


def _hoist(
    graph: g.Graph, builder: GraphBuilder, stand_in: Callable[[Recipe], g.Input]
) -> tuple[g.Graph, dict[g.Input, Recipe]]:
    """Give the graph with its new inputs, and the recipe that each stands for."""
    graph = _Lifter(builder).run(graph)
    recipes = {stand_in(recipe): recipe for recipe in _choose(graph)}
    return _Replacer(builder, {r[-1]: new for new, r in recipes.items()}).run(graph), recipes


def _choose(graph: g.Graph) -> list[Recipe]:
    steady: dict[g.Node, int] = {}
    overwritten = {node.base for node in graph.nodes if isinstance(node, g.InPlace)}
    for time, node in enumerate(graph.nodes):
        if node not in overwritten and all(x in steady for x in node.operands) and is_steady(node):
            steady[node] = time
    needed, chosen = set(graph.outputs), list[Recipe]()
    for node in reversed(graph.nodes):
        if node not in needed and not isinstance(node, g.InPlace | g.Statement | g.HostStep):
            continue
        may_move = node in steady and node not in graph.outputs and _does_work(node)
        if may_move and is_worth_keeping(node):
            chosen.append(sorted(find_recipe(node), key=steady.__getitem__))
        else:
            needed.update(node.operands)
    return chosen[::-1]


def _does_work(node: g.Node) -> bool:
    is_copy = type(node) is g.Cast and node.dtype is node.operand.dtype
    return not (is_copy or node.dtype.weak or isinstance(node, g.Input | g.View))


class _Replacer(Rewriter):
    """Replaces some nodes, and does not look into bodies."""

    def __init__(self, builder: GraphBuilder, new: dict[g.Node, g.Node]) -> None:
        super().__init__(builder)
        self._new = new

    def run_body(self, body: g.Graph) -> g.Graph:
        return body

    def rewrite(self, node: g.Node) -> g.Node:
        return super().rewrite(self._new.get(node, node))


class _Lifter(Rewriter):
    """Computes the constants of each body ahead of it, and passes them in."""

    def __init__(self, builder: GraphBuilder) -> None:
        super().__init__(builder)
        self._split = functools.cache(lambda body: _hoist(body, builder, _argument))

    def run_body(self, body: g.Graph) -> g.Graph:
        return self._split(body)[0]

    def rewrite(self, node: g.Node) -> g.Node:
        if not isinstance(node, g.Control):
            return super().rewrite(node)
        given: dict[Buffer | None, g.Node] = {buffer: self[x] for buffer, x in node.arguments}
        added = []
        for body in node.bodies:
            for new, recipe in self._split(body)[1].items():
                assert new.buffer is not None
                copier = _Replacer(self.builder, {x: given[x.buffer] for x in _inputs(recipe)})
                added.append((new.buffer, [copier.visit(each) for each in recipe][-1]))
        return super().rewrite(dataclasses.replace(node, arguments=(*node.arguments, *added)))


def _inputs(recipe: Recipe) -> list[g.Input]:
    return [node for node in recipe if isinstance(node, g.Input)]


def _argument(recipe: Recipe) -> g.Input:
    last = recipe[-1]
    buffer = Buffer(last.name or "constant", last.dtype, last.shape, last.strides, Role.INOUT)
    return g.Input(last.dtype, last.shape, last.layout, last.strides, buffer, name=buffer.name)


def _prepared(builder: GraphBuilder, recipe: Recipe) -> g.Prepared:
    # With no names or positions, equal set-ups have equal programs.
    bare = {node: dataclasses.replace(node, name="", position=None) for node in recipe}
    bare |= {node: dataclasses.replace(bare[node], name="given") for node in _inputs(recipe)}
    last = recipe[-1]
    setup = _Replacer(builder, bare).run(g.Graph("set_up", (), tuple(recipe), (last,)))
    fields = last.dtype, last.shape, last.layout, last.strides
    name = last.name or f"{_inputs(recipe)[0].name}_prepared"
    return g.Prepared(*fields, name=name, setup=fuse(setup), given=tuple(_inputs(recipe)))
