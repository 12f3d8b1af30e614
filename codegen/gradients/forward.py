"""Forward mode through a graph: each active node gets a tangent beside it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import NoDerivativeError
from loopcast.codegen.gradients.forward_kernel import with_tangents
from loopcast.codegen.gradients.rerunning import change_of
from loopcast.codegen.gradients.setting import Setting
from loopcast.codegen.gradients.sweep import Sweep
from loopcast.codegen.gradients.terms import working
from loopcast.codegen.gradients.views import gathering_extremes
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.nesting import Nest, State, enter, final_state, writable
from loopcast.codegen.ir.nodes import Buffer


class Forward(Sweep):
    def __init__(self, setting: Setting, nodes: Sequence[g.Node]) -> None:
        super().__init__(setting, nodes)
        self.tangents: dict[g.Node, g.Node] = {}

    def tangent(self, node: g.Node) -> g.Node:
        return self.tangents.get(node) or self.zeros(node)

    def sweep(self) -> None:
        for node in self.nodes:
            with self.builder.located(node.position):
                if isinstance(node, g.Control) and self.is_active(node):
                    self._control(node)
                    continue
                self.run(node)
                if self.is_active(node):
                    self._derive(node)

    def _derive(self, node: g.Node) -> None:
        if isinstance(node, g.KernelCall):
            for result in self.results[node]:
                self.run(result)
            self._call(node)
        elif isinstance(node, g.Rule):
            if self.is_own(node):
                self._transpose_rule(node)
        elif node.dtype.is_inexact and node not in self.tangents and not isinstance(node, g.Input):
            self.check(node)
            self.tangents[node] = self._of(node)

    def _of(self, node: g.Node) -> g.Node:
        b, chain, dtype = self.builder, self.chain, working(node.dtype)
        match node:
            case g.Elementwise():
                pairs = ((x, partial) for x, partial in self.partials(node) if x in self.tangents)
                return self._total(
                    (chain.through(self.tangents[x], p, dtype) for x, p in pairs), node
                )
            case g.View():
                return self._gather(self.primal[node], node.operand)
            case g.Concatenate():
                return b.concatenate(list(map(self.tangent, node.parts)), node.dimension)
            case g.Reduce():
                change = self.tangent(node.operand)
                if node.reducer != "add":
                    change = chain.through(change, self.extreme_partial(node), dtype)
                return b.reduce("add", change, node.dimensions, dtype)
            case g.Scan(reducer="add"):
                return b.scan("add", self.tangent(node.operand), node.dimension, dtype)
            case g.Scan():
                return self._gather(gathering_extremes(b, self.primal[node]), node.operand)
            case g.MatMul():
                left, right = (b.cast(self.primal[x], dtype) for x in node.operands)
                first, second = map(self.tangents.get, node.operands)
                terms = first and b.matmul(first, right), second and b.matmul(left, second)
                return self._total(terms, node)
            case g.Update():
                base = writable(b, self.tangent(node.base))
                return b.update(base, node.axes, node.coordinates, self.tangent(node.value))
            case g.Written():
                return self.tangent(node.base)
        assert isinstance(node, g.Unary)
        return b.cast(self.tangent(node.operand), dtype)

    def _total(self, terms: Iterable[g.Node | None], like: g.Node) -> g.Node:
        b, found = self.builder, list(filter(None, terms)) or [self.zeros(like)]
        total = functools.reduce(lambda x, y: b.apply("add", x, y), found)
        return total if len(total.shape) == len(like.shape) else b.spread(total, like.shape)

    def _gather(self, view: g.View, operand: g.Node) -> g.Node:
        change = self.tangent(operand)
        return self.builder.add(dataclasses.replace(view, dtype=change.dtype, operand=change))

    def _call(self, call: g.KernelCall) -> None:
        rerun, given, written = self.rerun(call), dict(call.arguments), self.written(call)
        twins = {buffer: change_of(buffer) for buffer in rerun.arguments if buffer.dtype.is_inexact}
        kernel = with_tangents(rerun, twins, self.setting.is_nested)
        tangents = {twin: self.tangent(given[buffer]) for buffer, twin in twins.items()}
        wanted = {twins[x]: node for x, node in written.items() if x in twins}
        found = rerun.run(kernel, tangents, list(wanted))
        self.tangents |= {node: found[twin] for twin, node in wanted.items()}

    def _control(self, node: g.Control) -> None:
        b, given, written = self.builder, dict(node.arguments), self.written(node)
        active = (x for x in self.setting.active.buffers(node) if x.dtype.is_inexact)
        tangents = {buffer: self.tangent(given[buffer]) for buffer in active}
        changing = {x: b.copy(y, y.dtype) for x, y in tangents.items() if x in written}
        nest = Nest(b, {buffer: self.primal[given[buffer]] for buffer in written}, changing)

        def build(body: g.Graph, state: State[Buffer], changes: State[Buffer]) -> Any:
            inner, now = Forward(self.setting, body.nodes), tangents | changes
            enter(inner.primal, body, dict(self.primal[node.arguments]) | state)
            inner.tangents = {x: now[x.buffer] for x in body.inputs if x.buffer in now}
            inner.sweep()
            last = ((x.buffer, end) for x, end in body.last_versions().items())
            ends = {buffer: inner.tangent(end) for buffer, end in last if buffer in changes}
            return final_state(inner.primal, body, state), changes | ends

        for body in node.bodies:
            nest.add_body(functools.partial(build, body))
        state, changes = nest.run_like(node)
        self.primal.nodes |= {node: node} | {written[x]: end for x, end in state.items()}
        self.tangents |= {written[buffer]: end for buffer, end in changes.items()}

    def _transpose_rule(self, rule: g.Rule) -> None:
        """Where a rule is linear in its cotangents, reverse mode through it gives the tangents."""
        if not rule.is_linear:
            raise NoDerivativeError(
                f"forward mode cannot use the backward rule of {rule.name}, which may not be "
                "linear in its cotangent; use lc.grad, lc.vjp or lc.jacobian",
                rule.position,
            )
        b, level, results = self.builder, rule.level, self.results[rule]
        ones = [b.spread(b.constant(1, working(x.dtype)), x.shape) for x in results]
        variables = [
            b.add(g.Variable(x.dtype, x.shape, y.layout, x, level))
            for x, y in zip(ones, results, strict=True)
        ]
        outputs, seeds = self.apply_rule(rule, variables), tuple(map(self.tangent, rule.inputs))
        fields = level, tuple(outputs), seeds, False, self.setting.is_nested
        derivative = b.add(g.Derivative(BOOL, (), (), *fields))
        for result, like in zip(results, variables, strict=True):
            self.tangents[result] = b.add(
                g.Derived(like.dtype, like.shape, like.layout, derivative)
            )
