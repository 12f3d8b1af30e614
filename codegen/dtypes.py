"""The dtypes of the IR."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from loopcast.codegen.errors import InvalidTypeError

Number = bool | int | float


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. There is one object per dtype, so compare with `is`."""

    name: str
    kind: Literal["bool", "int", "uint", "float", "complex"]
    bits: int
    numpy: np.dtype[Any]
    # A Python scalar or a size: it takes the dtype of the array that it meets.
    weak: bool = False

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def is_bool(self) -> bool:
        return self.kind == "bool"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_signed(self) -> bool:
        return self.kind == "int"

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_complex(self) -> bool:
        return self.kind == "complex"

    @property
    def is_inexact(self) -> bool:
        return self.is_float or self.is_complex

    @property
    def category(self) -> int:
        """Bools, integers, floats and complex numbers, from 0 upward."""
        return 3 if self.is_complex else 2 if self.is_float else int(self.is_integer)

    @property
    def part(self) -> DType:
        """The dtype of the real part. That of a complex number is never weak."""
        return BY_NAME[f"f{self.bits // 2}"] if self.is_complex else self

    @property
    def is_half(self) -> bool:
        return self.is_float and self.bits == 16

    @property
    def is_mask(self) -> bool:
        return self.is_bool and self is not BOOL

    @property
    def lowest(self) -> Number:
        if self.is_integer:
            return -(1 << self.bits - 1) if self.is_signed else 0
        return -np.inf if self.is_float else False

    @property
    def highest(self) -> Number:
        if self.is_integer:
            return (1 << self.bits - self.is_signed) - 1
        return np.inf if self.is_float else True

    def round(self, value: Number) -> Number:
        """The value that this dtype holds for a real Python number. Integers wrap."""
        if self.is_complex:
            return self.part.round(value)
        if self.is_bool:
            return bool(value)
        if self.is_float:
            with np.errstate(over="ignore"):
                return float(np.array(float(value)).astype(self.numpy))
        if self.weak:
            return int(value)
        lowest = int(self.lowest)
        return (int(value) - lowest) % (1 << self.bits) + lowest


BOOL = DType("bool", "bool", 8, np.dtype(np.bool_))
I8, I16, I32, I64 = (DType(f"i{n}", "int", n, np.dtype(f"int{n}")) for n in (8, 16, 32, 64))
U8, U16, U32, U64 = (DType(f"u{n}", "uint", n, np.dtype(f"uint{n}")) for n in (8, 16, 32, 64))
F16, F32, F64 = (DType(f"f{n}", "float", n, np.dtype(f"float{n}")) for n in (16, 32, 64))
BF16 = DType("bf16", "float", 16, np.dtype(ml_dtypes.bfloat16))

WEAK_INT = DType("int", "int", 64, I64.numpy, weak=True)
WEAK_FLOAT = DType("float", "float", 64, F64.numpy, weak=True)

# Graphs have these. No program does, once `split_complex` has run.
C64, C128 = (DType(f"c{n}", "complex", n, np.dtype(f"complex{n}")) for n in (64, 128))
WEAK_COMPLEX = DType("complex", "complex", 128, C128.numpy, weak=True)

# Booleans as a vector register holds them: each lane all ones or all zeros, of a given width.
MASKS = {n: DType(f"m{n}", "bool", n, BOOL.numpy) for n in (8, 16, 32, 64)}

ARRAY_DTYPES = (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64)
BY_NAME = {t.name: t for t in (*ARRAY_DTYPES, WEAK_INT, WEAK_FLOAT, *MASKS.values())}
TENSOR_DTYPES = (*ARRAY_DTYPES, C64, C128)
_BY_NUMPY = {t.numpy: t for t in TENSOR_DTYPES}


def _named(name: str) -> DType:
    return BY_NAME.get(name) or next(t for t in (C64, C128, WEAK_COMPLEX) if t.name == name)


def signed(bits: int) -> DType:
    return BY_NAME[f"i{bits}"]


def unsigned(bits: int) -> DType:
    return BY_NAME[f"u{bits}"]


def strong(dtype: DType) -> DType:
    """The dtype in which a weak value is stored."""
    return _BY_NUMPY[dtype.numpy] if dtype.weak else dtype


def exact_text(number: Any) -> str:
    """A number as a key. Unlike `==`, it tells the zeros apart, and matches NaNs of one sign."""
    plain = number.item() if isinstance(number, np.generic) else number
    return "-nan" if plain != plain and np.signbit(plain.real) else repr(plain)


def complex_holding(dtype: DType) -> DType:
    """The narrowest complex dtype whose parts hold a float or complex one's."""
    return C128 if dtype.part.bits == 64 else C64


def of_number(value: complex) -> DType:
    if isinstance(value, complex):
        return WEAK_COMPLEX
    if isinstance(value, bool):
        return BOOL
    return WEAK_INT if isinstance(value, int) else WEAK_FLOAT


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The same dtype in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def from_numpy(dtype: np.dtype[Any]) -> DType:
    """The dtype of its values, whatever its byte order."""
    if (dtype := native(dtype)) not in _BY_NUMPY:
        supported = ", ".join(t.numpy.name for t in TENSOR_DTYPES)
        raise InvalidTypeError(f"dtype {dtype} is not supported; convert it to one of {supported}")
    return _BY_NUMPY[dtype]
