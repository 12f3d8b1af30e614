"""Reduction of an angle to `x = (n - phase) * step + r`, with n an integer and |r| <= step / 2.

n comes back as `shifted`, a float whose last bit is n's parity. The remainder is accurate relative
to its own size, however near x lies to a point of the grid.
"""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

from loopcast.codegen.dtypes import F32, F64
from loopcast.codegen.ir.expr import Expr, select, where_any
from loopcast.codegen.math.arithmetic import Arithmetic, ordered_sum
from loopcast.codegen.math.coefficients import INVERSE_PI, PI


class Grid(NamedTuple):
    steps_per_pi: int
    phase: float

    @property
    def step(self) -> Fraction:
        return PI / self.steps_per_pi


SINE, COSINE, TANGENT = Grid(1, 0.0), Grid(1, 0.5), Grid(2, 0.0)

# How many bits an angle may have before the point, for the parts of the step to be enough.
_FUSED_BITS = {F32: 16, F64: 40}
_EXTENDED_BITS = {F32: 10, F64: 23}
# How many words of 1 / pi multiply a huge angle. The closest that a float comes to the grid is
# about 2**-30 in float32 and 2**-62 in float64, and three leave a full precision beyond that.
_WINDOW_WORDS = 3


def reduce_fused(m: Arithmetic, x: Expr, grid: Grid) -> list[Expr]:
    """`shifted` and r, by one FMA for each of three parts of the step."""
    shifted, multiple = _nearest(m, x, float(1 / grid.step), grid.phase)
    r = x
    for part in m.split(grid.step, m.precision, m.precision):
        r = m.muladd(multiple, -part, r)
    is_huge = abs(x) > 2.0 ** _FUSED_BITS[m.dtype]
    shifted, r = where_any(is_huge, lambda: _reduce_huge(m, x, grid)[:2], [shifted, r])
    return [shifted, r.named("r")]


def reduce_extended(m: Arithmetic, x: Expr, grid: Grid) -> list[Expr]:
    """`shifted`, and r as a sum of two floats. The parts are so short that products are exact."""
    shifted, multiple = _nearest(m, x, float(1 / grid.step), grid.phase)
    first, second, third, last = m.split(grid.step, *[m.precision - _EXTENDED_BITS[m.dtype]] * 3)
    r, second_error = ordered_sum(m.muladd(multiple, -first, x), multiple * -second)
    r, third_error = ordered_sum(r, multiple * -third)
    r_low = m.muladd(multiple, -last, second_error + third_error)
    is_huge = abs(x) > 2.0 ** _EXTENDED_BITS[m.dtype]
    shifted, r, r_low = where_any(is_huge, lambda: _reduce_huge(m, x, grid), [shifted, r, r_low])
    return [shifted, r.named("r"), r_low.named("r_low")]


def _nearest(m: Arithmetic, x: Expr, density: float, phase: float) -> tuple[Expr, Expr]:
    """`shifted` and `n - phase`, for the integer n nearest to `x * density + phase`."""
    if not phase:
        shifted = m.muladd(x, density, m.shifter)
        return shifted, shifted - m.shifter
    shifted = m.muladd(x, density, phase) + m.shifter
    return shifted, (shifted - m.shifter) - phase


def _reduce_huge(m: Arithmetic, x: Expr, grid: Grid) -> list[Expr]:
    """Payne and Hanek's method: `x / step` modulo 2 in fixed point, by a long multiplication."""
    half = m.dtype.bits // 2
    significand = (m.bits(x) & ((1 << m.fraction_bits) - 1)) | (1 << m.fraction_bits)
    digits = _multiply(_digits([significand]), _digits(_window(m, x, grid)))
    sign = x.like(1.0).apply("copysign", x)
    first, *others = (
        m.small_integer(digit) * (sign * 2.0 ** (1 - half * place))
        for place, digit in enumerate(reversed(digits), 1)
    )
    shifted, multiple = _nearest(m, first, 1.0, grid.phase)
    # `x - x` makes the result NaN for an infinite angle.
    steps, steps_low = first - multiple, x - x
    for term in others:
        steps, error = ordered_sum(steps, term)
        steps_low += error
    step, step_low = m.split(grid.step, m.precision)
    r, r_low = m.exact_product(steps, step)
    return [shifted, *ordered_sum(r, m.muladd(steps_low, step, m.muladd(steps, step_low, r_low)))]


def _window(m: Arithmetic, x: Expr, grid: Grid) -> list[Expr]:
    """The words of `1 / step` that matter for x's exponent, the least significant first.

    The bits before them would only add even integers to the product.
    """
    width = m.dtype.bits
    # For 1 <= |x| < 2 the window starts at the bit worth 2**fraction_bits. It slides from there.
    exponent = (m.bits(abs(x)) >> m.fraction_bits) - m.bias
    stages = m.bias.bit_length() - (width - 1).bit_length()
    scaled = INVERSE_PI * grid.steps_per_pi / 2**m.precision
    words = [
        exponent.like(int(scaled * 2 ** (width * (place + 1))))
        for place in range(2**stages + _WINDOW_WORDS)
    ]
    # A barrel shifter slides it by whole words, with one row of selects for each bit.
    for stage in reversed(range(stages)):
        slides = (exponent & (width << stage)).ne(0)
        pairs = zip(words[1 << stage :], words, strict=False)
        words = [select(slides, later, word) for later, word in pairs]
    shift = exponent & (width - 1)
    return [
        (words[place] << shift) | (words[place + 1] >> 1 >> (width - 1 - shift))
        for place in reversed(range(_WINDOW_WORDS))
    ]


def _digits(words: list[Expr]) -> list[Expr]:
    """Half words, whose products fit in a word. The least significant come first."""
    half = words[0].dtype.bits // 2
    return [digit for word in words for digit in (word & ((1 << half) - 1), word >> half)]


def _multiply(short: list[Expr], long: list[Expr]) -> list[Expr]:
    """The low digits of a product, as many as `long` has."""
    zero = long[0].like(0)
    product = [zero] * len(long)
    for offset, factor in enumerate(short):
        carry = zero
        for place in range(offset, len(long)):
            column = factor * long[place - offset] + product[place] + carry
            product[place], carry = _digits([column])
    return product
