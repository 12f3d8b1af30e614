"""Exponentials: `2**n * p(r)`, where n is an integer and r is what remains of the argument.

n travels as `shifted`, the float `n + m.shifter`, whose low bits are n.
"""

from __future__ import annotations

import math

from loopcast.codegen.dtypes import F32, F64
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.math import coefficients
from loopcast.codegen.math.arithmetic import Arithmetic, at_least, at_most
from loopcast.codegen.math.coefficients import LN2

# From here on erf rounds to 1.
_ERF_SATURATION = {F32: 4.0, F64: 6.0}


def exp(m: Arithmetic, x: Expr) -> Expr:
    shifted, r = reduce_by_ln2(m, x)
    power = m.muladd(m.polynomial(r, coefficients.EXP), r, 1.0)
    return scale(m, power.named("power"), shifted, x)


def exp2(m: Arithmetic, x: Expr) -> Expr:
    shifted = (x + m.shifter).named("shifted")
    r = (x - (shifted - m.shifter)).named("r")
    power = m.muladd(m.polynomial(r, coefficients.EXP2), r, 1.0)
    return scale(m, power.named("power"), shifted, x, octave=1.0)


def expm1(m: Arithmetic, x: Expr) -> Expr:
    # Further down the result rounds to -1.
    shifted, r = reduce_by_ln2(m, at_least(x, -float(m.precision)))
    tail = (r * r * m.polynomial(r, coefficients.EXPM1)).named("tail")
    two_to_n = m.power_of_two(m.bits(shifted) + m.bias).named("two_to_n")
    # The terms that cancel are added first, while they are still exact.
    usual = m.muladd(two_to_n, tail, m.muladd(two_to_n, r, two_to_n - 1.0))

    def huge() -> list[Expr]:
        return [scale_extreme(m, r + tail + 1.0, shifted, x)]

    return m.where_any(x > normal_limit(m), huge, [usual])[0].apply("copysign", x)


def erf(m: Arithmetic, x: Expr) -> Expr:
    """`-expm1(log(erfc(|x|)))`. That logarithm is smooth, so one polynomial serves everywhere."""
    a = at_most(abs(x), _ERF_SATURATION[m.dtype])
    log_erfc = m.muladd(-a, m.polynomial(a, coefficients.ERF), -a).named("log_erfc")
    shifted, r = reduce_coarsely(m, log_erfc)
    excess = m.muladd(r * r, m.polynomial(r, coefficients.EXPM1), r)
    two_to_n = m.power_of_two(m.bits(shifted) + m.bias).named("two_to_n")
    return m.muladd(two_to_n, excess, two_to_n - 1.0).apply("copysign", x)


def ln2_parts(m: Arithmetic) -> list[float]:
    """ln(2) in two parts. The first is so short that its product with any exponent is exact."""
    return m.split(LN2, m.precision - (m.bias + 1).bit_length())


def nearest_multiple(m: Arithmetic, x: Expr, step: float) -> tuple[Expr, Expr]:
    """`shifted` and n, for the integer n nearest to `x / step`."""
    shifted = m.muladd(x, 1 / step, m.shifter).named("shifted")
    return shifted, (shifted - m.shifter).named("n")


def reduce_by_ln2(m: Arithmetic, x: Expr, factor: float = 1.0) -> tuple[Expr, Expr]:
    """`shifted` and r, where `x = n * step + r`, `|r| <= step / 2` and `step = factor * ln(2)`."""
    shifted, n = nearest_multiple(m, x, factor * float(LN2))
    high, low = (factor * part for part in ln2_parts(m))
    return shifted, m.muladd(n, -low, m.muladd(n, -high, x)).named("r")


def reduce_coarsely(m: Arithmetic, x: Expr, factor: float = 1.0) -> tuple[Expr, Expr]:
    """The same with an error that grows with n, for functions that level off as it does."""
    if not m.has_fma:
        return reduce_by_ln2(m, x, factor)
    shifted, n = nearest_multiple(m, x, factor * float(LN2))
    return shifted, m.muladd(n, -factor * float(LN2), x).named("r")


def normal_limit(m: Arithmetic, octave: float = float(LN2)) -> float:
    """Below this magnitude of x, `2**(x / octave)` is well within the normal floats."""
    return (m.bias - 2) * octave


def scale(m: Arithmetic, power: Expr, shifted: Expr, x: Expr, octave: float = float(LN2)) -> Expr:
    """`power * 2**n`, for a power near 1 and an n near `x / octave`."""
    usual = m.from_bits(m.bits(power) + (m.bits(shifted) << m.fraction_bits))
    extreme = ~(abs(x) < normal_limit(m, octave))
    return m.where_any(extreme, lambda: [scale_extreme(m, power, shifted, x, octave)], [usual])[0]


def scale_extreme(
    m: Arithmetic, power: Expr, shifted: Expr, x: Expr, octave: float = float(LN2)
) -> Expr:
    """The same for results that may be subnormal, zero, infinite or NaN."""
    # Two factors, because 2**n itself may be out of range. Only the second product rounds.
    both = m.bits(shifted) + 2 * m.bias
    first = both >> 1
    result = power * m.power_of_two(first) * m.power_of_two(both - first)
    limit = (m.bias + m.precision + 1) * octave
    return select(x > limit, math.inf, select(x < -limit, 0.0, result))
