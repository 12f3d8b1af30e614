"""How Triton spells dtypes, constants, operators and reductions."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BF16, BOOL, F32, F64, I32, DType, Number, exact_text
from loopcast.codegen.math.routines import SPECIAL
from loopcast.codegen.operators import MATH_FUNCTIONS, OPERATORS
from loopcast.codegen.options import MathMode


class Binding(enum.IntEnum):
    """How tightly an expression holds together."""

    LOOSE = enum.auto()
    SUM = enum.auto()
    PRODUCT = enum.auto()
    UNARY = enum.auto()
    ATOM = enum.auto()


class Code(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM

    def at(self, binding: int) -> str:
        """The text, in parentheses unless it binds at least this tightly."""
        return self.text if self.binding >= binding else f"({self.text})"


def type_name(dtype: DType) -> str:
    return "tl.int1" if dtype is BOOL else f"tl.{dtype.numpy.name}"


def tuple_text(items: Sequence[object]) -> str:
    return f"({', '.join(map(str, items))}{',' if len(items) == 1 else ''})"


# Constants


def number(value: Number, dtype: DType) -> Code:
    """A Python expression that gives `value` once it is rounded to `dtype`."""
    if not math.isfinite(value):
        return Code(f'float("{exact_text(value)}")')
    text = repr(value)
    if dtype is F32 and F32.round(float(short := str(np.float32(value)))) == value:
        text = short
    return Code(text, Binding.UNARY if text.startswith("-") else Binding.ATOM)


def constant(value: Number, dtype: DType, shape: Sequence[int] = ()) -> Code:
    """A constant that has its dtype wherever it stands."""
    if _is_negative_zero(value):  # tl.full drops the sign in Triton 3.6
        bits = constant(1 << dtype.bits - 1, dtypes.unsigned(dtype.bits), shape)
        return Code(f"{bits.text}.to({type_name(dtype)}, bitcast=True)")
    if dtype is BF16:  # not every version builds a bfloat16 literal faithfully
        return Code(f"{constant(value, F32, shape).text}.to({type_name(dtype)})")
    return Code(f"tl.full({tuple_text(shape)}, {number(value, dtype).text}, {type_name(dtype)})")


def survives_as_literal(value: Number, dtype: DType) -> bool:
    """Whether a bare number beside a tensor of `dtype` keeps both its value and that dtype.

    Depending on the operator and the version, Triton first makes it an int32 or a float32.
    """
    if dtype.bits < 32:
        return False
    if dtype.is_integer:
        return I32.lowest <= value <= I32.highest
    if value == 0 or not math.isfinite(value):
        return not _is_negative_zero(value)
    return F32.round(value) == value and abs(value) >= 2.0**-126


def _is_negative_zero(value: Number) -> bool:
    return value == 0 and math.copysign(1, value) < 0


# Operators


class Form(NamedTuple):
    """A template, how tightly it binds, and how tightly each of its operands has to."""

    template: str
    binding: Binding = Binding.ATOM
    operands: tuple[int, ...] = (Binding.LOOSE,) * 3
    takes_literals: bool = True

    def repeats(self, operand: int) -> bool:
        return self.template.count(f"{{{operand}}}") > 1

    def fill(self, operands: Sequence[Code]) -> Code:
        return Code(self.template.format(*map(Code.at, operands, self.operands)), self.binding)


def _arithmetic(symbol: str, binding: Binding) -> Form:
    return Form(f"{{0}} {symbol} {{1}}", binding, (binding, binding + 1))


def _loose(symbol: str, operands: Binding) -> Form:
    return Form(f"{{0}} {symbol} {{1}}", Binding.LOOSE, (operands, operands))


def _call(function: str, arity: int = 1) -> Form:
    arguments = ", ".join(f"{{{n}}}" for n in range(arity))
    return Form(f"{function}({arguments})", takes_literals=False)


_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_BITWISE = {"and": "&", "or": "|", "xor": "^", "shift_left": "<<", "shift_right": ">>"}
# By operator. AMD's has no `rint` in Triton 3.6.
LIBDEVICE_FUNCTIONS = {
    name: name for name in (*MATH_FUNCTIONS.difference(SPECIAL), "fmod", "copysign", "trunc")
}
LIBDEVICE_FUNCTIONS["rint"] = "nearbyint"

_COMMON = {
    "add": _arithmetic("+", Binding.SUM),
    "sub": _arithmetic("-", Binding.SUM),
    "mul": _arithmetic("*", Binding.PRODUCT),
    "select": Form("tl.where({0}, {1}, {2})"),
    **{name: _loose(symbol, Binding.SUM) for name, symbol in _COMPARISONS.items()},
}
_INTEGER = {
    **_COMMON,
    **{name: _loose(symbol, Binding.UNARY) for name, symbol in _BITWISE.items()},
    "quot": _arithmetic("//", Binding.PRODUCT),
    "rem": _arithmetic("%", Binding.PRODUCT),
    "neg": Form("-{0}", Binding.UNARY, (Binding.ATOM,)),
    "not": Form("~{0}", Binding.UNARY, (Binding.ATOM,)),
    "greater_of": Form("tl.maximum({0}, {1})"),
    "lesser_of": Form("tl.minimum({0}, {1})"),
}
_FLOAT = {
    **_COMMON,
    **{
        name: _call(f"libdevice.{function}", OPERATORS[name].arity)
        for name, function in LIBDEVICE_FUNCTIONS.items()
    },
    **{name: _call(f"tl.{name}") for name in ("abs", "floor", "ceil", "sqrt")},
    "fma": _call("tl.fma", 3),
    "max": Form("maximum({0}, {1})"),
    "min": Form("minimum({0}, {1})"),
    "div": _arithmetic("/", Binding.PRODUCT),
    # Triton 3.6 computes -x as 0 - x, which is wrong for 0.0.
    "neg": Form("{0} * -1.0", Binding.PRODUCT, (Binding.PRODUCT,)),
    "greater_of": Form("tl.where({0} > {1}, {0}, {1})", operands=(Binding.SUM,) * 2),
    "lesser_of": Form("tl.where({0} < {1}, {0}, {1})", operands=(Binding.SUM,) * 2),
}
# On float32, `/` and tl.sqrt are approximate.
_FAST_FLOAT32 = {**_FLOAT, "sqrt": _call("tl.sqrt_rn")}
_FLOAT32 = {**_FAST_FLOAT32, "div": Form("tl.div_rn({0}, {1})")}


def operator_forms(dtype: DType, math: MathMode) -> dict[str, Form]:
    """The operators that Triton has for a dtype."""
    if dtype is F32:
        return _FLOAT32 if math is MathMode.EXACT else _FAST_FLOAT32
    if dtype.is_float:
        return _FLOAT if dtype is F64 else {"select": _COMMON["select"]}
    return _INTEGER


# Reductions and scans, of an operand along a dimension

_COMBINERS = {
    "max": "maximum",
    "min": "minimum",
    **{r: f"combine_{r}" for r in ("mul", "and", "or")},
}
_REDUCTIONS = {
    "add": "tl.sum({}, {})",
    **{r: f"tl.reduce({{}}, {{}}, {function})" for r, function in _COMBINERS.items()},
}
# These drop NaN.
_INTEGER_REDUCTIONS = {**_REDUCTIONS, "max": "tl.max({}, {})", "min": "tl.min({}, {})"}
SCANS = {
    **{r: f"tl.associative_scan({{}}, {{}}, {function})" for r, function in _COMBINERS.items()},
    "add": "tl.cumsum({}, {})",
    "mul": "tl.cumprod({}, {})",
}


def reductions(dtype: DType) -> dict[str, str]:
    return _REDUCTIONS if dtype.is_float else _INTEGER_REDUCTIONS
