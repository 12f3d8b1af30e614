"""The index algebra, against Python's integers."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopcast.codegen import index
from loopcast.codegen.index import Index, Symbol

N, M, K = Symbol("n", 1), Symbol("m", 2, 9), Symbol("k", -5, 5)
Z, J = Symbol("z"), Symbol("j", 0, math.inf, count=Index.of(N))
SYMBOLS = (N, M, K, Z, J)
n, m, k, z, j = map(Index.of, SYMBOLS)

ON_INTS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "min": min, "max": max}
ON_INTS |= {"//": operator.floordiv, "%": operator.mod}
ON_INDICES = ON_INTS | {"min": index.minimum, "max": index.maximum}

# A tree is a symbol, an int, or (operator, left, right).
_positive = st.sampled_from([N, M, 1, 2, 3, 4, 8])
_divisors = _positive | st.tuples(st.sampled_from("+*"), _positive, _positive)
trees = st.recursive(
    st.sampled_from(SYMBOLS) | st.integers(-9, 9),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "-", "*", "min", "max"]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, _divisors)
    ),
    max_leaves=10,
)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def _points():
    rng = np.random.default_rng(0)
    for size in (1, 1, 2, 3, 4, 7, 8, 16, 41, 1000):
        for lane in (0, size // 2, size - 1):
            drawn = rng.integers([2, -5, -50], [10, 6, 50]).tolist()
            yield dict(zip(SYMBOLS, [size, *drawn, lane], strict=True))


POINTS = list(_points())


def fold(tree, operators, leaf):
    if not isinstance(tree, tuple):
        return leaf(tree)
    return operators[tree[0]](*(fold(side, operators, leaf) for side in tree[1:]))


def as_index(tree):
    return fold(tree, ON_INDICES, Index.of)


def as_int(tree, point):
    return fold(tree, ON_INTS, lambda leaf: point.get(leaf, leaf))


@seeded
@given(trees)
def test_simplifying_keeps_the_value(tree):
    built = as_index(tree)
    recombined = built.recombined()
    for point in POINTS:
        names = {symbol.name: value for symbol, value in point.items()}
        assert built.evaluate(point.get) == as_int(tree, point)
        assert recombined.evaluate(point.get) == as_int(tree, point)
        assert eval(repr(built), names) == as_int(tree, point)


@seeded
@given(trees)
def test_bounds_and_proofs_hold(tree):
    built, values = as_index(tree), [as_int(tree, point) for point in POINTS]
    assert built.bounds[0] <= min(values) <= max(values) <= built.bounds[1]
    assert not (built - min(values) - 1).is_nonnegative()
    assert not (max(values) - 1 - built).is_nonnegative()
    if built.is_within(n):
        assert all(0 <= value < point[N] for value, point in zip(values, POINTS, strict=True))


@seeded
@given(trees, trees)
def test_substitution_is_evaluation(tree, replacement):
    substituted = as_index(tree).substitute({Z: as_index(replacement)})
    for point in POINTS:
        inner = point | {Z: as_int(replacement, point)}
        assert substituted.evaluate(point.get) == as_int(tree, inner)


@seeded
@given(trees, trees)
def test_a_stride_is_the_difference_between_neighbours(tree, factor):
    tree = ("+", tree, ("*", factor, Z))
    stride = as_index(tree).stride(Z)
    if stride is None:
        assert Z in as_index(tree).symbols
        return
    for point in POINTS:
        step = as_int(tree, point | {Z: point[Z] + 1}) - as_int(tree, point)
        assert stride.evaluate(point.get) == step


@seeded
@given(trees, trees, trees)
def test_equal_polynomials_have_one_form(first, second, third):
    a, b, c = map(as_index, (first, second, third))
    assert (a + b) * c == c * b + a * c
    assert hash((a + b) * c) == hash(c * b + a * c)
    assert a + b - a == b


@pytest.mark.parametrize(
    ("built", "simple"),
    [
        ((n * z + j) // n, z),
        ((n * z + j) % n, j),
        ((8 * z + 3) // 4, 2 * z),
        (z // 4 // 2, z // 8),
        ((4 * z) // 8, z // 2),
        ((n * m) // m, n),
        (index.minimum(j, n), j),
        (index.maximum(k, 5), 5),
        ((n * (z // n) + z % n).recombined(), z),
        ((8 * n).ceil_div(8), n),
    ],
    ids=str,
)
def test_what_passes_count_on_simplifies(built, simple):
    assert built == simple


def test_what_passes_count_on_is_proved():
    assert (n - 1 - j).is_within(n)
    assert (n * m - n).is_nonnegative()
    assert (z % m).is_within(9)
    assert not (j + 1).is_within(n)


@pytest.mark.parametrize("outer", [Index.of(4), m])
@pytest.mark.parametrize(("unit", "low"), [(n, j), (Index.of(12), m), (2 * n, j + n)])
def test_a_low_digit_does_not_enter_a_division(outer, unit, low):
    flat, divisor = unit * z + low, unit * outer
    assert flat // divisor == z // outer and flat % divisor == unit * (z % outer) + low
    for point in POINTS:
        above, below = (flat + low + 7).evaluate(point.get), divisor.evaluate(point.get)
        assert ((flat + low + 7) // divisor).evaluate(point.get) == above // below


def test_a_difference_of_unknown_sizes_is_estimated_as_large():
    for size in (n - z, 1000 - index.minimum(z, 1000), (n - z) * (n - z), n - z - 1):
        assert index.estimate(size) > 900
    assert [index.estimate(size) for size in (n, -n, m, n // (n - z))] == [1024, -1024, 9, 1024]
