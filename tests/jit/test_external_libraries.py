"""Any pure function of arrays can be an external call. What it cannot follow, it refuses."""

import numpy as np
import pytest
from scipy import fft, linalg, ndimage, signal, sparse, special

import loopcast as lc
from loopcast._numpy.external import call_numpy
from loopcast.plugins import Plugin


def call(function, *args, **kwargs):
    return call_numpy(function, function.__name__, *args, **kwargs)


def compiled(function):
    return lc.jit(function, backend="reference")


PURE = {
    "expm": lambda a, x: linalg.expm(a),
    "cholesky": lambda a, x: linalg.cho_solve(linalg.cho_factor(a @ a.T), x),
    "lu": lambda a, x: linalg.lu_solve(linalg.lu_factor(a), x),
    "banded": lambda a, x: linalg.solve_banded((1, 1), a[:3], x),
    "filter": lambda a, x: ndimage.gaussian_filter(a * 2, sigma=x[0] ** 2),
    "label": lambda a, x: ndimage.label(a > 0),
    "convolve": lambda a, x: signal.fftconvolve(x, a[0], "same"),
    "butter": lambda a, x: signal.lfilter(*signal.butter(2, 1 / (2 + x[0] ** 2)), x),
    "logsumexp": lambda a, x: special.logsumexp(a, axis=0) + x,
    "dct": lambda a, x: fft.dct(a.T, norm="ortho"),
}


@pytest.mark.parametrize("name", PURE)
def test_functions_of_scipy(name, agrees, normal):
    function = compiled(lambda a, x: PURE[name](a + 0, x + 0))
    for n in (5, 6, 8):
        agrees(function, normal(n, n, dtype=float), normal(n, dtype=float), rtol=1e-9)


def test_a_bound_method(agrees, normal):
    matrix = sparse.random(7, 5, 0.5, "csr", random_state=0)

    def function(x):
        return matrix @ (x * 2) + matrix.dot(x + 1)

    agrees(function, normal(5, dtype=float), backend="reference")


def test_an_option_to_overwrite_is_turned_off(normal):
    def function(a):
        a = a.copy("F")
        return a * 2, linalg.lu_factor(a, True)[0], linalg.inv(a, overwrite_a=True)

    a = np.asfortranarray(normal(4, 4, dtype=float))
    want = a * 2, linalg.lu_factor(a)[0], linalg.inv(a)
    np.testing.assert_array_equal(compiled(function)(a), want)


def test_a_result_that_is_an_argument(agrees, normal):
    def function(x, edges):
        counts, same = np.histogram(x, edges)
        same += 1
        return counts, edges * 2, same

    agrees(function, x := normal(9), edges := np.arange(-2.0, 3), backend="reference")
    assert np.shares_memory(compiled(function)(x, edges)[2], edges)


def test_one_array_given_back_twice(agrees, normal):
    def function(x, edges):
        return np.histogram2d(x, x, [edges, edges]), np.histogram2d(x, -x, np.arange(3.0))

    agrees(function, normal(9), np.arange(-2.0, 3), backend="reference")


def test_a_result_that_is_a_constant_is_not_written(agrees, normal):
    def function(x):
        _, edges = np.histogram(x, np.array([-1.0, 0, 1]))
        edges[0] -= 5
        return edges + x[0]

    function = compiled(function)
    for _ in range(2):
        agrees(function, normal(9))


def twice(x):
    return (doubled := x * 2), doubled[1:]


def test_a_function_sees_only_real_data(agrees):
    seen = []

    def spy(x):
        seen.append(x.tolist())
        return x[x > 1] * 2

    def function(x):
        x += 1
        for i in range(len(x)):
            if x[i, 0] > 3:
                x[i, :2] = np.tanh(x[i])[:2]
        return x.sum()

    plugin = Plugin(lowerings={np.tanh: lambda x: call(spy, x)})
    function = lc.jit(function, backend="reference", plugins=[plugin])
    x = np.zeros((9, 3))
    assert function(x) == 27 and not seen
    x[4] = 5, 0, 2
    assert function.lower(x).external_calls == ("spy",) and x[0, 0] == 1
    assert function(x) == 69 and x[4].tolist() == [12, 6, 3]
    assert seen and all(row == [6, 1, 3] for row in seen)


def in_both_arms(a, x):
    x[0] += 1
    y = linalg.expm(a) if x[1] > 0 else ndimage.sobel(a)
    return y @ x


def assigned_only_in_the_loop(a, x):
    best = None
    while x[0] < 3:
        x[0] += 1
        best, last = special.softmax(x), linalg.expm(a * x[0])
    return last @ (best + 1)


def with_a_changing_dtype(a, x):
    total = np.float32(0)
    for i in range(len(a)):
        a[i] += 1
        total = total + special.logsumexp(a[i] + total)
    return total


def unrolled(a, x):
    return [signal.resample(x * 2, count) for count in (3, 3, 8)]


@pytest.mark.parametrize(
    "function", [in_both_arms, assigned_only_in_the_loop, with_a_changing_dtype, unrolled]
)
def test_what_was_written_before_a_lesson_is_undone(function, agrees, normal):
    function = compiled(function)
    for n, sign in ((5, 1), (5, -1), (8, 1), (3, -1), (8, -1), (6, 1)):
        agrees(function, normal(n, n, dtype=float), np.linspace(0, sign, n), rtol=1e-9)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: call(np.flip, x), "flip gives a view of an argument"),
        (lambda x: call(twice, x), "twice gives arrays that share memory"),
        (lambda x: call(sparse.diags, x), "diags gives a dia_matrix"),
        (lambda x: call(np.ma.masked_less, x, 0), "gives a MaskedArray"),
        (lambda x: call(signal.find_peaks, x), "find_peaks gives a dict"),
        (lambda x: call(np.longdouble, x), "the result of longdouble"),
        (lambda x: call(ndimage.uniform_filter, x, output=x), "uniform_filter.* write"),
        (lambda x: call(linalg.blas.dscal, 2.0, x), "write"),
    ],
)
def test_what_cannot_be_followed_is_refused(function, words):
    lowered = lc.jit(np.tanh, backend="reference", plugins=[Plugin(lowerings={np.tanh: function})])
    with pytest.raises(TypeError, match=words) as caught:
        lowered(x := -np.arange(1.0, 6))
    assert isinstance(caught.value, lc.LoopcastError) and x.tolist() == [-1, -2, -3, -4, -5]
