"""Each operator's derivative, the rules that users state, and what has none."""

import functools
import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import loopcast as lc
from loopcast.codegen.operators import INSTRUCTIONS, OPERATORS, Family
from support.derivatives import check_first, check_second

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
quick = functools.partial(lc.jit, backend="llvm")
X = np.array([0.5, -1.5, 2.0])

# Each at points where a formula may take another path, though the function is smooth.
ANYWHERE, POSITIVE, WITHIN_ONE = [-2.3, -1, 0, 0.4, 1], [0.3, 1, 2.5], [-0.6, 0, 0.3]
UNARY = {
    "exp exp2 expm1 sin cos tan arctan sinh cosh tanh arcsinh square negative deg2rad": ANYWHERE,
    "sqrt log log2 log10 log1p reciprocal": POSITIVE,
    "arcsin arccos arctanh": WITHIN_ONE,
    "arccosh": [1.2, 3],
    "abs cbrt sign floor ceil trunc rint sinc": [-2.3, 0.4],
}
BINARY = "add subtract multiply divide maximum minimum fmax hypot arctan2 copysign mod fmod"
COMPLEX = "exp log sqrt sin cos tan sinh cosh tanh square reciprocal abs angle conj real imag"


@pytest.mark.parametrize("names", UNARY)
def test_functions_of_one_number(names):
    functions = [getattr(np, name) for name in names.split()]
    check_first(lambda x: np.stack([f(x) for f in functions]), np.array(UNARY[names], float))


def test_functions_of_two_numbers():
    functions = [getattr(np, name) for name in BINARY.split()]
    x = np.array([[0.7, -2.3, 1.9, -0.4], [0.3, 1.1, -0.8, -1.5]])
    check_first(lambda x: np.stack([f(*x) for f in functions] + [abs(x[0]) ** x[1]]), x)


def test_functions_of_complex_numbers():
    functions = [getattr(np, name) for name in COMPLEX.split()]
    z = np.array([0.7 + 0.2j, -1.1 + 0.5j, 0.3 - 0.9j])
    check_first(lambda z: np.stack([f(z) for f in functions] + [z ** z[::-1], z / z[0]]), z)


def test_special_functions():
    def in_a_loop(x):
        out = np.empty((len(x), 4))
        for i in range(len(x)):
            out[i] = math.erf(x[i]), math.erfc(x[i]), math.lgamma(x[i]), math.gamma(x[i])
        return out

    x = np.array([-2.6, -0.3, 0.2, 1, 7.5])
    check_first(in_a_loop, x)
    slopes = lc.grad(quick(lambda x: in_a_loop(x)[:, 2].sum()))(x)
    assert_allclose(slopes, scipy.special.psi(x), rtol=1e-13)


def test_scipys_functions():
    names = "expit", "log_expit", "logit", "erf", "erfc", "ndtr", "log_ndtr", "gammaln", "gamma"
    functions = [getattr(scipy.special, name) for name in names]
    check_first(
        lambda x: scipy.special.logsumexp(np.stack([f(x) for f in functions]), axis=0),
        np.array([0.2, 0.7]),
    )


def test_scipys_functions_of_whole_arrays():
    def each(x):
        special, square = scipy.special, x + 2 * np.eye(2)
        solved = scipy.linalg.solve_triangular(square, x, lower=True)
        scaled = special.softmax(x, axis=0), special.log_softmax(x), special.xlogy(x[0], x)
        return np.stack([solved, *scaled])

    check_first(each, np.array([[0.2, 0.7], [0.4, 1.1]]))


def test_an_unused_row_of_impossible_states_brings_no_nan():
    first = quick(lambda x: scipy.special.logsumexp(x + np.array([[0], [-np.inf]]), axis=1)[0])
    assert_allclose(lc.grad(first)(np.zeros(2)), [0.5, 0.5])


def test_complex_functions_keep_to_their_side_of_a_cut():
    z = np.array([complex(x, y) for x in (2, -2) for y in (0.0, -0.0)])
    slopes = lc.grad(quick(lambda z: (np.arccosh(z) + np.arcsin(z)).real.sum()))
    assert_allclose(slopes(z), slopes(z + 1e-12j * np.copysign(1, z.imag)))


def test_slopes_where_a_formula_has_a_special_case():
    slopes = lc.jacobian(quick(lambda x: np.stack([np.modf(x)[0], np.cbrt(x)])))
    assert_array_equal(slopes(0.0), [1, np.inf])
    assert slopes(-8.0) == pytest.approx([1, 1 / 12])
    assert lc.grad(quick(np.sinc))(np.float32(5e-5)) == pytest.approx(-5e-5 * np.pi**2 / 3)


def test_a_singular_matrix_in_a_loop():
    @quick
    def guarded(p):
        total = 0.0
        for t in range(20):
            if abs(np.linalg.det(p * t)) > 1e-9:
                total += np.linalg.solve(p * t, np.ones(2)).sum()
        return total

    @quick
    def volumes(stack):
        total = 0.0
        for i in range(len(stack)):
            total += np.linalg.det(stack[i])
        return total

    assert_allclose(lc.grad(guarded)(np.eye(2)), -np.sum(1 / np.arange(1, 20)))
    slopes = lc.grad(volumes)(np.stack([np.ones((2, 2)), *[np.eye(2)] * 20]))
    assert not np.isfinite(slopes[0]).any()
    assert_allclose(slopes[1:], [np.eye(2)] * 20)


def test_second_derivatives_at_ties_and_zeros():
    def smooth(x):
        return np.logaddexp(x, 0) + np.logaddexp2(x, x[0]) + np.arcsinh(x) + np.ldexp(x, 2) + x**2.0

    check_second(lambda x: smooth(x) + np.sinc(x), np.zeros(2))


def test_kinks():
    slopes = lc.jacobian(quick(lambda x: np.stack([abs(x[0]), np.maximum(x[0], 0), x.max()])))
    assert_array_equal(slopes(np.zeros(2)), [[0, 0], [0.5, 0], [0.5, 0.5]])


def test_powers_of_zero():
    slopes = lc.grad(quick(lambda x, y: np.sum(x**y)), (0, 1))(np.zeros(3), np.arange(3.0))
    assert_array_equal(slopes, [[0, 1, 0], [0, 0, 0]])


def test_a_product_with_zeros():
    assert_array_equal(lc.grad(quick(np.prod))(np.array([2.0, 0, 3])), [0, 6, 0])


def test_every_operator_on_floats_has_its_partials():
    on_floats = set(Family) - {Family.BITWISE, Family.SHIFT, Family.COMPARISON}
    stated = (x for x in OPERATORS.values() if x.family in on_floats and x.name not in INSTRUCTIONS)
    assert [x.name for x in stated if x.partials is None] == []


@lc.custom_vjp
def rounded(x, scale=1.0):
    return np.rint(x) * scale


rounded.defvjp(lambda x, scale: (rounded(x, scale), x * scale), lambda kept, g: (g * kept, None))


def test_a_rule_takes_the_place_of_the_derivative():
    assert_array_equal([rounded(X), quick(rounded)(X)], [np.rint(X)] * 2)
    loss = quick(lambda x: np.sum(rounded(x, scale=x) + rounded(3 * x)))
    assert_array_equal(lc.grad(loss)(X), X * X + 9 * X)
    assert_array_equal(lc.jvp(quick(rounded), (X,), (X,))[1], X * X)
    assert_array_equal(lc.jacobian(lc.grad(loss))(X), np.diag(2 * X + 9))


def test_a_rule_in_a_loop():
    @quick
    def loss(x):
        total = 0.0
        for i in range(len(x)):
            if x[i] > 0:
                total += rounded(x[i], 2.0)
        return total

    x = np.linspace(-1, 1, 50)
    assert_array_equal(lc.grad(loss)(x), 2 * np.maximum(x, 0))


def test_a_rule_with_containers_and_fixed_arguments():
    @functools.partial(lc.custom_vjp, nondiff_argnums=(0,))
    def fixed_point(step, p, count):
        x = p["a"]
        while abs(step(x, p) - x) > 1e-14:
            x = step(x, p)
        return {"x": x, "count": count + 1}

    def forward(step, p, count):
        out = fixed_point(step, p, count)
        return out, (out["x"], p)

    def backward(step, kept, g):
        for_x, for_p = lc.grad(step, (0, 1))(*kept)
        return {"a": g["x"] * for_p["a"] / (1 - for_x)}, None

    fixed_point.defvjp(forward, backward)
    root = quick(lambda a: fixed_point(lambda x, p: (x + p["a"] / x) / 2, {"a": a}, 0)["x"])
    assert lc.grad(root)(4.0) == pytest.approx(0.25)
    assert lc.grad(lc.grad(root))(4.0) == pytest.approx(-1 / 32)


def with_rule(function, backward):
    ruled = lc.custom_vjp(function)
    ruled.defvjp(lambda x: (function(x), None), backward)
    return ruled


def clipped_in_a_loop(_, g):
    out = np.empty_like(g)
    for i in range(len(g)):
        out[i] = g[i] if g[i] < 0.5 else 0.5
    return (out,)


@pytest.mark.parametrize("backward", [lambda _, g: (np.clip(g, -0.5, 0.5),), clipped_in_a_loop])
def test_a_rule_that_is_not_linear_is_not_transposed(backward):
    ruled, x = with_rule(np.copy, backward), np.ones(20)
    tripled = quick(lambda x: 3 * ruled(x))
    assert_array_equal(lc.jacobian(tripled)(x), np.eye(20) / 2)
    with pytest.raises(lc.LoopcastError, match="may not be linear"):
        lc.jvp(tripled, (x,), (x,))


def noisy(x):
    for _ in range(5000):
        x = x * np.random.normal()
    return x


def growing(x):
    values = [x[0]]
    while values[-1] < 10:
        values.append(values[-1] * 2)
    return sum(values)


def ticketed(x):
    count, out = np.zeros(1, np.int64), np.zeros(3)
    for i in lc.parallel(3, independent=True):
        out[lc.atomic_add(count, 0, 1)] = x[i]
    return out


def writes_outside(_, g):
    X[0] = g[0]
    return (g,)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.linalg.qr(np.outer(x, x))[1], "np.linalg.qr has no derivative"),
        (lambda x: scipy.special.j0(x), "j0 has no derivative"),
        (lambda x: (x.view(np.int64) + 1).view(np.float64), "bits of a float"),
        (lambda x: np.frexp(x)[0], "bits of a float"),
        (lambda x: with_rule(lambda y: x * y, lambda _, g: (g,))(x), "besides its arguments"),
        (with_rule(np.sin, lambda _, g: g), "tuple of 1"),
        (with_rule(np.sin, lambda _, g: (g[1:],)), r"shape \(3,\)"),
        (with_rule(np.sin, writes_outside), "write outside"),
        (lc.custom_vjp(np.sin), "defvjp"),
        (noisy, "random draw"),
        (growing, "container that changes"),
        (ticketed, "atomic"),
    ],
)
def test_what_has_no_derivative_is_refused(function, message):
    with pytest.raises(lc.LoopcastError, match=message):
        lc.grad(quick(lambda x: np.sum(function(x))))(X)
    with pytest.raises(lc.LoopcastError, match=message):
        lc.jvp(quick(function), (X,), (X,))


def test_what_the_result_does_not_depend_on_needs_none():
    @quick
    def loss(x):
        return np.sum(x * scipy.special.j0(X) * (scipy.special.j0(x) > 0.3)), np.frexp(x)

    assert_array_equal(lc.grad(loss, has_aux=True)(X)[0], scipy.special.j0(X) * [1, 1, 0])
