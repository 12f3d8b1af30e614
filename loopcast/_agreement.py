"""When a compiled result agrees with the uncompiled one. docs/guide/cli.md has the rule in words.

A result of exact operations must have the same bits. One that comes of a math function or of a
regrouped sum agrees if it is within rounding of the uncompiled result, or at least as close to the
float64 answer. The comparisons take arrays of one dtype and shape, and give a mask.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from loopcast.codegen.dtypes import DType
from loopcast.codegen.operators import Array

# How many roundings count as "within rounding". 16-bit floats are summed in float32, so few count.
_ROUNDINGS, _ROUNDINGS_16_BIT = 8, 2
# Nudging the inputs rounds each of them once, and a computation rounds several times.
_NUDGES, _NUDGED_PAIRS = 4, 3


def disagreeing(
    actual: Array,
    expected: Array,
    precision: np.dtype[Any] | None = None,
    precise: Array | None = None,
    nudged: Sequence[Array] = (),
    extremes: Sequence[Array] = (),
) -> Array:
    """The elements that break the contract.

    precision: the coarsest float on the way from an inexact operation. None if there is none.
    precise: the answer from float64 arguments.
    nudged: the uncompiled results from arguments that are one rounding off. They show how far
        rounding moves a result that cancels, or that jumps as an `argmax` does.
    extremes: the results if each inexact operation is off by all that it may be.
    """
    wrong = differing_bits(actual, expected)
    if precision is None or not wrong.any():
        return wrong
    precise = expected if precise is None else precise
    with np.errstate(all="ignore"):
        if actual.dtype.kind == "c":
            return np.asarray(wrong & ~_is_near(actual, expected, precision, precise, nudged))
        others = [precise.astype(actual.dtype), *nudged]
        if not _is_float(actual):
            return ~_is_among(actual, [expected, *others, *extremes])
        for extreme in extremes:
            wrong &= ~(
                np.isfinite(extreme)
                & np.isfinite(expected)
                & _is_among(actual, [expected, extreme])
            )
        for other in others:
            wrong &= differing_bits(actual, other)
        ours, theirs, best = (x.astype(np.float64) for x in (actual, expected, precise))
        # Where one of the two answers has overflowed, the other stands for both.
        theirs = np.where(np.isfinite(theirs), theirs, best)
        best = np.where(np.isfinite(best), best, theirs)
        slack = rounding_slack(best, precision) + _NUDGES * _largest_move(theirs, nudged)
        is_as_close = np.abs(ours - best) <= np.abs(theirs - best)
        return np.asarray(wrong & ~is_as_close & ~within_rounding(ours, theirs, best, slack))


def _is_near(
    actual: Array,
    expected: Array,
    precision: np.dtype[Any],
    precise: Array,
    nudged: Sequence[Array],
) -> Array:
    """The rule for complex numbers, which goes by the modulus. All that are not finite agree."""
    ours, theirs, best = (x.astype(np.complex128) for x in (actual, expected, precise))
    best = np.where(np.isfinite(best), best, theirs)
    slack = rounding_slack(best, precision) + _NUDGES * _largest_move(theirs, nudged)
    is_close = (abs(ours - theirs) <= slack) | (abs(ours - best) <= abs(theirs - best))
    return np.where(np.isfinite(ours), is_close & np.isfinite(best), ~np.isfinite(theirs))


def _largest_move(expected: Array, nudged: Sequence[Array]) -> Array:
    moves = (np.abs(other.astype(expected.dtype) - expected) for other in nudged)
    finite = (np.where(np.isfinite(move), move, 0) for move in moves)
    return np.asarray(np.max([np.zeros(expected.shape), *finite], 0))


def differing_bits(actual: Array, expected: Array) -> Array:
    """The payloads of NaNs do not count."""
    if actual.dtype.kind == "c":
        return np.asarray(differing_bits(_as_pairs(actual), _as_pairs(expected)).any(-1))
    bits = f"u{actual.itemsize}"
    wrong = actual.view(bits) != expected.view(bits)
    if _is_float(actual):
        with np.errstate(invalid="ignore"):
            wrong &= ~(np.isnan(actual) & np.isnan(expected))
    return np.asarray(wrong)


def rounding_slack(
    precise: Array,
    precision: np.dtype[Any],
    roundings: float | None = None,
    typical: float | None = None,
) -> Array:
    """How far rounding may move each element.

    One that is small through cancellation has the error of a typical one: by default, the median.
    """
    info, sizes = ml_dtypes.finfo(precision), np.abs(precise)
    if roundings is None:
        roundings = _ROUNDINGS_16_BIT if precision.itemsize == 2 else _ROUNDINGS
    if typical is None:
        ordinary = sizes[np.isfinite(sizes) & (sizes > 0)]
        middle = np.quantile(ordinary, 0.5, method="lower") if ordinary.size else 0
        typical = max(float(middle), float(info.smallest_normal))
    unit = roundings * float(info.eps)
    return np.asarray(unit * sizes + unit * typical)


def within_rounding(actual: Array, expected: Array, precise: Array, slack: Array) -> Array:
    """Whether each element is finite, and between the two answers or within the slack of one."""
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    low, high = np.minimum(precise, theirs), np.maximum(precise, theirs)
    return np.asarray(np.isfinite(ours) & (low - slack <= ours) & (ours <= high + slack))


def widen(argument: Any) -> Any:
    """Convert a float argument to float64, for the result that `disagreeing` takes as `precise`."""
    is_float = isinstance(argument, np.ndarray | np.generic) and argument.dtype.kind not in "biu"
    if not is_float:
        return argument
    return argument.astype(np.complex128 if argument.dtype.kind == "c" else np.float64)


def nudges(arguments: Sequence[Any]) -> list[list[Any]]:
    """The arguments whose results `disagreeing` takes as `nudged`."""
    rng = np.random.default_rng(0)
    return [each for _ in range(_NUDGED_PAIRS) for each in _nudged_pair(arguments, rng)]


def _nudged_pair(arguments: Sequence[Any], rng: np.random.Generator) -> tuple[list[Any], list[Any]]:
    """The arguments with each float one step up or down, and with each the other way."""

    def both(argument: Any) -> tuple[Any, Any]:
        if not (isinstance(argument, np.ndarray) and _is_float(argument)):
            return argument, argument
        if argument.dtype.kind == "c":
            up, down = (x.view(argument.dtype)[..., 0] for x in both(_as_pairs(argument)))
            return up, down
        bits = argument.view(f"i{argument.itemsize}")
        steps = rng.choice([-1, 1], argument.shape) * (np.isfinite(argument) & (argument != 0))
        up, down = (
            np.asarray(bits + s).astype(bits.dtype).view(argument.dtype) for s in (steps, -steps)
        )
        return np.where(np.isfinite(up), up, argument), np.where(np.isfinite(down), down, argument)

    pairs = list(map(both, arguments))
    return [up for up, _ in pairs], [down for _, down in pairs]


def special_values(dtype: DType, has_largest: bool = True) -> Array:
    """The inputs on which implementations are the likeliest to disagree."""
    if dtype.is_bool:
        return np.array([False, True])
    if dtype.is_complex:
        # The axes, where the branch cuts lie. NumPy's arithmetic on infinite parts varies.
        parts = (0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, -2.5)
        return np.array([complex(a, b) for a in parts for b in parts], dtype.numpy)
    if dtype.is_integer:
        small = [0, 1, 2, 3, 7, -1, -2, -7, dtype.bits - 1, dtype.bits, 100]
        edges = [dtype.lowest, dtype.lowest + 1, dtype.highest - 1, dtype.highest]
        return np.array([dtype.round(n) for n in small + edges], dtype.numpy)
    info = ml_dtypes.finfo(dtype.numpy)
    limits: list[Any] = [
        info.smallest_subnormal,
        info.smallest_normal,
        *[info.max] * has_largest,
        np.inf,
    ]
    sizes = np.array([0, 0.1, 0.5, 1, 1.5, 2.5, 3, 1000, *map(float, limits)])
    return np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype.numpy)


def _as_pairs(array: Array) -> Array:
    return np.stack([array.real, array.imag], -1)


def _is_among(actual: Array, others: Sequence[Array]) -> Array:
    return np.asarray((np.min(others, 0) <= actual) & (actual <= np.max(others, 0)))


def _is_float(array: Array) -> bool:
    return array.dtype.kind not in "biu"
