"""Sine, cosine and tangent."""

from __future__ import annotations

from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.math import angles, coefficients
from loopcast.codegen.math.arithmetic import Arithmetic, clamp


def sin(m: Arithmetic, x: Expr) -> Expr:
    result = _sine(m, x, angles.SINE)
    return result if m.has_fma else _keep_zero(x, result)


def cos(m: Arithmetic, x: Expr) -> Expr:
    return _sine(m, abs(x), angles.COSINE)


def _sine(m: Arithmetic, x: Expr, grid: angles.Grid) -> Expr:
    """`(-1)**n * sin(r)`. Measuring r from the nearest zero leaves one polynomial and no select."""
    if m.has_fma:
        shifted, r = angles.reduce_fused(m, x, grid)
        sine = m.odd_polynomial(r, coefficients.SIN)
    else:
        shifted, r, r_low = angles.reduce_extended(m, x, grid)
        rough_cosine = 1.0 - r * r * 0.42
        sine = r + (m.odd_tail(r, coefficients.SIN) + r_low * rough_cosine)
    # Rounding errors must not carry a peak past 1.
    return m.flip_sign(clamp(sine, 1.0), _parity(m, shifted))


def tan(m: Arithmetic, x: Expr) -> Expr:
    shifted, r, r_low = angles.reduce_extended(m, x, angles.TANGENT)
    rough_slope = m.muladd(r * r, 1.5, 1.0)
    tangent = (r + m.muladd(r_low, rough_slope, m.odd_tail(r, coefficients.TAN))).named("tangent")
    is_odd = m.flip_sign(x.like(1.0), _parity(m, shifted)) < 0.0
    return _keep_zero(x, select(is_odd, -1.0 / tangent, tangent))


def _parity(m: Arithmetic, shifted: Expr) -> Expr:
    """The sign bit of `(-1)**n`."""
    return m.bits(shifted) << (m.dtype.bits - 1)


def _keep_zero(x: Expr, result: Expr) -> Expr:
    """Adding a low part turns -0.0 into 0.0."""
    return select(x.eq(0.0), x, result)
