"""The functions of `triton.language.extra.libdevice`, by the names of their symbols."""

from __future__ import annotations

import functools
import math
import re

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import F32, F64, I32, I64
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.ir.expr import Expr, select
from loopcast.triton._arithmetic import RULES, Rule, as_unsigned, call, unsigned
from loopcast.triton._ops import Op

_ROUNDINGS = {"rn": "rint", "rz": "trunc", "rd": "floor", "ru": "ceil"}


def _bits(x: Expr) -> Expr:
    return x.bitcast(dtypes.signed(x.dtype.bits))


def _wide(rule: Rule) -> Rule:
    """A formula that loses a few bits, so that float32 takes it in float64."""
    return lambda *operands: rule(*(x.cast(F64) for x in operands))


def _population(x: Expr) -> Expr:
    x, ones = unsigned(x), (1 << x.dtype.bits) - 1
    x = x - (x >> 1 & ones // 3)
    x = (x & ones // 5) + (x >> 2 & ones // 5)
    return (x + (x >> 4) & ones // 17) * (ones // 255) >> x.dtype.bits - 8


def _leading_zeros(x: Expr) -> Expr:
    x = unsigned(x)
    for step in range(x.dtype.bits.bit_length() - 1):
        x |= x >> (1 << step)
    return _population(~x)


def _reverse_bits(x: Expr) -> Expr:
    for step in (1 << n for n in range(x.dtype.bits.bit_length() - 1)):
        low = ((1 << x.dtype.bits) - 1) // ((1 << step) + 1)
        x = (x & low) << step | x >> step & low
    return x


def _round(x: Expr) -> Expr:
    """Halves go away from zero."""
    whole = x.apply("trunc")
    return select(abs(x - whole) >= 0.5, whole + x.like(1).apply("copysign", x), whole)


def _asinh(x: Expr) -> Expr:
    a = abs(x)
    near = (a + a * (a / (1 + a.apply("hypot", 1)))).apply("log1p")
    return select(a > 1e150, a.apply("log") + math.log(2), near).apply("copysign", x)


def _acosh(x: Expr) -> Expr:
    near = (x - 1 + (x - 1).apply("sqrt") * (x + 1).apply("sqrt")).apply("log1p")
    return select(x > 1e150, x.apply("log") + math.log(2), near)


def _atanh(x: Expr) -> Expr:
    return ((2 * abs(x) / (1 - abs(x))).apply("log1p") / 2).apply("copysign", x)


def _cube_root(x: Expr) -> Expr:
    guess = abs(x).apply("pow", 1 / 3)
    better = guess + (abs(x) / (guess * guess) - guess) / 3
    return select(better.is_nan(), guess, better).apply("copysign", x)


def _sinpi(x: Expr) -> Expr:
    near = x - 2 * (x / 2).apply("rint")
    folded = select(abs(near) > 0.5, near.like(1).apply("copysign", near) - near, near)
    return (folded * math.pi).apply("sin")


def _scale(x: Expr, exponent: Expr) -> Expr:
    """In three steps, since the power of two alone may overflow."""
    left = exponent.apply("max", -3000).apply("min", 3000).cast(I64)
    third, wide = left.apply("quot", 3), x.cast(F64)
    for part in (third, third, left - 2 * third):
        wide *= (part + 1023 << 52).bitcast(F64)
    return wide


def _exponent(x: Expr) -> Expr:
    wide = abs(x.cast(F64))
    is_tiny = wide < 2.0**-1000
    found = (_bits(select(is_tiny, wide * 2.0**64, wide)) >> 52).cast(F64) - 1023
    found = select(is_tiny, found - 64, found)
    return select(wide.eq(0), -math.inf, select(wide < math.inf, found, wide))


def _next_after(x: Expr, to: Expr) -> Expr:
    moved = (_bits(x) + select((to > x) ^ (x < 0), _bits(x).like(1), -1)).bitcast(x.dtype)
    least = _bits(x).like(1).bitcast(x.dtype).apply("copysign", to)
    return select(
        x.is_nan() | to.is_nan(), x + to, select(x.eq(to), to, select(x.eq(0), least, moved))
    )


def _nearest_remainder(x: Expr, y: Expr) -> Expr:
    size = abs(y)
    rest = abs(x).apply("fmod", 2 * size)
    once = select(rest > size / 2, rest - size, rest)
    return select(once >= size / 2, select(rest > size, once - size, once), once) * x.like(1).apply(
        "copysign", x
    )


def _norm(*sides: Expr) -> Expr:
    return functools.reduce(call("hypot"), sides)


_PLAIN = """
    abs floor ceil trunc rint sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan
    atan2 sinh cosh tanh hypot erf erfc lgamma fmod fma pow copysign add sub mul div
"""
FUNCTIONS: dict[str, Rule] = {
    **{name: call(name) for name in _PLAIN.split()},
    **dict.fromkeys(("fabs", "llabs"), call("abs")),
    **dict.fromkeys(("nearbyint", "llrint"), call("rint")),
    **dict.fromkeys(("round", "llround"), _round),
    **dict.fromkeys(("ldexp", "scalbn"), _scale),
    **dict.fromkeys(("finite", "isfinite"), lambda x: abs(x) < math.inf),
    **dict.fromkeys(("norm3d", "norm4d"), _wide(_norm)),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), _wide(lambda *sides: 1 / _norm(*sides))),
    **dict.fromkeys(("mulhi", "mul64hi"), RULES["mulhisi"]),
    **dict.fromkeys(("umulhi", "umul64hi"), RULES["mulhiui"]),
    "tgamma": call("gamma"),
    "fdivide": call("div"),
    "rsqrt": RULES["rsqrt"],
    "rcp": lambda x: 1 / x,
    "exp10": lambda x: x.like(10).apply("pow", x),
    "powi": _wide(call("pow")),
    "asinh": _wide(_asinh),
    "acosh": _wide(_acosh),
    "atanh": _wide(_atanh),
    "cbrt": _wide(_cube_root),
    "rcbrt": _wide(lambda x: 1 / _cube_root(x)),
    "sinpi": _wide(_sinpi),
    "cospi": _wide(lambda x: _sinpi(0.5 - abs(x - 2 * (x / 2).apply("rint")))),
    "normcdf": _wide(lambda x: (x * -math.sqrt(0.5)).apply("erfc") / 2),
    "saturate": lambda x: x.apply("greater_of", 0).apply("lesser_of", 1),
    "fdim": lambda a, b: select(a <= b, 0, a - b),
    "remainder": _wide(_nearest_remainder),
    "nextafter": _next_after,
    "logb": _exponent,
    "ilogb": lambda x: select(x.is_nan(), -math.inf, _exponent(x)),
    "isnan": Expr.is_nan,
    "isinf": lambda x: abs(x).eq(math.inf),
    "signbit": lambda x: _bits(x) < 0,
    "popc": _population,
    "clz": _leading_zeros,
    "ffs": lambda x: select(x.eq(0), 0, _population(x ^ x - 1).cast(I32)),
    "brev": as_unsigned(_reverse_bits),
}


def call_extern(op: Op, *operands: Expr) -> Expr:
    symbol, dtype, x = op.strings[-1], op.result.dtype, operands[0]
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    if "_as_" in name:
        return x.bitcast(dtype)
    if found := re.fullmatch(r"(?:float|double)2(u?)(?:int|ll)_(r.)", name):
        whole = x.apply(_ROUNDINGS[found[2]])
        return whole.cast(dtypes.unsigned(dtype.bits) if found[1] else dtype).bitcast(dtype)
    if found := re.fullmatch(r"(u?)(?:int|ll|double)2(?:float|double)_rn", name):
        return (unsigned(x) if found[1] else x).cast(dtype)
    if name.endswith("_rn"):
        name = name[:-3] if name.startswith("fma") else name[1:-3]
    # A symbol's last letters may say which dtype it takes.
    suffix = {F32: "f", F64: "d", I64: "ll"}.get(x.dtype, "")
    if not (rule := FUNCTIONS.get(name) or FUNCTIONS.get(name.removesuffix(suffix))):
        cause = f"the external function {symbol} is not supported; write it with tl's functions"
        raise UnsupportedError(cause, op.position)
    return rule(*operands).cast(dtype)
