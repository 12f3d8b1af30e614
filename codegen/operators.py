"""The elementwise operators: what each means, how it promotes, what it costs, and its derivative.

The meanings are NumPy functions on operands that already have the dtypes of the operator's
signature. The reference interpreter runs them, and constant folding uses the same ones.

`partials` takes the result and the operands as terms (see `gradients/terms.py`), and gives for
each operand what its change is multiplied by: a number, a term, or a tuple of them. A bool factor
keeps or drops the change. Where the result is real, the real part of the product is meant.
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
    partials: Callable[..., Sequence[Any]] | None = None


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


def flat(y: Any, *operands: Any) -> Sequence[Any]:
    """The partials of a step function."""
    return [0] * len(operands)


def _abs_partials(y: Any, a: Any) -> Sequence[Any]:
    direction = a.real.complex(-a.imag()) / y if a.dtype.is_complex else a.like(1).copysign(a)
    return [(direction, y.ne(0))]


def _max_partials(y: Any, a: Any, b: Any) -> Sequence[Any]:
    """Equal operands share the change."""
    share = a.eq(b).select(y.real.like(0.5), 1)
    return [(~a.lt(b), share), (~b.lt(a), share)]


def _power_partials(y: Any, a: Any, b: Any) -> Sequence[Any]:
    return [(b, a.pow(b - 1)), (y, a.eq(0).select(1, a).log())]


def _digamma(x: Any) -> Any:
    """The derivative of `lgamma`: by reflection, ten steps upward, and the asymptotic series."""
    wide = x.cast(dtypes.F64)
    is_low = wide.lt(0.5)
    z = is_low.select(1 - wide, wide)
    square, series = 1 / ((z + 10) * (z + 10)), 0
    for coefficient in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + coefficient) * square
    above = (z + 10).log() - 0.5 / (z + 10) - series - sum(1 / (z + k) for k in range(10))
    reflected = above - math.pi / (math.pi * (wide - wide.rint())).tan()
    return is_low.select(reflected, above).cast(x.dtype)


def _copysign_partials(y: Any, a: Any, b: Any) -> Sequence[Any]:
    return [a.like(1).copysign(a) * a.like(1).copysign(b), 0]


def _angle_partials(y: Any, a: Any, b: Any) -> Sequence[Any]:
    inverse = 1 / a.hypot(b)
    return [b * inverse * inverse, -a * inverse * inverse]


def _cosine(sine: Any) -> Any:
    if sine.dtype.is_complex:  # `1 - z` would lose the sign of a zero, and so the side of the cut
        return (-(sine - 1)).sqrt() * (-(-sine - 1)).sqrt()
    return ((1 - sine) * (1 + sine)).sqrt()


def _erf_slope(x: Any) -> Any:
    return 2 / math.sqrt(math.pi) * (-x * x).exp()


_LN2, _LN10 = math.log(2), math.log(10)

_TABLE = [
    Operator("add", 2, Family.COMMON, np.add, partials=lambda y, a, b: (1, 1)),
    Operator("sub", 2, Family.NUMERIC, np.subtract, partials=lambda y, a, b: (1, -1)),
    Operator("mul", 2, Family.COMMON, np.multiply, partials=lambda y, a, b: (b, a)),
    Operator(
        "div", 2, Family.DIVISION, np.divide, 6, partials=lambda y, a, b: (1 / b, (1 / b, -y))
    ),
    Operator("floordiv", 2, Family.NUMERIC_FROM_BOOL, np.floor_divide, 30, partials=flat),
    Operator(
        "mod", 2, Family.NUMERIC_FROM_BOOL, np.mod, 30, partials=lambda y, a, b: (1, -a.floordiv(b))
    ),
    Operator(
        "fmod",
        2,
        Family.NUMERIC_FROM_BOOL,
        np.fmod,
        30,
        partials=lambda y, a, b: (1, ((y - a) / b).rint()),
    ),
    Operator("pow", 2, Family.NUMERIC_FROM_BOOL, _power, 60, partials=_power_partials),
    Operator("neg", 1, Family.NUMERIC, np.negative, partials=lambda y, a: [-1]),
    Operator("abs", 1, Family.COMMON, np.abs, partials=_abs_partials),
    Operator("max", 2, Family.COMMON, np.maximum, 2, partials=_max_partials),
    Operator(
        "min", 2, Family.COMMON, np.minimum, 2, partials=lambda y, a, b: _max_partials(y, b, a)
    ),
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
    Operator("select", 3, Family.SELECT, np.where, partials=lambda y, c, a, b: (0, c, ~c)),
    Operator("floor", 1, Family.COMMON, np.floor, partials=flat),
    Operator("ceil", 1, Family.COMMON, np.ceil, partials=flat),
    Operator("trunc", 1, Family.COMMON, np.trunc, partials=flat),
    Operator(
        "rint", 1, Family.FLOAT, lambda x: x if x.dtype.kind in "biu" else np.rint(x), partials=flat
    ),
    Operator("copysign", 2, Family.FLOAT, np.copysign, 2, partials=_copysign_partials),
    Operator("sqrt", 1, Family.FLOAT, np.sqrt, 8, partials=lambda y, a: [0.5 / y]),
    Operator("exp", 1, Family.FLOAT, np.exp, 16, partials=lambda y, a: [y]),
    Operator("exp2", 1, Family.FLOAT, np.exp2, 16, partials=lambda y, a: [y * _LN2]),
    Operator("expm1", 1, Family.FLOAT, np.expm1, 22, partials=lambda y, a: [a.exp()]),
    Operator("log", 1, Family.FLOAT, np.log, 24, partials=lambda y, a: [1 / a]),
    Operator("log2", 1, Family.FLOAT, np.log2, 26, partials=lambda y, a: [1 / _LN2 / a]),
    Operator("log10", 1, Family.FLOAT, np.log10, 26, partials=lambda y, a: [1 / _LN10 / a]),
    Operator("log1p", 1, Family.FLOAT, np.log1p, 30, partials=lambda y, a: [1 / (1 + a)]),
    Operator("sin", 1, Family.FLOAT, np.sin, 28, partials=lambda y, a: [a.cos()]),
    Operator("cos", 1, Family.FLOAT, np.cos, 28, partials=lambda y, a: [-a.sin()]),
    Operator("tan", 1, Family.FLOAT, np.tan, 36, partials=lambda y, a: [1 + y * y]),
    Operator("asin", 1, Family.FLOAT, np.arcsin, 36, partials=lambda y, a: [1 / _cosine(a)]),
    Operator("acos", 1, Family.FLOAT, np.arccos, 36, partials=lambda y, a: [-1 / _cosine(a)]),
    Operator("atan", 1, Family.FLOAT, np.arctan, 30, partials=lambda y, a: [1 / (1 + a * a)]),
    Operator("atan2", 2, Family.FLOAT, np.arctan2, 40, partials=_angle_partials),
    Operator("sinh", 1, Family.FLOAT, np.sinh, 32, partials=lambda y, a: [a.cosh()]),
    Operator("cosh", 1, Family.FLOAT, np.cosh, 26, partials=lambda y, a: [a.sinh()]),
    Operator("tanh", 1, Family.FLOAT, np.tanh, 26, partials=lambda y, a: [1 - y * y]),
    Operator(
        "hypot",
        2,
        Family.FLOAT,
        np.hypot,
        24,
        partials=lambda y, *sides: [(x / y, y.ne(0)) for x in sides],
    ),
    Operator("erf", 1, Family.FLOAT, _each(math.erf), 32, partials=lambda y, a: [_erf_slope(a)]),
    Operator("erfc", 1, Family.FLOAT, _each(math.erfc), 70, partials=lambda y, a: [-_erf_slope(a)]),
    Operator("lgamma", 1, Family.FLOAT, _each(_lgamma), 200, partials=lambda y, a: [_digamma(a)]),
    Operator("gamma", 1, Family.FLOAT, _each(_gamma), 220, partials=lambda y, a: [y * _digamma(a)]),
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
    Operator("fma", 3, Family.FLOAT, _fma, partials=lambda y, a, b, c: (b, a, 1)),
    # The last may flush subnormals, so passes keep tiny numbers from it.
    Operator("dot_i16", 3, Family.SHIFT, _dot(dtypes.I16, dtypes.I16), only=dtypes.I32),
    Operator("dot_u8_i8", 3, Family.SHIFT, _dot(dtypes.U8, dtypes.I8), only=dtypes.I32),
    Operator("dot_bf16", 3, Family.FLOAT, _dot(dtypes.BF16, dtypes.BF16), only=dtypes.F32),
]
# A cast gives a complex number's real part. These give the other and join the two, in graphs.
_OF_COMPLEX = [
    Operator("imag", 1, Family.COMMON, np.imag, 0, dtypes.C128, partials=lambda y, z: [-1j]),
    Operator(
        "complex",
        2,
        Family.COMMON,
        np.vectorize(complex),
        0,
        dtypes.C128,
        partials=lambda y, a, b: (1, 1j),
    ),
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
