"""From a tensor graph to a logical program: one kernel for each group of fused roots."""

from __future__ import annotations

from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.elements import Elements
from loopcast.codegen.graph.fusion import Group, fuse
from loopcast.codegen.graph.roots import Root, choose_roots, extent
from loopcast.codegen.graph.uses import Use, Uses
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import Builder
from loopcast.codegen.ir.nodes import Buffer, Role, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.pipeline import run_passes


def lower(graph: g.Graph) -> ir.Program:
    for call in graph.externals:
        raise UnsupportedError(
            f"{call.name} is called in NumPy, so {graph.name} is not one program; "
            "call it outside the compiled function",
            call.position,
        )
    program = _Lowering(graph).program()
    return run_passes(program, graph.passes) if graph.passes else program


class _Lowering:
    def __init__(self, graph: g.Graph) -> None:
        self.graph, self.builder, self.uses, self.homes = graph, Builder(), Uses(), graph.homes()
        roots = choose_roots(graph, self.uses)
        self.groups = fuse(roots, self.homes)
        self.in_memory = {use.node for root in roots for use in root.reads}
        self.stored = self._stored(roots)
        updated = {self.homes[node] for root in roots for node in root.results}
        self.buffers: dict[g.Node, Buffer] = {
            node: node.buffer
            or _buffer(node, node.name, Role.INOUT if node in updated else Role.IN)
            for node in graph.inputs
        }
        for node in graph.outputs:
            self.buffers[self.homes[node]] = _buffer(self.homes[node], node.name or "out", Role.OUT)

    def _stored(self, roots: list[Root]) -> set[g.Node]:
        """The nodes that have to be in memory: all but those that only their own kernel needs."""
        group_of = {n: group for group in self.groups for r in group.members for n in r.results}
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

    def program(self) -> ir.Program:
        graph = self.graph
        scalars = [node.value for node in graph.parameters]
        params: tuple[ir.Entity, ...] = (*graph.sizes, *scalars, *self.buffers.values())
        return ir.Program(graph.name, params, self.builder.block(self.host), graph.returned_sizes)

    def host(self) -> None:
        b = self.builder
        for number, group in enumerate(self.groups, 1):
            first, *_ = roots = list(group.members)
            b.position = roots[-1].node.position
            touched = (n for root in roots for n in (*root.results, *(u.node for u in root.reads)))
            for home in (self.homes[node] for node in touched if node in self.stored):
                if home not in self.buffers:
                    self.buffers[home] = _buffer(home, home.name or "temporary", Role.TEMP)
                    b.emit(ir.Alloc(self.buffers[home], position=b.position))
            match node := first.node:
                case g.Fetch():
                    buffer = self.buffers[self.homes[node.operand]]
                    b.emit(ir.Load(node.value, buffer, (), position=b.position))
                case g.Check():
                    check = node.index, node.size, node.dimension, node.cause, node.error
                    b.emit(ir.CheckIndex(*check, position=b.position))
                case g.Call():
                    _Inliner(_Members(self, group), node, first).inline(node.body)
                case _:
                    name = self.graph.name + f"_{number}" * (len(self.groups) > 1)
                    b.kernel(name, _Members(self, group).build_kernel)


def _buffer(node: g.Node, name: str, role: Role) -> Buffer:
    return Buffer(name, node.dtype, node.shape, node.strides, role)


class _Members(Elements):
    """Builds the roots of one group."""

    def __init__(self, lowering: _Lowering, group: Group) -> None:
        super().__init__(lowering.builder, lowering.uses)
        self.lowering, self.group = lowering, group
        # The members so far. Fusion has made sure that each is read where it was computed.
        self.members: dict[g.Node, Value] = {}
        self.mask: Value | None = None

    def buffer(self, node: g.Node) -> Buffer:
        return self.lowering.buffers[self.lowering.homes[node]]

    def is_given(self, node: g.Node) -> bool:
        return node in self.lowering.in_memory

    def given(self, use: Use) -> Value:
        return self.members.get(use.node) or self.load(self.buffer(use.node), use, self.mask)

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
                self.builder.store(self.buffer(node), at, self.members[node])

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

    def __init__(self, members: _Members, call: g.Call, root: Root) -> None:
        super().__init__()
        self.builder, self.members, self.root = members.builder, members, root
        self.computed: dict[Buffer, g.Node] = {}
        for buffer, node in call.arguments:
            if members.is_given(node):
                self.buffers[buffer] = members.buffer(node)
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
