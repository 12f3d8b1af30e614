"""Builds loops and branches from nodes that take arrays for values, which never change."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.constants import is_constant_input
from loopcast.codegen.graph.layout import new_axes, point
from loopcast.codegen.graph.replay import Replay
from loopcast.codegen.graph.rewriter import with_shared
from loopcast.codegen.index import Index, IndexLike
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.nodes import Buffer, Role

K = TypeVar("K")
# Arrays that a loop or a branch carries, under any keys. A body takes and gives several of these.
State = dict[K, g.Node]


def buffer_like(node: g.Node) -> Buffer:
    return Buffer(node.name, node.dtype, node.shape, node.strides, Role.INOUT)


def writable(builder: GraphBuilder, node: g.Node) -> g.Node:
    """The same values, in memory that may be updated. A body's input has to be carried."""
    is_own = isinstance(node, g.InPlace | g.Empty) or (isinstance(node, g.Input) and node.buffer)
    return node if is_own else builder.copy(node, node.dtype)


def keep_overwritten(
    builder: GraphBuilder, nodes: Sequence[g.Node], results: Sequence[g.Node]
) -> list[g.Node]:
    """Add the nodes to the graph, with a copy of each array that is used after it is updated.

    Gives what stands for the results.
    """
    last_use = {x: time for time, node in enumerate(nodes) for x in node.operands}
    last_use |= dict.fromkeys(results, len(nodes))
    overwritten: dict[g.Node, list[g.Node]] = {}
    for node in nodes:
        if isinstance(node, g.InPlace):
            writer = node.call if isinstance(node, g.Written) else node
            overwritten.setdefault(writer, []).append(node.base)
    replay, copies = Replay(builder, is_fresh=False), dict[g.Node, g.Node]()
    for time, node in enumerate(nodes):
        if not isinstance(node, g.Written):
            replay.nodes |= copies
            with builder.located(node.position):
                lasting = (base for base in overwritten.get(node, ()) if last_use[base] > time)
                copies = {x: builder.copy(replay[x], x.dtype, x.layout) for x in lasting}
        replay.copy(node)
    replay.nodes |= copies
    return [replay[result] for result in results]


class Nest:
    """A loop or a branch under construction, which changes the `carried` arrays in place.

    Its bodies may use any node from outside, which then becomes an argument too.
    """

    def __init__(self, builder: GraphBuilder, *carried: State[Any]) -> None:
        self._builder, self._bodies, self._states = builder, list[g.Graph](), carried
        self._carried = {buffer_like(node): node for state in carried for node in state.values()}
        self._captured: dict[g.Node, Buffer] = {}

    def _as_states(self, nodes: Iterable[g.Node]) -> list[State[Any]]:
        each = iter(nodes)
        return [{key: next(each) for key in state} for state in self._states]

    def add_body(self, build: Callable[..., Sequence[State[Any]]]) -> None:
        """`build` is given what is carried, and gives what that becomes."""
        b = self._builder
        with b.collecting() as built:
            inputs = [b.memory(buffer, node.layout) for buffer, node in self._carried.items()]
            ends = zip(self._states, build(*self._as_states(inputs)), strict=True)
            results = [end[key] for state, end in ends for key in state]
        with b.collecting() as nodes:
            replay = Replay(b, is_fresh=False)
            own = set(built)
            for node in (*(x for each in built for x in each.operands), *results):
                if node not in own:
                    self._capture(node, replay)
            for base in dict.fromkeys(x.base for x in built if isinstance(x, g.InPlace)):
                if base not in own:  # the next trip has to find it as it was
                    replay.nodes[base] = b.copy(replay[base], base.dtype)
            replay.run(built)
        with b.collecting() as body:
            results = keep_overwritten(b, nodes, [replay[result] for result in results])
            self._write_back(results)
        self._bodies.append(g.Graph("loop", (), with_shared(body), ()))

    def _capture(self, node: g.Node, replay: Replay) -> None:
        if node in replay.nodes or isinstance(node, g.Parameter):
            return
        if node.dtype.weak or isinstance(node, g.Constant | g.Indices) or _is_plain_view(node):
            for operand in node.operands:
                self._capture(operand, replay)
            replay.copy(node)
        else:
            buffer = self._captured.setdefault(node, buffer_like(node))
            replay.nodes[node] = self._builder.memory(buffer, node.layout, is_constant_input(node))

    def _write_back(self, results: Sequence[g.Node]) -> None:
        b = self._builder
        versions = g.Graph("", (), tuple(b.nodes), ()).last_versions()
        last = [node for given, node in versions.items() if given.buffer in self._carried]
        # All are read before any is written, since one may be another's old value.
        pairs = zip(last, results, strict=True)
        for old, new in [(old, b.copy(new, old.dtype)) for old, new in pairs if new is not old]:
            axes = new_axes(old.shape)
            b.update(old, axes, point(axes), new)

    def run(self, kind: Callable[..., g.Control], *fields: Any) -> list[State[Any]]:
        """Add the node, and give what each carried array has become."""
        arguments = (*self._carried.items(), *((b, node) for node, b in self._captured.items()))
        written = self._builder.run(kind(BOOL, (), (), arguments, (*self._bodies,), *fields))
        return self._as_states(written.get(buffer, node) for buffer, node in self._carried.items())

    def run_like(self, node: g.Control) -> list[State[Any]]:
        """Add the node with the range or the conditions of another."""
        own = dataclasses.fields(node)[len(dataclasses.fields(g.Control)) :]
        return self.run(type(node), *(getattr(node, field.name) for field in own))


def _is_plain_view(node: g.Node) -> bool:
    return isinstance(node, g.View) and not node.lookups


def repeat(
    builder: GraphBuilder,
    name: str,
    count: IndexLike,
    body: Callable[..., Sequence[State[Any]]],
    *carried: State[Any],
) -> Sequence[State[Any]]:
    """Add a loop from 0, whose body is given the trip's number and what is carried."""
    span, nest = new_range(name, 0, count), Nest(builder, *carried)
    if span.stop.bounds[1] <= 0:
        return carried
    if span.stop == 1:
        return body(Index.of(0), *carried)
    nest.add_body(functools.partial(body, Index.of(span.variable)))
    return nest.run(g.For, span)


def enter(replay: Replay, body: g.Graph, given: State[Buffer]) -> None:
    """Have the inputs of a body stand for the nodes that its buffers are given."""
    replay.nodes |= {x: given[x.buffer] if x.buffer else x for x in body.inputs}
    replay.nodes |= {x: x for x in body.parameters}


def final_state(replay: Replay, body: g.Graph, state: State[Buffer]) -> State[Buffer]:
    """What a body that has been replayed has made of some buffers."""
    last = {given.buffer: node for given, node in body.last_versions().items()}
    return {x: replay[last[x]] if x in last else node for x, node in state.items()}
