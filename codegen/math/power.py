"""`pow` and `hypot`."""

from __future__ import annotations

import math

from loopcast.codegen.ir.expr import Expr, select, where_any
from loopcast.codegen.math import coefficients, exponential
from loopcast.codegen.math.arithmetic import Arithmetic, clamp, ordered_sum
from loopcast.codegen.math.coefficients import LN2
from loopcast.codegen.math.logarithm import extended_log


def power(m: Arithmetic, x: Expr, y: Expr) -> Expr:
    """`exp(y * log(x))`. The exponential magnifies errors, so its argument is two floats."""
    log, log_low = extended_log(m, abs(x))
    # Beyond this every base but 1 gives zero or infinity.
    bounded = clamp(y, 2.0 ** (m.precision + 11))
    exponent, exponent_low = m.exact_product(bounded, log)
    magnitude = extended_exp(m, exponent, m.muladd(bounded, log_low, exponent_low))
    is_plain = (x > 0.0) & (x < math.inf) & y.eq(y)
    return where_any(~is_plain, lambda: [_special_power(x, y, magnitude)], [magnitude])[0]


def extended_exp(m: Arithmetic, x: Expr, x_low: Expr) -> Expr:
    """`exp(x + x_low)`. Little but the last sum rounds, so that 3**2 and the like are exact."""
    shifted, n = exponential.nearest_multiple(m, x, float(LN2))
    ln2, ln2_low = exponential.ln2_parts(m)
    high, low = m.muladd(n, -ln2, x), m.muladd(n, -ln2_low, x_low)
    r = (high + low).named("r")
    linear, linear_low = ordered_sum(x.like(1.0), high)
    tail = m.muladd(r * r, m.polynomial(r, coefficients.EXPM1), linear_low + low)
    return exponential.scale(m, linear + tail, shifted, x)


def _special_power(x: Expr, y: Expr, magnitude: Expr) -> Expr:
    """C's rules for a base that is negative, zero or infinite, and for NaN."""
    is_zero, is_infinite = x.eq(0.0), abs(x).eq(math.inf)
    limit = select(is_zero ^ (y > 0.0), x.like(math.inf), 0.0)
    result = select((is_zero | is_infinite) & y.eq(y), limit, magnitude)
    is_integer = y.apply("rint").eq(y)
    is_odd = is_integer & (y * 0.5).apply("rint").ne(y * 0.5)
    result = select(is_odd, result.apply("copysign", x), result)
    result = select((x < 0.0) & ~is_infinite & ~is_integer, math.nan, result)
    return select(x.eq(1.0) | y.eq(0.0), 1.0, result)


def hypot(m: Arithmetic, x: Expr, y: Expr) -> Expr:
    squares = m.muladd(x, x, y * y).named("squares")

    def rescale() -> list[Expr]:
        far = 2.0 ** ((m.bias + 1) * 3 // 4)
        factor = select(squares > 1.0, x.like(1 / far), far)
        u, v = x * factor, y * factor
        length = m.muladd(u, u, v * v).apply("sqrt") / factor
        return [select(abs(x).eq(math.inf) | abs(y).eq(math.inf), math.inf, length)]

    is_safe = (squares > m.smallest_normal * 2.0**m.precision) & (squares < math.inf)
    return where_any(~is_safe, rescale, [squares.apply("sqrt")])[0]
