"""Logarithms. With `x = 2**e * (1 + f)` and `s = f / (2 + f)`, `log(1 + f)` is `2 * atanh(s)`."""

from __future__ import annotations

import math
from fractions import Fraction

from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.math import coefficients
from loopcast.codegen.math.arithmetic import Arithmetic, ordered_sum
from loopcast.codegen.math.coefficients import LN2, LN10
from loopcast.codegen.math.exponential import ln2_parts


def log(m: Arithmetic, x: Expr) -> Expr:
    e, f = _decompose(m, x)
    return m.muladd(e, float(LN2), m.muladd(*_tail_factors(m, f), f))


def log1p(m: Arithmetic, x: Expr) -> Expr:
    rounded = x + 1.0
    e, f = _decompose(m, rounded)
    # What the sum lost, times the slope. It is NaN where e is infinite, and any number will do.
    lost = ((x - (rounded - 1.0)) / rounded).apply("lesser_of", 1.0).named("lost")
    return m.muladd(e, float(LN2), f + m.muladd(*_tail_factors(m, f), lost)).apply("copysign", x)


def log2(m: Arithmetic, x: Expr) -> Expr:
    e, f = _decompose(m, x)
    return e + _scaled_log1p(m, f, 1 / LN2)


def log10(m: Arithmetic, x: Expr) -> Expr:
    e, f = _decompose(m, x)
    high, low = m.split(LN2 / LN10, m.precision // 2)
    return m.muladd(e, high, m.muladd(e, low, _scaled_log1p(m, f, 1 / LN10)))


def extended_log(m: Arithmetic, x: Expr) -> tuple[Expr, Expr]:
    """`log(x)` as a sum of two floats, with a dozen more bits than one holds. For finite x > 0."""
    e, f = _decompose(m, x)
    divisor, divisor_low = ordered_sum(f.like(2.0), f)
    reciprocal = 1.0 / divisor
    s = (f * reciprocal).named("s")
    product, product_low = m.exact_product(s, divisor)
    s_low = m.muladd(-s, divisor_low, (f - product) - product_low) * reciprocal

    # The series is 2 * s + 2/3 * s**3 + ..., and only those two terms need their low parts.
    square, square_low = m.exact_product(s, s)
    cube, cube_low = m.exact_product(square, s)
    weight, weight_low = m.split(Fraction(2, 3), m.precision)
    cubic, low = m.exact_product(cube, weight)
    low = m.muladd(m.muladd(square_low, s, cube_low), weight, low)
    slope = m.muladd(square, square, square) + 1.0
    low = m.muladd(s_low + s_low, slope, low)

    ln2, ln2_low = ln2_parts(m)
    series, series_low = ordered_sum(s + s, cubic)
    total, total_low = ordered_sum(e * ln2, series)
    low = m.muladd(e, ln2_low, low + series_low + total_low)
    rest = m.muladd(square, m.polynomial(square, coefficients.LOG_EXTENDED), weight_low)
    return ordered_sum(total, m.muladd(cube, rest, low))


def _decompose(m: Arithmetic, x: Expr) -> tuple[Expr, Expr]:
    """e and f, with `1 + f` between sqrt(1/2) and sqrt(2). If `log(x)` is not finite, e is it."""

    def normal(x: Expr, offset: int) -> list[Expr]:
        one, lowest = m.bits(x.like(1.0)), m.bits(x.like(math.sqrt(0.5)))
        # The addition carries into the exponent from sqrt(2) up.
        moved = m.bits(x) + (one - lowest)
        significand = m.from_bits((moved & ((1 << m.fraction_bits) - 1)) + lowest)
        return [m.small_integer(moved >> m.fraction_bits, offset - m.bias), significand]

    def unusual() -> list[Expr]:
        e, significand = normal(x * 2.0**m.precision, -m.precision)
        e = select(x < 0.0, math.nan, select(x < math.inf, e, x))
        return [select(x.eq(0.0), -math.inf, e), significand]

    is_normal = (x >= m.smallest_normal) & (x < math.inf)
    e, significand = m.where_any(~is_normal, unusual, normal(x, 0))
    return e.named("e"), (significand - 1.0).named("f")


def _tail_factors(m: Arithmetic, f: Expr) -> tuple[Expr, Expr]:
    """Two factors of `log(1 + f) - f`. As `2 * s = f - s * f`, the rounding of s matters little."""
    s = (f / (f + 2.0)).named("s")
    return s, m.muladd(s * s, m.polynomial(s * s, coefficients.LOG), -f)


def _scaled_log1p(m: Arithmetic, f: Expr, factor: Fraction) -> Expr:
    high, low = m.split(factor, m.precision)
    s, rest = _tail_factors(m, f)
    return m.muladd(f, high, m.muladd(s * rest, float(factor), f * low))
