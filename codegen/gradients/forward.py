"""Forward mode through a graph: each active node gets a tangent beside it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.gradients.forward_kernel import with_tangents
from loopcast.codegen.gradients.rerunning import change_of, heap_refusal
from loopcast.codegen.gradients.setting import Setting
from loopcast.codegen.gradients.sweep import Sweep
from loopcast.codegen.gradients.terms import working
from loopcast.codegen.gradients.views import gathering_extremes
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.nesting import Nest, enter, final_state, writable
from loopcast.codegen.ir.nodes import Role


class Forward(Sweep):
    def __init__(self, setting: Setting, nodes: Sequence[g.Node]) -> None:
        super().__init__(setting, nodes)
        self.tangents: dict[g.Node, g.Node] = {}

    def tangent(self, node: g.Node, like: g.Node | None = None) -> g.Node:
        found = self.tangents.get(node) or self.zeros(like if like and not node.shape else node)
        return self.builder.cast(found, working((like or node).dtype))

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
        add: Callable[[g.Node, g.Node], g.Node] = functools.partial(b.apply, "add")
        match node:
            case g.Elementwise():
                pairs = ((self.tangents.get(x), partial) for x, partial in self.partials(node))
                terms: list[g.Node] = [
                    x for t, p in pairs if t and (x := chain.through(t, p, dtype))
                ]
                return (
                    self.filled(functools.reduce(add, terms), node) if terms else self.zeros(node)
                )
            case g.View():
                view: g.View = self.primal[node]
                return b.add(
                    dataclasses.replace(view, dtype=dtype, operand=self.tangent(node.operand))
                )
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
                view = gathering_extremes(b, self.primal[node])
                return b.add(
                    dataclasses.replace(view, dtype=dtype, operand=self.tangent(node.operand))
                )
            case g.MatMul():
                left, right = (b.cast(self.primal[x], dtype) for x in node.operands)
                terms = (
                    [b.matmul(self.tangent(node.left), right)] if node.left in self.tangents else []
                )
                terms += (
                    [b.matmul(left, self.tangent(node.right))]
                    if node.right in self.tangents
                    else []
                )
                return functools.reduce(add, terms) if terms else self.zeros(node)
            case g.Update():
                base = writable(b, self.tangent(node.base))
                return b.update(base, node.axes, node.coordinates, self.tangent(node.value))
            case g.Written():
                return self.tangent(node.base)
        assert isinstance(node, g.Unary)
        return b.cast(self.tangent(node.operand), dtype)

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
        active = [x for x in self.setting.active.buffers(node) if x.dtype.is_inexact]
        if any(buffer.role is Role.POOL for buffer in self.setting.active.buffers(node)):
            raise heap_refusal(node.position)
        changing = [buffer for buffer in active if buffer in written]
        tangents = {buffer: self.tangent(given[buffer]) for buffer in active}
        state = [self.primal[given[buffer]] for buffer in written]
        nest = Nest(b, [*state, *(b.copy(tangents[x], tangents[x].dtype) for x in changing)])

        def build(body: g.Graph, now: list[g.Node]) -> list[g.Node]:
            inner, state = Forward(self.setting, body.nodes), dict(zip(written, now, strict=False))
            enter(inner.primal, body, dict(self.primal[node.arguments]) | state)
            changes = tangents | dict(zip(changing, now[len(written) :], strict=True))
            inner.tangents = {x: changes[x.buffer] for x in body.inputs if x.buffer in changes}
            inner.sweep()
            last = {x.buffer: version for x, version in body.last_versions().items()}
            ends = (inner.tangent(last[x]) if x in last else changes[x] for x in changing)
            return [*final_state(inner.primal, body, state.items()), *ends]

        for body in node.bodies:
            nest.add_body(functools.partial(build, body))
        found = nest.run_like(node)
        self.primal.nodes |= {node: node} | dict(zip(written.values(), found, strict=False))
        self.tangents.update(
            zip(map(written.__getitem__, changing), found[len(written) :], strict=True)
        )

    def _transpose_rule(self, rule: g.Rule) -> None:
        """A rule is linear in its cotangents, so reverse mode through it gives the tangents."""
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
