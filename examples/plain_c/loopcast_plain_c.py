"""A back end that prints scalar C99, in a package of its own.

pip install ./examples/plain_c
loopcast conform plain-c
"""

from __future__ import annotations

import ctypes
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from loopcast import ir, plugins

# Integers wrap, and every float operation rounds.
COMMAND = ["cc", "-std=c99", "-O1", "-fwrapv", "-ffp-contract=off", "-shared", "-fPIC"]
PRELUDE = """\
#include <stdint.h>
#include <tgmath.h>

#define BITCAST(To, From, x) ((union { From from; To to; }){x}).to
static inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }
static inline int64_t floor_mod(int64_t a, int64_t b) { return a - b * floor_div(a, b); }
static inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
"""
INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "quot": "/",
    "rem": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shift_left": "<<",
    "shift_right": ">>",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
SPELLINGS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in INFIX.items()},
    "neg": "-{0}",
    "not": "~{0}",
    "abs": "fabs({0})",
    "sqrt": "sqrt({0})",
    "copysign": "copysign({0}, {1})",
    "fma": "fma({0}, {1}, {2})",
    "select": "{0} ? {1} : {2}",
    "greater_of": "{0} > {1} ? {0} : {1}",
    "lesser_of": "{0} < {1} ? {0} : {1}",
}


def c_type(dtype: ir.DType) -> str:
    """A 16-bit float is only moved, so it is its bits."""
    if dtype.is_float and dtype.bits > 16:
        return "float" if dtype.bits == 32 else "double"
    return f"{'int' if dtype.is_signed else 'uint'}{dtype.bits}_t"


def literal(value: float, dtype: ir.DType) -> str:
    bits = np.array(value, dtype.numpy).view(f"u{dtype.bits // 8}")
    return f"BITCAST({c_type(dtype)}, uint{dtype.bits}_t, {int(bits):#x}u) /* {value} */"


def unprintable(op: ir.Op) -> Exception:
    return plugins.BackendError(f"plain C has no form for this {type(op).__name__}", op.position)


class Printer:
    def __init__(self, program: ir.Program) -> None:
        self.checks, self.lines, self.depth = program.checks, [PRELUDE], 0
        self.numbers: dict[object, int] = {}
        for function in program.functions:
            [result], params = function.body.yields, map(self.declared, function.body.params)
            self.line(f"static {c_type(result.dtype)} {function.name}({', '.join(params)}) {{")
            self.block(function.body, last=f"return {self.name(result)};")
        self.line("int run(void **arguments, int64_t *results) {")
        for number, param in enumerate(program.all_params):
            fetch = "" if isinstance(param, ir.Buffer) else f"*({self.type(param)} *)"
            self.line(f"  {self.declared(param)} = {fetch}arguments[{number}];")
        returned = (f"results[{n}] = {self.index(x)}; " for n, x in enumerate(program.results))
        self.block(program.body, last="".join(returned) + "return 0;")

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    def name(self, entity: ir.Symbol | ir.Buffer) -> str:
        """The user's own names may be anything, so they stay out of the source."""
        return f"v{self.numbers.setdefault(entity, len(self.numbers))}"

    def type(self, entity: ir.Symbol | ir.Buffer) -> str:
        if isinstance(entity, ir.Buffer):
            return c_type(entity.dtype) + "*"
        return c_type(entity.dtype) if isinstance(entity, ir.Value) else "int64_t"

    def declared(self, entity: ir.Symbol | ir.Buffer) -> str:
        return f"{self.type(entity)} {self.name(entity)}"

    def index(self, index: ir.Index) -> str:
        def spell(term: ir.Compound, left: str, right: str) -> str:
            function = {"//": "floor_div", "%": "floor_mod"}.get(term.kind, term.kind)
            return f"{function}({left}, {right})"

        return index.render(self.name, spell)

    def element(self, op: ir.Load | ir.Store) -> str:
        return f"{self.name(op.buffer)}[{self.index(op.indices[0])}]"

    def assigned(self, slots: Sequence[ir.Value], values: Iterable[ir.Value]) -> str:
        """Through copies, since a value may be another of the slots."""
        pairs = list(enumerate(zip(slots, values, strict=True)))
        copies = (f"{self.type(slot)} t{n} = {self.name(x)}; " for n, (slot, x) in pairs)
        moves = (f"{self.name(slot)} = t{n}; " for n, (slot, _) in pairs)
        return "{ " + "".join([*copies, *moves]) + "}" if pairs else ""

    def block(self, block: ir.Block, last: str = "") -> None:
        self.depth += 1
        for op in block.ops:
            self.statement(op)
        self.lines += ["  " * self.depth + last] * bool(last)
        self.depth -= 1
        self.line("}")

    def statement(self, op: ir.Op) -> None:
        match op:
            case ir.Kernel():
                self.line("{")
                self.block(op.body)
            case ir.Store(combine=None | "any" | "add"):
                guard = "" if op.mask is None else f"if ({self.name(op.mask)}) "
                sign = "+=" if op.combine == "add" else "="
                self.line(f"{guard}{self.element(op)} {sign} {self.name(op.value)};")
            case ir.Place():
                start = f"{self.name(op.workspace)} + {self.index(op.offset)}"
                self.line(f"{self.declared(op.buffer)} = (void *)({start});")
            case ir.CheckIndex():
                self.line(
                    f"results[0] = {self.index(op.index)}, results[1] = {self.index(op.size)};"
                )
                number = self.checks.index(op) + 1
                self.line(
                    f"if (results[0] < -results[1] || results[0] >= results[1]) return {number};"
                )
            case ir.If():
                self.lines += ["  " * self.depth + f"{self.declared(x)};" for x in op.results]
                for head, arm in (
                    (f"if ({self.name(op.condition)})", op.then),
                    ("else", op.otherwise),
                ):
                    self.line(f"{head} {{")
                    self.block(arm, self.assigned(op.results, arm.yields))
            case ir.For() | ir.While():
                self.loop(op)
            case _ if op.values:
                self.line(f"{self.declared(op.values[0])} = {self.expression(op)};")
            case _:
                raise unprintable(op)

    def loop(self, op: ir.For | ir.While) -> None:
        carried = op.body.params
        for param, initial in zip(carried, op.initial, strict=True):
            self.line(f"{self.declared(param)} = {self.name(initial)};")
        if isinstance(op, ir.While):
            self.line(f"while ({self.name(carried[0])}) {{")
        else:
            span, i = op.range, self.name(op.range.variable)
            start, stop, step = map(self.index, (span.start, span.stop, span.stride))
            self.line(f"for (int64_t {i} = {start}; {i} < {stop}; {i} += {step}) {{")
        self.block(op.body, self.assigned(carried, op.body.yields))
        for result, param in zip(op.results, carried, strict=True):
            self.line(f"{self.declared(result)} = {self.name(param)};")

    def expression(self, op: ir.Op) -> str:
        """Its declaration converts it to the result's type."""
        dtype = op.values[0].dtype
        match op:
            case ir.Const():
                return literal(op.value, dtype)
            case ir.IndexValue():
                return self.index(op.index)
            case ir.NonNegative():
                return f"{self.index(op.index)} >= 0"
            case ir.Apply():
                spelling = (
                    "!{0}" if op.operator == "not" and dtype.is_bool else SPELLINGS[op.operator]
                )
                return spelling.format(*map(self.name, op.operands))
            case ir.Cast(kind="bitcast"):
                return f"BITCAST({c_type(dtype)}, {self.type(op.operand)}, {self.name(op.operand)})"
            case ir.Cast():
                return self.name(op.operand)
            case ir.Call():
                return f"{op.function}({', '.join(map(self.name, op.operands))})"
            case ir.Load():
                loaded = self.element(op) + " != 0" * dtype.is_bool
                return loaded if op.mask is None else f"{self.name(op.mask)} ? {loaded} : 0"
        raise unprintable(op)


class PlainC:
    suffix = ".c"

    def __init__(self, math: str) -> None:
        self.passes = plugins.scalar_passes(math)

    def source(self, program: ir.Program) -> str:
        return "\n".join(Printer(program).lines) + "\n"

    def build(
        self, program: ir.Program, source: str, cache: plugins.BuildCache
    ) -> plugins.Executable:
        def make(path: Path) -> None:
            command = [*COMMAND, "-x", "c", "-", "-o", str(path), "-lm"]
            done = subprocess.run(command, input=source, text=True, capture_output=True)
            if done.returncode:
                raise plugins.BackendError(f"cc failed: {done.stderr}")

        version = subprocess.check_output([COMMAND[0], "--version"], text=True)
        library = ctypes.CDLL(str(cache.file([source, *COMMAND, version], ".so", make)))

        def run(arguments: Sequence[Any]) -> tuple[int, ...]:
            arrays = list(map(in_memory, program.all_params, arguments))
            pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
            results = (ctypes.c_int64 * (len(program.results) + 2))()
            if failed := library.run(pointers, results):
                raise plugins.index_error(program.checks[failed - 1], results[0], results[1])
            return tuple(results[: len(program.results)])

        return run


def in_memory(param: ir.Symbol | ir.Buffer, argument: Any) -> Any:
    if isinstance(param, ir.Buffer):
        return argument
    return np.array(argument, param.dtype.numpy if isinstance(param, ir.Value) else np.int64)
