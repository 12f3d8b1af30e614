"""When the contract fixes an operation's result for the operands at hand.

A statement enters a program only if its condition holds in every call. So the bits of a result
are NumPy's, or it is marked as inexact and goes only where rounding errors do not grow.
"""

import math

import ml_dtypes
import numpy as np


def is_float(x):
    return np.asarray(x).dtype.kind not in "biu"


def wide(x):
    """In a float with more digits."""
    x = np.asarray(x)
    return x.astype(np.float64 if is_float(x) and x.itemsize < 8 else np.longdouble)


def _finite(x):
    x = np.asarray(x).astype(np.float64)
    return np.where(np.isfinite(x), x, 0)


def elements(*operands):
    return math.prod(np.broadcast_shapes(*map(np.shape, operands)))


def greatest_elements(*operands):
    """What they broadcast to, or else all that an outer product of them could have."""
    try:
        return elements(*operands)
    except ValueError:
        return math.prod(map(np.size, operands)) // 30


def product_elements(a, b):
    """At least those of `a @ b`, and a share for its work, which NumPy does slowly."""
    rows, columns = (np.size(x) // max(np.shape(a)[-1], 1) for x in (a, b))
    return rows * columns * (1 + np.shape(a)[-1] // 128) if np.size(a) else 1 << 30


def converts(x, dtype):
    """No float goes to an integer that does not hold it."""
    if not is_float(x) or np.dtype(dtype).kind not in "iu":
        return True
    whole, info = np.trunc(np.asarray(x).astype(np.float64)), np.iinfo(dtype)
    return bool(np.all((whole >= float(info.min)) & (whole < float(info.max + 1))))


def assigns(target, value):
    """NumPy reads what it has just written if two vectors with different strides overlap."""
    is_vector = np.ndim(target) == 1 and np.ndim(value) >= 1
    if is_vector and np.may_share_memory(target, value) and target.strides != value.strides[-1:]:
        return False
    return converts(value, target.dtype)


def assigns_in_order(target, indices, value):
    """NumPy promises no order among repeated indices, and follows their layout in memory."""
    is_ordered = np.ndim(indices) < 2 or np.asarray(indices).flags.c_contiguous
    return is_ordered and converts(value, target.dtype) and not np.may_share_memory(target, value)


def rounds_within(x, decimals):
    """NumPy rounds an integer to tens or more in float64, and converts the result back."""
    return is_float(x) or decimals >= 0 or converts(np.round(x / 1.0, decimals), x.dtype)


def scatters_into(x):
    """NumPy's `ufunc.at` writes even to a read-only array, which loopcast refuses.

    It also takes a Python int as an int64, so that a uint64 goes through float64.
    """
    return x.flags.writeable and (x.dtype.type is not np.uint64 or bool(np.all(x < 2**59)))


def has_no_nan(x):
    """The sign and the payload of one are unspecified."""
    return not np.isnan(x).any()


def has_one_zero(*operands):
    """Of the two, either may be the larger."""
    signs = [np.signbit(x[x == 0]) for x in map(np.asarray, operands)]
    return len(np.unique(np.concatenate(signs))) < 2


def _holds(totals, dtype):
    return bool(np.all(totals <= 2.0 ** (ml_dtypes.finfo(dtype).nmant + 1)))


def _is_whole(x):
    return bool(np.all(x == np.rint(x)))


def sums_exactly(x, axis, dtype=None):
    """Each partial sum is a whole number that the dtype holds, in whatever order it is made."""
    dtype = dtype or x.dtype
    if not is_float(np.zeros((), dtype)):
        return converts(x, dtype)
    terms = _finite(np.asarray(x).astype(dtype))
    # ml_dtypes starts a sum from -0, where NumPy and loopcast start from 0.
    if dtype == ml_dtypes.bfloat16 and np.signbit(terms[terms == 0]).any():
        return False
    return _is_whole(terms) and _holds(np.abs(terms).sum(axis), dtype)


def multiplies_alike(x, axis):
    """Where NumPy rounds a product of float16 depends on its buffers, so that has to be exact."""
    if x.dtype.type is not np.float16:
        return True
    factors = _finite(x)
    return _is_whole(factors) and _holds(np.maximum(np.abs(factors), 1).prod(axis), x.dtype)


def contracts_exactly(a, b, widens=True):
    """NumPy's `@` sums 16-bit floats in float32, and its `einsum` does not always."""
    if not (is_float(a) or is_float(b) or is_float(np.zeros(1, a.dtype) + np.zeros(1, b.dtype))):
        return True
    # A BLAS may skip a zero, and so miss the NaN that it makes of an infinity.
    if not (np.isfinite(a).all() and np.isfinite(b).all()) and not (np.all(a) and np.all(b)):
        return False
    left, right = _finite(a), _finite(b)
    dtype = np.float32 if widens else (np.zeros(1, a.dtype) + np.zeros(1, b.dtype)).dtype
    return _is_whole(left) and _is_whole(right) and _holds(np.abs(left) @ np.abs(right), dtype)


def multiplies_and_sums_exactly(a, b):
    """Whichever elements are paired."""
    dtype = (np.zeros(1, a.dtype) + np.zeros(1, b.dtype)).dtype
    if not is_float(np.zeros(1, dtype)):
        return True
    left, right = (np.asarray(x).astype(np.float64) for x in (a, b))
    most = np.abs(left).sum() * np.abs(right).max(initial=0)
    # The sign of a sum of zeros depends on whether it starts from one, which NumPy's do not all do.
    return _is_whole(left) and _is_whole(right) and _holds(most, dtype) and left.all() & right.all()


def is_moderate(*operands):
    """Far from overflow and underflow, where a relative error means nothing."""
    for x in map(np.asarray, operands):
        sizes, limit = np.abs(_finite(x)), 2.0**7 if x.dtype.type is np.float16 else 2.0**30
        if np.any((sizes > limit) | ((sizes < 1 / limit) & (sizes > 0))):
            return False
    return True


def sums_steadily(x, axis):
    """Nothing cancels, and no order of the terms overflows."""
    terms = _finite(x)
    limit = float(ml_dtypes.finfo(x.dtype if is_float(x) else np.float64).max) / 4
    return bool(np.all(terms >= 0) and np.all(terms.sum(axis) < limit))


def varies_steadily(x, axis):
    """The mean is not so much larger than the spread that its rounding shows in the variance."""
    terms = _finite(x)
    return (
        is_moderate(x)
        and sums_steadily(np.square(2 * x) if is_float(x) else terms**2, axis)
        and bool(np.all(4 * terms.var(axis) >= terms.mean(axis) ** 2))
    )


def is_clear_of(x, precise, threshold, precision):
    """No rounding error takes an element to the other side."""
    ours, best = (np.asarray(each).astype(np.float64) - threshold for each in (x, precise))
    margin = 32 * float(ml_dtypes.finfo(precision).eps) * abs(threshold)
    return not np.any((np.abs(best) <= margin + 2 * np.abs(ours - best)) | (ours * best < 0))
