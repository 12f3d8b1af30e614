"""Cuts a graph that has external calls into programs, and the steps that Python takes between."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.lower import Lowering, finish_lowering, lower
from loopcast.codegen.index import Index, Symbol, symbols_of
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import written_buffers
from loopcast.codegen.ir.nodes import Buffer, Entity, Role
from loopcast.codegen.ir.rewriter import Rewriter


class Region(NamedTuple):
    """A logical program, and what it is given for each parameter."""

    program: ir.Program
    arguments: tuple[Entity, ...]


class Handover(NamedTuple):
    """An external call, with the memory of its operands and of its results."""

    call: g.External
    operands: dict[g.Node, Buffer]
    results: tuple[Buffer, ...]


class Nest(NamedTuple):
    """A loop or a branch with an external call inside."""

    control: g.Control
    bodies: list[list[Step]]


class Release(NamedTuple):
    """No later step of this body needs what these hold."""

    buffers: set[Buffer]


# A load fetches a number that later steps need.
Step = Region | Handover | Nest | Release | ir.Load


class Regions:
    """A fused graph as steps. What one passes to another lies in memory, or is a number."""

    def __init__(self, graph: g.Graph) -> None:
        self._graph, lowering = graph, Lowering(graph)
        # What the graph's program would take, if it had one.
        self.params = lowering.params
        # The node that each buffer is the memory of.
        self.homes: dict[Buffer, g.Node] = {}
        self.steps = self._cut(lowering, {*symbols_of(graph.returned_sizes)})

    def _cut(self, lowering: Lowering, needed: set[Entity]) -> list[Step]:
        """Cut into steps, backward. `needed` has what later steps use, and gains what these do."""
        steps: list[Step] = []
        ops: list[ir.Op] = []
        pieces = self._pieces(lowering)
        own = set(lowering.buffers.values()).difference(lowering.params)

        def add(step: Step, uses: Iterable[Entity]) -> None:
            buffers = [entity for entity in uses if isinstance(entity, Buffer)]
            if last := own.intersection(buffers) - needed:
                steps.append(Release(last))
            steps.append(step)
            needed.update(uses, *map(_layout_symbols, buffers))

        for piece, uses in (*reversed(pieces), (None, set())):
            is_fetch = isinstance(piece, ir.Load) and piece.result in needed
            if isinstance(piece, ir.Op) and not is_fetch:
                ops.append(piece)
                continue
            if region := self._region(ops[::-1], needed):
                add(region, region.arguments)
            ops = []
            if isinstance(piece, Handover | Nest | ir.Load):
                add(piece, uses)
        return steps[::-1]

    def _pieces(self, lowering: Lowering) -> list[tuple[ir.Op | Handover | Nest, Iterable[Entity]]]:
        """The host ops and the steps of Python in order, each with what it uses."""
        pieces: list[tuple[ir.Op | Handover | Nest, Iterable[Entity]]] = []
        for group in lowering.graph.groups:
            match node := group.first.node:
                case g.External():
                    operands = {operand: lowering.buffer(operand) for operand in node.operands}
                    received = (x for x in group.first.results[::-1] if x is not node)
                    results = tuple(map(lowering.buffer, received))
                    step = Handover(node, operands, results)
                    sizes = (x.index for x in node.arguments if isinstance(x, g.Indices))
                    pieces.append((step, [*operands.values(), *results, *symbols_of(sizes)]))
                case g.Control() if any(body.externals for body in node.bodies):
                    pieces.append(self._nest(node, lowering))
                case _:
                    pieces += ((op, op.uses) for op in lowering.block([group]).ops)
        self.homes |= {buffer: node for node, buffer in lowering.buffers.items()}
        return pieces

    def _nest(self, node: g.Control, lowering: Lowering) -> tuple[Nest, set[Entity]]:
        uses: set[Entity]
        match node:
            case g.For(range=span):
                uses = {*symbols_of([span.start, span.stop, span.stride])}
            case g.While():
                uses = {node.first, node.again}
            case g.If():
                uses = {node.condition}
        return Nest(node, [self._cut(body, uses) for body in lowering.bodies(node)]), uses

    def _region(self, ops: Sequence[ir.Op], needed: set[Entity]) -> Region | None:
        """A program of some host ops. The buffers that later steps need become parameters."""
        allocated = {op.buffer for op in ops if isinstance(op, ir.Alloc)} & needed
        body = ir.Block(tuple(op for op in ops if allocated.isdisjoint(op.defines)))
        if not body.ops:
            return None
        buffers = [buffer for buffer in self.homes if buffer in body.uses]
        symbols = body.uses.union(self._graph.sizes, *map(_layout_symbols, buffers))
        numbers = sorted(
            (symbol for symbol in symbols if isinstance(symbol, Symbol)),
            key=lambda symbol: (isinstance(symbol, ir.Value), symbol.key),
        )
        sizing = symbols_of(op.buffer.count for op in body.walk() if isinstance(op, ir.Alloc))
        fetched = [x for x in numbers if isinstance(x, ir.Value) and x in sizing]
        copier, written = _Sizer(fetched), set[Buffer]().union(*map(written_buffers, body.ops))
        for buffer in buffers:
            role = Role.OUT if buffer in allocated else Role.INOUT if buffer in written else Role.IN
            is_pool = buffer.role is Role.POOL
            copier.buffers[buffer] = buffer if is_pool else dataclasses.replace(buffer, role=role)
        params: tuple[Entity, ...] = (*copier.sizes, *numbers, *copier.buffers.values())
        program = copier.run(ir.Program(self._graph.name, params, body))
        return Region(finish_lowering(program, self._graph), (*fetched, *numbers, *buffers))


class _Sizer(Rewriter):
    """Makes sizes of the program of some fetched numbers, so that its temporaries have bounds."""

    def __init__(self, fetched: Sequence[ir.Value]) -> None:
        super().__init__()
        self.sizes = [Symbol(value.name, value.low, value.high) for value in fetched]
        self._indices = dict(zip(fetched, map(Index.of, self.sizes), strict=True))

    def index(self, index: Index) -> Index:
        return super().index(index.substitute(self._indices))  # type: ignore[arg-type]


def _layout_symbols(buffer: Buffer) -> set[Symbol]:
    return symbols_of([*(buffer.shape or ()), *buffer.strides])


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    """Every step, those of bodies too, in order."""
    for step in steps:
        yield step
        for body in step.bodies if isinstance(step, Nest) else ():
            yield from walk(body)


def programs_and_calls(graph: g.Graph) -> list[ir.Program | g.External]:
    """The logical programs of any fused graph, with the external calls between them."""
    if not graph.externals:
        return [lower(graph)]
    return [step[0] for step in walk(Regions(graph).steps) if isinstance(step, Region | Handover)]
