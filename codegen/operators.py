"""The elementwise operators: what each means, how it promotes and roughly what it costs.

The meanings are NumPy functions on operands that already have the dtypes of the operator's
signature. The reference interpreter runs them, and constant folding uses the same ones.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import DType

Array = NDArray[Any]


class Family(enum.Enum):
    """Operators that promote alike."""

    COMMON = enum.auto()  # any dtype
    NUMERIC = enum.auto()  # refuses bools
    NUMERIC_FROM_BOOL = enum.auto()  # NumPy computes bools as int8
    DIVISION = enum.auto()  # integers give the default float
    FLOAT = enum.auto()  # integers give the narrowest float that holds them
    BITWISE = enum.auto()  # integers and bools
    SHIFT = enum.auto()  # integers; NumPy computes bools as int8
    COMPARISON = enum.auto()
    SELECT = enum.auto()


@dataclass(frozen=True)
class Operator:
    name: str
    arity: int
    family: Family
    meaning: Callable[..., Any]
    # In vector instructions. Fusion and scheduling weigh recomputing against storing by it.
    cost: int = 1
    # Set for an instruction that takes lanes of just one dtype.
    only: DType | None = None


def _truncating_divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind != "i":
        # Broadcast first: NumPy takes sqrt for a lone exponent of 0.5, which differs at -inf.
        return np.power(*(np.array(x, ndmin=1) for x in np.broadcast_arrays(base, exponent)))
    # A negative exponent gives the true result rounded toward zero, as in PyTorch.
    negative = exponent < 0
    result = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), 0, result)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _fma(a: Array, b: Array, c: Array) -> Any:
    if a.dtype == np.float64:
        return np.frompyfunc(_exact_fma, 3, 1)(a, b, c)
    # The product is exact in float64. Rounding the sum to odd lets it be rounded again safely.
    product, addend = a.astype(np.float64) * b, c.astype(np.float64)
    total = np.asarray(product + addend)
    kept = total - product
    error = (product - (total - kept)) + (addend - kept)
    moves = np.isfinite(total) & (error != 0) & (total.view(np.int64) & 1 == 0)
    return np.where(moves, np.nextafter(total, np.copysign(np.inf, error)), total)


def _each(function: Callable[[float], float]) -> Callable[[Array], Any]:
    return lambda x: np.asarray(np.frompyfunc(function, 1, 1)(x.astype(np.float64)), np.float64)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (ValueError, OverflowError):
        return math.nan if x <= -1 else math.copysign(math.inf, x)


def _dot(left: DType, right: DType) -> Callable[[Array, Array, Array], Any]:
    """`c` plus the products of the narrow numbers that each lane of `a` and `b` holds."""

    def meaning(a: Array, b: Array, c: Array) -> Any:
        x, y = (np.array(v)[..., None].view(t.numpy) for v, t in ((a, left), (b, right)))
        wide = np.float64 if left.is_float else np.int64
        return c + (x.astype(wide) * y.astype(wide)).sum(-1)

    return meaning


_TABLE = [
    Operator("add", 2, Family.COMMON, np.add),
    Operator("sub", 2, Family.NUMERIC, np.subtract),
    Operator("mul", 2, Family.COMMON, np.multiply),
    Operator("div", 2, Family.DIVISION, np.divide, 6),
    Operator("floordiv", 2, Family.NUMERIC_FROM_BOOL, np.floor_divide, 30),
    Operator("mod", 2, Family.NUMERIC_FROM_BOOL, np.mod, 30),
    Operator("fmod", 2, Family.NUMERIC_FROM_BOOL, np.fmod, 30),
    Operator("pow", 2, Family.NUMERIC_FROM_BOOL, _power, 60),
    Operator("neg", 1, Family.NUMERIC, np.negative),
    Operator("abs", 1, Family.COMMON, np.abs),
    Operator("max", 2, Family.COMMON, np.maximum, 2),
    Operator("min", 2, Family.COMMON, np.minimum, 2),
    Operator("and", 2, Family.BITWISE, np.bitwise_and),
    Operator("or", 2, Family.BITWISE, np.bitwise_or),
    Operator("xor", 2, Family.BITWISE, np.bitwise_xor),
    Operator("not", 1, Family.BITWISE, np.invert),
    Operator("shl", 2, Family.SHIFT, np.left_shift),
    Operator("shr", 2, Family.SHIFT, np.right_shift),
    Operator("eq", 2, Family.COMPARISON, np.equal),
    Operator("ne", 2, Family.COMPARISON, np.not_equal),
    Operator("lt", 2, Family.COMPARISON, np.less),
    Operator("le", 2, Family.COMPARISON, np.less_equal),
    Operator("gt", 2, Family.COMPARISON, np.greater),
    Operator("ge", 2, Family.COMPARISON, np.greater_equal),
    Operator("select", 3, Family.SELECT, np.where),
    Operator("floor", 1, Family.COMMON, np.floor),
    Operator("ceil", 1, Family.COMMON, np.ceil),
    Operator("trunc", 1, Family.COMMON, np.trunc),
    Operator("rint", 1, Family.FLOAT, lambda x: x if x.dtype.kind in "biu" else np.rint(x)),
    Operator("copysign", 2, Family.FLOAT, np.copysign, 2),
    Operator("sqrt", 1, Family.FLOAT, np.sqrt, 8),
    Operator("exp", 1, Family.FLOAT, np.exp, 16),
    Operator("exp2", 1, Family.FLOAT, np.exp2, 16),
    Operator("expm1", 1, Family.FLOAT, np.expm1, 22),
    Operator("log", 1, Family.FLOAT, np.log, 24),
    Operator("log2", 1, Family.FLOAT, np.log2, 26),
    Operator("log10", 1, Family.FLOAT, np.log10, 26),
    Operator("log1p", 1, Family.FLOAT, np.log1p, 30),
    Operator("sin", 1, Family.FLOAT, np.sin, 28),
    Operator("cos", 1, Family.FLOAT, np.cos, 28),
    Operator("tan", 1, Family.FLOAT, np.tan, 36),
    Operator("asin", 1, Family.FLOAT, np.arcsin, 36),
    Operator("acos", 1, Family.FLOAT, np.arccos, 36),
    Operator("atan", 1, Family.FLOAT, np.arctan, 30),
    Operator("atan2", 2, Family.FLOAT, np.arctan2, 40),
    Operator("sinh", 1, Family.FLOAT, np.sinh, 32),
    Operator("cosh", 1, Family.FLOAT, np.cosh, 26),
    Operator("tanh", 1, Family.FLOAT, np.tanh, 26),
    Operator("hypot", 2, Family.FLOAT, np.hypot, 24),
    Operator("erf", 1, Family.FLOAT, _each(math.erf), 32),
    Operator("erfc", 1, Family.FLOAT, _each(math.erfc), 70),
    Operator("lgamma", 1, Family.FLOAT, _each(_lgamma), 200),
    Operator("gamma", 1, Family.FLOAT, _each(_gamma), 220),
]
# What processors offer. Passes expand the operators above into these, and make sure that
# no divisor is 0, no quotient overflows and no shift count reaches the width.
_INSTRUCTIONS = [
    Operator("quot", 2, Family.SHIFT, _truncating_divide, 20),
    Operator("rem", 2, Family.SHIFT, np.fmod, 20),
    Operator("shift_left", 2, Family.SHIFT, np.left_shift),
    Operator("shift_right", 2, Family.SHIFT, np.right_shift),
    Operator("greater_of", 2, Family.COMMON, lambda a, b: np.where(a > b, a, b)),
    Operator("lesser_of", 2, Family.COMMON, lambda a, b: np.where(a < b, a, b)),
    Operator("fma", 3, Family.FLOAT, _fma),
    # The last may flush subnormals, so passes keep tiny numbers from it.
    Operator("dot_i16", 3, Family.SHIFT, _dot(dtypes.I16, dtypes.I16), only=dtypes.I32),
    Operator("dot_u8_i8", 3, Family.SHIFT, _dot(dtypes.U8, dtypes.I8), only=dtypes.I32),
    Operator("dot_bf16", 3, Family.FLOAT, _dot(dtypes.BF16, dtypes.BF16), only=dtypes.F32),
]
# A cast gives a complex number's real part. These give the other and join the two, in graphs.
_OF_COMPLEX = [
    Operator("imag", 1, Family.COMMON, np.imag, 0, dtypes.C128),
    Operator("complex", 2, Family.COMMON, np.vectorize(complex), 0, dtypes.C128),
]

OPERATORS = {operator.name: operator for operator in (*_TABLE, *_INSTRUCTIONS, *_OF_COMPLEX)}

# Those that only passes may build, since they are not defined for all operands.
INSTRUCTIONS = frozenset(operator.name for operator in (*_INSTRUCTIONS, *_OF_COMPLEX))
# The operators that no processor has, and that are within 3 ulp instead of exact.
MATH_FUNCTIONS = frozenset(
    {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "hypot", "erf"}
    | {"sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"}
    | {"erfc", "lgamma", "gamma"}
)


def evaluate(name: str, operands: Sequence[Array], result: DType) -> Array:
    """Apply an operator to arrays that broadcast together."""
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    with np.errstate(all="ignore"):
        if name in MATH_FUNCTIONS and result.is_float:
            operands = [operand.astype(np.float64) for operand in operands]
        return np.asarray(OPERATORS[name].meaning(*operands)).astype(result.numpy).reshape(shape)


def cast(values: Array, target: DType) -> Array:
    """NumPy's `astype`, except that floats saturate to an integer's range and NaN gives 0."""
    with np.errstate(all="ignore"):
        if not (target.is_integer and dtypes.from_numpy(values.dtype).is_float):
            return values.astype(target.numpy)
        wide = values.astype(np.float64)
        too_high = wide >= float(target.highest + 1)
        safe = np.where(too_high | np.isnan(wide), 0, np.maximum(wide, float(target.lowest)))
        return np.where(too_high, target.highest, safe.astype(target.numpy))
