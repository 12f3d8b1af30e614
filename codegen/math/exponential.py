"""Exponentials: `2**n * p(r)`, where n is an integer and r is what remains of the argument."""

from __future__ import annotations

import math

from loopcast.codegen.ir.expr import Expr, select, where_any
from loopcast.codegen.math import coefficients
from loopcast.codegen.math.arithmetic import Arithmetic
from loopcast.codegen.math.coefficients import LN2


def exp(m: Arithmetic, x: Expr) -> Expr:
    shifted, r = reduce_by_ln2(m, x)
    power = m.muladd(m.polynomial(r, coefficients.EXP), r, 1.0)
    return scale(m, power.named("power"), shifted, x, float(LN2))


def exp2(m: Arithmetic, x: Expr) -> Expr:
    shifted = (x + m.shifter).named("shifted")
    r = (x - (shifted - m.shifter)).named("r")
    power = m.muladd(m.polynomial(r, coefficients.EXP2), r, 1.0)
    return scale(m, power.named("power"), shifted, x, 1.0)


def reduce_by_ln2(m: Arithmetic, x: Expr) -> tuple[Expr, Expr]:
    """`n + m.shifter` and r, where `x = n * ln(2) + r` and `|r| <= ln(2) / 2`."""
    shifted = m.muladd(x, float(1 / LN2), m.shifter).named("shifted")
    n = (shifted - m.shifter).named("n")
    # The high part is so short that its product with any useful n is exact.
    high, low = m.split(LN2, m.precision - (m.bias + 1).bit_length())
    return shifted, m.muladd(n, -low, m.muladd(n, -high, x)).named("r")


def scale(m: Arithmetic, power: Expr, shifted: Expr, x: Expr, octave: float) -> Expr:
    """`power * 2**n`, for an n near `x / octave` and a power near 1."""

    def extreme() -> list[Expr]:
        # Two factors, because 2**n itself may be out of range. Only the second product rounds.
        both = m.bits(shifted) + 2 * m.bias
        first = both >> 1
        result = power * m.power_of_two(first) * m.power_of_two(both - first)
        limit = (m.bias + m.precision + 1) * octave
        return [select(x > limit, math.inf, select(x < -limit, 0.0, result))]

    usual = m.from_bits(m.bits(power) + (m.bits(shifted) << m.fraction_bits))
    return where_any(~(abs(x) < (m.bias - 2) * octave), extreme, [usual])[0]
