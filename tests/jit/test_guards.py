"""A trace's guards and scalar parameters are records, which can be evaluated and printed."""

import math

import numpy as np
import pytest

import loopcast as lc
from loopcast._symbolic import context, scalars
from loopcast._symbolic.formulas import Symbolic
from loopcast._symbolic.guards import Guards
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.promotion import Policy

N, A, B = Symbol("n", 1, 1000), Symbol("a"), Symbol("b")


@pytest.fixture
def guards():
    trace = context.Trace(Policy.NUMPY, Guards({N: 10, A: 2.0, B: 3.0}))
    with trace.running():
        yield trace.guards


def test_conditions_are_kept_once_and_in_order(guards):
    n, a = scalars.Size(Index.of(N)), scalars.Scalar(Symbolic(A))
    answers = [n > 4, n < 3, n > 4, n == 7, 1 / a > 1, float(a)]
    assert answers == [True, False, True, False, False, 2]
    assert list(map(str, guards.conditions)) == [
        "n >= 5",
        "n >= 3",
        "n != 7",
        "type(truediv(1, a)) is float",
        "not gt(truediv(1, a), 1)",
        "a is 2.0",
    ]
    assert guards.symbols == {N, A}
    assert [condition.symbols for condition in guards.conditions] == [{N}] * 3 + [{A}] * 3


@pytest.mark.parametrize(("a", "count"), [(2.0, 4), (4.0, 3), (0.5, 2), (0.0, 1)])
def test_a_prefix_of_the_conditions(guards, a, count):
    n, scalar = scalars.Size(Index.of(N)), scalars.Scalar(Symbolic(A))
    assert (n > 4, 1 / scalar < 1, float(scalar)) == (True, True, 2)
    holding = [guards.hold({N: 20, A: a}, first) for first in range(5)]
    assert holding == [first <= count for first in range(5)]
    assert guards.hold({N: 20}, 1)


def test_a_long_chain_of_shared_steps(guards):
    t, dt = scalars.Scalar(Symbolic(A)), scalars.Scalar(Symbolic(B))
    for _ in range(3000):
        t = (t + t) / 2 + dt
    assert t.evaluate({A: 1.0, B: 2.0}) == 6001
    assert t.evaluate.symbols == {A, B}
    assert len(str(t.evaluate)) < 200


@pytest.mark.parametrize("kind", [float, np.float32, np.float64])
def test_a_scalar_that_is_stored_in_integers_is_checked_on_each_call(kind):
    @lc.jit(backend="reference")
    def store(x, a):
        x[0] = a

    x = np.zeros(1, np.int32)
    for fits in (1, 2, -(2**31)):
        store(x, kind(fits))
        assert x[0] == fits
    for outside in (-(2**32), 2**31, math.nan):
        with pytest.raises((OverflowError, ValueError)):
            store(x, kind(outside))
