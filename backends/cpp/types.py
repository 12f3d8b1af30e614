"""The names of types in C++, and the literals of each."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import numpy as np

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, F32, I32, DType, Number

_INTEGERS = {8: "char", 16: "short", 32: "int"}
TYPE_NAME = re.compile(r"([iumf]\d+|bf16|bool8?|char|llong)(x\d+)?")


class Vector(NamedTuple):
    dtype: DType
    lanes: int

    @property
    def size(self) -> int:
        return self.dtype.size * self.lanes

    @property
    def stored(self) -> Vector:
        return Vector(stored(self.dtype), self.lanes)


def stored(dtype: DType) -> DType:
    """The dtype that C++ sees. Masks, bools and 16-bit floats are integers under other names."""
    if dtype.is_mask:
        return dtypes.signed(dtype.bits)
    return dtypes.unsigned(dtype.bits) if dtype.is_bool or dtype.is_half else dtype


class Types:
    """Names types, and remembers which typedefs the source needs."""

    def __init__(self) -> None:
        self._scalars: dict[str, str] = {}
        self._vectors: dict[str, str] = {}

    def element(self, dtype: DType) -> str:
        """The type in memory and in a vector."""
        name, plain = "bool8" if dtype is BOOL else dtype.name, stored(dtype)
        if plain.is_float:
            meaning = "float" if plain is F32 else "double"
        elif plain.bits == 64:
            meaning = "__INT64_TYPE__" if plain.is_signed else "__UINT64_TYPE__"
        else:
            meaning = f"{'signed' if plain.is_signed else 'unsigned'} {_INTEGERS[plain.bits]}"
        self._scalars[name] = f"using {name} = {meaning};"
        return name

    def scalar(self, dtype: DType) -> str:
        return "bool" if dtype is BOOL else self.element(dtype)

    def vector(self, vector: Vector) -> str:
        return self.raw(vector.dtype.name, self.element(vector.dtype), vector.lanes, vector.size)

    def raw(self, stem: str, element: str, lanes: int, size: int) -> str:
        name = f"{stem}x{lanes}"
        self._vectors[name] = f"using {name} = {element} __attribute__((vector_size({size})));"
        return name

    def literal(self, value: Number, dtype: DType) -> str:
        if dtype is BOOL:
            return "true" if value else "false"
        name = self.scalar(dtype)
        if dtype.is_mask:
            return f"{name}({-int(value)})"
        if dtype.is_half:
            return f"{name}({int(np.array(value, dtype.numpy).view(np.uint16)):#06x})"
        if dtype.is_float:
            return _float_literal(value, "f" if dtype is F32 else "")
        if value == dtype.lowest and dtype.is_signed and dtype.bits >= 32:
            return f"{name}({value + 1} - 1)"  # its magnitude is not a literal of this type
        digits = hex(int(value)) if not dtype.is_signed and value > 255 else str(value)
        return digits if dtype is I32 else f"{name}({digits})"

    def definitions(self) -> list[str]:
        return [line for table in (self._scalars, self._vectors) for line in sorted(table.values())]


def _float_literal(value: float, suffix: str) -> str:
    if math.isnan(value):
        return f'{"-" * (math.copysign(1, value) < 0)}__builtin_nan{suffix}("")'
    if math.isinf(value):
        return f"{'-' * (value < 0)}__builtin_inf{suffix}()"
    return f"{np.float32(value)!s}f" if suffix else repr(float(value))
