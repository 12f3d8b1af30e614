"""Arithmetic on Python numbers that takes a loop or a branch, written in the kernel language."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._symbolic.run_time import EXACT_IN_FLOAT, is_run_time, may_round, python_dtype
from loopcast.codegen.dtypes import WEAK_INT


def _gcd(*numbers: int) -> int:
    a = 0
    for number in numbers:
        b = abs(int(number))
        while b:
            a, b = b, a % b
    return a


def _isqrt(number: int) -> int:
    # The square root of the nearest float64 is never too low, and at most one too high.
    root = int(math.sqrt(number))
    return root - (np.uint64(root) * np.uint64(root) > np.uint64(number)).item()


def _power(base: int, exponent: int) -> int | float:
    return float(base) ** exponent if exponent < 0 else operator.pow(base, exponent)


def _quotient(a: int, b: int) -> float:
    """`a / b`, rounded once where a float64 does not hold the ints."""
    rough = float(a) / b
    if a == 0 or max(abs(a), abs(b)) <= EXACT_IN_FLOAT:
        return rough
    divisor, scale = np.uint64(abs(b)), 1.0
    digits, rest = divmod(np.uint64(abs(a)), divisor)
    # Two more bits than are kept, and then one that says whether there is any remainder.
    while digits < 4 * EXACT_IN_FLOAT:
        bit = np.uint64(rest >= divisor - rest)
        digits, rest, scale = 2 * digits + bit, 2 * rest - bit * divisor, scale / 2
    return math.copysign(float(digits | np.uint64(rest != 0)) * scale, rough)


def is_missing(value: Any, answer: bool) -> Any:
    """`pd.isna`, or with the opposite answer `pd.notna`. Either gives a scalar Python's bool."""
    if isinstance(value, np.ndarray) and value.ndim:
        return np.isnan(value) == answer
    return bool(value is None or value != value) == answer


def written_out(function: Any, args: Sequence[Any]) -> Callable[..., Any] | None:
    """What to interpret in place of a function, if its arguments are known only at run time."""
    if not any(map(is_run_time, args)):
        return None
    function = getattr(function, "__wrapped__", function)
    return _gcd if function is math.gcd else _isqrt if function is math.isqrt else None


def operator_written_out(function: Any, operands: Sequence[Any]) -> Callable[..., Any] | None:
    """The same for an operator on Python ints."""
    if not any(map(is_run_time, operands)) or {*map(python_dtype, operands)} != {WEAK_INT}:
        return None
    last = operands[-1]
    if function in (operator.pow, operator.ipow):
        return None if type(last) is int or (last < 0) is False else _power
    if function in (operator.truediv, operator.itruediv) and any(map(may_round, operands)):
        is_scaling = type(last) is int and last.bit_count() == 1
        is_huge = any(type(x) is int and x.bit_length() > 64 for x in operands)
        return None if is_scaling or is_huge else _quotient
    return None
