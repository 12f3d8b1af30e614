"""Division of a converted integer by a constant, as in `pixels / 255`, without the divider."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from loopcast.codegen.dtypes import DType
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.rewriter import Results, Rewriter

# With a divisor this near to 1, no product of a 64-bit integer overflows or is subnormal.
_LARGEST_DIVISOR = 2.0**32


def divide_by_products(program: ir.Program) -> ir.Program:
    """Multiply by a reciprocal that is held in two parts.

    Needs: a unified program with no 16-bit arithmetic, for a target with FMA. Guarantees: no bit
    changes. With `p` bits of precision, the two products are within `2 ** (2 - 2p)` of the
    quotient, relatively. A quotient by a number of `k` significant bits is at least
    `2 ** -(p + k + 1)` from any tie, so both round alike if `k` is at most `p - 4`. Only an integer
    is known to be neither infinite nor tiny.

        y = div(x, 255.0)    ->    y = fma(x, high, mul(x, low))
    """
    return _Divider().run(program)


class _Divider(Rewriter):
    def rewrite(self, op: ir.Op) -> Results:
        if isinstance(op, ir.Apply) and op.operator == "div":
            x, divisor = (Expr(self.builder, value) for value in self.each(op.operands))
            if _is_converted_integer(x) and divisor.constant is not None:
                parts = _reciprocal(float(divisor.constant), x.dtype)
                if parts is not None:
                    high, low = parts
                    return x.apply("fma", high, x * low).value
        return super().rewrite(op)


def _is_converted_integer(x: Expr) -> bool:
    op = x.builder.definition(x.value)
    return isinstance(op, ir.Cast) and op.kind != "bitcast" and op.operand.dtype.is_integer


def _reciprocal(divisor: float, dtype: DType) -> tuple[float, float] | None:
    """Its first bits and the rest. They have one sign, so that zero keeps the quotient's."""
    if not 1 / _LARGEST_DIVISOR <= abs(divisor) <= _LARGEST_DIVISOR:
        return None
    precision = int(np.finfo(dtype.numpy).nmant) + 1
    significand, exponent = math.frexp(divisor)
    if not math.ldexp(significand, precision - 4).is_integer():
        return None
    exact, last_place = 1 / Fraction(divisor), Fraction(2) ** (1 - exponent - precision)
    high = math.trunc(exact / last_place) * last_place
    return float(high), math.copysign(float(exact - high), divisor)
