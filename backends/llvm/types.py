"""The names of types in LLVM IR, and the literals of each."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from loopcast.codegen.dtypes import BOOL, F32, DType, Number
from loopcast.codegen.ir.nodes import Value


class Type(NamedTuple):
    element: str
    lanes: int | None = None

    def __str__(self) -> str:
        return self.element if self.lanes is None else f"<{self.lanes} x {self.element}>"

    @property
    def suffix(self) -> str:
        """The type as it stands in the name of an intrinsic."""
        element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return element if self.lanes is None else f"v{self.lanes}{element}"

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)


BIT, INDEX, POINTER = Type("i1"), Type("i64"), Type("ptr")


class Operand(NamedTuple):
    type: Type
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def stored(dtype: DType) -> str:
    """The type in memory. A 16-bit float is always its bits, so LLVM never computes in it."""
    if dtype.is_float and not dtype.is_half:
        return "float" if dtype is F32 else "double"
    return f"i{dtype.bits}"


def type_of(value: Value) -> Type:
    """A value's type. A mask of any width is a vector of bits; plain bools in one are bytes."""
    lanes = next((axis.width for axis in value.axes), None)
    is_bit = value.dtype.is_mask or (value.dtype is BOOL and lanes is None)
    return Type("i1" if is_bit else stored(value.dtype), lanes)


def literal(value: Number, dtype: DType) -> str:
    if dtype.is_half:
        return str(np.array(value, dtype.numpy).view(np.uint16))
    if not dtype.is_float:
        return str(int(value))
    # LLVM takes a decimal only if it is exact, and otherwise a double's bits.
    short = f"{value:.6e}"
    is_exact = short[-1].isdigit() and float(short) == value and F32.round(value) == value
    return short if is_exact else f"0x{struct.pack('>d', value).hex().upper()}"


def integer(number: int, kind: Type = INDEX) -> Operand:
    return Operand(kind, str(number) if kind.lanes is None else f"splat ({kind.element} {number})")


def lane_numbers(element: str, numbers: range | tuple[int, ...]) -> Operand:
    text = ", ".join(f"{element} {number}" for number in numbers)
    return Operand(Type(element, len(numbers)), f"<{text}>")
