"""Derivatives, integrals, convolutions and polynomials, in the steps that NumPy takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopcast._numpy.creation import arange
from loopcast._numpy.external import in_numpy
from loopcast._numpy.indexing import along
from loopcast._numpy.rearranging import pad, sliding_window_view
from loopcast._symbolic import context, scalars
from loopcast._symbolic.array import TracedArray, implements
from loopcast._symbolic.derivatives import is_differentiating
from loopcast._symbolic.operands import as_array, as_dimension, as_dimensions, is_traced
from loopcast._symbolic.run_time import python_int
from loopcast.codegen import dtypes, promotion
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError
from loopcast.codegen.index import Index, maximum, minimum


def _require(margin: Index, cause: str) -> None:
    """Raise a ValueError if it is negative: at once, if the arguments decide that."""
    if context.guards().is_known(margin) and not context.guards().at_least(margin, 0):
        raise InvalidValueError(cause)
    context.scope().require(margin, cause)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    if not all(scalars.is_number(step) or not as_array(step).ndim for step in varargs):
        # Which formula it uses depends on whether the coordinates are evenly spaced.
        return in_numpy(np.gradient)(f, *varargs, axis=axis, edge_order=edge_order)
    f = as_array(f)
    dimensions = as_dimensions(axis, f.ndim)
    steps = varargs if len(varargs) > 1 else (varargs or (1.0,)) * len(dimensions)
    if len(steps) != len(dimensions):
        raise InvalidTypeError("np.gradient takes one spacing, or one for each axis")
    cause = "edge_order must be 1 or 2, and less than the length of each axis"
    if edge_order > 2:
        raise InvalidValueError(cause)
    for d in dimensions:
        _require(f.extents[d] - scalars.as_index(edge_order, "an order") - 1, cause)
    dtype = f.dtype if f.dtype.kind in "fc" else np.float64
    f = f.astype(dtype) if f.element.is_integer else f
    slopes = [_slope(f, *pair, edge_order, dtype) for pair in zip(dimensions, steps, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(f: TracedArray, d: int, step: Any, edge_order: Any, dtype: Any) -> Any:
    def at(place: int) -> Any:
        return along(f, d, place, place + 1 or None)

    middle = (along(f, d, 2, None) - along(f, d, None, -2)) / (2.0 * step)
    if edge_order == 1:
        first, last = (at(1) - at(0)) / step, (at(-1) - at(-2)) / step
    else:
        first = -1.5 / step * at(0) + 2.0 / step * at(1) + -0.5 / step * at(2)
        last = 0.5 / step * at(-3) + -2.0 / step * at(-2) + 1.5 / step * at(-1)
    return np.concatenate([first, middle, last], d, dtype=dtype)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = as_array(y)
    d = as_dimension(axis, y.ndim)
    if x is not None and as_array(x).ndim == 1:
        dx = np.diff(as_array(x))[(..., *[None] * (y.ndim - 1 - d))]
    elif x is not None:
        dx = np.diff(as_array(x), axis=axis)
    return (dx * (along(y, d, 1, None) + along(y, d, None, -1)) / 2.0).sum(axis)


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = as_array(ary).ravel()
    given = (x for x in (to_begin, flat[1:] - flat[:-1], to_end) if x is not None)
    dtype = flat.dtype.type if to_begin is None and to_end is None else flat.dtype
    return np.concatenate([as_array(x).ravel() for x in given], dtype=dtype)


def _vectors(a: Any, v: Any, mode: Any) -> tuple[Any, Any, Any]:
    """With the shorter of their lengths."""
    a, v = as_array(a), as_array(v)
    cause = "both arrays must have one dimension, and cannot be empty"
    if (a.ndim, v.ndim) != (1, 1):
        raise InvalidValueError(cause)
    if mode not in ("valid", "same", "full"):
        raise InvalidValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}")
    _require((shorter := context.guards().least(*a.extents, *v.extents)) - 1, cause)
    return a, v, python_int(shorter)


def _convolve(a: Any, v: Any, start: Any, left_out: Any) -> Any:
    """A full convolution, less so many of its elements, `start` of them at the front."""
    guards, dtype = context.guards(), np.result_type(a.dtype, v.dtype)
    working = promotion.accumulator_dtype(dtypes.from_numpy(dtype)).numpy
    if not guards.is_known(*a.extents, *v.extents):
        # As one number, since reasoning about the whole formula would take minutes.
        count = as_array(a.size + v.size - 1 - left_out).as_index("a size")
        most = guards.extremes.highest(a.extents[0] + v.extents[0]) or count
        places = arange(python_int(minimum(count, most)))[:, None] + start - arange(v.size)
        terms = np.take(a.astype(working), places, mode="clip") * v.astype(working)
        return terms.sum(1, working, where=(places >= 0) & (places < a.size)).astype(dtype)
    a, v = (v, a) if v.size > a.size else (a, v)
    widths = v.size - 1 - start, v.size - 1 - (left_out - start)

    def windows(x: Any) -> Any:
        return sliding_window_view(pad(x, widths), v.size)

    # Zeros at the ends are not enough, since a weight may be infinite.
    is_inside = windows(np.ones_like(a, bool)) if any(widths) else True
    terms = windows(a.astype(working)) * v.astype(working)[::-1]
    return terms.sum(1, working, where=is_inside).astype(dtype)


def _trimmed(mode: str, shorter: Any, rounds_up: Any = 0) -> tuple[Any, Any]:
    excess = shorter - 1
    return {
        "full": (0, 0),
        "same": ((excess + rounds_up) // 2, excess),
        "valid": (excess, 2 * excess),
    }[mode]


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v, shorter = _vectors(a, v, mode)
    # NumPy swaps the two if `v` is longer, and so centres the result one place later.
    is_swapped = python_int(minimum(maximum(v.extents[0] - a.extents[0], 0), 1))
    return _convolve(a, v[::-1].conj(), *_trimmed(mode, shorter, is_swapped))


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v, shorter = _vectors(np.atleast_1d(as_array(a)), np.atleast_1d(as_array(v)), mode)
    return _convolve(a, v, *_trimmed(mode, shorter))


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = as_array(x)
    y = np.zeros_like(x)
    for coefficient in as_array(p) if is_traced(p) else np.asarray(p):
        y = y * x + coefficient
    return y


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.pi * as_array(x)
    if is_differentiating():
        # Near zero, the derivative of the quotient would cancel.
        series = np.ones_like(angle)
        for n in range(14, 0, -2):
            series = 1 - series * angle * angle / (n * (n + 1))
        return np.where(abs(angle) < 0.5, series, np.sin(angle) / angle)
    angle = np.where(angle, angle, np.finfo(angle.dtype).eps if angle.dtype.kind == "f" else 1e-20)
    return np.sin(angle) / angle
