"""Prints values and indices as C++ expressions."""

from __future__ import annotations

from typing import NamedTuple

from loopcast.backends.cpp.prelude import Prelude
from loopcast.backends.cpp.types import Vector
from loopcast.codegen.dtypes import BOOL, F16, I64, MASKS
from loopcast.codegen.index import ZERO, Compound, Index, Symbol, bracket
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import inlinable_values, stride_along
from loopcast.codegen.ir.names import Names
from loopcast.codegen.ir.nodes import Value

_INFIX = {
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
_FUNCTIONS = {
    "abs": "fabs",
    **{name: name for name in ("sqrt", "fma", "copysign", "greater_of", "lesser_of")},
    **{name: name for name in ("floor", "ceil", "trunc", "rint")},
    **{name: name for name in ("dot_i16", "dot_u8_i8", "dot_bf16")},
}


class Code(NamedTuple):
    text: str
    # Whether it can stand beside an operator with no parentheses.
    is_tight: bool = True

    def __str__(self) -> str:
        return self.text

    @property
    def tight(self) -> str:
        return self.text if self.is_tight else f"({self.text})"


def vector_of(value: Value) -> Vector | None:
    return next((Vector(value.dtype, axis.width) for axis in value.axes), None)


class Expressions:
    """The expressions of one C++ function."""

    def __init__(self, prelude: Prelude, names: Names, body: ir.Block) -> None:
        self.prelude, self.types, self.names = prelude, prelude.types, names
        inlinable = inlinable_values(body)
        self.inlined = {
            op.result: op
            for op in body.walk()
            if isinstance(op, ir.Compute) and op.result in inlinable
        }
        # A loop's results are the variables that it carried.
        self.aliases: dict[Value, Value] = {}

    def type(self, value: Value) -> str:
        vector = vector_of(value)
        return self.types.vector(vector) if vector else self.types.scalar(value.dtype)

    def value(self, value: Value) -> Code:
        if value in self.inlined:
            return self.compute(self.inlined[value])
        return Code(self.names(self.aliases.get(value, value)))

    def call(self, function: str, *arguments: Value | str) -> Code:
        texts = (a if isinstance(a, str) else self.value(a).text for a in arguments)
        return Code(f"{function}({', '.join(texts)})")

    # Indices

    def index(self, index: Index) -> str:
        return index.render(self._symbol, self._compound)

    def _symbol(self, symbol: Symbol) -> str:
        return self.value(symbol).tight if isinstance(symbol, Value) else self.names(symbol)

    def _compound(self, term: Compound, left: str, right: str) -> str:
        if term.kind in ("//", "%") and term.left.is_nonnegative():
            return f"({bracket(term.left, left)} {term.kind[0]} {bracket(term.right, right)})"
        match term.kind, term.left.atom, term.right.constant:
            case "max", Compound(kind="min") as inner, -1 if inner.right == 0:
                return f"({bracket(inner.left, self.index(inner.left))} >> 63)"  # g++ misses this
        name = {"//": "floor_div", "%": "floor_mod"}.get(term.kind, term.kind)
        return f"{self.prelude.helper(name)}({left}, {right})"

    def nonnegative(self, index: Index) -> Code:
        if index.constant is not None:
            return Code(self.types.literal(index.constant >= 0, BOOL))
        positive = Index({m: c for m, c in index.terms.items() if c > 0})
        return Code(f"{self.index(positive)} >= {self.index(positive - index)}", False)

    # Values

    def compute(self, op: ir.Compute | ir.Reduce) -> Code:
        result = op.values[0]
        vector = vector_of(result)
        match op:
            case ir.Const():
                text = self.types.literal(op.value, result.dtype)
                return Code(text, not text.startswith("-"))
            case ir.IndexValue() if vector:
                return self.call(self.prelude.returning("iota", vector))
            case ir.IndexValue() if result.dtype is I64:
                return Code(self.index(op.index), op.index.atom is not None)
            case ir.IndexValue():
                return self.call(self.type(result), self.index(op.index))
            case ir.NonNegative():
                return self.nonnegative(op.index)
            case ir.Apply():
                return self.apply(op)
            case ir.Cast(kind="bitcast"):
                return self.call(f"bitcast<{self.type(result)}>", op.operand)
            case ir.Cast(kind="convert"):
                return self.convert(op.operand, result)
            case ir.Broadcast() if vector:
                return self.call(self.prelude.returning("splat", vector), op.operand)
            case ir.Shuffle():
                lanes = map(str, op.lanes)
                return self.call("__builtin_shufflevector", op.first, op.second, *lanes)
            case ir.Extract():
                return Code(f"{self.value(op.operand).tight}[{op.lane}]")
            case ir.Reduce(reducer="or") if mask := vector_of(op.operands[0]):
                return self.call(self.prelude.any(mask), op.operands[0])
            case ir.Call():
                return self.call(op.function, *op.operands)
            case ir.Load():
                return self.load(op)
        raise NotImplementedError(f"{type(op).__name__} has no C++ form")

    def apply(self, op: ir.Apply) -> Code:
        result, operands = op.result, op.operands
        if op.operator in _FUNCTIONS:
            function = self.prelude.arithmetic(_FUNCTIONS[op.operator], vector_of(result))
            return self.call(function, *operands)
        if op.operator == "select":
            condition, chosen, otherwise = (self.value(v).tight for v in operands)
            return Code(f"{condition} ? {chosen} : {otherwise}", False)
        if op.operator in ("neg", "not"):
            sign = "-" if op.operator == "neg" else "!" if result.dtype is BOOL else "~"
            text = sign + self.value(operands[0]).tight
        else:
            left, right = self._infix_operands(*operands)
            text = f"{left.tight} {_INFIX[op.operator]} {right.tight}"
        # C++ computes in int whatever is narrower.
        is_promoted = not result.axes and result.dtype.bits < 32
        if is_promoted and (result.dtype is not BOOL or op.operator in ("and", "or", "xor")):
            return self.call(self.type(result), text)
        return Code(text, False)

    def _infix_operands(self, left: Value, right: Value) -> tuple[Code, Code]:
        """Print an infix's operands. One may stay a scalar, if it is a variable or a literal."""
        if scalar := self._plain_scalar(right):
            return self.value(left), self.value(scalar)
        return self.value(self._plain_scalar(left) or left), self.value(right)

    def _plain_scalar(self, vector: Value) -> Value | None:
        splat = self.inlined.get(vector)
        if not isinstance(splat, ir.Broadcast):
            return None
        return (
            splat.operand if isinstance(self.inlined.get(splat.operand), ir.Const | None) else None
        )

    def convert(self, operand: Value, result: Value) -> Code:
        source, to = vector_of(operand), vector_of(result)
        if F16 in (operand.dtype, result.dtype):
            function = self.prelude.convert_half(operand.dtype is F16, to.lanes if to else None)
            return self.call(function, operand)
        # A true bool is 1, and a true mask has every bit set.
        if source is None or to is None:
            converted = self.call(self.type(result), operand)
            return (
                self.call(self.type(result), f"-{converted}")
                if operand.dtype is BOOL
                else converted
            )
        if source.dtype is BOOL:
            function = self.prelude.convert(Vector(MASKS[8], to.lanes), to)
            return self.call(function, f"{self.value(operand).tight} != 0")
        converted = self.call(self.prelude.convert(source, to), operand)
        return Code(f"{converted} & 1", False) if to.dtype is BOOL else converted

    # Memory

    def pointer(self, buffer: ir.Buffer) -> str:
        return self.names(buffer) + "->data" * (buffer.role is ir.Role.POOL)

    def element(self, op: ir.Load | ir.Store) -> str:
        return f"{self.pointer(op.buffer)}[{self.index(op.indices[0])}]"

    def load(self, op: ir.Load) -> Code:
        if vector := vector_of(op.result):
            return self.vector_access(op, vector)
        if op.result.dtype is not op.buffer.dtype:
            function = f"{self.prelude.helper('load')}<{self.type(op.result)}>"
            return self.call(function, f"&{self.element(op)}")
        element = f"bool({self.element(op)})" if op.result.dtype is BOOL else self.element(op)
        if op.mask is None:
            return Code(element)
        zero = self.types.literal(0, op.result.dtype)
        return Code(f"{self.value(op.mask).tight} ? {element} : {zero}", False)

    def atomic(self, op: ir.Store) -> Code:
        """A scalar one, whatever its mask."""
        function = self.prelude.helper(f"atomic_{op.combine}")
        return self.call(function, f"&{self.element(op)}", *op.operands)

    def vector_access(self, op: ir.Load | ir.Store, vector: Vector) -> Code:
        [index], [axis] = op.indices, op.axes if isinstance(op, ir.Store) else op.result.axes
        stores, stride = isinstance(op, ir.Store), stride_along(op, axis)
        atomic = op.combine if isinstance(op, ir.Store) and op.combine != "any" else None
        name = atomic or ("store" if stores else "load")
        arguments: list[Value | str] = []
        if stride is None:
            [offsets] = (s for s in index.symbols if isinstance(s, Value) and s.axes)
            name = f"{atomic}_scattered" if atomic else "scatter" if stores else "gather"
            base = index - offsets
            arguments.append(offsets)
        else:
            base = index.substitute({axis: ZERO})
            if stride != 1 or atomic:
                name += "_strided"
                arguments.append(self.index(stride))
        if isinstance(op, ir.Store):
            arguments += op.operands
        if op.mask is not None:
            name += "_if"
            arguments.append(op.mask)
        function = self.prelude.access(name, vector, stores)
        return self.call(function, f"&{self.pointer(op.buffer)}[{self.index(base)}]", *arguments)
