"""The sizes with which a signature's named dimensions are traced."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

# It has the factors that reshapes ask for.
SIZE_UNIT = 2**6 * 3 * 5


def example_sizes() -> Iterator[int]:
    """None divides another."""
    return (SIZE_UNIT * prime for prime in primes_from(7))


def primes_from(start: int) -> Iterator[int]:
    return (n for n in itertools.count(start) if all(n % d for d in range(2, math.isqrt(n) + 1)))
