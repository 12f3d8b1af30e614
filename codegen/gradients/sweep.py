"""What the two modes share on graphs: running the nodes, and their rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from loopcast.codegen.gradients.rerunning import Rerun
from loopcast.codegen.gradients.setting import Setting
from loopcast.codegen.gradients.terms import BITS, Chain, OfNodes, no_derivative, working
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.replay import Replay
from loopcast.codegen.ir.nodes import Buffer


class Sweep:
    """Goes over one list of nodes. `primal` has what stands for each, once that has been run."""

    def __init__(self, setting: Setting, nodes: Sequence[g.Node]) -> None:
        self.setting, self.builder, self.nodes = setting, setting.builder, nodes
        self.primal = Replay(self.builder, is_fresh=False)
        self.chain = Chain(OfNodes(self.builder), setting.is_nested)
        self.results: dict[g.Node, list[Any]] = defaultdict(list)
        for node in nodes:
            if isinstance(node, g.Written | g.Ruled):
                self.results[node.call].append(node)

    def is_own(self, node: g.Node) -> bool:
        """Whether it is a marker or a rule of this derivative."""
        return isinstance(node, g.Marker | g.Rule) and node.level is self.setting.level

    def is_active(self, node: g.Node) -> bool:
        return any(each in self.setting.active for each in (node, *self.results.get(node, ())))

    def run(self, node: g.Node) -> None:
        if node in self.primal.nodes:
            return
        if not self.is_own(node):
            self.primal.copy(node)
        elif isinstance(node, g.Marker):
            copy = self.builder.copy(self.primal[node.operand], node.dtype, node.layout)
            self.primal.nodes[node], copy.name = copy, node.name

    def written(self, statement: g.Statement) -> dict[Buffer, g.Written]:
        buffers = {node: buffer for buffer, node in statement.arguments}
        return {buffers[node.base]: node for node in self.results[statement]}

    def rerun(self, call: g.KernelCall) -> Rerun:
        after = {buffer: self.primal[node] for buffer, node in self.written(call).items()}
        return Rerun(self.setting, call, dict(self.primal[call.arguments]), after)

    def zeros(self, like: g.Node) -> g.Node:
        return self.builder.zeros(working(like.dtype), like.shape, like.layout)

    def check(self, node: g.Node) -> None:
        """Refuse an active float that has no derivative."""
        if isinstance(node, g.Received):
            raise no_derivative(f"this call of {node.call.name}", node.position)
        if isinstance(node, g.Reduce | g.Scan) and node.reducer == "mul":
            raise no_derivative("this product", node.position)
        integers = (x for x in node.operands if not x.dtype.is_inexact)
        takes_data = isinstance(node, g.Elementwise | g.Cast | g.Bitcast)
        if takes_data and any(x in self.setting.active for x in integers):
            raise no_derivative(BITS, node.position)

    def partials(self, node: g.Elementwise) -> list[tuple[g.Node, Any]]:
        """For each active operand, what its change is multiplied by."""
        taken = self.primal[node], self.primal[node.arguments], node.signature, node.position
        pairs = zip(node.arguments, self.chain.partials(node.operator, *taken), strict=True)
        return [(x, partial) for x, partial in pairs if x in self.setting.active]

    def unreduced(self, node: g.Reduce, reduced: g.Node) -> g.Node:
        kept = [d for d in range(len(node.operand.shape)) if d not in node.dimensions]
        return self.builder.spread(reduced, node.operand.shape, kept)

    def extreme_partial(self, node: g.Reduce) -> Any:
        def total(x: g.Node) -> g.Node:
            return self.unreduced(node, self.builder.reduce("add", x, node.dimensions))

        extreme = self.unreduced(node, self.primal[node])
        return self.chain.extreme_partial(self.primal[node.operand], extreme, total)

    def apply_rule(self, rule: g.Rule, cotangents: Sequence[g.Node]) -> list[g.Node]:
        """Add its backward graph, and give the cotangent of each input."""
        b, replay, backward = self.builder, Replay(self.builder), rule.backward
        given = zip(backward.inputs, (*cotangents, *self.primal[rule.residuals]), strict=True)
        replay.nodes = {x: b.copy(node, x.dtype, x.layout) for x, node in given}
        replay.nodes |= {x: x for x in backward.parameters}
        replay.run(backward.nodes)
        return [b.copy(replay[x], working(x.dtype)) for x in backward.outputs]
