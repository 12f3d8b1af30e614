"""Where Python's arithmetic raises or outgrows 64 bits, and the processor's gives a number.

Operands are scalars of float64, or of int64 for the low bits of an int.
"""

from __future__ import annotations

import cmath
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast._symbolic import context
from loopcast._symbolic.spans import Span
from loopcast.codegen.dtypes import I64, DType
from loopcast.codegen.errors import (
    DivisionByZeroError,
    IntegerOverflowError,
    InvalidValueError,
    LoopcastError,
)

OUTGROWN = (
    "an int has outgrown 64 bits; mask it, as in & 0xFFFFFFFF, or use a float or a NumPy integer"
)


def fail(cause: str, error: type[LoopcastError]) -> None:
    """Stop the program if it gets here."""
    fail_if(True, cause, error, guards_memory=True)


def fail_if(
    failed: Any, cause: str, error: type[LoopcastError], guards_memory: bool = False
) -> None:
    """`failed` is a bool, or a traced scalar of one."""
    if failed is not False:
        scope = context.scope()
        scope.refuse(
            scope.graph.constant(True) if failed is True else failed.read(),
            cause,
            error,
            guards_memory,
        )


# Ints


def has_wrapped(function: Any, operands: list[Any], spans: list[Span], result: Any) -> Any:
    """Whether an operator's true result is not the int64 `result`."""
    a, b = operands[0], operands[-1]
    match function:
        case operator.add if spans[1].low >= 0:
            return result < a
        case operator.add:
            return (a ^ result) & (b ^ result) < 0
        case operator.sub if spans[1].low >= 0:
            return result > a
        case operator.sub:
            return (a ^ b) & (a ^ result) < 0
        case operator.neg:
            return a == I64.lowest
        case operator.floordiv:
            return (a == I64.lowest) & (b == -1)
        case operator.lshift:
            return result >> b != a
        case operator.mul | operator.pow:
            for other, span in zip((b, a), spans, strict=True):
                if function is operator.mul and span.low == span.high > 0:
                    return (other > I64.highest // span.low) | (other < -(2**63 // span.low))
            return strays_from(function(a.astype(np.float64), b.astype(np.float64)), result)
    return False


def strays_from(estimate: Any, wrapped: Any) -> Any:
    """A result that has wrapped is a multiple of 2**64 away from its estimate in floats."""
    return abs(estimate - wrapped.astype(np.float64)) > 2.0**62


def check_truncation(x: Any, dtype: DType, cause: str = "") -> None:
    """Fail unless the whole part of a number is one of an integer dtype."""
    if x.element.is_integer:
        own = x.element
        below = x < dtype.lowest if own.lowest < dtype.lowest else False
        outside = (x > dtype.highest) | below if own.highest > dtype.highest else below
    else:
        x = x.astype(np.float64)
        # The conversion itself asks the same of an int64.
        is_odd = ~(abs(x) < float(dtype.highest + 1)) if dtype.is_signed else True
        # Not `x != x`, which the conversion shares, and which would then be on the usual path.
        fail_if(is_odd & ~(abs(x) >= 0), "cannot convert float NaN to integer", InvalidValueError)
        last = min(float(dtype.lowest - 1), math.nextafter(dtype.lowest, -math.inf))
        outside = is_odd & ((x <= last) | (x >= float(dtype.highest + 1)))
    cause = cause or f"the number is out of bounds for {dtype.numpy}; use a dtype that holds it"
    fail_if(outside, cause, IntegerOverflowError)


# Floats


def check_power(x: Any, y: Any, result: Any, of_zero: type[LoopcastError]) -> None:
    """An exponent that is a constant comes as a Python number."""
    is_constant = isinstance(y, int | float)
    if is_constant and not math.isfinite(y):
        return
    are_finite = np.isfinite(x) if is_constant else np.isfinite(x) & np.isfinite(y)
    if not is_constant or y < 0:
        failed = (x == 0) if is_constant else (x == 0) & (y < 0) & are_finite
        fail_if(failed, "zero cannot be raised to a negative power", of_zero)
    if not is_constant or y % 1:
        failed = (x < 0) & are_finite if is_constant else (x < 0) & (np.floor(y) != y) & are_finite
        cause = "a negative number to a fractional power is not a real number"
        fail_if(failed, cause, InvalidValueError)
    if not (is_constant and 0 <= y <= 1):
        fail_if(np.isinf(result) & are_finite, "the power is too large", IntegerOverflowError)


# Each is decided from the arguments, so that a dry run need not compute the function.
_OUTSIDE_DOMAIN: dict[object, Callable[..., Any]] = {
    math.sqrt: lambda x: x < 0,
    math.gamma: lambda x: (x <= 0) & (np.floor(x) == x),
    math.lgamma: lambda x: (x <= 0) & (np.floor(x) == x) & np.isfinite(x),
    math.log1p: lambda x: x <= -1,
    math.fmod: lambda x, y: (np.isinf(x) & (y == y)) | ((y == 0) & (x == x)),
    **dict.fromkeys((math.log, math.log2, math.log10), lambda x: x <= 0),
    **dict.fromkeys((math.asin, math.acos), lambda x: abs(x) > 1),
    **dict.fromkeys((math.sin, math.cos, math.tan), np.isinf),
}
_LARGEST_LOG, _LARGEST_ACOSH = math.log(sys.float_info.max), 710.4758600739439
_TOO_LARGE: dict[object, Callable[..., Any]] = {
    math.gamma: lambda x: (x > 171.6243769563027) | (abs(x) <= 2.0**-1024),
    math.lgamma: lambda x: x > 2.5599833278516383e305,
    math.exp2: lambda x: x >= sys.float_info.max_exp,
    **dict.fromkeys((math.exp, math.expm1), lambda x: x > _LARGEST_LOG),
    **dict.fromkeys((math.sinh, math.cosh), lambda x: abs(x) > _LARGEST_ACOSH),
}


def check_arguments(function: Any, *arguments: Any) -> None:
    """Of one of `math`'s functions."""
    name = f"math.{function.__name__}"
    if function in _OUTSIDE_DOMAIN:
        cause = f"math domain error: {name} is not defined here; NumPy's function gives NaN or inf"
        fail_if(_OUTSIDE_DOMAIN[function](*arguments), cause, InvalidValueError)
    if function in _TOO_LARGE:
        failed = _TOO_LARGE[function](*arguments) & np.isfinite(*arguments)
        cause = f"math range error: {name} overflows here; NumPy's function gives inf"
        fail_if(failed, cause, IntegerOverflowError)


# Complex numbers

# These are infinite at a pole. Any other function of finite numbers is so only by overflow.
_WITH_POLES = (cmath.log, cmath.log10, cmath.atan, cmath.atanh)


def check_complex(function: Any, arguments: list[Any], result: Any) -> None:
    """Of `abs`, a power or one of `cmath`'s functions. The arguments are scalars of complex128."""
    z, w, name = arguments[0], arguments[-1], function.__name__
    is_infinite = np.isinf(result) & np.isfinite(z) & np.isfinite(w)
    if function is operator.pow:
        failed = (z == 0) & ((w.real < 0) | (w.imag != 0))
        fail_if(failed, "zero cannot be raised to a negative or complex power", DivisionByZeroError)
    elif function is not operator.abs:
        is_undefined = np.isnan(result) & ~np.isnan(z) & ~np.isfinite(z)
        failed = is_undefined | is_infinite if function in _WITH_POLES else is_undefined
        fail_if(failed, f"math domain error: cmath.{name} is not defined here", InvalidValueError)
    fail_if(is_infinite, f"math range error: {name} overflows here", IntegerOverflowError)
