"""Reductions that skip NaN, weighted means and covariances."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from loopcast._numpy import reductions
from loopcast._numpy.external import in_numpy
from loopcast._symbolic import context
from loopcast._symbolic.array import FUNCTIONS, TracedArray, implements
from loopcast._symbolic.operands import as_array, as_dimensions, require
from loopcast.codegen.errors import DivisionByZeroError, InvalidTypeError, InvalidValueError


def _may_hold_nan(a: TracedArray) -> bool:
    """Whether NumPy looks for NaN in it. It treats bfloat16 here as it does integers."""
    return a.dtype.kind == "f"


def _replace_nan(plain: Any, neutral: float, /, a: Any, *args: Any, **kwargs: Any) -> Any:
    a = as_array(a)
    return plain(np.where(np.isnan(a), neutral, a) if _may_hold_nan(a) else a, *args, **kwargs)


implements(np.nansum)(functools.partial(_replace_nan, np.sum, 0))
implements(np.nanprod)(functools.partial(_replace_nan, np.prod, 1))
implements(np.nancumsum)(functools.partial(_replace_nan, np.cumsum, 0))
implements(np.nancumprod)(functools.partial(_replace_nan, np.cumprod, 1))


def _find_extremum(
    plain: Any,
    pair: np.ufunc,
    neutral: float,
    /,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = as_array(a)
    if not a.element.is_float or (initial is None and where is not True):
        return FUNCTIONS[plain](a, axis, out, keepdims, initial, where)
    counts = (a == a) & where
    least, missing = a.dtype.type(neutral), a.dtype.type(np.nan)
    start = None if initial is None else least
    extreme = FUNCTIONS[plain](np.where(counts, a, least), axis, None, keepdims, start)
    extreme = np.where(counts.any(axis, keepdims=keepdims), extreme, missing)
    if initial is not None:
        extreme = pair(extreme, as_array(initial).astype(a.dtype))
    return reductions.deliver_reduction(as_array(extreme).read(), out)


fmax = implements(np.nanmax)(functools.partial(_find_extremum, np.max, np.fmax, -np.inf))
fmin = implements(np.nanmin)(functools.partial(_find_extremum, np.min, np.fmin, np.inf))


def _find_position(
    plain: Any,
    neutral: float,
    /,
    a: Any,
    axis: Any = None,
    out: Any = None,
    *,
    keepdims: Any = False,
) -> Any:
    a = as_array(a)
    if _may_hold_nan(a) and 0 not in a.extents:
        require(as_array(~np.isnan(a).all(axis).any()), "All-NaN slice encountered")
    return _replace_nan(plain, neutral, a, axis, out, keepdims=keepdims)


implements(np.nanargmax)(functools.partial(_find_position, np.argmax, -np.inf))
implements(np.nanargmin)(functools.partial(_find_position, np.argmin, np.inf))


def _mask_nan(a: TracedArray, where: Any) -> Any:
    return (a == a) & where if _may_hold_nan(a) else where


@implements(np.nanmean)
def nanmean(a: Any, *args: Any, where: Any = True, **kwargs: Any) -> Any:
    return np.mean(a := as_array(a), *args, where=_mask_nan(a, where), **kwargs)


def _spread(
    plain: Any,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    a, less = as_array(a), ddof if correction is None else correction
    counted = _mask_nan(a, where)
    result = FUNCTIONS[plain](a, axis, dtype, None, less, keepdims, where=counted, mean=mean)
    if _may_hold_nan(a):
        result = np.where(counted.sum(axis, keepdims=keepdims) > less, result, np.nan)
    return reductions.deliver_reduction(result.read(), out)


implements(np.nanvar)(functools.partial(_spread, np.var))
implements(np.nanstd)(functools.partial(_spread, np.std))


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = as_array(a)
    dimensions = as_dimensions(axis, a.ndim)
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        total = as_array(np.size(a, tuple(dimensions))).astype(mean.dtype)
    else:
        w = as_array(weights)
        if w.shape != a.shape:
            if axis is None:
                raise InvalidTypeError("axis must be given when the shapes of a and weights differ")
            if w.shape != tuple(a.shape[d] for d in dimensions):
                raise InvalidValueError("the shape of weights must be that of a along the axis")
            shape = [size if d in dimensions else 1 for d, size in enumerate(a.shape)]
            w = w.transpose(np.argsort(dimensions)).reshape(shape)
        dtype = np.result_type(a.dtype, w.dtype, *["f8"] * (a.dtype.kind in "biu"))
        total = w.sum(axis, dtype, keepdims=keepdims)
        cause = "weights sum to zero, so they cannot be normalised"
        context.graph().refuse((total == 0).read(), cause, DivisionByZeroError)
        mean = np.multiply(a, w, dtype=dtype).sum(axis, keepdims=keepdims) / total
    if returned and total.shape != mean.shape:
        total = np.broadcast_to(total, mean.shape).copy()
    return (mean, total) if returned else mean


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [as_array(x) for x in (m, y) if x is not None]
    if fweights is not None or aweights is not None or any(0 in x.extents for x in given):
        return in_numpy(np.cov)(m, y, rowvar, bias, ddof, fweights, aweights, dtype=dtype)
    if any(x.ndim > 2 for x in given):
        raise InvalidValueError("np.cov takes at most 2 dimensions")
    if ddof is not None and ddof != int(ddof):
        raise InvalidValueError("ddof must be an integer")
    dtype = np.result_type(*(x.dtype for x in given), np.float64) if dtype is None else dtype
    first, *others = (np.atleast_2d(x).astype(dtype) for x in given)
    rows = [first if rowvar or given[0].ndim == 1 else first.T]
    rows += [x if rowvar or x.shape[0] == 1 else x.T for x in others]
    x = np.concatenate(rows) if others else rows[0]
    x = x - x.mean(1, keepdims=True)
    freedom = x.shape[1] - ((0 if bias else 1) if ddof is None else ddof)
    c = np.dot(x, x.T)
    c *= 1 / np.maximum(as_array(freedom), 0).astype(np.float64)
    return c.squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = np.sqrt(c.diagonal())
    return np.clip(c / deviations[:, None] / deviations, -1, 1)
