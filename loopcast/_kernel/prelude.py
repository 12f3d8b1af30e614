"""Functions of `math` that take a loop, written in the kernel language."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from loopcast._trace.run_time import is_run_time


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
    return root - (root * root > int(number))


def written_out(function: Any, args: Sequence[Any]) -> Callable[..., int] | None:
    """What to interpret in place of a function, if its arguments are known only at run time."""
    if not any(map(is_run_time, args)):
        return None
    function = getattr(function, "__wrapped__", function)
    return _gcd if function is math.gcd else _isqrt if function is math.isqrt else None
