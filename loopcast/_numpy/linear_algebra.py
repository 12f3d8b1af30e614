"""Factorisations that are too small to be worth a call in NumPy from a loop.

As in NumPy, they are computed in float64.
"""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from loopcast._numpy.creation import arange
from loopcast._numpy.external import LinAlgError, in_numpy, is_small_in_loop
from loopcast._numpy.foresight import LINALG
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray, implements
from loopcast._symbolic.derivatives import is_differentiating
from loopcast._symbolic.operands import as_array, as_returned
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.graph.registry import Operation, lowerings

# From this many rows, LAPACK repays the call.
_LARGE_MATRIX = 32
# And for singular values, from this many columns or rows.
_MANY_COLUMNS, _MANY_ROWS = 9, 1024


def _is_taken(a: TracedArray) -> bool:
    return a.dtype.kind in "biu" or a.dtype.char in "fd"


def _is_factorised_here(a: TracedArray) -> bool:
    if a.ndim < 2 or not context.scope().agree(*a.extents[-2:]):
        raise LinAlgError("the last 2 dimensions of the array must be square")
    return _is_taken(a) and is_small_in_loop(a.extents[-1], _LARGE_MATRIX)


def _as_result(x: Any, *operands: TracedArray) -> Any:
    is_single = all(each.dtype.char == "f" for each in operands)
    result = x.astype(np.float32 if is_single else np.float64)
    return as_returned(result)


def _raise_if(failed: Any, message: str) -> None:
    trace, error = context.current(), LinAlgError(message)
    trace.may_raise(type(error))
    trace.graph.refuse(failed.read(), trace.state.note_raise(error), InvalidValueError)


def _eliminated(a: TracedArray, b: Any) -> tuple[Any, ...]:
    [solve_stacks] = lowerings(Operation.SOLVE)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    stacks = (np.broadcast_to(x.astype(np.float64), (*batch, *x.shape[-2:])) for x in (a, b))
    return (*solve_stacks(*stacks),)


def _solution(a: TracedArray, b: Any) -> Any:
    x, pivots, _ = _eliminated(a, b)
    _raise_if(pivots == 0, "Singular matrix")
    return x


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    matrix, given = as_array(a), as_array(b)
    is_small = _is_factorised_here(matrix) and _is_taken(given)
    columns = given[:, None] if given.ndim == 1 else given
    if not (given.ndim and context.scope().agree(matrix.extents[-1], columns.extents[-2])):
        raise InvalidValueError("np.linalg.solve needs as many rows in b as in a")
    if is_small and is_small_in_loop(columns.extents[-1], _LARGE_MATRIX):
        x = _solution(matrix, columns)
        return _as_result(x[..., 0] if given.ndim == 1 else x, matrix, given)
    return in_numpy(np.linalg.solve)(a, b)


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    if not _is_factorised_here(matrix := as_array(a)):
        return in_numpy(np.linalg.inv)(a)
    rows = as_array(np.arange(matrix.shape[-1]))
    return _as_result(_solution(matrix, rows[:, None] == rows), matrix)


def _sign_and_logarithm(a: TracedArray) -> tuple[Any, Any]:
    _, pivots, sign = _eliminated(a, a[..., :0])
    is_singular = (pivots == 0).any(-1)
    sign = np.where((pivots < 0).sum(-1) % 2 == 1, -sign, sign)
    logarithm = np.log(np.abs(pivots)).sum(-1)
    zero = _steep_zero(a) if is_differentiating() else 0.0
    return np.where(is_singular, zero, sign), np.where(is_singular, zero - np.inf, logarithm)


def _steep_zero(a: TracedArray) -> Any:
    """Zero for each matrix, with infinite slopes: a singular one must get no finite gradient."""
    absorbed = a.astype(np.float64) * 1e-100 + 1e300 - 1e300  # 0, but its slope is not
    return np.sqrt(absorbed).sum((-2, -1))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    if not _is_factorised_here(matrix := as_array(a)):
        return in_numpy(np.linalg.slogdet)(a)
    return LINALG.SlogdetResult(*(_as_result(x, matrix) for x in _sign_and_logarithm(matrix)))


@implements(np.linalg.det)
def det(a: Any) -> Any:
    if not _is_factorised_here(matrix := as_array(a)):
        return in_numpy(np.linalg.det)(a)
    sign, logarithm = _sign_and_logarithm(matrix)
    return _as_result(np.where(sign == 0, sign, sign * np.exp(logarithm)), matrix)


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    if not _is_factorised_here(matrix := as_array(a)):
        return in_numpy(np.linalg.cholesky)(a, upper=upper)
    [factorise] = lowerings(Operation.CHOLESKY)
    lower, squares = factorise((matrix.mT if upper else matrix).astype(np.float64))
    _raise_if(squares <= 0, "Matrix is not positive definite")
    return _as_result(lower.mT.copy() if upper else lower, matrix)


def _is_rotated_here(a: TracedArray) -> bool:
    # The derivative of an iteration that stops at once is not that of its limit.
    if (
        a.ndim < 2
        or is_differentiating()
        or not (_is_taken(a) and context.guards().is_known(a.extents[-1]))
    ):
        return False
    return all(map(is_small_in_loop, a.extents[-2:], (_MANY_ROWS, _MANY_COLUMNS)))


def _decompose(a: Any) -> tuple[Any, Any, Any]:
    """`u.mT`, `s` and `vh`, in no order and with a row for each column.

    Their signs need not be LAPACK's, which is why `svd` and `eigh` are called in NumPy.
    """
    [rotate] = lowerings(Operation.SINGULAR_VECTORS)
    wide = a.astype(np.float64)
    largest = abs(wide).max((-2, -1), keepdims=True, initial=np.finfo(np.float64).tiny)
    _raise_if(np.isnan(largest), "SVD did not converge")
    scaled, right = rotate(wide / largest)
    norms = np.sqrt((scaled * scaled).sum(-1, keepdims=True))
    return np.where(norms == 0, 0, scaled / norms), (norms * largest)[..., 0], right


def _descending(s: Any, a: TracedArray) -> Any:
    return np.sort(s)[..., ::-1][..., : a.shape[-2]]


def _pseudoinverse(a: TracedArray, cutoff: Any) -> tuple[Any, Any, Any]:
    """With the singular values, and which of them count."""
    left, s, right = _decompose(a)
    counts = s > cutoff * s.max(-1, keepdims=True)
    return (right * np.where(counts, 1 / s, 0)[..., None]).mT @ left, s, counts


def _default_cutoff(a: TracedArray, dtype: Any = np.float64) -> Any:
    return np.maximum(as_array(a.shape[-2]), a.shape[-1]).astype(np.float64) * np.finfo(dtype).eps


@implements(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    if not _is_rotated_here(matrix := as_array(x)):
        return in_numpy(np.linalg.svdvals)(x)
    return _as_result(_descending(_decompose(matrix)[1], matrix), matrix)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, *args: Any, **options: Any) -> Any:
    if args or options or not _is_rotated_here(matrix := as_array(A)):
        return in_numpy(np.linalg.matrix_rank)(A, *args, **options)
    s = svdvals(matrix)
    return (s > s.max(-1, keepdims=True, initial=0) * _default_cutoff(matrix, s.dtype)).sum(-1)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    matrix = as_array(a)
    if not (UPLO in ("L", "U") and _is_factorised_here(matrix) and _is_rotated_here(matrix)):
        return in_numpy(np.linalg.eigvalsh)(a, UPLO)
    lower, rows = (
        (matrix if UPLO == "L" else matrix.mT).astype(np.float64),
        arange(matrix.shape[-1]),
    )
    full = np.where(rows[:, None] >= rows, lower, lower.mT)
    # The shift makes every eigenvalue a singular value. The vectors then give them more precisely.
    shift = abs(full).sum(-1, keepdims=True).max(-2, keepdims=True)
    _, _, vectors = _decompose(full + np.where(rows[:, None] == rows, 2 * shift, 0))
    return _as_result(np.sort((vectors @ full * vectors).sum(-1)), matrix)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, *args: Any, **options: Any) -> Any:
    if args or options or not _is_rotated_here(matrix := as_array(a)):
        return in_numpy(np.linalg.pinv)(a, rcond, *args, **options)
    cutoff = 1e-15 if rcond is None else as_array(rcond)[..., None]
    return _as_result(_pseudoinverse(matrix, cutoff)[0], matrix)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    matrix, given = as_array(a), as_array(b)
    is_plain = matrix.ndim == 2 and given.ndim in (1, 2) and _is_taken(given)
    if not (is_plain and _is_rotated_here(matrix)):
        return in_numpy(np.linalg.lstsq)(a, b, rcond)
    if not context.scope().agree(matrix.extents[0], given.extents[0]):
        raise LinAlgError("Incompatible dimensions")
    # LAPACK takes its own precision in the place of a cutoff that makes no sense.
    cutoff: Any = _default_cutoff(matrix) if rcond is None else as_array(rcond)
    inverse, s, counts = _pseudoinverse(
        matrix, np.where((cutoff > 0) & (cutoff < 1), cutoff, 2.0**-53)
    )
    x, (m, n), rank = inverse @ given.astype(np.float64), matrix.shape, counts.sum()
    squares = np.atleast_1d(((matrix @ x - given) ** 2).sum(0))
    x, squares, s = (_as_result(y, matrix, given) for y in (x, squares, _descending(s, matrix)))
    return x, squares[: squares.size * ((rank == n) & (m > n))], rank.astype(np.int32), s


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: Any, *args: Any, **options: Any) -> Any:
    at, values = as_array(x), as_array(y)
    is_plain = at.ndim == values.ndim == 1 and at.dtype.char != "f" and not (args or options)
    is_low = is_plain and type(deg) is int and 0 <= deg < _MANY_COLUMNS - 1
    if not (is_low and _is_taken(values) and _is_rotated_here(at[:, None])):
        return in_numpy(np.polyfit)(x, y, deg, *args, **options)
    powers = itertools.accumulate([np.ones_like(at, np.float64), *[at] * deg], operator.mul)
    columns = np.stack([*powers][::-1], 1)
    scale = np.sqrt((columns * columns).sum(0))
    return lstsq(columns / scale, values, at.size * 2.0**-52)[0] / scale
