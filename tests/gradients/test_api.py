"""The conventions of grad, value_and_grad, vjp, jvp and jacobian, and how they compose."""

import collections
import dataclasses
import functools
import pickle

import ml_dtypes
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import loopcast as lc

X, Y = np.array([0.5, -1.5, 2.0]), np.array([1.0, 2.0, 4.0])
Pair = collections.namedtuple("Pair", "a b")
quick = functools.partial(lc.jit, backend="llvm")


@dataclasses.dataclass(frozen=True)
class Line:
    slope: float
    offsets: np.ndarray


@quick
def cubic(x, y, scale=1.0):
    return scale * np.sum(x**3 * y)


def test_argnums_picks_the_arguments():
    assert_allclose(lc.grad(cubic)(X, Y), 3 * X**2 * Y)
    assert_allclose(lc.grad(cubic, -1)(X, Y, scale=2.0), 2 * X**3)
    value, (for_y, for_x) = lc.value_and_grad(cubic, argnums=(1, 0))(X, Y)
    assert_allclose([value, *for_y, *for_x], [cubic(X, Y), *X**3, *3 * X**2 * Y])


def test_one_array_in_two_places_is_two_arguments():
    assert_allclose(lc.grad(cubic)(X, X), 3 * X**3)


def test_aux_comes_back_as_it_is():
    @quick
    def loss(x):
        return np.sum(x * x), {"sorted": np.unique(x), "name": "loss"}

    gradient, aux = lc.grad(loss, has_aux=True)(X)
    (value, _), same = lc.value_and_grad(loss, has_aux=True)(X)
    assert (value, aux["name"], [*aux["sorted"]]) == (X @ X, "loss", sorted(X))
    assert_array_equal([gradient, same], [2 * X] * 2)


def test_a_gradient_has_the_form_of_its_argument():
    @quick
    def loss(p):
        pair, line = p["layers"]
        return np.sum(pair.a * pair.b * line.slope + line.offsets**2)

    found = lc.grad(loss)({"layers": [Pair(X, 2.0), Line(3.0, Y)], "unused": X, "bias": None})
    pair, line = found["layers"]
    assert (type(found["layers"]), type(pair), type(line), found["bias"]) == (
        list,
        Pair,
        Line,
        None,
    )
    assert_array_equal([pair.a, line.offsets, found["unused"]], [[6] * 3, 2 * Y, [0] * 3])
    assert (pair.b, line.slope) == (3 * X.sum(), 2 * X.sum())


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.complex64])
def test_a_gradient_has_its_arguments_dtype(dtype):
    found = lc.grad(quick(lambda x: np.sum(x * x * Y).real))(X.astype(dtype))
    assert found.dtype == dtype
    assert_array_equal(found.astype(complex), 2 * X * Y)


def test_sixteen_bit_cotangents_add_up_in_float32():
    def total(x):
        out = np.zeros(4096, x.dtype)
        for i in range(4096):
            out[i] = x[0]
        return out.sum(dtype=np.float32)

    assert lc.grad(quick(total))(np.ones(1, np.float16)) == 4096


def test_complex_gradients_are_not_conjugated():
    assert lc.grad(quick(lambda z: abs(z) ** 2))(3 + 4j) == pytest.approx(6 - 8j)


def test_a_python_float_stays_one():
    @quick
    def piece(t):
        assert isinstance(t, float) and (t * X.astype(np.float32)).dtype == np.float32
        return t**3 if t > 0 else -t

    slope = lc.grad(piece)
    assert [slope(2.0), slope(-2.0), slope(3.0), lc.grad(slope)(2.0)] == [12, -1, 27, 12]
    assert lc.grad(lc.grad(slope))(2.0) == 6


def test_the_argument_is_left_alone_and_other_writes_happen_once():
    calls = []

    @quick
    def loss(x, seen):
        calls.append(len(calls))
        x *= 2
        seen += x
        return seen * x

    x, seen = X.copy(), np.ones(3)
    assert_array_equal(lc.jacobian(loss)(x, seen), np.diag(2 + 8 * X))
    assert_array_equal([x, seen], [X, 1 + 2 * X])
    assert calls == [0]


def test_sizes_and_numbers_may_change_from_call_to_call():
    @quick
    def loss(x, steps, rate):
        for _ in range(steps):
            x = x - rate * x
        return x.sum()

    slope = lc.grad(loss)
    for size, steps, rate in [(3, 2, 0.5), (5, 4, 0.25), (9, 7, 0.1), (1, 0, 0.3), (0, 3, 0.2)]:
        assert_allclose(slope(np.ones(size), steps, rate), [(1 - rate) ** steps] * size)


def test_options_are_kept():
    strict = lc.jit(lambda x: np.sum(x * Y), promotion="strict", backend="llvm")
    assert "define " in lc.grad(strict).lower(X).source
    with pytest.raises(lc.LoopcastError, match="strict"):
        lc.grad(strict)(X.astype(np.float32))


def test_a_gradient_that_is_made_anew_is_not_traced_anew(monkeypatch):
    def slope(y):
        return lc.grad(quick(lambda x: np.sum(x * y)))(X)

    assert_array_equal(slope(Y), Y)
    monkeypatch.setattr("loopcast._jit.trace_call", None)
    assert_array_equal(slope(-Y), -Y)


def test_descent_inside_a_compiled_loop():
    slope = lc.grad(cubic)

    @quick
    def descend(x):
        for _ in range(50):
            x = x - 0.01 * slope(x, Y) - 0.01 * lc.grad(lambda w, x=x: np.sum(w * x))(x)
        return x

    wanted = np.abs(X)
    for _ in range(50):
        wanted = wanted - 0.03 * wanted**2 * Y - 0.01 * wanted
    assert_allclose(descend(np.abs(X)), wanted)


def test_an_inner_derivative_does_not_see_an_outer_variable():
    assert lc.grad(quick(lambda x: x * lc.grad(lambda y: x + y)(x)))(1.0) == 1


def test_methods_and_partial_functions():
    class Model:
        weights = Y

        @quick
        def loss(self, x):
            return np.sum(self.weights * x)

    assert_array_equal(lc.grad(Model().loss)(X), Y)
    assert_array_equal(lc.grad(functools.partial(cubic, X))(Y), X**3)


def test_it_can_be_pickled():
    assert_allclose(pickle.loads(pickle.dumps(lc.grad(cubic)))(X, Y), 3 * X**2 * Y)


def test_scipy_takes_it():
    @quick
    def valley(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    hessian = lc.jacobian(lc.grad(valley))
    assert_allclose(hessian(X), scipy.optimize.rosen_hess(X))
    for options in ({"method": "L-BFGS-B"}, {"method": "trust-exact", "hess": hessian}):
        found = scipy.optimize.minimize(lc.value_and_grad(valley), X, jac=True, **options)
        assert_allclose(found.x, 1, atol=1e-3)


def test_a_hessian_is_right_where_the_residuals_are_zero():
    hessian = lc.jacobian(lc.grad(quick(lambda x: np.sum((x * x - X * X) ** 2))))
    assert_allclose(hessian(X), np.diag(8 * X * X))


def test_jvp():
    function = quick(lambda x, p: ({"y": x * p["t"], "n": x.argmax()}, "aux"))
    value, tangent, aux = lc.jvp(function, (X, {"t": 2.0}), [Y, {"t": 1.0}], has_aux=True)
    assert_array_equal([value["y"], tangent["y"]], [2 * X, 2 * Y + X])
    assert (value["n"], tangent["n"], aux) == (2, 0, "aux")


def test_a_pullback_keeps_what_the_function_has_read():
    state = {"y": Y.copy(), "rate": 2.0}

    @quick
    def function(x, t):
        for i in range(1, len(x)):
            x[i] = x[i] * x[i] * state["rate"]
        return [x * state["y"][: len(x)], t * t]

    for size, rate in [(3, 2.0), (2, 3.0), (3, 5.0), (1, 1.0)]:
        x = X[:size].copy()
        state.update(y=Y.copy(), rate=rate)
        _, pullback = lc.vjp(function, x, 3.0)
        x[:], state["y"][:], state["rate"] = 0, 0, 0.0
        for scale in (1, 2):
            for_x, for_t = pullback((np.full(size, scale), 1.0))
            assert_array_equal(for_x, scale * (Y * [1, *2 * rate * X[1:]])[:size])
            assert for_t == 6


def test_a_pullback_keeps_the_numbers_that_were_drawn():
    rng = np.random.default_rng(0)
    value, pullback = lc.vjp(quick(lambda x: x * rng.normal(size=3)), Y)
    assert_array_equal(pullback(Y)[0], value)


def test_a_pullback_may_be_used_in_a_loop_returned_and_differentiated():
    @quick
    def powers(x, u):
        _, pullback = lc.vjp(lambda x: x * x, x)
        for _ in range(20):
            [u] = pullback(u)
        return u, pullback

    u, pullback = powers(X, Y)
    assert_allclose(u, Y * (2 * X) ** 20)
    assert_array_equal(pullback(Y)[0], 2 * X * Y)
    assert_array_equal(lc.grad(quick(lambda u: pullback(u)[0].sum()))(Y), 2 * X)


@pytest.mark.parametrize("rows", [2, 7])
def test_a_jacobian_has_the_results_dimensions_first(rows):
    matrix = np.arange(rows * 3.0).reshape(rows, 3)
    function = quick(lambda x, t: {"y": (matrix @ x * t)[:, None], "s": t * t})
    found = lc.jacobian(function, (0, 1))(X, 2.0)
    assert_array_equal(found["y"][0], 2 * matrix[:, None])
    assert_array_equal(found["y"][1], (matrix @ X)[:, None])
    assert_array_equal([*found["s"][0], found["s"][1]], [0, 0, 0, 4])


def test_errors_of_the_function_are_raised():
    with pytest.raises(IndexError, match="out of bounds"):
        lc.grad(quick(lambda x, at: x[at].sum()))(X, np.array([3]))


def test_a_loop_may_print(capsys):
    @quick
    def loss(x):
        for step in range(2000):
            x = x * 1.001
            if step == 1000:
                print("half", step)
        return x.sum()

    assert_allclose(lc.grad(loss)(X), 1.001**2000)
    assert capsys.readouterr().out == "half 1000\n"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lc.grad(np.sin)(X), TypeError, r"one real float, not float64 of shape \(3,\)"),
        (lambda: lc.grad(lambda x: (x[0], x))(X), TypeError, "not a tuple of 2"),
        (lambda: lc.grad(lambda x: None)(X), TypeError, "not None"),
        (lambda: lc.grad(lambda x: x * 1j)(1.0), TypeError, "not complex128"),
        (lambda: lc.grad(np.sum)(np.arange(3)), TypeError, "differentiated by int64"),
        (lambda: lc.grad(lambda p: p[0])([1.0, "a"]), TypeError, "cannot be a str"),
        (lambda: lc.grad(np.sum, 1)(X), TypeError, "names argument 1"),
        (lambda: lc.grad(cubic, (0, -2))(X, Y), ValueError, "twice"),
        (lambda: lc.grad(cubic, "x"), TypeError, "give an int"),
        (lambda: lc.grad(3), TypeError, "takes a function"),
        (lambda: lc.grad(np.sum, has_aux=True)(X), TypeError, "pair of value and aux"),
        (lambda: lc.jvp(np.sin, X, X), TypeError, "tuple of arguments"),
        (lambda: lc.jvp(np.sin, (X,), (X[:2],)), ValueError, r"shape \(3,\), not \(2,\)"),
        (lambda: lc.jvp(np.sin, (X,), (X, X)), TypeError, "tuple of 1, not a tuple of 2"),
        (lambda: lc.vjp(quick(np.sin), X)[1](X * 1j), TypeError, "must be real"),
        (lambda: lc.jacobian(np.argsort)(X), TypeError, "real floats"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message) as raised:
        call()
    assert isinstance(raised.value, lc.LoopcastError)


def test_an_argument_keeps_what_is_no_leaf():
    @dataclasses.dataclass
    class Scaled:
        weights: np.ndarray
        scale = 1.0

        def __post_init__(self):
            self.scale = 5.0

    loss = quick(lambda p, table: np.sum(p.weights) * p.scale * table["a"] + table["missing"])
    given = Scaled(X), collections.defaultdict(float, a=2.0)
    value, (for_p, for_table) = lc.value_and_grad(loss, (0, 1))(*given)
    assert (value, for_table) == (10, {"a": 5})
    assert_array_equal(for_p.weights, [10] * 3)


def test_a_result_that_a_mask_selects():
    assert_array_equal(lc.jacobian(quick(lambda x: x[x > 0] ** 2))(X), [[1, 0, 0], [0, 0, 4]])
