"""What the routines share: the layout of a float, polynomials and arithmetic without error."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import F32, F64, DType
from loopcast.codegen.ir.expr import Expr, Operand, select, where_any

# Coefficients for each dtype, from the constant term up.
Polynomial = Mapping[DType, Sequence[float]]


class Arithmetic:
    """Float32 or float64 arithmetic, on a processor with or without FMA."""

    def __init__(self, dtype: DType, has_fma: bool, branches: bool = True) -> None:
        self.dtype, self.has_fma, self._branches = dtype, has_fma, branches
        self.signed, self.unsigned = dtypes.signed(dtype.bits), dtypes.unsigned(dtype.bits)
        self.fraction_bits, self.bias = {F32: (23, 127), F64: (52, 1023)}[dtype]
        self.precision = self.fraction_bits + 1
        self.smallest_normal = 2.0 ** (1 - self.bias)
        # Adding this rounds a small number to an integer, which the low bits of the sum then hold
        # in two's complement. It stands in for conversions, which AVX2 lacks for 64 bits.
        self.shifter = 1.5 * 2.0**self.fraction_bits

    def where_any(
        self, condition: Expr, rare: Callable[[], Sequence[Expr]], usual: Sequence[Expr]
    ) -> list[Expr]:
        """`rare()` where the condition holds. On a GPU, asking all lanes would cost too much."""
        if self._branches:
            return where_any(condition, rare, usual)
        return [select(condition, *pair) for pair in zip(rare(), usual, strict=True)]

    # Bits

    def bits(self, x: Expr) -> Expr:
        return x.bitcast(self.unsigned)

    def from_bits(self, bits: Expr) -> Expr:
        return bits.bitcast(self.dtype)

    def power_of_two(self, biased_exponent: Expr) -> Expr:
        """The float whose sign and exponent are the low bits of an integer."""
        return self.from_bits(biased_exponent << self.fraction_bits)

    def small_integer(self, bits: Expr, offset: int = 0) -> Expr:
        """`bits + offset` as a float, where the bits fit in its fraction."""
        base = 2.0**self.fraction_bits
        return self.from_bits(bits | self.bits(bits.const(base, self.dtype))) - (base - offset)

    def sign_bit(self, x: Expr) -> Expr:
        return self.bits(x) & (1 << self.dtype.bits - 1)

    def flip_sign(self, x: Expr, sign_bit: Expr) -> Expr:
        return self.from_bits(self.bits(x) ^ sign_bit)

    # Constants

    def split(self, number: Fraction, *widths: int) -> list[float]:
        """Positive floats that sum to a constant: one with each count of bits, then the rest."""
        parts = []
        for width in widths:
            unit = Fraction(2) ** (math.frexp(number)[1] - width)
            parts.append(number // unit * unit)
            number -= parts[-1]
        return [self.dtype.round(float(part)) for part in (*parts, number)]

    # Rounded arithmetic

    def muladd(self, a: Expr, b: Operand, c: Operand) -> Expr:
        """`a * b + c`, rounded once or twice."""
        return a.apply("fma", b, c) if self.has_fma else a * b + c

    def polynomial(self, x: Expr, polynomial: Polynomial, largest: int = 1) -> Expr:
        terms = polynomial[self.dtype]
        if len(terms) < 8:
            return self._horner(x, [x.like(term) for term in terms])
        # Two chains in x * x halve the latency. The largest terms keep Horner's smaller error.
        constants = [x.like(term) for term in terms]
        even, odd = (self._horner(x * x, constants[largest + k :: 2]) for k in (0, 1))
        return self._horner(x, [*constants[:largest], even, odd])

    def odd_tail(self, x: Expr, polynomial: Polynomial) -> Expr:
        """`x**3 * P(x**2)`: what an odd function adds to x."""
        return x * (x * x) * self.polynomial(x * x, polynomial)

    def odd_polynomial(self, x: Expr, polynomial: Polynomial) -> Expr:
        """`x + x**3 * P(x**2)`."""
        # Adding zero makes a factor of -0.0 positive, so that x = -0.0 keeps its sign.
        factor = self.muladd(x * x, self.polynomial(x * x, polynomial), 0.0)
        return self.muladd(x, factor, x)

    def _horner(self, x: Expr, terms: Sequence[Expr]) -> Expr:
        total = terms[-1]
        for term in reversed(terms[:-1]):
            total = self.muladd(total, x, term)
        return total

    # Exact arithmetic: a rounded result and its error, barring overflow and underflow

    def exact_product(self, a: Expr, b: Operand) -> tuple[Expr, Expr]:
        product = a * b
        if self.has_fma:
            return product, a.apply("fma", b, -product)
        (a_high, a_low), (b_high, b_low) = self._halves(a), self._halves(a.like(b))
        return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low

    def _halves(self, x: Expr) -> tuple[Expr, Expr]:
        """Two parts so short that products of parts are exact."""
        spread = x * (2.0 ** ((self.precision + 1) // 2) + 1)
        high = spread - (spread - x)
        return high, x - high


def ordered_sum(larger: Expr, smaller: Expr) -> tuple[Expr, Expr]:
    """A rounded sum and its error, where `larger` is a multiple of an ulp of `smaller`."""
    total = larger + smaller
    return total, (larger - total) + smaller


def at_most(x: Expr, limit: Operand) -> Expr:
    """The lesser of the two. A NaN in `x` stays."""
    return x.like(limit).apply("lesser_of", x)


def at_least(x: Expr, limit: Operand) -> Expr:
    """The greater of the two. A NaN in `x` stays."""
    return x.like(limit).apply("greater_of", x)


def clamp(x: Expr, limit: float) -> Expr:
    return at_least(at_most(x, limit), -limit)
