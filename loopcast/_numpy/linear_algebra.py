"""Linear systems and determinants that are too small to be worth a call in NumPy from a loop.

As in NumPy, they are computed in float64.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from loopcast._numpy.external import LinAlgError, in_numpy, is_small_in_loop
from loopcast._numpy.foresight import LINALG
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray, implements
from loopcast._symbolic.operands import as_array, as_returned
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.graph.registry import Operation, lowerings

# From this many rows, LAPACK repays the call.
_LARGE_MATRIX = 32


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
    return np.where(is_singular, 0.0, sign), np.where(is_singular, -np.inf, logarithm)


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
    return _as_result(sign * np.exp(logarithm), matrix)


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: Any = False) -> Any:
    if not _is_factorised_here(matrix := as_array(a)):
        return in_numpy(np.linalg.cholesky)(a, upper=upper)
    [factorise] = lowerings(Operation.CHOLESKY)
    lower, squares = factorise((matrix.mT if upper else matrix).astype(np.float64))
    _raise_if(squares <= 0, "Matrix is not positive definite")
    return _as_result(lower.mT.copy() if upper else lower, matrix)
