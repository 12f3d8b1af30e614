"""From a tensor graph to a logical program: one kernel for each group of fused roots."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.elements import Elements
from loopcast.codegen.graph.fuse import Fused, Group
from loopcast.codegen.graph.roots import Root, extent
from loopcast.codegen.graph.split_complex import split_complex
from loopcast.codegen.graph.uses import Use, Uses
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import may_be_routine
from loopcast.codegen.ir.builder import Builder
from loopcast.codegen.ir.nodes import Buffer, Role, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.pipeline import run_passes


def lower(graph: g.Graph) -> ir.Program:
    """Give each group of a graph its kernel, and each loop and branch its host op.

    Needs: a fused graph. Guarantees: a logical program of reals, which plug-ins have seen.
    """
    for call in graph.externals:
        raise UnsupportedError(
            f"{call.name} is called in NumPy, so {graph.name} is not one program; "
            "call it outside the compiled function",
            call.position,
        )
    lowering = Lowering(graph)
    program = ir.Program(graph.name, lowering.params, lowering.block(), graph.returned_sizes)
    return finish_lowering(program, graph)


def finish_lowering(program: ir.Program, graph: g.Graph) -> ir.Program:
    program = split_complex(program)
    return run_passes(program, graph.passes) if graph.passes else program


class Lowering:
    """Lowers one graph. For a body, `given` has the buffer of each input."""

    def __init__(self, graph: g.Graph, given: Mapping[g.Node, Buffer] | None = None) -> None:
        assert isinstance(graph, Fused), "the graph pipeline has not run"
        self.graph, self.builder, self.uses, self.homes = graph, Builder(), Uses(), graph.homes()
        self.numbers = {group: number for number, group in enumerate(graph.groups, 1)}
        roots = [root for group in graph.groups for root in group.members]
        self.in_memory = {use.node for root in roots for use in root.reads}
        self.stored = self._find_stored(roots)
        updated = {self.homes[node] for root in roots for node in root.results}
        self.buffers: dict[g.Node, Buffer] = {
            node: given[node]
            if given
            else _buffer(node, node.name, _role_of(node, node in updated))
            for node in graph.inputs
        }
        for node in graph.outputs:
            self.buffers[self.homes[node]] = _buffer(self.homes[node], node.name or "out", Role.OUT)
        self._calls = Counter(body for bodies in graph.bodies.values() for body in bodies)
        self._routines: dict[g.Graph, ir.Routine] = {}
        scalars = (node.value for node in graph.parameters)
        self.params: tuple[ir.Entity, ...] = (*graph.sizes, *scalars, *self.buffers.values())

    def _find_stored(self, roots: list[Root]) -> set[g.Node]:
        """The nodes that have to be in memory: all but those that only their own kernel needs."""
        group_of = {n: each for each in self.numbers for r in each.members for n in r.results}
        stored = set(self.graph.outputs)
        for root in roots:
            node, group = root.node, group_of[root.results[0]]
            stored.update(u.node for u in root.reads if group_of.get(u.node) is not group)
            if isinstance(node, g.Update):
                # What it leaves as it was lies in memory, so it has to join that there.
                stored.add(node)
                if group_of.get(node.base) is group:
                    stored.discard(node.base)
                else:
                    stored.add(node.base)
        return stored

    def buffer(self, node: g.Node) -> Buffer:
        """The memory of a node, which is allocated where it is first asked for."""
        if (home := self.homes[node]) not in self.buffers:
            self.buffers[home] = _buffer(home, home.name or "temporary", Role.TEMP)
            self.builder.emit(ir.Alloc(self.buffers[home], position=self.builder.position))
        return self.buffers[home]

    def bodies(self, control: g.Control) -> list[Lowering]:
        arguments = {buffer: self.buffer(node) for buffer, node in control.arguments}
        return [
            Lowering(b, {x: arguments[x.buffer] if x.buffer else self.buffers[x] for x in b.inputs})
            for b in self.graph.bodies[control]
        ]

    def block(self, groups: Iterable[Group] | None = None) -> ir.Block:
        """The host ops of some groups, or else of all."""

        def emit_each() -> None:
            for group in groups or self.graph.groups:
                self._emit(group)

        return self.builder.block(emit_each)

    def _emit(self, group: Group) -> None:
        b, roots = self.builder, list(group.members)
        b.position = roots[-1].node.position
        touched = (n for root in roots for n in (*root.results, *(u.node for u in root.reads)))
        for node in filter(self.stored.__contains__, touched):
            self.buffer(node)
        match node := group.first.node:
            case g.Fetch():
                b.emit(ir.Load(node.value, self.buffer(node.operand), (), position=b.position))
            case g.Check():
                check = node.index, node.size, node.dimension, node.cause, node.error
                b.emit(ir.CheckIndex(*check, position=b.position))
            case g.KernelCall():
                _Inliner(_Members(self, group), node, group.first).inline(node.body)
            case g.Call():
                self._call(node)
            case g.Control():
                b.emit(_control_op(node, [body.block() for body in self.bodies(node)]))
            case _:
                name = self.graph.name + f"_{self.numbers[group]}" * (len(self.numbers) > 1)
                b.kernel(name, _Members(self, group).build_kernel)

    def _call(self, call: g.Call) -> None:
        """Run a routine, which is defined at its first call, or else copy its ops."""
        b, [body] = self.builder, self.graph.bodies[call]
        if is_first := body not in self._routines:
            inner = Lowering(body)
            params = tuple(inner.buffers.values())
            label = Symbol(body.name)
            self._routines[body] = ir.Routine(label, params, inner.block(), position=call.position)
        routine, given = self._routines[body], dict(call.arguments)
        nodes = [given[x.buffer] if x.buffer else x for x in body.inputs]
        buffers = [self.buffer(node) for node in (*nodes, *map(given.__getitem__, call.results))]
        if self._calls[body] > 1 and may_be_routine(routine):
            if is_first:
                b.emit(routine)
            b.run(routine.label, buffers, [0] * len(buffers))
            return
        copier = Rewriter()
        copier.builder, copier.buffers = b, dict(zip(routine.params, buffers, strict=True))
        copier.inline(routine.body)


def _control_op(node: g.Control, blocks: list[ir.Block]) -> ir.Op:
    if isinstance(node, g.For):
        return ir.For((), node.range, (), *blocks, position=node.position)
    if isinstance(node, g.If):
        return ir.If((), node.condition, *blocks, position=node.position)
    assert isinstance(node, g.While)
    body = ir.Block(blocks[0].ops, (Value(BOOL, name="again"),), (node.again,))
    return ir.While((Value(BOOL),), (node.first,), body, position=node.position)


def _role_of(node: g.Input, is_updated: bool) -> Role:
    return Role.POOL if node.is_pool else Role.INOUT if is_updated else Role.IN


def _buffer(node: g.Node, name: str, role: Role) -> Buffer:
    return Buffer(name, node.dtype, node.shape, node.strides, role)


class _Members(Elements):
    """Builds the roots of one group."""

    def __init__(self, lowering: Lowering, group: Group) -> None:
        super().__init__(lowering.builder, lowering.uses)
        self.lowering, self.group = lowering, group
        # The members so far. Fusion has made sure that each is read where it was computed.
        self.members: dict[g.Node, Value] = {}
        self.mask: Value | None = None

    def is_given(self, node: g.Node) -> bool:
        return node in self.lowering.in_memory

    def given(self, use: Use) -> Value:
        return self.members.get(use.node) or self.load(
            self.lowering.buffer(use.node), use, self.mask
        )

    def build_kernel(self) -> None:
        axes = {axis: self.builder.axis(axis.name, extent(axis)) for axis in self.group.axes}
        self.build({shared: Index.of(axis) for shared, axis in axes.items()})

    def build(self, place: dict[Symbol, Index]) -> None:
        """Compute the members at one place along the group's axes, and store what is needed."""
        for root, axes in self.group.members.items():
            self.symbols, self.values = {own: place[axis] for own, axis in axes.items()}, {}
            [node] = root.results
            if node not in self.members:
                self.members[node] = self.named(node, self.root(root))
            if node in self.lowering.stored:
                self.builder.position = node.position
                at = [self.index(coordinate) for coordinate in root.written]
                self.builder.store(self.lowering.buffer(node), at, self.members[node])

    def root(self, root: Root) -> Value:
        node = root.node
        if root.domain.node is node:
            return self.compute(root.domain)
        operand = self.value(root.domain, node.position)
        if not isinstance(node, g.Reduce | g.Scan):
            return operand
        along = (ir.axes_of(self.symbols[axis]) for axis in root.axes if axis in root.combined)
        return self.combine(node, operand, [axis for [axis] in along])


class _Inliner(Rewriter):
    """Copies a call's body. Its loads compute their elements, and its store runs the group."""

    def __init__(self, members: _Members, call: g.KernelCall, root: Root) -> None:
        super().__init__()
        self.builder, self.members, self.root = members.builder, members, root
        self.computed: dict[Buffer, g.Node] = {}
        for buffer, node in call.arguments:
            if members.is_given(node):
                self.buffers[buffer] = members.lowering.buffer(node)
            else:
                self.computed[buffer] = node

    def rewrite(self, op: ir.Op) -> Results:
        members, root = self.members, self.root
        if isinstance(op, ir.Load) and op.buffer in self.computed:
            members.values, members.mask = {}, self[op.mask]
            use = Use(self.computed[op.buffer], self.indices(op.indices))
            return members.value(use, op.position)
        if op is not root.store:
            return super().rewrite(op)
        assert isinstance(op, ir.Store)
        axes, at = members.group.members[root], zip(root.written, op.indices, strict=True)
        members.members[root.results[0]] = self.builder.cast(self[op.value], op.buffer.dtype)
        members.mask = None
        members.build({axes[s]: self.index(index) for own, index in at for s in own.symbols})
        return None
