"""From a tensor graph to a logical program: one kernel for each group of fused roots."""

from __future__ import annotations

import functools

from loopcast.codegen.dtypes import I64
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.fusion import Group, fuse
from loopcast.codegen.graph.roots import Root, choose_roots, extent
from loopcast.codegen.graph.uses import Lookup, Use, Uses
from loopcast.codegen.index import Index, Symbol, total
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import Builder, narrowest_index_dtype
from loopcast.codegen.ir.nodes import Buffer, Role, Value
from loopcast.codegen.ir.reducers import POSITIONAL
from loopcast.codegen.promotion import Signature


def lower(graph: g.Graph) -> ir.Program:
    return _Lowering(graph).program()


class _Lowering:
    def __init__(self, graph: g.Graph) -> None:
        self.graph, self.builder, self.uses, self.homes = graph, Builder(), Uses(), graph.homes()
        roots = choose_roots(graph, self.uses)
        self.groups = fuse(roots, self.homes)
        self.in_memory = {use.node for root in roots for use in root.reads}
        self.stored = self._stored(roots)
        updated = {self.homes[root.node] for root in roots}
        self.buffers: dict[g.Node, Buffer] = {
            node: _buffer(node, node.name, Role.INOUT if node in updated else Role.IN)
            for node in graph.inputs
        }
        for node in graph.outputs:
            self.buffers[self.homes[node]] = _buffer(self.homes[node], node.name or "out", Role.OUT)

    def _stored(self, roots: list[Root]) -> set[g.Node]:
        """The roots whose values are needed beyond their own kernel."""
        group_of = {root.node: group for group in self.groups for root in group.members}
        stored = set(self.graph.outputs)
        for root in roots:
            node, group = root.node, group_of[root.node]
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
            nodes = [root.node for root in group.members]
            b.position = nodes[-1].position
            written = (self.homes[node] for node in nodes if node in self.stored)
            for home in (*written, *(home for home in group.touched if isinstance(home, g.Empty))):
                if home not in self.buffers:
                    self.buffers[home] = _buffer(home, home.name or "temporary", Role.TEMP)
                    b.emit(ir.Alloc(self.buffers[home], position=b.position))
            if isinstance(check := nodes[0], g.Check):
                for extreme in check.extremes:
                    index = Index.of(b.load(self.buffers[extreme], []))
                    b.emit(ir.CheckIndex(index, check.size, check.dimension, position=b.position))
            else:
                name = self.graph.name + f"_{number}" * (len(self.groups) > 1)
                b.kernel(name, _Kernel(self, group).build)


def _buffer(node: g.Node, name: str, role: Role) -> Buffer:
    return Buffer(name, node.dtype, node.shape, node.strides, role)


class _Kernel:
    def __init__(self, lowering: _Lowering, group: Group) -> None:
        self.lowering, self.group, self.builder = lowering, group, lowering.builder
        # The members so far. Fusion has made sure that each is read where it was computed.
        self.members: dict[g.Node, Value] = {}
        # For the current root.
        self.axes: dict[Symbol, ir.Axis] = {}
        self.values: dict[Use, Value] = {}

    def build(self) -> None:
        b, lowering = self.builder, self.lowering
        shared = {axis: b.axis(axis.name, extent(axis)) for axis in self.group.axes}
        for root, axes in self.group.members.items():
            self.axes, self.values = {own: shared[axis] for own, axis in axes.items()}, {}
            node = root.node
            self.members[node] = value = self.named(node, self.root(root))
            if node in lowering.stored:
                b.position = node.position
                at = [self.index(coordinate) for coordinate in root.written]
                b.store(lowering.buffers[lowering.homes[node]], at, value)

    def root(self, root: Root) -> Value:
        b, node = self.builder, root.node
        if root.domain.node is node:
            return self.compute(
                root.domain, [self.value(use, node) for use in self.operands(root.domain)]
            )
        operand = self.value(root.domain, node)
        b.position = node.position
        along = [self.axes[axis] for axis in root.axes if axis in root.combined]
        if isinstance(node, g.Reduce) and node.reducer in POSITIONAL:
            strides = ir.row_major_strides(tuple(axis.extent for axis in along))
            place = total(stride * axis for axis, stride in zip(along, strides, strict=True))
            places = b.index(place, narrowest_index_dtype(place))
            return b.cast(b.reduce(node.reducer, [operand, places], along)[1], I64)
        if isinstance(node, g.Reduce):
            return b.reduce(node.reducer, [operand], along, [node.dtype])[0]
        if isinstance(node, g.Scan) and along:
            return b.scan(node.reducer, operand, along[0], node.dtype)
        return b.cast(operand, node.dtype)

    def operands(self, use: Use) -> list[Use]:
        return self.lowering.uses.operands(use)

    def value(self, wanted: Use, user: g.Node) -> Value:
        # A stack and not recursion, since a chain of operations may be thousands long.
        pending = [(wanted, user)]
        while pending:
            use, user = pending[-1]
            if use in self.values:
                pending.pop()
            elif use.node in self.lowering.in_memory:
                # A load belongs to the line that needs it.
                self.builder.position = user.position
                self.values[use] = self.members.get(use.node) or self.load(use)
            elif missing := [o for o in self.operands(use) if o not in self.values]:
                pending += [(operand, use.node) for operand in reversed(missing)]
            else:
                self.values[use] = self.compute(use, [self.values[o] for o in self.operands(use)])
        return self.values[wanted]

    def index(self, index: Index) -> Index:
        mapping = {
            symbol: Index.of(self.axes.get(symbol, symbol))
            if not isinstance(symbol, Lookup)
            else self.looked_up(symbol)
            for symbol in index.symbols
        }
        return index.substitute(mapping)

    def looked_up(self, symbol: Lookup) -> Index:
        value = self.values[symbol.use]
        known = self.builder.constant_of(value)
        return Index.of(value if known is None else int(known))

    def load(self, use: Use) -> Value:
        b, lowering = self.builder, self.lowering
        conditions = [b.nonnegative(self.index(guard)) for guard in use.guards]
        mask = functools.reduce(b.both, conditions, None)
        buffer = lowering.buffers[lowering.homes[use.node]]
        return b.load(buffer, [self.index(coordinate) for coordinate in use.at], mask)

    def compute(self, use: Use, operands: list[Value]) -> Value:
        b, node = self.builder, use.node
        b.position = node.position
        match node:
            case g.Constant():
                return b.const(node.value, node.dtype)
            case g.Parameter():
                return node.value
            case g.Indices():
                index = node.index.substitute(dict(zip(node.axes, use.at, strict=True)))
                result = b.index(self.index(index), node.dtype)
            case g.Elementwise():
                signature = Signature(node.signature, node.dtype)
                result = b.apply(node.operator, *operands, signature=signature)
            case g.Cast():
                result = b.cast(operands[0], node.dtype)
            case g.View():
                result = operands[-1]
            case g.Concatenate():
                result = operands[-1]
                for part, value in list(zip(self.operands(use), operands, strict=True))[-2::-1]:
                    before_end = b.nonnegative(self.index(part.guards[-1]))
                    result = b.apply("select", before_end, value, result)
            case _:
                raise NotImplementedError(type(node))
        return self.named(node, result)

    def named(self, node: g.Node, value: Value) -> Value:
        if not isinstance(node, g.Update) and self.builder.constant_of(value) is None:
            value.name = value.name or node.name
        return value
