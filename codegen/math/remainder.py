"""C's `fmod`, which is exact."""

from __future__ import annotations

import math

from loopcast.codegen.ir.expr import Expr, iterate, select, where_any
from loopcast.codegen.math.arithmetic import Arithmetic


def fmod(m: Arithmetic, x: Expr, y: Expr) -> Expr:
    a, b = abs(x), abs(y)
    # The quotients that one step can take.
    radix = 2.0 ** (m.precision - 3 if m.has_fma else m.precision // 2 - 3)

    def long_division() -> list[Expr]:
        # NaN ends both loops at once.
        dividend = select(b.eq(0.0) | a.eq(math.inf), math.nan, a)
        [divisor] = iterate(lambda d: d * radix <= dividend, lambda d: [d * radix], b)
        rest, _ = iterate(
            lambda _, d: d > b,
            lambda rest, d: [_short_remainder(m, rest, d), d * (1 / radix)],
            dividend,
            divisor,
        )
        return [rest]

    [rest] = where_any(a >= b * radix, long_division, [a])
    return select(rest < b, rest, _short_remainder(m, rest, b)).apply("copysign", x)


def _short_remainder(m: Arithmetic, a: Expr, b: Expr) -> Expr:
    """`a mod b` for a small quotient. Every step is exact but the division."""
    quotient = ((a / b + m.shifter) - m.shifter).named("quotient")
    if m.has_fma:
        rest = m.muladd(-quotient, b, a)
    else:
        # The quotient may have been rounded up, and then its product with b could overflow.
        factor = select(a > 2.0 ** (m.bias - 1), a.like(0.5), 1.0)
        high = m.from_bits(m.bits(b * factor) & -(1 << m.precision // 2))
        rest = (a * factor - quotient * high - quotient * (b * factor - high)) / factor
    return select(rest < 0.0, rest + b, rest)
