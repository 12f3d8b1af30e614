"""Counter-based random numbers: Threefry-2x32 with 20 rounds (Salmon et al., SC11).

It needs only 32-bit additions, shifts and xor, so every back end gives the same bits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loopcast._symbolic.operands import as_array, is_traced
from loopcast.codegen.errors import InvalidTypeError

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_WORD = 0xFFFFFFFF


def _words(number: Any) -> tuple[Any, Any]:
    array: Any = as_array(number) if is_traced(number) else np.asarray(number)
    if array.dtype.kind not in "iu":
        raise InvalidTypeError(
            f"a seed or a counter is an integer of up to 64 bits, not {array.dtype}"
        )
    wide = array.astype(np.uint64)
    return wide.astype(np.uint32), np.right_shift(wide, 32).astype(np.uint32)


def _rounds(k0: Any, k1: Any, x0: Any, x1: Any, wrap: Callable[[Any], Any]) -> tuple[Any, Any]:
    key = (k0, k1, k0 ^ k1 ^ _KEY_PARITY)
    x0, x1 = wrap(x0 + k0), wrap(x1 + k1)
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x0 = wrap(x0 + x1)
            x1 = (wrap(x1 << bits) | (x1 >> 32 - bits)) ^ x0
        x0, x1 = wrap(x0 + key[group % 3]), wrap(x1 + key[(group + 1) % 3] + group)
    return x0, x1


def _threefry(seed: Any, counter: Any) -> tuple[Any, Any]:
    if not all(_is_64_bits(x) for x in (seed, counter)):
        with np.errstate(over="ignore"):  # NumPy's scalars warn when they wrap
            return _rounds(*_words(seed), *_words(counter), wrap=lambda x: x)
    # Python's ints are many times faster than NumPy's scalars.
    words = (int(x) >> shift & _WORD for x in (seed, counter) for shift in (0, 32))
    k0, k1, x0, x1 = words
    x0, x1 = _rounds(k0, k1, x0, x1, _WORD.__and__)
    return np.uint32(x0), np.uint32(x1)


def _is_64_bits(number: Any) -> bool:
    is_int = type(number) is int and -(1 << 63) <= number < 1 << 64
    return is_int or issubclass(type(number), np.integer)


def random_bits(seed: Any, counter: Any) -> Any:
    """A uint64 that depends only on the seed and the counter. Either may be an array."""
    low, high = (word.astype(np.uint64) for word in _threefry(seed, counter))
    return high << 32 | low


def random(seed: Any, counter: Any, dtype: Any = np.float64) -> Any:
    """A float64 or float32, uniform in [0, 1), that depends only on the seed and the counter."""
    if np.dtype(dtype) == np.float32:
        return (_threefry(seed, counter)[1] >> 8).astype(np.int32).astype(np.float32) * 2.0**-24
    if np.dtype(dtype) != np.float64:
        raise InvalidTypeError(f"random gives float32 or float64, not {np.dtype(dtype)}")
    return (random_bits(seed, counter) >> 11).astype(np.int64).astype(np.float64) * 2.0**-53
