"""Operators and casts whose meaning is more than any processor's instruction gives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import F32, DType
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr, iterate, select
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter

Rules = dict[str, Callable[..., Expr]]


def expand_operators(
    program: ir.Program, has_float_extrema: bool = False, masks_shift_counts: bool = False
) -> ir.Program:
    """Spell out flooring division, wide shifts, NaN in max, bool arithmetic and saturating casts.

    Needs: a unified program with no 16-bit arithmetic. Guarantees: every cast is a `convert`
    between numbers or a `bitcast`; bools meet only `and`, `or`, `xor` and `not`; and nothing is
    left that could trap or be undefined on any target. Integer powers may become per-lane loops.
    Float `max` and `min` stay on a target that has them, NaN and all. `masks_shift_counts`
    picks the form of shift that Triton compiles right.

        c = floordiv(a, b)    ->    q = quot(a, safe_b); c = select(rounded_up, q - 1, q)
    """
    floats = _FLOAT if has_float_extrema else _FLOAT | _FLOAT_EXTREMA
    integers = _INTEGER | _MASKED_SHIFTS if masks_shift_counts else _INTEGER

    def find_rule(op: ir.Op) -> Callable[..., Expr] | None:
        if isinstance(op, ir.Cast) and op.kind == "cast":
            return functools.partial(_cast, dtype=op.result.dtype)
        if not isinstance(op, ir.Apply):
            return None
        dtype = op.signature[-1]
        rules = _BOOL if dtype.is_bool else floats if dtype.is_float else integers
        return rules.get(op.operator)

    def expand(r: Rewriter, op: ir.Compute) -> Results:
        if not (isinstance(op, ir.Cast | ir.Apply) and (rule := find_rule(op))):
            return None
        operands = op.operands if isinstance(op, ir.Apply) else [op.operand]
        return rule(*(Expr(r.builder, r[v]) for v in operands)).value

    return OpRewriter(ir.Compute, expand).run(program, only=find_rule)


def _cast(x: Expr, dtype: DType) -> Expr:
    if x.dtype.is_half:
        x = x.convert(F32)
    if dtype.is_bool:
        return x.ne(0)
    if x.dtype.is_bool:
        return select(x, x.const(1, F32 if dtype.is_half else dtype), 0).convert(dtype)
    if not (x.dtype.is_float and dtype.is_integer):
        return x.convert(dtype)
    if x.value.axes or not dtype.is_signed:
        return _saturate(x, dtype)
    # For one number, a branch that nearly always goes one way is cheaper.
    fits = abs(x) < float(dtype.highest)
    arms = (lambda: [x.convert(dtype).value], lambda: [_saturate(x, dtype).value])
    return Expr(x.builder, x.builder.branch(fits.value, *arms)[0])


def _saturate(x: Expr, dtype: DType) -> Expr:
    """Convert, clamped to the dtype. NaN gives 0. The highest integer may not be a float."""
    beyond = float(dtype.highest + 1)
    highest = min(float(dtype.highest), float(np.nextafter(x.dtype.numpy.type(beyond), 0)))
    low, high = _bounds(x)
    # greater_of drops a NaN on its left.
    known = x if dtype.lowest == 0 else select(x.is_nan(), 0, x)
    if low < dtype.lowest or dtype.lowest == 0:
        known = known.apply("greater_of", dtype.lowest)
    clamped = (known.apply("lesser_of", highest) if high > highest else known).convert(dtype)
    return clamped if highest == dtype.highest else select(x >= beyond, dtype.highest, clamped)


def _bounds(x: Expr) -> tuple[float, float]:
    """What a clip has made sure of, for an x that is not NaN."""
    op = x.builder.definition(x.value)
    if isinstance(op, ir.Apply) and op.operator in ("greater_of", "lesser_of"):
        pick = max if op.operator == "greater_of" else min
        limit, operand = (Expr(x.builder, value) for value in op.operands)
        if limit.constant is not None and math.isfinite(limit.constant):
            low, high = _bounds(operand)
            return pick(low, limit.constant), pick(high, limit.constant)
    return -math.inf, math.inf


def _same(x: Expr) -> Expr:
    return x


_BOOL: Rules = {
    **dict.fromkeys(("add", "max", "greater_of"), lambda a, b: a | b),
    **dict.fromkeys(("mul", "min", "lesser_of"), lambda a, b: a & b),
    **dict.fromkeys(("abs", "floor", "ceil", "trunc", "rint"), _same),
    "eq": lambda a, b: ~(a ^ b),
    "ne": lambda a, b: a ^ b,
    "lt": lambda a, b: ~a & b,
    "le": lambda a, b: ~a | b,
    "gt": lambda a, b: a & ~b,
    "ge": lambda a, b: a | ~b,
    "select": lambda condition, a, b: (condition & a) | (~condition & b),
}


# Integers


def _safe_divisor(b: Expr) -> Expr:
    """1 in place of 0 and of -1, which trap. Both leave a remainder of 0, as NumPy's do."""
    return select(b.eq(0) | b.eq(-1) if b.dtype.is_signed else b.eq(0), 1, b)


def _divide(operator: str, a: Expr, b: Expr) -> Expr:
    """Divide safely. Bytes go as 16-bit numbers, for which vectors have the multiplications."""
    if a.dtype.bits > 8:
        return a.apply(operator, _safe_divisor(b))
    wide = dtypes.signed(16) if a.dtype.is_signed else dtypes.unsigned(16)
    return a.convert(wide).apply(operator, _safe_divisor(b).convert(wide)).convert(a.dtype)


def _remainder(a: Expr, b: Expr) -> Expr:
    return _divide("rem", a, b)


def _rounded_up(remainder: Expr, b: Expr) -> Expr:
    """Whether the truncated quotient is above the floor."""
    if b.constant is not None and b.constant > 0:
        return remainder < 0
    return remainder.ne(0) & ((remainder < 0) ^ (b < 0))


def _exponent_of_two(b: Expr) -> int | None:
    number = b.constant
    return (
        number.bit_length() - 1
        if isinstance(number, int) and number > 0 and number.bit_count() == 1
        else None
    )


def _floor_divide(a: Expr, b: Expr) -> Expr:
    if (bits := _exponent_of_two(b)) is not None:
        return a >> bits
    if a.dtype.is_signed and a.dtype.bits >= 32 and (divisor := b.constant or 0) > 0:
        # ~a // b is ~(a // b). That saves the remainder, whose product is slow in wide lanes.
        sign = a >> (a.dtype.bits - 1)
        natural = (a ^ sign).bitcast(dtypes.unsigned(a.dtype.bits))
        return natural.apply("quot", divisor).bitcast(a.dtype) ^ sign
    quotient = _divide("quot", a, b)
    if a.dtype.is_signed:
        quotient = select(_rounded_up(a - quotient * _safe_divisor(b), b), quotient - 1, quotient)
        quotient = select(b.eq(-1), -a, quotient)
    return select(b.eq(0), 0, quotient)


def _modulo(a: Expr, b: Expr) -> Expr:
    if _exponent_of_two(b) is not None:
        return a & (b - 1)
    remainder = _remainder(a, b)
    return (
        select(_rounded_up(remainder, b), remainder + b, remainder)
        if a.dtype.is_signed
        else remainder
    )


def _shift(operator: str, masks_count: bool = False) -> Callable[[Expr, Expr], Expr]:
    def expand(a: Expr, count: Expr) -> Expr:
        last = a.dtype.bits - 1
        fits = count.bitcast(dtypes.unsigned(a.dtype.bits)) <= last
        if operator == "shift_right" and a.dtype.is_signed:
            return a >> select(fits, count, last)
        if masks_count:
            # LLVM makes one instruction of the form below. In Triton 3.7 and 3.8 that is PTX's
            # shift, which reads only 32 bits of the count.
            return select(fits, a, 0).apply(operator, count & last)
        return select(fits, a.apply(operator, select(fits, count, last)), 0)

    return expand


def _constant_power(base: Expr, exponent: int) -> Expr:
    if exponent <= 1:
        return base if exponent else base.like(1)
    root = _constant_power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    if exponent.constant is not None and exponent.constant >= 0:
        return _constant_power(base, int(exponent.constant))
    steps = select(exponent < 0, exponent & 1, exponent) if base.dtype.is_signed else exponent
    _, _, power = iterate(
        lambda left, _square, _power: left.ne(0),
        lambda left, square, power: (
            left >> 1,
            square * square,
            select((left & 1).ne(0), power * square, power),
        ),
        steps,
        base,
        base.like(1),
    )
    if not base.dtype.is_signed:
        return power
    return select((exponent < 0) & base.ne(1) & base.ne(-1), 0, power)


_INTEGER: Rules = {
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), _same),
    "abs": lambda x: select(x < 0, -x, x) if x.dtype.is_signed else x,
    "max": lambda a, b: a.apply("greater_of", b),
    "min": lambda a, b: a.apply("lesser_of", b),
    "floordiv": _floor_divide,
    "mod": _modulo,
    "fmod": _remainder,
    "shl": _shift("shift_left"),
    "shr": _shift("shift_right"),
    "pow": _integer_power,
}
_MASKED_SHIFTS: Rules = {
    "shl": _shift("shift_left", masks_count=True),
    "shr": _shift("shift_right", masks_count=True),
}


# Floats


def _extremum(operator: str) -> Callable[[Expr, Expr], Expr]:
    def expand(a: Expr, b: Expr) -> Expr:
        # The instruction gives its right operand if either is NaN, so a constant goes on the left.
        if b.constant is not None:
            a, b = b, a
        return select(a.is_nan(), a, a.apply(operator, b))

    return expand


def _float_modulo(a: Expr, b: Expr) -> Expr:
    remainder = a.apply("fmod", b)
    moved = select((remainder < 0) ^ (b < 0), remainder + b, remainder)
    return select(remainder.eq(0), b.like(0).apply("copysign", b), moved)


def _float_floor_divide(a: Expr, b: Expr) -> Expr:
    """The floor of the exact quotient, which can be below that of the rounded one."""
    remainder = a.apply("fmod", b)
    nearly_whole = (a - remainder) / b
    nearly_whole = select(_rounded_up(remainder, b), nearly_whole - 1, nearly_whole)
    floor = nearly_whole.apply("floor")
    whole = select(nearly_whole - floor > 0.5, floor + 1, floor)
    return select(
        b.eq(0), a / b, select(nearly_whole.eq(0), a.like(0).apply("copysign", a / b), whole)
    )


def _float_power(base: Expr, exponent: Expr) -> Expr:
    # Up to the fourth power, the roundings of the products stay within 3 ulp.
    if exponent.constant in (0, 1, 2, 3, 4):
        return _constant_power(base, int(exponent.constant or 0))
    return base.apply("pow", exponent)


_FLOAT_EXTREMA: Rules = {"max": _extremum("greater_of"), "min": _extremum("lesser_of")}
_FLOAT: Rules = {
    "floordiv": _float_floor_divide,
    "mod": _float_modulo,
    "pow": _float_power,
}
