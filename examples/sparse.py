"""A sparse matrix, in compressed rows, times a vector."""

import numpy as np

import loopcast as lc


@lc.jit
def sparse_product(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, x: np.ndarray
) -> np.ndarray:
    y = np.empty(len(starts) - 1, x.dtype)
    for row in lc.parallel(len(y)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total
    return y
