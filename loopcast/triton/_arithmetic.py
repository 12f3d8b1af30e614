"""Triton's elementwise ops, in the operators of the loop IR."""

from __future__ import annotations

import operator
from collections.abc import Callable

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, F64, I8, I32, U64, DType
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.ir.expr import Expr, select
from loopcast.triton._ops import Op

Rule = Callable[..., Expr]


def unsigned(x: Expr) -> Expr:
    return x if x.dtype.is_bool else x.bitcast(dtypes.unsigned(x.dtype.bits))


def call(name: str) -> Rule:
    return lambda x, *others: x.apply(name, *others)


def as_unsigned(rule: Rule) -> Rule:
    return lambda *operands: rule(*map(unsigned, operands)).bitcast(operands[0].dtype)


def _divide(a: Expr, b: Expr) -> Expr:
    """The quotient rounded toward zero. No divisor traps, since a masked lane may have any."""
    if a.dtype.bits < 32:
        return _divide(a.cast(I32), b.cast(I32)).cast(a.dtype)
    if not a.dtype.is_signed:
        return a.apply("floordiv", b)
    if b.constant is None and a.dtype is I32 and (a.value.axes or b.value.axes):
        # Vectors divide only floats, and these hold every such quotient closely enough.
        return (a.cast(F64) / select(b.eq(0), 1, b).cast(F64)).cast(I32)
    return select(b.eq(-1), -a, a.apply("quot", select(b.eq(0) | b.eq(-1), 1, b)))


def _remainder(a: Expr, b: Expr) -> Expr:
    return a - _divide(a, b) * b


def _dropping_nan(name: str) -> Rule:
    return lambda a, b: select(b.is_nan(), a, a.apply(name, b))


def _high_product(a: Expr, b: Expr) -> Expr:
    """The upper half of the product of unsigned numbers."""
    if a.dtype.bits < 64:
        return (a.cast(U64) * b.cast(U64) >> a.dtype.bits).cast(a.dtype)
    (a0, a1), (b0, b1) = ((x & 0xFFFFFFFF, x >> 32) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xFFFFFFFF) >> 32)


def _signed_high_product(a: Expr, b: Expr) -> Expr:
    return as_unsigned(_high_product)(a, b) - select(a < 0, b, 0) - select(b < 0, a, 0)


_SAME_NAMES = "exp exp2 log log2 sin cos erf floor ceil sqrt fma select"
_OTHER_NAMES = {
    **{f"{name}{kind}": name for name in ("add", "sub", "mul", "abs") for kind in "if"},
    **{f"{name}i": name for name in ("and", "or", "xor", "shl")},
    **dict.fromkeys(("divf", "precise_divf", "approx_divf"), "div"),
    "maxsi": "max",
    "minsi": "min",
    "maximumf": "max",
    "minimumf": "min",
    "shrsi": "shr",
    "negf": "neg",
    "remf": "fmod",
    "precise_sqrt": "sqrt",
}
RULES: dict[str, Rule] = {
    **{name: call(name) for name in _SAME_NAMES.split()},
    **{name: call(ours) for name, ours in _OTHER_NAMES.items()},
    **{f"{name}ui": as_unsigned(call(name)) for name in ("max", "min", "shr")},
    "divsi": _divide,
    "remsi": _remainder,
    "divui": as_unsigned(_divide),
    "remui": as_unsigned(_remainder),
    "mulhiui": as_unsigned(_high_product),
    "mulhisi": _signed_high_product,
    "maxnumf": _dropping_nan("greater_of"),
    "minnumf": _dropping_nan("lesser_of"),
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
}
_ORDERED = {
    "eq": Expr.eq,
    "ne": lambda a, b: (a < b) | (a > b),
    "rd": lambda a, b: a.eq(a) & b.eq(b),
}
_OPPOSITES = {"eq": "ne", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "no": "rd"}
_CASTS = ("extf", "truncf", "fp_to_fp", "fptosi", "ptr_to_int", "int_to_ptr")


def compute(op: Op, *operands: Expr) -> Expr:
    """One elementwise op."""
    x, dtype = operands[0], op.result.dtype
    match op.name:
        case "cmpi":
            read = unsigned if op.word[0] == "u" else _signed
            return read(x).apply(op.word[-2:], read(operands[1]))
        case "cmpf":
            return _compare_floats(op.word, *operands)
        case "addptr":
            assert op.result.type.pointee is not None
            return x + _signed(operands[1]).cast(dtype) * op.result.type.pointee.size
        case "bitcast":
            return x.bitcast(dtype)
        case "fp_to_fp" if op.attribute("rounding") == "rtz":
            return _toward_zero(x, dtype)
        case "extsi" | "sitofp":
            return _signed(x).cast(dtype)
        case "extui" | "uitofp":
            return unsigned(x).cast(dtype)
        case "fptoui" if dtype is not BOOL:
            return x.cast(dtypes.unsigned(dtype.bits)).bitcast(dtype)
        case "trunci":
            return _wrap(x, dtype)
        case "clampf":
            kind = "numf" if op.attribute("propagateNan") == "none" else "imumf"
            return RULES[f"min{kind}"](RULES[f"max{kind}"](x, operands[1]), operands[2])
        case name if name in _CASTS:
            return x.cast(dtype)
        case name if name not in RULES:
            raise UnsupportedError(f"Triton's operation {name} is not supported here", op.position)
        case name if dtype is BOOL and name not in ("andi", "ori", "xori", "select"):
            widen: Rule = _signed if name.endswith("si") else operator.methodcaller("cast", I8)
            return _wrap(RULES[name](*map(widen, operands)), BOOL)
    return RULES[op.name](*operands)


def _signed(x: Expr) -> Expr:
    """As a signed number, one bit is 0 or -1."""
    return -x.cast(I8) if x.dtype.is_bool else x


def _wrap(x: Expr, dtype: DType) -> Expr:
    return (x & 1).ne(0) if dtype.is_bool else x.cast(dtype)


def _compare_floats(predicate: str, a: Expr, b: Expr) -> Expr:
    """An ordered comparison is false for a NaN, and an unordered one is true."""
    if predicate == "une":
        return a.ne(b)
    if predicate[0] == "u":
        return ~_compare_floats(f"o{_OPPOSITES[predicate[1:]]}", a, b)
    rule: Rule = _ORDERED.get(predicate[1:]) or call(predicate[1:])
    return rule(a, b)


def _toward_zero(x: Expr, dtype: DType) -> Expr:
    nearest = x.cast(dtype)
    below = (nearest.bitcast(dtypes.signed(dtype.bits)) - 1).bitcast(dtype)
    return select(abs(nearest.cast(x.dtype)) > abs(x), below, nearest)
