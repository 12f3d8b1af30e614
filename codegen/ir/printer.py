"""Prints a program as IR text, which `parser.parse` reads back. See docs/reference/ir.md."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable

from loopcast.codegen.dtypes import Number, exact_text
from loopcast.codegen.errors import CHECK_ERRORS, InvalidValueError, Position
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.names import Names, identifier

FORMAT_VERSION = 1
# The words that can start a statement, or mean something inside an index.
KEYWORDS = frozenset(
    {"at", "axis", "store", "temp", "barrier", "for", "par", "while", "if", "else", "kernel"}
    | {"check", "yield", "return", "min", "max", "size", "in", "out", "inout", "threads", "worker"}
    | {"routine", "run", "prefetch", "matrix", "matrices"}
)


def print_program(program: ir.Program, positions: bool = True) -> str:
    return _Printer(positions).program(program)


def print_with_ops(program: ir.Program) -> list[tuple[str, ir.Op | None]]:
    """The lines of the text without positions, each with the op that starts on it."""
    printer = _Printer(positions=False)
    printer.program(program)
    return [(line, printer.starts.get(number)) for number, line in enumerate(printer.lines)]


def print_op(op: ir.Op) -> str:
    """The first line of an op, for a message."""
    printer = _Printer(positions=False)
    printer.op(op)
    return printer.lines[0]


def number_text(value: Number) -> str:
    return exact_text(value).lower()


class _Printer:
    def __init__(self, positions: bool) -> None:
        self.name = Names(KEYWORDS.__contains__)
        self.lines: list[str] = []
        self.starts: dict[int, ir.Op] = {}
        self.depth = 0
        self.positions = positions
        self.position: Position | None = None
        self.has_stated = False

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    def program(self, program: ir.Program) -> str:
        self.line(f"loopcast {FORMAT_VERSION} {program.stage.name.lower()}")
        for function in program.functions:
            self.function(function)
        self.name = Names(KEYWORDS.__contains__)
        self.lines.append("")
        self.line(f"program {identifier(program.name) or 'main'}(")
        for param in program.all_params:
            self.line(f"  {self.parameter(param, program)},")
        self.line(") {")
        self.block(program.body)
        if program.results:
            self.line(f"  return {self.indices(program.results)}")
        self.line("}")
        return "\n".join(self.lines) + "\n"

    def function(self, function: ir.Function) -> None:
        self.name, axis = Names(KEYWORDS.__contains__), function.axis
        lanes = "" if axis is None else f" axis {self.name(axis)} = {axis.width}"
        self.lines.append("")
        name = function.name + " rare" * function.is_rare
        self.line(f"function {name}{lanes} ({self.declare(function.body.params)}) {{")
        self.block(function.body)
        self.line("}")

    def parameter(self, param: ir.Entity, program: ir.Program) -> str:
        if isinstance(param, ir.Buffer):
            return "temp " * (param in program.pools) + self.buffer(param)
        if isinstance(param, ir.Value):
            return self.declare([param])
        if param is program.threads:
            return f"threads {self.name(param)}"
        return f"size {self.name(param)}{self.bounds(param)}"

    def bounds(self, symbol: Symbol) -> str:
        if (symbol.low, symbol.high) == (0, math.inf):
            return ""
        return f" in [{symbol.low}, {symbol.high}]"

    def buffer(self, buffer: ir.Buffer) -> str:
        text = f"{buffer.role} {self.name(buffer)}: {buffer.dtype}"
        if buffer.shape is None:
            return text + "*"
        text += f"[{self.indices(buffer.shape)}]"
        if buffer.strides != ir.row_major_strides(buffer.shape):
            text += f" strides [{self.indices(buffer.strides)}]"
        return text

    def index(self, index: Index) -> str:
        return index.render(self.name)

    def indices(self, indices: Iterable[Index]) -> str:
        return ", ".join(map(self.index, indices))

    def names(self, entities: Iterable[ir.Entity]) -> str:
        return ", ".join(map(self.name, entities))

    def declare(self, values: Iterable[ir.Value]) -> str:
        def one(value: ir.Value) -> str:
            axes = ", ".join(sorted(map(self.name, value.axes)))
            return f"{self.name(value)}: {value.dtype}" + (f"{{{axes}}}" if axes else "")

        return ", ".join(map(one, values))

    def access(self, op: ir.Load | ir.Store) -> str:
        return f"{self.name(op.buffer)}[{self.indices(op.indices)}]"

    def mask(self, op: ir.Load | ir.Store) -> str:
        return "" if op.mask is None else f" if {self.name(op.mask)}"

    def range(self, span: ir.Range) -> str:
        limits = self.indices((span.start, span.stop))
        if span.axis is not None:
            return f"{self.names((span.variable, span.axis))} in tiles({limits})"
        step = "" if span.step == 1 else f", {self.index(span.stride)}"
        return f"{self.name(span.variable)} in range({limits}{step}){' scalar' * span.is_scalar}"

    def carry(self, op: ir.For | ir.While) -> str:
        pairs = zip(op.body.params, op.initial, strict=True)
        text = ", ".join(f"{self.name(param)} = {self.name(value)}" for param, value in pairs)
        return f" carry({text})" if text else ""

    def block(self, block: ir.Block) -> None:
        self.depth += 1
        for op in block.ops:
            self.op(op)
        if block.yields:
            self.line(f"yield {self.names(block.yields)}")
        self.depth -= 1

    def state(self, position: Position | None) -> None:
        if position is not None and position != self.position:
            file, line, text = self.position = position
            self.line(f"at {json.dumps(file)}:{line} {json.dumps(text)}")
        elif not self.has_stated:
            self.line("at ?")  # or the parser would place the op at its line of this text
        self.has_stated = True

    def op(self, op: ir.Op) -> None:
        if self.positions:
            self.state(op.position)
        results = f"{self.declare(op.values)} = " if op.values else ""
        head = self.compute(op) if isinstance(op, ir.Compute) else self.statement(op)
        self.starts[len(self.lines)] = op
        self.line(results + head + (" {" if op.blocks else ""))
        for number, block in enumerate(op.blocks):
            if number:
                self.line("} else {")
            self.block(block)
        if op.blocks:
            self.line("}")

    def compute(self, op: ir.Compute) -> str:
        name, names = self.name, self.names
        match op:
            case ir.Const():
                return f"const {number_text(op.value)}"
            case ir.IndexValue():
                return f"index {self.index(op.index)}"
            case ir.NonNegative():
                return f"nonnegative {self.index(op.index)}"
            case ir.Apply():
                actual = tuple(operand.dtype for operand in op.operands)
                uniform = op.signature == actual and actual[-1] is actual[-min(2, len(actual))]
                taken = "" if uniform else f"<{', '.join(map(str, op.signature))}>"
                return f"{op.operator}{taken}({names(op.operands)})"
            case ir.Cast():
                return f"{op.kind}({name(op.operand)})"
            case ir.Broadcast():
                return f"broadcast({name(op.operand)})"
            case ir.Shuffle():
                lanes = list(op.lanes)
                return f"shuffle({names((op.first, op.second))}) over {name(op.axis)} {lanes}"
            case ir.Extract():
                return f"extract({name(op.operand)}) over {name(op.axis)} [{op.lane}]"
            case ir.Scan():
                return f"scan {op.reducer}({name(op.operand)}) over {name(op.axis)}"
            case ir.Contract():
                uniform = op.left.dtype is op.right.dtype is op.operand_dtype
                taken = "" if uniform else f"<{op.operand_dtype}>"
                operands = names((op.left, op.right, op.initial))
                return f"contract{taken}({operands}) over {name(op.axis)}"
            case ir.Call():
                return f"call {op.function}({names(op.operands)})"
            case ir.Load():
                return f"load {self.access(op)}{self.mask(op)}"
        raise NotImplementedError(type(op))

    def statement(self, op: ir.Op) -> str:
        name = self.name
        match op:
            case ir.DefineAxis(axis):
                extent = "?" if axis.count is None else self.index(axis.count)
                return f"axis {name(axis)} = {extent}{' fixed' * op.is_fixed}"
            case ir.Reduce():
                return f"reduce {op.reducer}({self.names(op.operands)}) over {self.names(op.axes)}"
            case ir.Atomic():
                operands = self.names(op.operands)
                return f"atomic {op.combine}({operands}) on {self.access(op)}{self.mask(op)}"
            case ir.Store():
                return (
                    f"store {self.access(op)} {op.combine or ''}= {name(op.value)}{self.mask(op)}"
                )
            case ir.Prefetch():
                return f"prefetch {name(op.buffer)}[{self.index(op.offset)}]{' later' * op.later}"
            case ir.MatrixOp(buffer=buffer):
                offset, stride = self.index(op.offset), self.index(op.stride)
                rows = f" {name(buffer)}[{offset}] stride {stride}" if buffer else ""
                return f"matrix {op.action}({', '.join(map(str, op.registers))}){rows}"
            case ir.Matrices():
                return "matrices"
            case ir.Alloc():
                return self.buffer(op.buffer)
            case ir.Place():
                return f"{self.buffer(op.buffer)} = {name(op.workspace)}[{self.index(op.offset)}]"
            case ir.Grow():
                return f"grow {name(op.buffer)} to {self.index(op.count)}"
            case ir.Foreign():
                pools = f" on {self.names(op.pools)}" if op.pools else ""
                return f"foreign {name(op.function)}({self.names(op.operands)}){pools}"
            case ir.Leave():
                return "leave"
            case ir.Barrier():
                return "barrier"
            case ir.Poll():
                return f"poll {op.work}"
            case ir.Worker():
                return f"worker {name(op.symbol)}"
            case ir.For():
                return f"for {self.range(op.range)}{self.carry(op)}"
            case ir.Par():
                return f"par {'; '.join(map(self.range, op.ranges))}"
            case ir.While():
                return f"while{self.carry(op)}"
            case ir.If():
                return f"if {name(op.condition)}"
            case ir.Kernel():
                threaded = "" if op.threaded is None else f" threaded {self.index(op.threaded)}"
                launch = " warps {} stages {}".format(*op.launch) if op.launch else ""
                return f"kernel {identifier(op.name) or 'kernel'}{threaded}{launch}"
            case ir.Routine():
                return f"routine {name(op.label)}({', '.join(map(self.buffer, op.params))})"
            case ir.Run():
                places = (f"{name(b)}[{k}]" for b, k in zip(op.buffers, op.offsets, strict=True))
                return f"run {name(op.label)}({', '.join(places)})"
            case ir.CheckIndex():
                dimension = "" if op.dimension is None else f" axis {op.dimension}"
                error = "" if op.error is InvalidValueError else f"{CHECK_ERRORS[op.error]} "
                cause = f" else {error}{json.dumps(op.cause)}" if op.cause or error else ""
                return f"check {self.index(op.index)} in {self.index(op.size)}{dimension}{cause}"
        raise NotImplementedError(type(op))
