"""Complex arithmetic and functions, in terms of real operators.

Branch cuts, signed zeros and infinities follow Annex G of C99, as NumPy's functions do.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from loopcast.codegen.dtypes import F64, I32, DType
from loopcast.codegen.ir.expr import Expr, select

# NumPy and Python multiply out a whole exponent below this, and take logarithms for any other.
_LEAST_LARGE_EXPONENT = 100
# Beside a number of this size 1 is lost in rounding, and its square still fits a float64.
_HUGE = 1e150
_LN2 = math.log(2)


class Complex(NamedTuple):
    real: Expr
    imag: Expr

    def cast(self, part: DType) -> Complex:
        return Complex(self.real.cast(part), self.imag.cast(part))

    def like(self, real: float, imag: float = 0.0) -> Complex:
        return Complex(self.real.like(real), self.real.like(imag))

    def scaled(self, factor: Expr | float) -> Complex:
        return Complex(self.real * factor, self.imag * factor)

    def is_nan(self) -> Expr:
        return self.real.is_nan() | self.imag.is_nan()

    def is_zero(self) -> Expr:
        return self.real.eq(0) & self.imag.eq(0)


Unary = Callable[[Complex], Complex]


def choose(condition: Expr, chosen: Complex, otherwise: Complex) -> Complex:
    return Complex(*(select(condition, *pair) for pair in zip(chosen, otherwise, strict=True)))


def _is_infinite(x: Expr) -> Expr:
    return abs(x).eq(math.inf)


def _is_finite(x: Expr) -> Expr:
    return abs(x) < math.inf


def _with_sign(size: Expr | float, sign: Expr) -> Expr:
    return sign.like(size).apply("copysign", sign)


# Arithmetic


def _multiply(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _divide(a: Complex, b: Complex) -> Complex:
    """By Smith's method, which squares nothing and so does not overflow on the way."""
    is_flat = abs(b.real) >= abs(b.imag)
    large, small = choose(is_flat, b, Complex(b.imag, b.real))
    first, second = choose(is_flat, a, Complex(a.imag, a.real))
    ratio = small / large
    scale = large + small * ratio
    imag = select(is_flat, second - first * ratio, first * ratio - second)
    top = choose(b.is_zero(), a, Complex(first + second * ratio, imag))
    scale = select(b.is_zero(), 0, scale)
    return Complex(top.real / scale, top.imag / scale)


def _equal(a: Complex, b: Complex) -> Expr:
    return a.real.eq(b.real) & a.imag.eq(b.imag)


def _ordering(strict: str, last: str) -> Callable[[Complex, Complex], Expr]:
    """NumPy orders by the real parts, and then by the imaginary ones."""

    def compare(a: Complex, b: Complex) -> Expr:
        by_real = a.real.apply(strict, b.real) & ~(a.imag.is_nan() | b.imag.is_nan())
        return by_real | (a.real.eq(b.real) & a.imag.apply(last, b.imag))

    return compare


def _extremum(strict: str, last: str) -> Callable[[Complex, Complex], Complex]:
    return lambda a, b: choose(a.is_nan() | _ordering(strict, last)(a, b), a, b)


def is_small_whole(exponent: float) -> bool:
    return abs(exponent) < _LEAST_LARGE_EXPONENT and exponent % 1 == 0


def whole_power(z: Complex, exponent: int) -> Complex:
    """For an exponent that `is_small_whole`."""
    result, square = None, z
    for bit in reversed(f"{abs(exponent):b}"):
        if bit == "1":
            result = square if result is None else _multiply(result, square)
        square = _multiply(square, square)
    if result is None or exponent > 0:
        return result or z.like(1)
    return choose(z.is_zero(), z.like(math.nan, math.nan), _divide(z.like(1), result))


def _power(z: Complex, w: Complex) -> Complex:
    size = abs(w.real)
    is_whole = w.imag.eq(0) & size.apply("floor").eq(size) & (size < _LEAST_LARGE_EXPONENT)
    bits, product, square = select(is_whole, size, 0).convert(I32), z.like(1), z
    for place in range(_LEAST_LARGE_EXPONENT.bit_length()):
        product = choose((bits & (1 << place)).ne(0), _multiply(product, square), product)
        square = _multiply(square, square)
    product = choose(w.real < 0, _divide(z.like(1), product), product)
    general = _exp(_multiply(w.cast(F64), _log(z.cast(F64)))).cast(z.real.dtype)
    of_zero = choose(w.real > 0, z.like(0), z.like(math.nan, math.nan))
    return choose(z.is_zero() & ~w.is_zero(), of_zero, choose(is_whole, product, general))


# Roots, exponentials and logarithms


def _sqrt(z: Complex) -> Complex:
    x, y = z
    size = abs(x).apply("max", abs(y))
    root = select(size > _HUGE, 0.25, select(size < 1 / _HUGE, 2.0**60, size.like(1)))
    near = z.scaled(root * root)
    large = ((abs(near.real) + near.real.apply("hypot", near.imag)) * 0.5).apply("sqrt") / root
    small = select(z.is_zero(), 0, abs(y) / (large + large))
    real, imag = choose(x >= 0, Complex(large, small), Complex(small, large))
    return choose(_is_infinite(y), Complex(abs(y), y), Complex(real, _with_sign(imag, y)))


def _grown(x: Expr) -> tuple[Expr, Expr]:
    """Two factors of `exp(x)`, so that a product with it overflows only if it must."""
    is_large = x > math.log(float(np.finfo(x.dtype.numpy).max)) - 1
    first = select(is_large, x * 0.5, x).apply("exp")
    return first, select(is_large, first, 1)


def _exp(z: Complex) -> Complex:
    x, y = z
    first, second = _grown(x)
    real, imag = (first * y.apply(name) * second for name in ("cos", "sin"))
    is_lost = _is_infinite(x) & ~_is_finite(y)
    return Complex(
        select(is_lost, first, real), select(y.eq(0), y, select(is_lost & (x < 0), 0, imag))
    )


def _expm1(z: Complex) -> Complex:
    x, y = z
    half = (y * 0.5).apply("sin")
    whole = _exp(z)
    near = x.apply("expm1") * y.apply("cos") - 2 * half * half
    return Complex(select(abs(x) < 1, near, whole.real - 1), whole.imag)


def _log_of_modulus(z: Complex) -> Expr:
    x, y = abs(z.real), abs(z.imag)
    large, small = x.apply("max", y), x.apply("min", y)
    ratio = select(small.eq(0), 0, small / large)
    logarithm = large.apply("log") + 0.5 * (ratio * ratio).apply("log1p")
    return select(_is_infinite(x) | _is_infinite(y), math.inf, logarithm)


def _log(z: Complex) -> Complex:
    return Complex(_log_of_modulus(z), z.imag.apply("atan2", z.real))


def _log1p(z: Complex) -> Complex:
    x, y = z
    real, imag = _log(Complex(x + 1, y))
    near = 0.5 * (x * (2 + x) + y * y).apply("log1p")
    return Complex(select((abs(x) < 0.5) & (abs(y) < 0.5), near, real), imag)


# Hyperbolic functions, of which the circular ones are quarter turns


def _hyperbolic(name: str, x: Expr, wave: Expr) -> Expr:
    """`sinh(x)` or `cosh(x)` times a sine or a cosine. A zero stays one beside any factor."""
    first, second = _grown(abs(x))
    sign = _with_sign(1, x) if name == "sinh" else x.like(1)
    product = select(second > 1, first * wave * (second * sign * 0.5), x.apply(name) * wave)
    product = select(wave.eq(0), wave * sign, product)
    return select(x.eq(0) & wave.is_nan(), x, product) if name == "sinh" else product


def _sinh_or_cosh(own: str, other: str) -> Unary:
    def function(z: Complex) -> Complex:
        x, y = z
        real = _hyperbolic(own, x, y.apply("cos"))
        real = select(_is_infinite(x) & ~_is_finite(y), math.inf, real)
        return Complex(real, _hyperbolic(other, x, y.apply("sin")))

    return function


_sinh, _cosh = _sinh_or_cosh("sinh", "cosh"), _sinh_or_cosh("cosh", "sinh")


def _tanh(z: Complex) -> Complex:
    x, y = z
    t, u, stretch = x.apply("tanh"), y.apply("tan"), x.apply("cosh")
    slope = select(abs(t) < 0.7, 1 - t * t, 1 / (stretch * stretch))
    imag = u * slope / (1 + (t * u) * (t * u))
    usual = Complex(t + t * u * imag, imag)
    real, imag = choose(_is_infinite(x) & ~_is_finite(y), Complex(t, t.like(0)), usual)
    return Complex(select(x.eq(0), x, real), select(y.eq(0), y, imag))


def _atanh(z: Complex) -> Complex:
    x, y = abs(z.real), z.imag
    gap = 1 - x
    real = 0.25 * (4 * x / (gap * gap + y * y)).apply("log1p")
    real = select(gap.eq(0) & (abs(y) < 1 / _HUGE), 0.5 * (_LN2 - abs(y).apply("log")), real)
    near = Complex(real, 0.5 * (2 * y).apply("atan2", gap * (1 + x) - y * y))
    modulus = (0.5 * x).apply("hypot", 0.5 * y)
    angle = select(y.is_nan() | (x.is_nan() & _is_finite(y)), math.nan, _with_sign(math.pi / 2, y))
    far = Complex(select(_is_infinite(modulus), 0, 0.25 * x / modulus / modulus), angle)
    real, imag = choose(_is_huge(z), far, near)
    return Complex(_with_sign(select(x.eq(0), 0, real), z.real), imag)


def _turned(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


def _circular(hyperbolic: Unary) -> Unary:
    def function(z: Complex) -> Complex:
        real, imag = hyperbolic(_turned(z))
        return Complex(imag, -real)

    return function


def _is_huge(z: Complex) -> Expr:
    return (abs(z.real) > _HUGE) | (abs(z.imag) > _HUGE)


def _roots_and_height(z: Complex) -> tuple[Complex, Complex, Expr]:
    """`sqrt(1 - z)`, `sqrt(1 + z)` and the imaginary part of `asin(z)`, after Kahan."""
    below, above = _sqrt(Complex(1 - z.real, -z.imag)), _sqrt(Complex(1 + z.real, z.imag))
    t = abs(below.real * above.imag - below.imag * above.real)
    near = (t + t * t / (1 + (1 + t * t).apply("sqrt"))).apply("log1p")
    return below, above, _with_sign(select(_is_huge(z), _log_of_modulus(z) + _LN2, near), z.imag)


def _asin(z: Complex) -> Complex:
    below, above, height = _roots_and_height(z)
    run = select(_is_huge(z), abs(z.imag), below.real * above.real - below.imag * above.imag)
    return Complex(select(z.real.eq(0), z.real, z.real.apply("atan2", run)), height)


def _acos(z: Complex) -> Complex:
    below, above, height = _roots_and_height(z)
    near = select(z.real.eq(0), math.pi / 2, 2 * below.real.apply("atan2", above.real))
    return Complex(select(_is_huge(z), abs(z.imag).apply("atan2", z.real), near), -height)


def _in_float64(function: Unary) -> Unary:
    """For a function whose roundings would add up in float32."""
    return lambda z: function(z.cast(F64)).cast(z.real.dtype)


_FUNCTIONS: dict[str, Unary] = {
    "sqrt": _sqrt,
    "exp2": lambda z: _exp(z.scaled(_LN2)),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: _log(z).scaled(1 / _LN2),
    "log10": lambda z: _log(z).scaled(math.log10(math.e)),
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _circular(_sinh),
    "cos": lambda z: _cosh(_turned(z)),
    "tan": _circular(_tanh),
    "asin": _asin,
    "acos": _acos,
    "atan": _circular(_atanh),
}
# What each operator gives for complex operands. No other operator takes them.
COMPLEX_FORMS: dict[str, Callable[..., Complex | Expr]] = {
    "add": lambda a, b: Complex(a.real + b.real, a.imag + b.imag),
    "sub": lambda a, b: Complex(a.real - b.real, a.imag - b.imag),
    "mul": _multiply,
    "div": _divide,
    "pow": _power,
    "neg": lambda z: Complex(-z.real, -z.imag),
    "abs": lambda z: z.real.apply("hypot", z.imag),
    "rint": lambda z: Complex(z.real.apply("rint"), z.imag.apply("rint")),
    "imag": lambda z: z.imag,
    "select": choose,
    "eq": _equal,
    "ne": lambda a, b: ~_equal(a, b),
    **{last: _ordering(last[0] + "t", last) for last in ("lt", "le", "gt", "ge")},
    "max": _extremum("gt", "ge"),
    "min": _extremum("lt", "le"),
    "exp": _exp,
    **{name: _in_float64(function) for name, function in _FUNCTIONS.items()},
}
