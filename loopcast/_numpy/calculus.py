"""Derivatives, integrals, convolutions and polynomials, in the steps that NumPy takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopcast._numpy.external import in_numpy
from loopcast._numpy.indexing import along
from loopcast._numpy.rearranging import pad, sliding_window_view
from loopcast._symbolic import scalars
from loopcast._symbolic.array import TracedArray, implements
from loopcast._symbolic.operands import as_array, as_dimension, as_dimensions, is_traced
from loopcast.codegen import dtypes, promotion
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError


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
    if edge_order > 2 or any(f.shape[d] <= edge_order for d in dimensions):
        raise InvalidValueError("edge_order must be 1 or 2, and less than the length of each axis")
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


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = as_array(a), as_array(v)
    if (a.ndim, v.ndim) != (1, 1) or a.size == 0 or v.size == 0:
        raise InvalidValueError("both arrays must have one dimension, and cannot be empty")
    if v.size > a.size:
        return correlate(v, a, mode)[::-1].conj().copy()
    count = v.size
    widths = {"valid": (0, 0), "same": (count // 2, (count - 1) // 2), "full": (count - 1,) * 2}
    if mode not in widths:
        raise InvalidValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}")
    dtype = np.result_type(a.dtype, v.dtype)
    working = promotion.accumulator_dtype(dtypes.from_numpy(dtype)).numpy

    def windows(x: Any) -> Any:
        return sliding_window_view(pad(x, widths[mode]), count)

    # Zeros at the ends are not enough, since a weight may be infinite.
    is_inside = True if mode == "valid" else windows(np.ones_like(a, bool))
    terms = windows(a.astype(working)) * v.astype(working).conj()
    return terms.sum(1, working, where=is_inside).astype(dtype)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = (np.atleast_1d(as_array(x)) for x in (a, v))
    longer, shorter = (v, a) if v.size > a.size else (a, v)
    return correlate(longer, shorter[::-1].conj(), mode)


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
    angle = np.where(angle, angle, np.finfo(angle.dtype).eps if angle.dtype.kind == "f" else 1e-20)
    return np.sin(angle) / angle
