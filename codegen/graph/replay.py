"""Adds nodes to a graph again, on other operands and with other numbers for their symbols."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.rewriter import with_shared
from loopcast.codegen.index import ZERO, Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.rewriter import Rewriter


class Replay:
    """Copies nodes. Whatever its tables lack stays as it is, and a node in `nodes` is not copied.

    A copy that `is_fresh` defines numbers and loop variables of its own, so it may stand beside the
    original. Any other takes the original's place.
    """

    def __init__(self, builder: GraphBuilder, is_fresh: bool = True) -> None:
        self.builder, self._is_fresh = builder, is_fresh
        self.nodes: dict[g.Node, g.Node] = {}
        # What each symbol becomes in an index, and where it stands by itself.
        self.indices: dict[Symbol, Index] = {}
        self._entities: dict[ir.Entity, Any] = {}

    def rename(self, old: Symbol, new: Symbol) -> None:
        self._entities[old], self.indices[old] = new, ZERO if new.count == 1 else Index.of(new)

    def __getitem__(self, old: Any) -> Any:
        """What stands for any part of a node."""
        if isinstance(old, g.Node):
            return self.nodes.get(old, old)
        if isinstance(old, Index):
            return old.substitute(self.indices)
        if type(old) is tuple:
            return tuple(self[item] for item in old)
        return self._entities.get(old, old) if isinstance(old, Symbol | ir.Buffer) else old

    def run(self, nodes: Iterable[g.Node]) -> None:
        for node in nodes:
            if node not in self.nodes:
                self.copy(node)

    def copy(self, node: g.Node) -> g.Node:
        is_shared = isinstance(node, g.Parameter) or (isinstance(node, g.Input) and not node.buffer)
        if not is_shared:
            own = self._define(node) if self._is_fresh else {}
            fields = {name: self[value] for name, value in vars(node).items()}
            self.nodes[node] = dataclasses.replace(node, **fields | own)
        self.builder.nodes.append(self[node])
        return self.nodes.get(node, node)

    def _define(self, node: g.Node) -> dict[str, Any]:
        """Renew what a node defines. Gives those of its fields that hold more than symbols."""
        if isinstance(node, g.View | g.Update | g.Indices):
            lookups = (symbol for symbol, _ in getattr(node, "lookups", ()))
            for axis in (*node.axes, *lookups):
                if axis not in self._entities and (count := self[axis.count]) != axis.count:
                    self.rename(axis, Symbol(axis.name, 0, max(count.bounds[1] - 1, 0), count))
        if isinstance(node, g.Fetch):
            self.rename(node.value, ir.Value(node.value.dtype, name=node.value.name))
        if isinstance(node, g.Rule):
            return {"backward": self._body(node.backward)}
        if not isinstance(node, g.Statement):
            return {}
        for buffer, _ in node.arguments:
            shape, strides = self[buffer.shape], self[buffer.strides]
            renewed = dataclasses.replace(buffer, shape=shape, strides=strides)
            self._entities.setdefault(buffer, renewed)
        own: dict[str, Any] = {}
        if isinstance(node, g.KernelCall):
            [meaning] = self._block(ir.Block((node.meaning,))).ops
            return {"body": self._block(node.body), "meaning": meaning}
        assert isinstance(node, g.Control)
        if isinstance(node, g.For):
            span = node.range
            own["range"] = new_range(span.variable.name, *self[span.start, span.stop, span.stride])
            self.rename(span.variable, own["range"].variable)
        return own | {"bodies": tuple(map(self._body, node.bodies))}

    def _body(self, body: g.Graph) -> g.Graph:
        inner = Replay(self.builder)
        inner.indices, inner._entities = self.indices, self._entities
        inner.nodes = {x: self[x] for x in body.parameters}
        with self.builder.collecting() as nodes:
            inner.run(body.nodes)
        return dataclasses.replace(body, nodes=with_shared(nodes), outputs=inner[body.outputs])

    def _block(self, block: ir.Block) -> ir.Block:
        copier = Rewriter()
        copier.symbols = {s: self.indices[s] for s in block.uses if s in self.indices}
        copier.values = {v: self[v] for v in block.uses if isinstance(v, ir.Value)}
        copier.buffers = {b: self[b] for b in block.uses if isinstance(b, ir.Buffer)}
        return copier.builder.block(lambda: copier.inline(block))


def symbols_around(graph: g.Graph) -> set[Symbol]:
    """Those that its nodes name, and that it does not fetch itself."""
    named = {symbol for node in graph.nodes for symbol in free_symbols(node)}
    return named.difference(node.value for node in graph.nodes if isinstance(node, g.Fetch))


def free_symbols(node: g.Node) -> set[Symbol]:
    """The sizes, loop variables and fetched numbers that a node takes from around it."""

    def named(part: Any) -> Iterator[Any]:
        if isinstance(part, Index):
            yield from part.symbols
        elif isinstance(part, tuple):
            yield from (symbol for item in part for symbol in named(item))
        elif isinstance(part, ir.Block | ir.Kernel):
            yield from part.uses
        elif isinstance(part, g.Graph):
            yield from symbols_around(part)
        elif isinstance(part, ir.Value):
            yield part

    own = {*getattr(node, "axes", ()), *(symbol for symbol, _ in getattr(node, "lookups", ()))}
    match node:
        case g.For(range=ir.Range(variable=defined)) | g.While(again=defined):
            own.add(defined)
        case g.Fetch(value=defined) | g.Parameter(value=defined):
            own.add(defined)
    return {x for x in named(tuple(vars(node).values())) if isinstance(x, Symbol)} - own
