"""Hyperbolic functions, by the addition formulas. At a multiple of ln(2) they are sums of powers
of two, so only a short polynomial in the remainder is needed."""

from __future__ import annotations

from loopcast.codegen.dtypes import F32, F64
from loopcast.codegen.ir.expr import Expr, where_any
from loopcast.codegen.math import coefficients, exponential
from loopcast.codegen.math.arithmetic import Arithmetic, clamp

# From here on tanh rounds to 1.
_TANH_SATURATION = {F32: 10.0, F64: 20.0}


def sinh(m: Arithmetic, x: Expr) -> Expr:
    return _half_sum(m, abs(x), subtract=True).apply("copysign", x)


def cosh(m: Arithmetic, x: Expr) -> Expr:
    return _half_sum(m, abs(x), subtract=False)


def _half_sum(m: Arithmetic, a: Expr, subtract: bool) -> Expr:
    """Half of `exp(a) + exp(-a)` or of `exp(a) - exp(-a)`."""
    shifted, r = exponential.reduce_by_ln2(m, a)
    sinh_r = m.odd_polynomial(r, coefficients.SINH).named("sinh_r")
    cosh_excess = (r * r * m.polynomial(r * r, coefficients.COSH)).named("cosh_excess")
    rising = m.power_of_two(m.bits(shifted) + (m.bias - 1))
    falling = m.power_of_two((m.bias - 1) - m.bits(shifted))
    cosh_n, sinh_n = rising + falling, rising - falling
    value, slope = (sinh_n, cosh_n) if subtract else (cosh_n, sinh_n)
    usual = value + m.muladd(slope, sinh_r, value * cosh_excess)

    def huge() -> list[Expr]:
        return [exponential.scale_extreme(m, (sinh_r + cosh_excess + 1.0) * 0.5, shifted, a)]

    return where_any(a > exponential.normal_limit(m), huge, [usual])[0]


def tanh(m: Arithmetic, x: Expr) -> Expr:
    """With `x = n * ln(2) / 2 + r`, the tanh of the first term is `(2**n - 1) / (2**n + 1)`."""
    shifted, r = exponential.reduce_coarsely(m, clamp(x, _TANH_SATURATION[m.dtype]), 0.5)
    tanh_r = m.odd_polynomial(r, coefficients.TANH).named("tanh_r")
    two_to_n = m.power_of_two(m.bits(shifted) + m.bias).named("two_to_n")
    # Negated, so that it is -0.0 for n = 0 and leaves the sign of a zero alone.
    below, above = -(1.0 - two_to_n), two_to_n + 1.0
    return m.muladd(above, tanh_r, below) / m.muladd(below, tanh_r, above)
