"""`erfc`, `lgamma` and `gamma`. An exponential magnifies errors, so its argument is two floats."""

from __future__ import annotations

import math

from loopcast.codegen.dtypes import F32, F64
from loopcast.codegen.ir.expr import Expr, iterate, select
from loopcast.codegen.math import coefficients
from loopcast.codegen.math.arithmetic import Arithmetic, at_most, ordered_sum
from loopcast.codegen.math.logarithm import extended_log
from loopcast.codegen.math.power import extended_exp

# From here on erfc rounds to 0.
_ERFC_LIMIT = {F32: 10.1, F64: 27.3}
# Stirling's series serves from the first. Below the second, reflection cancels few bits.
_STIRLING_FROM, _REFLECTED_BELOW = 8.0, -20.0
# Within this of its zeros at 1 and 2, lgamma has polynomials.
_NEAR_ZERO = 0.125


def _sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """A rounded sum and its error."""
    total = a + b
    kept = total - a
    return total, (a - (total - kept)) + (b - kept)


def erfc(m: Arithmetic, x: Expr) -> Expr:
    """`exp(-a**2) * (1 + rest) / (1 + 2 * a)` for `a = |x|`, where the rest stays below 0.3."""
    a = at_most(abs(x), _ERFC_LIMIT[m.dtype])
    t = (a / (a + 4.0)).named("t")
    square, square_low = m.exact_product(a, a)
    divisor, divisor_low = _sum(a + a, a.like(1.0))
    bell = extended_exp(m, -square, -square_low - divisor_low / divisor)
    tail = m.muladd(bell, t * m.polynomial(t - 0.625, coefficients.ERFC, 4), bell) / divisor
    return select(x < 0.0, 2.0 - tail, tail)


def lgamma(m: Arithmetic, x: Expr) -> Expr:
    high, _ = _extended_lgamma(m, x)
    t = x - x.apply("rint")

    def near_zero() -> list[Expr]:
        one, two = (m.polynomial(t, p) for p in (coefficients.LGAMMA_1, coefficients.LGAMMA_2))
        return [t * select(x < 1.5, one, two) + 0.0]

    is_near = (abs(t) <= _NEAR_ZERO) & (abs(x - 1.5) < 1.0)
    return m.where_any(is_near, near_zero, [select(_is_pole(x), math.inf, high)])[0]


def gamma(m: Arithmetic, x: Expr) -> Expr:
    magnitude = extended_exp(m, *_extended_lgamma(m, x))
    half = x.apply("floor") * 0.5
    signed = select((x < 0.0) & half.apply("floor").ne(half), -magnitude, magnitude)
    return select(_is_pole(x), select(x.eq(0.0), 1.0 / x, math.nan), signed)


def _is_pole(x: Expr) -> Expr:
    return (x <= 0.0) & x.apply("floor").eq(x)


def _extended_lgamma(m: Arithmetic, x: Expr) -> tuple[Expr, Expr]:
    """Stirling's series, after `gamma(x) = gamma(x + 1) / x` or reflection has made x large."""
    is_far, zero = x < _REFLECTED_BELOW, x.like(0.0)

    def step(y: Expr, y_low: Expr, product: Expr, product_low: Expr) -> list[Expr]:
        high, low = m.exact_product(product, y)
        low = m.muladd(product_low, y, m.muladd(product, y_low, low))
        following, lost = _sum(y, y.like(1.0))
        return [following, y_low + lost, high, low]

    y, y_low, *product = iterate(
        lambda y, *_: y < _STIRLING_FROM, step, select(is_far, -x, x), zero, x.like(1.0), zero
    )

    def reflected() -> list[Expr]:
        # gamma(x) gamma(-x) = -1 / (x r sinc(r)) but for its sign, with r from the nearest integer.
        r = x - x.apply("rint")
        log_sinc = r * r * m.polynomial(r * r, coefficients.LOG_SINC)
        return [*m.exact_product(x, r), log_sinc, x.like(-1.0)]

    divisor, divisor_low, rest, sign = m.where_any(is_far, reflected, [*product, zero, x.like(1.0)])
    series, series_low = _stirling(m, y, y_low)

    def divided() -> list[Expr]:
        log, log_low = extended_log(m, abs(divisor))
        high, low = _sum(sign * series, -log)
        return [*_sum(high, (sign * series_low - log_low - divisor_low / divisor + low) - rest)]

    high, low = m.where_any(x < _STIRLING_FROM, divided, ordered_sum(series, series_low))
    return select(series < math.inf, high, series), low


def _stirling(m: Arithmetic, y: Expr, y_low: Expr) -> tuple[Expr, Expr]:
    """`(y - 1/2) (log(y) - 1) + c + P(1 / y**2) / y`, where c is `(log(2 pi) - 1) / 2`."""
    log, log_low = extended_log(m, y)
    # Scaled, since splitting a factor could overflow.
    high, low = (part * 2.0**32 for part in m.exact_product((y - 0.5) * 2.0**-32, log - 1.0))
    reciprocal = (1.0 / y).named("reciprocal")
    c, c_low = m.split(coefficients.STIRLING_CONSTANT, m.precision)
    total, total_low = ordered_sum(high, y.like(c))
    slope = m.muladd(reciprocal, -0.5, log)
    low = m.muladd(y_low, slope, m.muladd(y - 0.5, log_low, low + total_low + c_low))
    series = m.polynomial(reciprocal * reciprocal, coefficients.STIRLING)
    return select(y < math.inf, total, y), m.muladd(reciprocal, series, low)
