"""Random numbers that a program draws from NumPy's generators and from Python's."""

import copy
import random

import numpy as np
import pytest
import scipy.linalg

import loopcast as lc

from .strictly import assert_agrees, assert_same, calls, reals, runs_of

COMMON = {
    "random": [()],
    "uniform": [(), (-1, 2.5)],
    "normal": [(), (1, 0.5), (0, 0)],
    "standard_normal": [()],
    "lognormal": [(0.5, 2)],
    "exponential": [(), (2.0,)],
    "standard_exponential": [()],
    "poisson": [(3.5,), (50,), (0,)],
    "binomial": [(10, 0.3), (500, 0.6), (0, 0.5), (9, 1), (10**6, 0.3)],
    "gamma": [(0.5, 2), (3,), (1,)],
    "standard_gamma": [(2.5,)],
    "beta": [(2, 3), (0.5, 3), (0.5, 0.5)],
    "geometric": [(0.2,), (0.9,)],
    "laplace": [(1, 2)],
    "gumbel": [()],
    "logistic": [()],
    "triangular": [(0, 1, 3)],
    "rayleigh": [(2,)],
    "pareto": [(3,)],
    "weibull": [(1.5,)],
    "power": [(2,)],
    "zipf": [(2,)],
    "chisquare": [(3,)],
    "standard_t": [(4,)],
    "standard_cauchy": [()],
    "f": [(3, 4)],
    "vonmises": [(0, 2)],
    "wald": [(1, 2)],
    "negative_binomial": [(4, 0.5)],
    "hypergeometric": [(5, 6, 4)],
    "dirichlet": [(np.ones(3),)],
    "multinomial": [(9, np.full(4, 0.25))],
    "choice": [
        (7,),
        (np.arange(5.0),),
        (9, 3),
        (9, 3, False),
        (9, (2, 2), False),
        (2, None, True, np.array([0.1, 0.9])),
    ],
    "permutation": [(6,), (np.arange(6.0).reshape(3, 2),)],
}
RANGES = [(10,), (-5, 5), (1,), (2**32,), (2**40,), (-(2**62), 2**62), (0, 9, 3)]
METHODS = {
    np.random.default_rng: COMMON | {"integers": RANGES},
    np.random.RandomState: COMMON | {"randint": RANGES, "rand": [(), (2, 3)], "randn": [(), (3,)]},
    random.Random: {
        "random": [()],
        "uniform": [(1, 3)],
        "gauss": [(1, 2)],
        "normalvariate": [(1, 2)],
        "expovariate": [(2,)],
        "randint": [(1, 6), (0, 0), (0, 2**40)],
        "randrange": [(8,), (3, 2**32 + 3)],
        "choice": [((1, 5, 7),)],
    },
}
USUAL = ("normal", "integers", "randint", "gauss", "choice")


def state_of(generator):
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_old = isinstance(generator, np.random.RandomState)
    state = generator.get_state(legacy=False) if is_old else generator.bit_generator.state
    with np.printoptions(threshold=1000):
        return repr(state)


@pytest.mark.parametrize(
    ("make", "method"),
    [
        pytest.param(make, method, marks=[] if method in USUAL else [pytest.mark.exhaustive])
        for make, methods in METHODS.items()
        for method in methods
    ],
)
def test_the_stream_and_the_state_are_the_librarys(make, method):
    def draws(generator, count, parameters):
        return [getattr(generator, method)(*parameters) for _ in range(count[0])]

    compiled = lc.jit(draws, backend="llvm")
    for parameters in METHODS[make][method]:
        ours, theirs, count = make(1), make(1), np.array([2001])
        for _ in range(2):
            assert_same(compiled(ours, count, parameters), draws(theirs, count, parameters))
            assert state_of(ours) == state_of(theirs)


@calls([np.random.default_rng(0), 300], [np.random.Generator(np.random.Philox(3)), 7])
def walk(rng, steps):
    start, x = rng.normal(size=3), 0.0
    for _ in range(steps):
        step = rng.normal()
        if rng.random() < 0.5 + step / 4:
            x += step
    return start, x, rng.random(2), rng.integers(5)


@calls([5, 400])
def seeded_inside(seed, count):
    np.random.seed(seed)
    hits = 0
    for _ in range(count):
        hits += np.random.random() ** 2 + np.random.rand() ** 2 < 1
    return hits, np.random.randn(3)


@calls([5, 40])
def made_inside(seed, count):
    rng, out = np.random.default_rng(seed), np.zeros((count, 3))
    for i in range(count):
        out[i] = rng.normal(i, 1, size=3) + rng.uniform(out[i - 1], 1000)
    return out


@calls([3])
def seeded_in_each_trip(count):
    out = np.zeros(count)
    for i in range(count):
        random.seed(i)
        np.random.seed(i)
        out[i] = random.random() + np.random.normal()
    return out


@calls([np.random.default_rng(0), reals(9)])
def shuffled(rng, x):
    items, firsts = [v for v in x if v < 4], np.zeros(20)
    for i in range(20):
        rng.shuffle(x)
        rng.shuffle(items)
        random.seed(i)
        random.shuffle(items)
        firsts[i] = x[0] + items[0]
    return firsts


@calls([np.random.default_rng(0), reals(9)])
def out_of_range(rng, x):
    for i in range(len(x)):
        x[i] = rng.normal(0, x[i])


@calls([np.random.default_rng(0), 900])
def in_a_parallel_loop(rng, count):
    out = np.zeros(count)
    for i in lc.parallel(count):
        out[i] = rng.random()
    return out


@pytest.mark.parametrize(("function", "backend"), runs_of(globals()))
def test_agrees(function, backend):
    assert_agrees(function, backend)


def test_a_run_that_is_undone_draws_and_prints_once(capsys):
    def f(rng, a, seen):
        for t in range(len(a)):
            a[t, t] += rng.random()
            seen[t] = 1
            print("step", t)
        return scipy.linalg.hankel(a[0] + 1)

    given = np.random.default_rng(0), reals(40, 40), {}
    ours, theirs = copy.deepcopy(given), copy.deepcopy(given)
    want, printed = f(*theirs), capsys.readouterr().out
    lc.jit(f).lower(*ours)
    assert_same(ours, given)
    assert_same((lc.jit(f)(*ours), ours), (want, theirs))
    assert capsys.readouterr().out == printed
