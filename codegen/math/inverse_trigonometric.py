"""Inverse sine, cosine and tangent."""

from __future__ import annotations

import math

from loopcast.codegen.ir.expr import Expr, select, where_any
from loopcast.codegen.math import coefficients
from loopcast.codegen.math.arithmetic import Arithmetic
from loopcast.codegen.math.coefficients import PI


def asin(m: Arithmetic, x: Expr) -> Expr:
    is_outer, t, tail = _arcsine_parts(m, x)
    outer = _right_angle_minus(m, t + t, tail + tail)
    return select(is_outer, outer, t + tail).apply("copysign", x)


def acos(m: Arithmetic, x: Expr) -> Expr:
    is_outer, t, tail = _arcsine_parts(m, x)
    half = select(x < 0.0, _right_angle_minus(m, t, tail), t + tail)
    inner = _right_angle_minus(m, x, m.flip_sign(tail, m.sign_bit(x)))
    return select(is_outer, half + half, inner)


def _arcsine_parts(m: Arithmetic, x: Expr) -> tuple[Expr, Expr, Expr]:
    """Whether |x| > 1/2; a t <= 1/2; and `asin(t) - t`.

    t is |x|, or beyond 1/2 the sine of half of `acos(|x|)`.
    """
    is_outer = (abs(x) > 0.5).named("is_outer")
    square = select(is_outer, m.muladd(abs(x), -0.5, 0.5), x * x).named("square")
    t = select(is_outer, square.apply("sqrt"), abs(x)).named("t")
    return is_outer, t, (t * square * m.polynomial(square, coefficients.ASIN)).named("tail")


def _right_angle_minus(m: Arithmetic, angle: Expr, tail: Expr) -> Expr:
    high, low = m.split(PI / 2, m.precision)
    return (high - angle) + (low - tail)


def atan(m: Arithmetic, x: Expr) -> Expr:
    is_steep = (abs(x) > 1.0).named("is_steep")
    slope = select(is_steep, -1.0 / abs(x), abs(x)).named("slope")
    axis = select(is_steep, x.like(math.pi / 2), 0.0)
    return _turn(m, axis, slope).apply("copysign", x)


def atan2(m: Arithmetic, y: Expr, x: Expr) -> Expr:
    """The angle of the nearest axis, plus the arctangent of the slope against that axis."""
    y, x = y.named("y"), x.named("x")
    is_steep = (abs(y) > abs(x)).named("is_steep")
    slope = (select(is_steep, -x, abs(y)) / select(is_steep, abs(y), x)).named("slope")
    axis = select(is_steep, math.pi / 2, select(x < 0.0, x.like(math.pi), 0.0))

    def indeterminate() -> list[Expr]:
        """Two zeros, two infinities or a NaN."""
        angle = select(x.eq(0.0), 0.0, x.like(math.pi / 4))
        angle = select(x.like(1.0).apply("copysign", x) < 0.0, math.pi - angle, angle)
        return [select(abs(x).eq(abs(y)), angle, math.nan)]

    [angle] = where_any(slope.is_nan(), indeterminate, [_turn(m, axis, slope)])
    return angle.apply("copysign", y)


def _turn(m: Arithmetic, axis: Expr, slope: Expr) -> Expr:
    """`axis + atan(slope)`. Where the first two terms cancel, their sum is exact."""
    square = slope * slope
    # Near a slope of 1 the terms shrink slowly, so a third of them count as large.
    series = m.polynomial(square, coefficients.ATAN, len(coefficients.ATAN[m.dtype]) // 3)
    return m.muladd(slope * square, series, axis + slope)
