"""Factorisations of small float64 matrices. Each also says which matrices do not have one."""

from __future__ import annotations

from typing import Any

import numpy as np

import loopcast as lc
from loopcast.kernels._common import Array


def _eliminate(rows: Array) -> Any:
    """Make the leading square upper triangular, with partial pivoting. Gives the swaps' sign."""
    sign = 1.0
    for k in range(len(rows)):
        pivot, largest = k, abs(rows[k, k])
        for i in range(k + 1, len(rows)):
            if abs(rows[i, k]) > largest:
                pivot, largest = i, abs(rows[i, k])
        if pivot != k:
            rows[k], rows[pivot], sign = rows[pivot].copy(), rows[k].copy(), -sign
        if largest != 0:
            for i in range(k + 1, len(rows)):
                factor = rows[i, k] / rows[k, k]
                for j in range(k + 1, rows.shape[1]):
                    rows[i, j] -= factor * rows[k, j]
    return sign


@lc.jit
def solve(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """For stacks of one length: the solutions, the pivots, and the signs of the permutations."""
    n = a.shape[-1]
    out, pivots, signs = np.empty(b.shape), np.empty(a.shape[:-1]), np.empty(a.shape[:-2])
    for at in lc.parallel(a.shape[:-2]):
        rows, x = np.concatenate([a[at], b[at]], 1), out[at]
        signs[at] = _eliminate(rows)
        for i in range(n - 1, -1, -1):
            pivots[*at, i] = rows[i, i]
            for column in range(x.shape[1]):
                rest = rows[i, n + column]
                for j in range(i + 1, n):
                    rest -= rows[i, j] * x[j, column]
                x[i, column] = rest / rows[i, i]
    return out, pivots, signs


@lc.jit
def cholesky(a: Array) -> tuple[Array, Array]:
    """The lower factors, from the lower triangles, and the squares of their diagonals."""
    out, squares = np.zeros(a.shape), np.empty(a.shape[:-1])
    for at in lc.parallel(a.shape[:-2]):
        lower = out[at]
        for i in range(len(lower)):
            for j in range(i + 1):
                rest = a[*at, i, j]
                for k in range(j):
                    rest -= lower[i, k] * lower[j, k]
                if j < i:
                    lower[i, j] = rest / lower[j, j]
                else:
                    lower[i, i], squares[*at, i] = np.sqrt(rest), rest
    return out, squares
