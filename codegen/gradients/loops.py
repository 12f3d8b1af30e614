"""Reverse mode through a loop or a branch on the host.

Each is taken as loops with a known number of trips: a `while` once its trips have been counted, and
each arm of a branch as a loop of one trip or none.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from loopcast.codegen.dtypes import I64
from loopcast.codegen.gradients.checkpoints import stretch_for
from loopcast.codegen.gradients.residuals import choose_residuals
from loopcast.codegen.gradients.setting import Setting
from loopcast.codegen.gradients.terms import heap_refusal
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.layout import Shape, dense_layout, memory_order, new_axes, point
from loopcast.codegen.graph.nesting import Nest, State, enter, final_state, repeat
from loopcast.codegen.graph.replay import Replay
from loopcast.codegen.graph.slicing import slice_of
from loopcast.codegen.index import ONE, ZERO, Index, estimate, maximum, minimum, product, total
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.extremes import Extremes
from loopcast.codegen.ir.nodes import Buffer, Range, Role


class Change(NamedTuple):
    """The cotangent of an argument after a trip, which is an input, and that before it."""

    after: g.Node
    before: g.Node


class Trip(NamedTuple):
    """A body that is run and then undone."""

    nodes: Sequence[g.Node]
    changes: dict[Buffer, Change]
    # For each node that repeats one of the body, that one.
    originals: dict[g.Node, g.Node]


def as_loops(
    setting: Setting,
    node: g.Control,
    state: State[Buffer],
    written: list[Buffer],
    trip_of: Callable[[g.Graph], Trip],
) -> tuple[list[TapedLoop], State[Buffer]]:
    """Run a node so that it can be undone. Gives its loops, and what its arguments have become."""
    b = setting.builder

    def record(
        body: g.Graph, span: Range, state: State[Buffer], has_effects: bool = True
    ) -> TapedLoop:
        return TapedLoop(setting, body, span, state, written, trip_of(body), has_effects)

    if isinstance(node, g.For):
        loop = record(node.bodies[0], node.range, state)
        return [loop], loop.after
    if isinstance(node, g.If):
        count = maximum(minimum(b.fetch(b.copy(b.size(Index.of(node.condition)), I64)), 1), 0)
        then = record(node.bodies[0], new_range("taken", 0, count), state)
        otherwise = record(node.bodies[1], new_range("taken", 0, 1 - count), then.after)
        return [then, otherwise], otherwise.after
    assert isinstance(node, g.While)
    [body], changing = node.bodies, {buffer: state[buffer] for buffer in written}

    def counted_trip(now: State[Buffer], counter: State[int]) -> Any:
        enter(replay := Replay(b, is_fresh=False), body, state | now)
        replay.run(body.nodes)
        return final_state(replay, body, now), {0: b.apply("add", counter[0], b.constant(1, I64))}

    nest = Nest(b, changing, {0: b.zeros(I64, ())})
    nest.add_body(counted_trip)
    after, counter = nest.run_like(node)
    copies = {x: b.copy(state[x], x.dtype) for x in written if x.role is not Role.POOL}
    span = new_range("trip", 0, maximum(b.fetch(counter[0]), 0))
    return [record(body, span, state | copies, has_effects=False)], state | after


class TapedLoop:
    """Runs a body for each number of a range, and can then undo that."""

    def __init__(
        self,
        setting: Setting,
        body: g.Graph,
        span: Range,
        state: State[Buffer],
        written: list[Buffer],
        trip: Trip,
        has_effects: bool,
    ) -> None:
        self._builder, self._body, self._span = setting.builder, body, span
        self._given, self._trip = state, trip
        self._count = maximum(span.trips, 0)
        self._choose_residuals(written)
        # The heap cannot be saved, so what is run twice has to do without it.
        self._state = [buffer for buffer in written if buffer.role is not Role.POOL]
        ends = [end for x, end in body.last_versions().items() if x.buffer in self._state]
        self._pure = slice_of(
            body.nodes, [*ends, *filter(None, map(self._origin, self._residuals))]
        )
        is_pure = not any(g.is_pool(node) for node in self._pure)
        if not (is_pure or has_effects):
            raise heap_refusal(body.nodes[-1].position)
        taped = total(product(shape) * x.dtype.size for x, shape in self._residuals.items())
        size = total(product(x.shape or ()) * x.dtype.size for x in self._state)
        self._length = stretch_for(setting, self._count, taped, size) if is_pure else self._count
        is_whole = self._length == self._count
        self._saved_count = ZERO if is_whole else maximum(self._count - 1, 0) // self._length
        setting.prepare_room([self._saved_count, self._length * taped])
        changing, nodes = (written, body.nodes) if has_effects else (self._state, self._pure)
        self.after = self._record(changing, nodes)

    def _choose_residuals(self, written: list[Buffer]) -> None:
        trip, variable = self._trip, self._span.variable
        fetched = {node.value for node in trip.nodes if isinstance(node, g.Fetch)}
        extremes = Extremes(
            {variable: self._span}, lambda s: s is not variable and s not in fetched
        )

        def room(node: g.Node) -> Shape | None:
            is_array = not (isinstance(node, g.Statement | g.HostStep | g.Rule) or g.is_pool(node))
            if node.dtype.weak or not is_array or self._origin(node) is None:
                return None
            if any(not fetched.isdisjoint(size.symbols) for size in node.shape):
                return None
            most = [found for size in node.shape if (found := extremes.highest(size)) is not None]
            return tuple(maximum(n, 0) for n in most) if len(most) == len(node.shape) else None

        def cost(node: g.Node) -> float:
            shape = room(node)
            return math.inf if shape is None else max(estimate(product(shape)), 1) * node.dtype.size

        results = [before for _, before in trip.changes.values()]
        wanted = [*results, *(node for node in trip.nodes if isinstance(node, g.Check))]
        lost = [node for node in self._body.inputs if node.buffer in written]
        if (chosen := choose_residuals(trip.nodes, wanted, lost, cost)) is None:
            raise heap_refusal(self._body.nodes[-1].position)
        self._residuals = {node: room(node) or () for node in chosen}
        self._backward = slice_of(trip.nodes, results, self._residuals)

    def _origin(self, node: g.Node) -> g.Node | None:
        """The node of the body that one of the trip repeats, or shows a part of."""
        is_part = isinstance(node, g.View) and not node.lookups and node not in self._trip.originals
        return self._trip.originals.get(node.operands[0] if is_part else node)

    def _again(self, residual: g.Node, replay: Replay) -> g.Node:
        """A residual, in a replay of the body."""
        origin: g.Node = replay[self._origin(residual)]
        if residual in self._trip.originals:
            return origin
        replay.nodes[residual.operands[0]] = origin
        return replay.copy(residual)

    def _replay(self, number: Index) -> Replay:
        replay = Replay(self._builder)
        replay.indices[self._span.variable] = self._span.start + number * self._span.stride
        return replay

    def _run_trip(
        self, nodes: Sequence[g.Node], replay: Replay, number: Index, tapes: State[g.Node]
    ) -> State[g.Node]:
        """Replay some nodes of the body, and put each residual on its tape once it is there."""
        due, tapes = list[g.Node](self._body.inputs), dict(tapes)
        for node in (*nodes, None):
            # Nothing may come between a call and its results.
            if not isinstance(node, g.Written | g.Received | g.Ruled):
                for x in [x for x in tapes if self._origin(x) in due]:
                    tapes[x] = _put(self._builder, tapes[x], number, self._again(x, replay))
                due = []
            if node is not None and node not in replay.nodes:
                replay.copy(node)
                due.append(node)
        return tapes

    def _run_stretch(
        self, nodes: Sequence[g.Node], stretch: Index, state: State[Buffer], tapes: State[g.Node]
    ) -> tuple[State[Buffer], State[g.Node]]:
        def trip(number: Index, state: State[Buffer], tapes: State[g.Node]) -> Any:
            replay = self._replay(stretch * self._length + number)
            enter(replay, self._body, self._given | state)
            tapes = self._run_trip(nodes, replay, number, tapes)
            return final_state(replay, self._body, state), tapes

        name, count = self._span.variable.name, self._trips_in(stretch)
        state, tapes = repeat(self._builder, name, count, trip, state, tapes)
        return state, tapes

    def _trips_in(self, stretch: Index) -> Index:
        if self._saved_count == 0:
            return self._count
        return minimum(self._length, self._count - stretch * self._length)

    def _record(self, changing: list[Buffer], nodes: Sequence[g.Node]) -> State[Buffer]:
        """Save the state before each stretch but the last, which is taped at once."""
        b, given, count = self._builder, self._given, self._saved_count

        def stretch(number: Index, state: State[Buffer], saved: State[Buffer]) -> Any:
            saved = {x: _put(b, stack, number, state[x]) for x, stack in saved.items()}
            return self._run_stretch(nodes, number, state, {})[0], saved

        saved = {x: _stack(b, given[x], count, given[x].shape) for x in self._state}
        state = {buffer: given[buffer] for buffer in changing}
        state, self._saved = repeat(b, "stretch", count, stretch, state, saved)
        most = ONE if self._count.bounds[1] <= 1 else minimum(self._length, self._count)
        tapes = {x: _stack(b, x, most, shape) for x, shape in self._residuals.items()}
        state, self._tapes = self._run_stretch(nodes, count, state, tapes)
        return given | state

    def undo(self, cotangents: State[Buffer]) -> State[Buffer]:
        """From the cotangents of the arguments after the loop, those before it."""
        changing = {buffer: cotangents[buffer] for buffer in self._trip.changes}
        count, carried = self._saved_count + 1, (changing, self._tapes)
        return cotangents | repeat(self._builder, "stretch", count, self._undo_stretch, *carried)[0]

    def _undo_stretch(self, done: Index, cotangents: State[Buffer], tapes: State[g.Node]) -> Any:
        b, changes, stretch = self._builder, self._trip.changes, self._saved_count - done
        count = self._trips_in(stretch)

        def tape_again(_: Index, tapes: State[g.Node]) -> Any:
            state = {x: _get(b, y, stretch, y.shape[1:]) for x, y in self._saved.items()}
            return [self._run_stretch(self._pure, stretch, state, tapes)[1]]

        def undo_trip(undone: Index, cotangents: State[Buffer]) -> Any:
            replay = self._replay(stretch * self._length + (number := count - 1 - undone))
            enter(replay, self._body, self._given)
            replay.nodes |= {changes[x].after: node for x, node in cotangents.items()}
            replay.nodes |= {x: _get(b, y, number, replay[x.shape]) for x, y in tapes.items()}
            replay.run(self._backward)
            return [{buffer: replay[change.before] for buffer, change in changes.items()}]

        [tapes] = repeat(b, "again", minimum(done, 1), tape_again, tapes)
        return *repeat(b, "undone", count, undo_trip, cotangents), tapes


def _stack(b: GraphBuilder, like: g.Node, count: Index, shape: Shape) -> g.Node:
    """Room for so many arrays."""
    order = [0, *(d + 1 for d in memory_order([like.layout]))]
    stack = b.empty(like.dtype, (count, *shape), dense_layout((count, *shape), order))
    stack.name = f"{like.name}_tape".lstrip("_")
    return stack


def _put(b: GraphBuilder, stack: g.Node, number: Index, array: g.Node) -> g.Node:
    return b.update(stack, axes := new_axes(array.shape), (number, *point(axes)), array)


def _get(b: GraphBuilder, stack: g.Node, number: Index, shape: Shape) -> g.Node:
    return b.copy(b.window(stack, axes := new_axes(shape), (number, *point(axes))), stack.dtype)
