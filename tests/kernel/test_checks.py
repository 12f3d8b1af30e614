"""A check that fails as the program runs raises with the user's line, and writes nowhere else."""

import numpy as np
import pytest

import loopcast as lc

BACKENDS = ["cpp", "reference", pytest.param("triton-interpret", marks=pytest.mark.exhaustive)]


def in_a_parallel_loop(x, k):
    for i in lc.parallel(len(x)):
        x[i + 3] = 0  # fails


def with_limits_from_memory(x, k):
    for i in range(k[0], k[1]):
        x[i] = 0  # fails


def before_the_start(x, k):
    for i in range(len(x)):
        x[-k[i % 2]] = 0  # fails


def in_an_atomic_add(x, k):
    for i in lc.parallel(len(k)):
        lc.atomic_add(x, k[i], 1)  # fails


def in_a_while_that_runs_off(x, k):
    i = 0
    while x[i] < 100:  # fails
        i += 1


def before_a_while_that_needs_the_value(x, k):
    for i in lc.parallel(len(k)):
        v = int(x[k[i]])  # fails
        while v != 1:
            v = v // 2 if v % 2 == 0 else 3 * v + 1
        k[i] = v


def in_a_tuple(x, k):
    for i in range(len(x)):
        x[i] = (1.0, 2.0)[i]  # fails


def maximum_of_nothing(x, k):
    for i in range(len(x)):
        x[i] = x[:i].max()  # fails


def negative_size(x, k):
    for i in range(len(x)):
        x[i] = np.ones(i - 3).sum()  # fails


def zero_step(x, k):
    for i in range(len(x)):
        for j in range(0, 2, 4 - i):  # fails
            x[j] = 0


def different_lengths(x, k):
    for i in range(len(x)):
        x[: k[0]] = x[i:]  # fails


def negative_shift(x, k):
    for i in range(len(x)):
        x[i] = 1 << (i - 1)  # fails


def too_large_for_a_byte(x, k):
    for i in range(len(x)):
        x[i] = np.uint8(x[i]) + i * 100  # fails


FAILURES = {
    in_a_parallel_loop: (IndexError, r"index 1[0-2] is out of bounds for axis 0 with size 10"),
    with_limits_from_memory: (IndexError, "out of bounds"),
    before_the_start: (IndexError, "index -14 is out of bounds"),
    in_an_atomic_add: (IndexError, "index 14 is out of bounds"),
    in_a_while_that_runs_off: (IndexError, "index 10 is out of bounds"),
    before_a_while_that_needs_the_value: (IndexError, "index 14 is out of bounds"),
    in_a_tuple: (IndexError, "with size 2"),
    maximum_of_nothing: (ValueError, "zero-size array"),
    negative_size: (ValueError, "negative dimensions"),
    zero_step: (ValueError, "must not be zero"),
    different_lengths: (ValueError, "lengths of the arrays"),
    negative_shift: (ValueError, "negative shift count"),
    too_large_for_a_byte: (OverflowError, "out of bounds for uint8"),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", FAILURES)
def test_it_names_the_line_and_stays_inside_the_array(function, backend):
    (kind, message), padded = FAILURES[function], np.full(30, 7.0)
    with pytest.raises(kind, match=message) as caught:
        lc.kernel(function, backend=backend)(padded[10:20], np.array([3, 14]))
    assert caught.value.position.text.endswith("# fails")
    assert (padded[:10] == 7).all()
    assert (padded[20:] == 7).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_strict_zip_needs_equal_lengths(backend):
    @lc.kernel(backend=backend)
    def dot(x, y):
        total = 0
        for a, b in zip(x, y, strict=True):
            total += a * b
        return total

    assert dot(np.arange(8), np.arange(8)) == 140
    for lengths in [(8, 6), (6, 8)]:
        with pytest.raises(ValueError, match="strict zip"):
            dot(*map(np.arange, lengths))
