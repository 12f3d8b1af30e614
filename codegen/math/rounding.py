"""Rounding to an integer, for processors that have no instruction for it."""

from __future__ import annotations

from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.math.arithmetic import Arithmetic


def rint(m: Arithmetic, x: Expr) -> Expr:
    # From here up every float is an integer, so adding it rounds a smaller magnitude.
    integral = 2.0**m.fraction_bits
    rounded = (abs(x) + integral) - integral
    return select(abs(x) < integral, rounded.apply("copysign", x), x)


def floor(m: Arithmetic, x: Expr) -> Expr:
    nearest = rint(m, x).named("nearest")
    return nearest - select(nearest > x, x.like(1.0), 0.0)


def ceil(m: Arithmetic, x: Expr) -> Expr:
    return -floor(m, -x)


def trunc(m: Arithmetic, x: Expr) -> Expr:
    return floor(m, abs(x)).apply("copysign", x)
