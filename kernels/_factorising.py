"""Factorisations of small float64 matrices. They also say which matrices do not have one."""

from __future__ import annotations

from typing import Any

import numpy as np

import loopcast as lc
from loopcast.kernels._common import Array

_EPSILON, _MOST_SWEEPS = 2.0**-52, 30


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


def _make_orthogonal(rows: Array, length: int) -> None:
    """Jacobi's method: rotate pairs of rows until their first `length` elements are orthogonal."""
    sweeps, has_rotated = 0, True
    while has_rotated and sweeps < _MOST_SWEEPS:
        sweeps, has_rotated = sweeps + 1, False
        for p in range(len(rows)):
            for q in range(p):
                u, v = rows[p, :length], rows[q, :length]
                uu, vv, uv = (u * u).sum(), (v * v).sum(), (u * v).sum()
                # What a deficient rank leaves of a row would shrink for ever.
                if (uv * uv > _EPSILON**2 * uu * vv) & (np.minimum(uu, vv) > _EPSILON**4):
                    ratio = (vv - uu) / (2 * uv)
                    tangent = np.copysign(1 / (abs(ratio) + np.sqrt(1 + ratio * ratio)), ratio)
                    cosine, has_rotated = 1 / np.sqrt(1 + tangent * tangent), True
                    for k in range(rows.shape[1]):
                        x, y = cosine * rows[p, k], cosine * rows[q, k]
                        rows[p, k], rows[q, k] = x - tangent * y, y + tangent * x


@lc.jit
def singular_vectors(a: Array) -> tuple[Array, Array]:
    """`(u * s).mT` and `vh`, in no order, with a row for each column. No element may exceed 1."""
    *stack, m, n = a.shape
    scaled, right = np.empty((*stack, n, m)), np.empty((*stack, n, n))
    for at in lc.parallel(a.shape[:-2]):
        rows = np.concatenate([a[at].T, np.eye(n)], 1)
        _make_orthogonal(rows, m)
        scaled[at], right[at] = rows[:, :m], rows[:, m : m + n]
    return scaled, right
