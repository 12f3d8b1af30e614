"""Prints a tensor graph, for people to read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from loopcast.codegen.errors import Position
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.fuse import Fused
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir.names import Names, comment, identifier, source_note
from loopcast.codegen.ir.nodes import Buffer, Kernel, row_major_strides
from loopcast.codegen.ir.printer import number_text


def print_graph(graph: g.Graph) -> str:
    printer = _Printer()
    params = [f"size {printer.names(size)}" for size in graph.sizes]
    params += map(printer.declaration, [*graph.parameters, *graph.inputs])
    lines = [f"graph {identifier(graph.name) or 'main'}(", *(f"  {p}," for p in params), ") {"]
    lines += printer.lines(graph)
    results = [*map(printer.name, graph.outputs), *map(printer.index, graph.returned_sizes)]
    return "\n".join([*lines, *[f"  return {', '.join(results)}"] * bool(results), "}", ""])


class _Printer:
    def __init__(self) -> None:
        self.names = Names()
        self.position: Position | None = None
        # A body's input is called by the name of the node that it is given.
        self.given: dict[Buffer | None, str] = {}
        self.defined: set[g.Graph] = set()

    def lines(self, graph: g.Graph) -> Iterator[str]:
        groups, bodies = (graph.groups, graph.bodies) if isinstance(graph, Fused) else ([], {})
        notes = {x.node: f"  # group {n}" for n, each in enumerate(groups, 1) for x in each.members}
        for node in graph.nodes:
            if isinstance(node, g.Input | g.Parameter | g.Constant):
                continue
            if node.position is not None and node.position != self.position:
                self.position = node.position
                yield f"  # {source_note(node.position)}"
            if isinstance(node, g.Call):
                yield from (f"  {x}" for x in self.call(node, *bodies.get(node, node.bodies)))
                continue
            if isinstance(node, g.Control):
                yield from (f"  {x}" for x in self.control(node, bodies.get(node, node.bodies)))
                continue
            result = (
                ""
                if isinstance(node, g.HostStep | g.KernelCall | g.Derivative | g.Rule)
                else f"{self.declaration(node)} = "
            )
            yield f"  {result}{self.operation(node)}{notes.get(node, '')}"

    def call(self, node: g.Call, body: g.Graph) -> Iterator[str]:
        name = self.names.of(body, body.name)
        if body not in self.defined:
            self.defined.add(body)
            yield f"body {name}({', '.join(map(self.declaration, body.inputs))}) {{"
            yield from self.lines(body)
            yield from (f"  return {', '.join(map(self.name, body.outputs))}", "}")
        yield f"call {name}({', '.join(map(self.name, node.operands))})"

    def control(self, node: g.Control, bodies: Sequence[g.Graph]) -> Iterator[str]:
        outer = self.given
        self.given = {buffer: self.name(argument) for buffer, argument in node.arguments}
        match node:
            case g.For(range=span):
                limits = self.indices([span.start, span.stop, *[span.stride] * (span.step != 1)])
                yield f"for {self.names(span.variable)} in range({limits}) {{"
            case g.While():
                yield f"while {self.names(node.first)} {{"
            case g.If():
                yield f"if {self.names(node.condition)} {{"
        for number, body in enumerate(bodies):
            yield from [*["} else {"] * number, *self.lines(body)]
        yield f"}} again if {self.names(node.again)}" if isinstance(node, g.While) else "}"
        self.given = outer

    def name(self, node: g.Node) -> str:
        if isinstance(node, g.Input) and node.buffer in self.given:
            return self.given[node.buffer]
        if not isinstance(node, g.Constant):
            return self.names.of(node, node.name)
        text = number_text(node.value)
        return text if node.dtype.weak or node.dtype.is_bool else f"{node.dtype}({text})"

    def index(self, index: Index, local: dict[Symbol, str] | None = None) -> str:
        return index.render(lambda symbol: (local or {}).get(symbol) or self.names(symbol))

    def indices(self, indices: Iterable[Index], local: dict[Symbol, str] | None = None) -> str:
        return ", ".join(self.index(index, local) for index in indices)

    def declaration(self, node: g.Node) -> str:
        text = f"{self.name(node)}: {node.dtype}"
        text += "" if isinstance(node, g.Parameter) else f"[{self.indices(node.shape)}]"
        if isinstance(node, g.Input) and node.strides != row_major_strides(node.shape):
            text += f" strides [{self.indices(node.strides)}]"
        if isinstance(node, g.Prepared):
            text += f" prepared from {' and '.join(map(self.name, node.given))}"
        return text

    def operation(self, node: g.Node) -> str:
        operands = ", ".join(map(self.name, node.operands))
        axes = node.axes if isinstance(node, g.Indices | g.View | g.Update) else ()
        local = {axis: axis.name for axis in axes}
        over = ", ".join(local.values())
        match node:
            case g.Elementwise():
                return f"{node.operator}({operands})"
            case g.Indices():
                return f"index ({over}) -> {self.index(node.index, local)}"
            case g.View():
                local |= {symbol: f"{self.name(n)}[{over}]" for symbol, n in node.lookups}
                element = f"{self.name(node.operand)}[{self.indices(node.coordinates, local)}]"
                return f"{'gather' if node.lookups else 'view'} ({over}) -> {element}"
            case g.Update():
                target = f"{self.name(node.base)}[{self.indices(node.coordinates, local)}]"
                return f"update {target} = {self.name(node.value)}[{over}]"
            case g.Concatenate():
                return f"concatenate({operands}) axis {node.dimension}"
            case g.Reduce():
                return f"reduce {node.reducer}({operands}) axes {list(node.dimensions)}"
            case g.Scan():
                return f"scan {node.reducer}({operands}) axis {node.dimension}"
            case g.Check():
                dimension = "" if node.dimension is None else f" axis {node.dimension}"
                return f"check {self.index(node.index)} in {self.index(node.size)}{dimension}"
            case g.Fetch():
                return f"{self.names(node.value)} = fetch({operands})"
            case g.KernelCall():
                kernels = dict.fromkeys(
                    op.name for op in node.body.walk() if isinstance(op, Kernel)
                )
                return f"call {' '.join(map(identifier, kernels))}({operands})"
            case g.External():
                return f"external {comment(node.name)}({', '.join(map(self.name, node.arguments))})"
            case g.Received() | g.Derived():
                return type(node).__name__.lower()
            case g.Derivative():
                outputs, seeds = (", ".join(map(self.name, x)) for x in (node.outputs, node.seeds))
                return (
                    f"{'forward' if node.is_forward else 'reverse'} through {outputs} from {seeds}"
                )
            case g.Ruled():
                return f"ruled({self.name(node.operand)})"
            case g.Written():
                return f"written({self.name(node.base)})"
            case g.Cast() if node.dtype is node.operand.dtype and type(node) is g.Cast:
                return f"copy({operands})"
        return f"{type(node).__name__.lower()}({operands})"
