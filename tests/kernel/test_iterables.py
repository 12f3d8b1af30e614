"""Products of ranges stay loops, and a function's own exceptions come from the running program."""

import itertools
import sys
import types

import numpy as np
import pytest

import loopcast as lc


def indices(a):
    for i, j in np.ndindex(a.shape):
        a[i, j] += i - 2 * j
    return a


def enumerated(a):
    total = 0.0
    for (i, j), value in np.ndenumerate(a.T):
        total += value * (i + 3 * j)
    return total


def flat(a):
    last = 0.0
    for n, value in enumerate(a[::-1].flat):
        last = last * 0.5 + value + n
    return last


def first_pair(a):
    for i, j in itertools.product(range(1, len(a), 2), range(a.shape[1])):
        if a[i, j] > 20_000:
            return i, j
    return -1, -1


def counted(a):
    for step in itertools.count(3):  # noqa: B007
        a = a * 0.5
        if a.sum() < 1:
            break
    return step


@pytest.mark.parametrize("function", [indices, enumerated, flat, first_pair, counted])
def test_it_is_a_loop_at_any_size(function):
    compiled = lc.jit(function, backend="llvm")
    for shape in ((150, 170), (160, 3), (2, 2), (0, 4)):
        a = np.arange(float(np.prod(shape))).reshape(shape)
        np.testing.assert_array_equal(compiled(a.copy()), function(a.copy()))


def test_numbas_prange_is_a_parallel_loop(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", types.ModuleType("numba"))
    prange = type("prange", (), {"__module__": "numba.misc.special"})

    def function(x):
        for i in prange(1, len(x)):
            x[i] += i

    compiled = lc.jit(function, backend="reference")
    compiled(x := np.zeros(9))
    assert x.tolist() == [*range(9)] and " par " in compiled.lower(x).stage("ir")


class DivergedError(ArithmeticError):
    def __init__(self, limit):
        super().__init__(f"over {limit}")
        self.limit = limit


def double_until(x, limit):
    assert np.isfinite(x).all(), "not finite"
    for i in range(len(x)):
        for _ in range(50):
            if x[i] > limit:
                raise DivergedError(limit)
            if x[i] > 10:
                break
            x[i] *= 2
        else:
            raise ValueError("no growth")


@pytest.mark.parametrize("backend", ["reference", "llvm", "cpp", "triton-interpret"])
@pytest.mark.parametrize("odd_one", [1.0, 0.0, 99.0, np.nan])
def test_the_functions_own_exceptions(backend, odd_one, monkeypatch):
    def outcome(function):
        (x := np.ones(6))[3] = odd_one
        try:
            return function(x, 50), x
        except (AssertionError, ArithmeticError, ValueError) as error:
            return (type(error), str(error)[:9], vars(error)), x

    monkeypatch.setattr("loopcast._calling.shortcuts.FIRST_WAIT", 1)
    compiled = lc.jit(double_until, backend=backend)
    for _ in range(2):
        np.testing.assert_equal(outcome(compiled), outcome(double_until))


def twice(a):
    items, total = a.flat, 0.0
    first = next(a.flat)
    for n, value in enumerate(items):
        total += n * value
    for value in items:
        total += value
    pairs = a.flat
    return first, total, sum(y - x for x, y in zip(pairs, pairs, strict=True))


def test_an_iterator_keeps_its_place():
    a = np.arange(40.0).reshape(10, 4)
    assert lc.jit(twice, backend="llvm")(a) == twice(a)


def test_an_iterator_cannot_go_on_after_a_break():
    def rest(a):
        places = np.ndindex(a.shape)
        for at in places:
            if a[at] > 10:
                break
        return len(list(places))

    with pytest.raises(TypeError, match="cannot go on"):
        lc.jit(rest)(np.ones((9, 2)))


def test_the_first_error_is_the_one_raised():
    def inside(x):
        for i in range(len(x)):
            assert x[i] < 1, "too high"
            assert x[i] > -1, "too low"

    x = np.zeros(200)
    x[[3, 10]] = -5, 5
    with pytest.raises(AssertionError, match="too low"):
        lc.jit(inside, backend="llvm")(x)


def test_a_write_in_finally_is_not_skipped():
    def restoring(x, k):
        try:
            x[k[0]] = 0
        finally:
            x[-1] = 5

    with pytest.raises(TypeError, match="finally"):
        lc.jit(restoring)(np.ones(3), np.array([7]))
