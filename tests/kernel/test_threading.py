"""A `range` loop is threaded where that changes no bit, no error and no write before an error."""

import math

import numpy as np
import pytest

import loopcast as lc
from kernel.agreeing import assert_agrees, calls, outcome, runs_of, whole
from loopcast.codegen.passes.common import thread_loops
from loopcast.codegen.reasons import Topic, listening

THREADED = "runs in parallel"
NOISE = np.random.default_rng(0).random((12, 17))
SIGNED = np.where(np.arange(40) % 16 == 13, -1.0, np.arange(40))


@pytest.fixture(autouse=True)
def _any_size_will_do(monkeypatch):
    monkeypatch.setattr(thread_loops, "_LEAST_WORK", 1)
    monkeypatch.setattr(thread_loops, "THREADED_WORK", 1)


def says(text, *argument_lists):
    def mark(function):
        function.said = text
        return calls(*argument_lists)(function)

    return mark


@says(THREADED, [NOISE, NOISE.T], [NOISE[:7, :9], NOISE[:9]])
def product_in_order(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            for k in range(len(b)):
                c[i, j] += a[i, k] * b[k, j]
    return c


@says(THREADED, [NOISE[:, :2]], [NOISE.T[:, :2]])
def pulls(at):
    pull = np.zeros((len(at), 2))
    for i in range(len(at)):
        for j in range(len(at)):
            if i != j:
                across, up = at[j, 0] - at[i, 0], at[j, 1] - at[i, 1]
                length = math.sqrt(across * across + up * up)
                pull[i, 0] += across / length
                pull[i, 1] += up / length
    return pull


def _escape(c, most):
    z = 0.0
    for count in range(most):
        if abs(z) > 2:
            return count
        z = z * z + c
    return most


@says(THREADED, [np.zeros((9, 11), np.uint8), 20], [np.zeros((10, 9), np.uint8), 300])
def early_return(picture, most):
    for row, column in np.ndindex(picture.shape):
        picture[row, column] = _escape(1 - row / 5 + column / 90, most)


@says(THREADED, [NOISE], [NOISE.T])
def own_temporary(x):
    out = np.empty(len(x))
    for i in range(len(x)):
        bins = np.zeros(5)
        for j in range(x.shape[1]):
            bins[j % 5] += x[i, j]
        out[i] = bins.max()
    return out


@says(f"over i {THREADED}", [NOISE, 7], [NOISE.T, 6])
def time_steps(u, steps):
    v = u.copy()
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4
        u, v = v, u
    return u


@says(f"over i {THREADED}", [NOISE[0], NOISE[1]], [NOISE[:, 0], NOISE[:, 1]])
def swaps_and_breaks(a, b):
    for trip in range(50):
        for i in range(len(a)):
            b[i] = a[i] / 2 + trip / 64
        a, b = b, a
        if abs(a[0] - b[0]) < 0.04:
            break
    return a, b, trip


@says(THREADED, [np.arange(1, 30)], [np.array([5, 6, 7, 9, 11, -1, 3, 0, 0, 0])])
def endless_after_the_error(starts):
    out = np.empty(len(starts), np.int64)
    for i in range(len(starts)):
        if starts[i] < 0:
            raise ValueError("negative")
        n, steps = starts[i], np.int64(0)
        while n != 1:
            n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
        out[i] = steps
    return out


# The interpreters would take long to give up on the endless trips.
ENDLESS = endless_after_the_error.calls[1]
endless_after_the_error.calls = endless_after_the_error.calls[:1]


@says(THREADED, [np.arange(40.0)], [SIGNED])
def roots_in_place(x):
    for i in range(len(x)):
        x[i] = math.sqrt(x[i])


@says(THREADED, [np.arange(0, 41, 4), np.arange(40) % 7], [np.arange(0, 41, 4), np.arange(40)])
def sparse_rows(starts, columns):
    x, y = np.arange(9.0), np.zeros(len(starts) - 1)
    for i in range(len(y)):
        for k in range(starts[i], starts[i + 1]):
            y[i] += x[columns[k]]
    return y


@says("must stop at its first error", [whole(9, 9) ** 2], [whole(9, 9)])
def checks_what_it_has_stored(x):
    for i in range(len(x)):
        for j in range(1, x.shape[1]):
            x[i, j] += math.sqrt(x[i, j - 1])


@says(THREADED, [NOISE])
def reuses_a_name_in_a_comprehension(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        first = sum([v * v for v in (x[i, 0], x[i, 1])])
        v = first + 1
        for j in range(x.shape[1]):
            out[i] += v * x[i, j]
    return out


@says("it carries total", [NOISE.ravel()])
def sums(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    return total


@says("may write an element of x", [whole(30)])
def recurs(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


@says("may write an element of y", [whole(30), np.zeros(1)])
def stores_one_element_sometimes(x, y):
    for i in range(len(x)):
        for j in range(i):
            if x[j] > 5:
                y[0] += x[i]


@pytest.mark.parametrize(("function", "backend"), runs_of(globals()))
def test_it_gives_the_result_of_running_in_order(function, backend):
    assert_agrees(function, backend)


@pytest.mark.parametrize("function", [f for f in list(globals().values()) if hasattr(f, "said")])
def test_it_says_how_it_runs(function):
    reasons = []
    with listening(reasons.append):
        lc.jit(function).lower(*function.calls[0])
    said = [f"{r.about[1]}: {r.text}" for r in reasons if r.topic is Topic.THREADING]
    assert any(function.said in text for text in said), said


def test_the_error_is_that_of_the_first_trip_that_fails():
    def looks_up(table, at):
        out = np.empty(len(at))
        for i in range(len(at)):
            out[i] = table[at[i]] + math.sqrt(at[i] + 1)
        return out

    at, compiled = np.zeros(400_000, np.int64), lc.jit(looks_up, backend="llvm", threads=2)
    at[[150_001, 150_002, 150_003, 390_000]] = 77, -2, 88, 99
    with pytest.raises(IndexError, match="77"):
        compiled(np.ones(5), at)
    at[150_001] = 0
    with pytest.raises(ValueError, match="domain"):
        compiled(np.ones(5), at)


def test_a_trip_after_the_first_error_need_not_end():
    error, _ = outcome(lc.jit(endless_after_the_error, backend="llvm"), ENDLESS)
    assert "negative" in str(error)


def test_a_gpu_gets_a_grid():
    lowered = lc.jit(product_in_order).lower(NOISE, NOISE.T, backend="triton")
    assert "tl.program_id" in lowered.source.partition("def product_in_order_kernel")[2]
