"""Offsets and counts that do not fit in 32 bits."""

import numpy as np
import pytest

import loopcast as lc

pytestmark = [pytest.mark.exhaustive, pytest.mark.memory]

# Each size fits in 32 bits. Their product does not.
ROWS, COLUMNS = 2**15 + 3, 2**16 + 1
PLACES = np.array([5, 2**31 - 1, 2**31, 2**31 + 70_001, ROWS * COLUMNS - 1])
VALUES = np.array([1, 2, 4, 16, 8], np.int8)


def reads(x, rows, columns):
    flat = x.reshape(-1)
    return (
        flat.argmax(),
        x.sum(axis=1),
        x[rows, columns],
        flat[rows.astype(int) * x.shape[1] + columns],
        x[:, -1] + 1,
    )


def writes(x, rows, columns):
    x += 1
    x[rows, columns] = -1


@pytest.fixture(scope="module")
def x():
    """Shared, because getting its pages takes longer than a test."""
    return np.empty((ROWS, COLUMNS), np.int8)


@pytest.mark.parametrize("backend", ["cpp", "llvm"])
def test_an_array_of_more_than_2_to_the_31_elements(x, backend):
    x.fill(0)
    rows, columns = (index.astype(np.int32) for index in np.divmod(PLACES, COLUMNS))
    x[rows, columns] = VALUES
    read, write = (lc.jit(function, backend=backend) for function in (reads, writes))
    if backend == "cpp":
        # After this the sizes are arguments, and for LLVM they are constants.
        for function in (read, write):
            function(np.zeros((7, 9), np.int8), rows % 7, columns % 9)

    largest, sums, gathered, gathered_flat, last_column = read(x, rows, columns)
    assert largest == PLACES[VALUES.argmax()]
    np.testing.assert_array_equal(sums, np.bincount(rows, VALUES))
    np.testing.assert_array_equal(gathered, VALUES)
    np.testing.assert_array_equal(gathered_flat, VALUES)
    np.testing.assert_array_equal(last_column, x[:, -1] + 1)

    write(x, rows, columns)
    np.testing.assert_array_equal(x[rows, columns], -1)
    x[rows, columns] = 1
    assert x.min() == x.max() == 1
