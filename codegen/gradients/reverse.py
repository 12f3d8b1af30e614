"""Reverse mode through a graph: its nodes are run, and then undone from the last to the first."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from loopcast.codegen.gradients.halves import cut_in_halves
from loopcast.codegen.gradients.loops import Change, TapedLoop, Trip, as_loops
from loopcast.codegen.gradients.rerunning import Rerun, call_kernel, change_of, run_kernel
from loopcast.codegen.gradients.reverse_kernel import Reverser
from loopcast.codegen.gradients.setting import Setting
from loopcast.codegen.gradients.sweep import Sweep
from loopcast.codegen.gradients.terms import working
from loopcast.codegen.gradients.views import (
    add_into,
    as_whole,
    gathering_extremes,
    without_broadcast,
)
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import new_axes, point
from loopcast.codegen.graph.nesting import State, buffer_like, writable
from loopcast.codegen.index import ZERO, Index, product
from loopcast.codegen.ir.nodes import Alloc, Buffer, Kernel
from loopcast.codegen.passes.common.remove_dead_code import computing_only


class Reverse(Sweep):
    def __init__(self, setting: Setting, nodes: Sequence[g.Node]) -> None:
        super().__init__(setting, nodes)
        # A cotangent is a sum of whole arrays, and of parts that are added in place at the end.
        self._wholes: dict[g.Node, g.Node] = {}
        self._parts: dict[g.Node, list[tuple[g.View, g.Node]]] = defaultdict(list)
        self._loops: dict[g.Node, list[TapedLoop]] = {}
        # For a call that has filled its tapes: the rest of its derivative, and what that is given.
        self._taped: dict[g.Node, tuple[Kernel, State[Buffer], dict[Buffer, Buffer]]] = {}

    def add(self, node: g.Node, change: g.Node | None) -> None:
        if change is not None and node in self.setting.active:
            b, change = self.builder, self.builder.cast(change, working(node.dtype))
            known = self._wholes.get(node)
            self._wholes[node] = change if known is None else b.apply("add", known, change)

    def take(self, node: g.Node) -> g.Node | None:
        """Its cotangent so far, which is then forgotten."""
        found = self._wholes.pop(node, None)
        for view, change in self._parts.pop(node, ()):
            with self.builder.located(change.position):
                found = add_into(self.setting, found or self.zeros(node), view, change)
        return found

    def cotangent(self, node: g.Node) -> g.Node:
        return self.take(node) or self.zeros(node)

    def run_all(self, is_trip: bool = False) -> None:
        for node in self.nodes:
            with self.builder.located(node.position):
                if isinstance(node, g.Control) and self.is_active(node):
                    self._record(node)
                # A trip is run again anyway.
                elif is_trip or not (isinstance(node, g.KernelCall) and self._tape_call(node)):
                    self.run(node)

    def undo_all(self) -> None:
        for node in filter(self.is_active, reversed(self.nodes)):
            with self.builder.located(node.position):
                self._undo(node)

    def _undo(self, node: g.Node) -> None:
        is_end = isinstance(node, g.Variable | g.Ruled) and self.is_own(node)
        if isinstance(node, g.KernelCall):
            self._undo_call(node)
        elif isinstance(node, g.Control):
            self._undo_loops(node)
        elif isinstance(node, g.Rule):
            if self.is_own(node):
                found = self.apply_rule(node, list(map(self.cotangent, self.results[node])))
                for given, change in zip(node.inputs, found, strict=True):
                    self.add(given, change)
        elif not (is_end or isinstance(node, g.Input | g.Written)) and (own := self.take(node)):
            self.check(node)
            self._pull(node, own)

    def _pull(self, node: g.Node, change: g.Node) -> None:
        b = self.builder
        match node:
            case g.Elementwise():
                self._add_each(self.partials(node), change)
            case g.View():
                self._add_to_view(node.operand, self.primal[node], change)
            case g.Concatenate(dimension=d):
                start = ZERO
                for part in node.parts:
                    at = list(point(axes := new_axes(part.shape)))
                    at[d], start = at[d] + start, start + part.shape[d]
                    self.add(part, b.window(change, axes, at))
            case g.Reduce():
                change = self.unreduced(node, change)
                if node.reducer != "add":
                    change = self.chain.through(change, self.extreme_partial(node), node.dtype)
                self.add(node.operand, change)
            case g.Scan(reducer="add", dimension=d):
                self.add(node.operand, self._flip(b.scan("add", self._flip(change, d), d), d))
            case g.Scan():
                self._add_to_view(node.operand, gathering_extremes(b, self.primal[node]), change)
            case g.MatMul():
                # Narrow operands keep their quick products, as they do in PyTorch.
                left, right = map(self._transpose, self.primal[node.operands])
                self.add(node.left, b.matmul(change := b.cast(change, right.dtype), right))
                self.add(node.right, b.matmul(left, change))
            case g.Update():
                self._undo_update(node, change)
            case _:
                assert isinstance(node, g.Unary)
                self.add(node.operand, change)

    def _add_each(self, partials: Sequence[tuple[g.Node, Any]], change: g.Node) -> None:
        for x, partial in partials:
            if (part := self.chain.through(change, partial, x.dtype)) is not None:
                spread = range(len(change.shape) - len(x.shape))  # a scalar's
                self.add(x, self.builder.reduce("add", part, spread) if spread else part)

    def _flip(self, x: g.Node, dimension: int) -> g.Node:
        at = list(point(axes := new_axes(x.shape)))
        at[dimension] = x.shape[dimension] - 1 - at[dimension]
        return self.builder.window(x, axes, at)

    def _transpose(self, x: g.Node) -> g.Node:
        *batch, i, j = point(axes := new_axes((*x.shape[:-2], x.shape[-1], x.shape[-2])))
        return self.builder.window(x, axes, (*batch, j, i))

    def _add_to_view(self, base: g.Node, view: g.View, change: g.Node) -> None:
        if ZERO in view.shape:
            return
        view, change = without_broadcast(self.builder, view, change)
        if (whole := as_whole(self.builder, view, change)) is not None:
            self.add(base, whole)
        else:
            self._parts[base].append((view, change))

    def _undo_update(self, update: g.Update, change: g.Node) -> None:
        b, base, value = self.builder, update.base, update.value
        written = b.window(change, update.axes, update.coordinates)
        if (term := self._added_term(update)) is not None:
            self.add(base, change)
            self._add_each(self.partials(term)[term.arguments[0] in self.setting.active :], written)
            return
        self.add(value, written)
        if base in self.setting.active and product(value.shape) != product(base.shape):
            cleared = update.axes, update.coordinates, self.zeros(value)
            self.add(base, b.update(writable(b, change), *cleared))

    def _added_term(self, update: g.Update) -> g.Elementwise | None:
        """The sum in `x[part] += y`, which leaves the cotangent of `x` as it is."""
        value = update.value
        while type(value) is g.Cast and value.operand.dtype is value.dtype:
            value = value.operand
        if not (isinstance(value, g.Elementwise) and value.operator in ("add", "sub")):
            return None
        old = value.arguments[0]
        if isinstance(old, g.View) and old.operand is update.base and old.shape == value.shape:
            places = dict(zip(old.axes, point(update.axes), strict=True))
            if tuple(c.substitute(places) for c in old.coordinates) == update.coordinates:
                return value
        return None

    # Statements

    def _states(self, statement: g.Statement) -> dict[Buffer, g.Node]:
        """The cotangent of each active argument as a statement leaves it."""
        ends = dict(statement.arguments) | self.written(statement)
        active = self.setting.active.buffers(statement)
        return {x: self.cotangent(ends[x]) for x in active if x.dtype.is_inexact}

    def _reverser(self, call: g.KernelCall, rerun: Rerun) -> Reverser:
        given, active = dict(call.arguments), self.setting.active
        twins = {x: change_of(x) for x in active.buffers(call) if x.dtype.is_inexact}
        wanted = [buffer for buffer in twins if given[buffer] in active]
        return Reverser(rerun, twins, wanted, self.setting.is_nested)

    def _tape_call(self, call: g.KernelCall) -> bool:
        """Run a serial kernel so that it fills its tapes as it goes, if it has any and can."""
        b, before, written = self.builder, dict(self.primal[call.arguments]), self.written(call)
        if not self.is_active(call) or call.meaning.par or any(map(g.is_pool, before.values())):
            return False
        rerun = Rerun(self.setting, call, before, {})
        rerun.redone = set(written)
        kernel = (reverser := self._reverser(call, rerun)).kernel()
        halves = cut_in_halves(kernel, reverser.turn, reverser.results, reverser.all_tapes)
        if (
            halves is None
            or not halves.kept
            or not halves.uses.isdisjoint(reverser.room.measured.values())
        ):
            return False
        self.setting.prepare_room(_counts(halves.backward, halves.kept))
        nodes = before | {x: b.empty(x.dtype, x.shape or ()) for x in halves.kept}
        for buffer in halves.kept:
            nodes[buffer].name = buffer.name
        forward = dataclasses.replace(call.meaning, body=halves.forward.body)
        nodes |= run_kernel(b, forward, nodes, visible=list(before))
        self.primal.nodes |= {call: call} | {node: nodes[x] for x, node in written.items()}
        self._taped[call] = halves.backward, nodes, reverser.twins
        return True

    def _undo_call(self, call: g.KernelCall) -> None:
        cotangents = self._states(call)
        if call in self._taped:
            kernel, nodes, twins = self._taped[call]
            changes = {twins[buffer]: node for buffer, node in cotangents.items()}
            found = call_kernel(self.setting, kernel, nodes | changes)
        else:
            reverser = self._reverser(call, rerun := self.rerun(call))
            kernel, twins = computing_only(reverser.kernel(), reverser.results), reverser.twins
            reverser.room.measure(self.setting, rerun, kernel.uses)
            self.setting.prepare_room(_counts(kernel))
            changes = {twins[buffer]: node for buffer, node in cotangents.items()}
            found = rerun.run(kernel, changes, reverser.results)
        for buffer, node in call.arguments:
            self.add(node, found[twins[buffer]] if buffer in twins else None)

    def _record(self, node: g.Control) -> None:
        written, trip = self.written(node), functools.partial(self._trip, node)
        state = dict(self.primal[node.arguments])
        self._loops[node], state = as_loops(self.setting, node, state, list(written), trip)
        self.primal.nodes |= {node: node} | {x: state[buffer] for buffer, x in written.items()}

    def _trip(self, node: g.Control, body: g.Graph) -> Trip:
        """Run and undo a body once, in a list of its own."""
        b, inner = self.builder, Reverse(self.setting, body.nodes)
        active = self.setting.active.buffers(node)
        last = {x: end for x, end in body.last_versions().items() if x.buffer in active}
        last = {x: end for x, end in last.items() if x.dtype.is_inexact}
        with b.collecting() as nodes:
            seeds = {x: b.memory(change_of(buffer_like(x)), x.layout) for x in last}
            inner.primal.nodes = {x: x for x in (*body.inputs, *body.parameters)}
            nodes += body.inputs
            inner.run_all(is_trip=True)
            inner._wholes = {end: seeds[x] for x, end in last.items()}
            inner.undo_all()
            changes = {x.buffer: Change(seeds[x], inner.cotangent(x)) for x in last if x.buffer}
        return Trip(nodes, changes, {new: old for old, new in inner.primal.nodes.items()})

    def _undo_loops(self, node: g.Control) -> None:
        b, given = self.builder, dict(node.arguments)
        cotangents = {x: writable(b, change) for x, change in self._states(node).items()}
        for loop in reversed(self._loops[node]):
            cotangents = loop.undo(cotangents)
        for buffer, change in cotangents.items():
            self.add(given[buffer], change)


def _counts(kernel: Kernel, buffers: Sequence[Buffer] = ()) -> list[Index]:
    """The sizes of some buffers, and those of a kernel's temporaries that the host knows."""
    own = (op.buffer.count for op in kernel.body.walk() if isinstance(op, Alloc))
    return [*(x.count for x in buffers), *(count for count in own if count.symbols <= kernel.uses)]
