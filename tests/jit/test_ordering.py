"""Searches, short sorts and small factorisations are compiled, and give NumPy's answers."""

import numpy as np
import pytest

import loopcast as lc

RNG = np.random.default_rng(0)


def awkward(shape, dtype="f8"):
    """With ties, and for floats with NaN and infinities."""
    x = RNG.integers(-9, 10, shape).astype(dtype)
    for special in (np.nan, np.inf, -np.inf) if x.dtype.kind == "f" else ():
        x[RNG.random(shape) < 0.02] = special
    return x


def assert_compiled_alike(function, *args, backend="llvm", rtol=0):
    compiled = lc.jit(function, backend=backend)
    with np.errstate(all="ignore"):
        expected = function(*args)
    assert not compiled.lower(*args).external_calls
    for got, want in zip(compiled(*args), expected, strict=True):
        assert type(got) is type(want)
        np.testing.assert_allclose(got, want, rtol, rtol, strict=True)


def searches(a, v):
    return np.searchsorted(a, v), a.searchsorted(v, side="right")


@pytest.mark.parametrize(
    ("a", "v"),
    [
        (np.sort(awkward(200)), awkward((9, 30))),
        (np.sort(awkward(50, "i1")), awkward(70, "f4") / 2),
        (np.sort(awkward(50, "f2")), [3, -200]),
        (np.float32([0, 0.1, 0.2]), 0.1),
        (np.uint8([0, 7, 255]), 300),
        (np.uint64([0, 2**60, 2**60 + 1]), np.int64([2**60 + 1, -1])),
        (np.array([False, True]), np.True_),
        (np.empty(0), awkward(3)),
        (np.ones(1), np.empty((0, 2))),
    ],
)
def test_searchsorted(a, v):
    assert_compiled_alike(searches, a, v)


def interpolations(x, xp, fp):
    return np.interp(x, xp, fp), np.interp(x, xp, fp, left=-50, right=fp[0] * 2)


@pytest.mark.parametrize(
    ("x", "xp", "fp"),
    [
        (awkward((20, 20)) / 3, np.sort(RNG.normal(size=30)), RNG.normal(size=30)),
        (awkward(400) / 2, np.sort(awkward(300, "i2")), awkward(300, "f4")),
        (awkward(400), np.array([-np.inf, -2, 0, 3, np.inf]), np.array([1, 1, np.inf, np.inf, 2])),
        (awkward(400), np.ones(1), np.ones(1)),
        (0.25, np.arange(3), np.arange(3) ** 2),
    ],
)
def test_interp(x, xp, fp):
    assert_compiled_alike(interpolations, x, xp, fp)


def test_interp_refuses_what_numpy_does():
    for xp, fp in [(np.ones(2), np.ones(3)), (np.ones(0), np.ones(0))]:
        with pytest.raises(ValueError, match=r"same length|empty"):
            lc.jit(lambda *args: np.interp(*args))(np.ones(2), xp, fp)


def sorts(x):
    ordered, order = np.empty_like(x), np.empty(x.shape, np.intp)
    medians = np.empty(len(x), x.dtype if x.dtype.kind == "f" else float)
    for i in range(len(x)):
        ordered[i] = np.sort(x[i], axis=0)
        order[i] = x[i].argsort(kind="stable")
        medians[i] = np.median(x[i])
    return ordered, order, medians


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [(1, "f8"), (7, "f4"), (64, "i1"), (65, "f8"), (300, "u4"), ((5, 6), "f8"), (10, "?")],
)
@pytest.mark.one_in(3)
def test_sorts_in_a_loop(shape, dtype):
    assert_compiled_alike(sorts, awkward((20, *np.atleast_1d(shape)), dtype))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4", "u1"])
@pytest.mark.one_in(3)
def test_quantiles_in_a_loop(dtype):
    def quantiles(x, q):
        one, several = np.empty(len(x)), np.empty((len(x), 4, x.shape[1]))
        for i in range(len(x)):
            one[i] = np.quantile(x[i], q)
            several[i] = np.percentile(x[i], [0, 30, 75, 100], axis=-1)
        return one, several

    assert_compiled_alike(
        quantiles, x := awkward((20, 3, 11), dtype), 0.37, rtol=1e-6 * (dtype == "f4")
    )
    with pytest.raises(ValueError, match=r"in \[0, 1\]"):
        lc.jit(quantiles, backend="llvm")(x, 1.5)


def test_sorts_of_lengths_that_only_the_program_has():
    def by_group(x, starts):
        medians = np.empty(len(starts) - 1)
        for i in lc.parallel(len(medians)):
            medians[i] = np.median(x[starts[i] : starts[i + 1]])
        x = x.copy()
        for i in range(len(medians)):
            x[starts[i] : starts[i + 1]].sort()
        return medians, x

    starts = np.cumsum([0, 1, 2, 64, 0, 129, 3000, 5])
    with pytest.warns(RuntimeWarning, match="empty"):
        assert_compiled_alike(by_group, RNG.normal(size=starts[-1]), starts)


def test_numpy_keeps_long_sorts():
    def ranks(x):
        for row in x:
            row[:] = np.argsort(row[:5])[0] + np.sort(row)

    assert lc.jit(ranks).lower(np.ones((9, 5000))).external_calls == ("np.sort",)


def selections(x):
    return np.median(x, -1), np.percentile(x, [0, 12.5, 99], 1), np.argsort(x, stable=True)


def test_long_lines_of_any_pattern():
    rising = np.arange(30_000.0)
    patterns = [rising, -rising, rising * 0, rising % 2, rising % 100, abs(rising - 15_000)]
    assert_compiled_alike(selections, np.stack([*patterns, awkward(30_000), np.sin(rising)]))


@pytest.mark.parametrize(("length", "dtype"), [(9, "f2"), (400, "f4"), (400, "u8")])
@pytest.mark.one_in(3)
def test_partitions_and_ties(length, dtype):
    @lc.jit(backend="llvm")
    def arranged(x, k):
        order, places = np.empty((2, *x.shape), np.intp)
        for i in range(len(x)):
            order[i], places[i] = np.argsort(x[i]), np.argpartition(x[i], [k, -2])
            x[i].partition([k, -2])
        return order, places

    x = awkward((20, length), dtype)
    order, places = arranged(parted := x.copy(), 3)
    np.testing.assert_array_equal(order, np.argsort(x, stable=True))
    for got in (parted, np.take_along_axis(x, places, 1)):
        parts = np.split(got, [3, 4, -2, -1], 1)
        np.testing.assert_array_equal(np.hstack([*map(np.sort, parts)]), np.sort(x))
    with pytest.raises(ValueError, match="out of bounds"):
        arranged(x, length)


def test_a_stable_sort_keeps_the_order_of_zeros():
    def signs(x):
        for row in x:
            row.sort(kind="stable")
        return (np.signbit(x),)

    x = RNG.choice([0.0, -0.0, 1], (9, 200))
    np.testing.assert_array_equal(lc.jit(signs, backend="llvm")(x.copy()), signs(x))


def histograms(x, w, edges):
    return (
        *np.histogram(x[np.isfinite(x)], 7),
        *np.histogram(x, 30, (-3, 7.1), weights=w),
        *np.histogram(x, 4, (2, 2), density=True),
        *np.histogram(x, edges, weights=w),
        *np.histogram(x, [-4, 0, 0, 5]),
        np.digitize(x, edges),
        np.digitize(x, edges[::-1], right=True),
    )


@pytest.mark.parametrize(("dtype", "weights"), [("f8", "f8"), ("f4", "i2"), ("i1", "f4")])
@pytest.mark.one_in(3)
def test_histograms(dtype, weights):
    x = (awkward((40, 50)) * RNG.choice([1, 0.1, 1 / 3], 50)).clip(-99, 99)
    x = (x if dtype != "i1" else np.nan_to_num(x)).astype(dtype)
    w = RNG.integers(0, 9, x.shape).astype(weights)
    assert_compiled_alike(histograms, x, w, np.linspace(-8, 8, 81))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.histogram(x / 0),
        lambda x: np.histogram(x, 3, (1, 0)),
        lambda x: np.histogram(x, x),
        lambda x: np.histogram(x, 0),
        lambda x: np.histogram(x * 1e-16 + 1, 99),
        lambda x: np.histogram(x, weights=x[1:]),
        lambda x: np.digitize(x, x),
    ],
)
def test_bins_that_numpy_refuses(call):
    for run in (call, lc.jit(call, backend="reference")):
        with np.errstate(all="ignore"), pytest.raises(ValueError, match=r"range|bins|shape"):
            run(np.array([1.0, 3, 2]))


def factorisations(a, b):
    solved, inverses, factors = np.empty(b.shape, a.dtype), np.empty_like(a), np.empty_like(a)
    numbers = np.empty((len(a), 3, *a.shape[1:-2]), a.dtype)
    for i in range(len(a)):
        solved[i], inverses[i] = np.linalg.solve(a[i], b[i]), np.linalg.inv(a[i])
        factors[i] = np.linalg.cholesky(a[i] @ a[i].mT, upper=True)
        sign, logarithm = np.linalg.slogdet(a[i])
        numbers[i] = np.stack([np.linalg.det(a[i]), sign, logarithm])
    return solved, inverses, factors, numbers


def well_conditioned(shape):
    """But with the largest elements off the diagonal, so that rows have to be swapped."""
    n = shape[-1]
    return RNG.normal(size=(*shape, n)) / n + 3 * np.eye(n)[RNG.permutation(n)]


@pytest.mark.parametrize(
    ("shape", "columns", "dtype", "rtol"),
    [
        ((9, 1), (), "f8", 1e-13),
        ((9, 3), (2,), "f4", 1e-6),
        ((9, 12), (), "f8", 1e-13),
        ((9, 5, 2), (1,), "f8", 1e-13),
    ],
)
@pytest.mark.one_in(3)
def test_factorisations_in_a_loop(shape, columns, dtype, rtol):
    a, b = well_conditioned(shape).astype(dtype), RNG.normal(size=shape + columns).astype(dtype)
    assert_compiled_alike(factorisations, a, b, rtol=rtol)


def spectra(a, b):
    m, n = a.shape[1:]
    found = [np.empty((len(a), *shape), a.dtype) for shape in ([min(m, n)], [n, m], [n], [n], [3])]
    for i in range(len(a)):
        x, residuals, rank, _ = np.linalg.lstsq(a[i], b[i])
        found[0][i], found[1][i], found[2][i] = (
            np.linalg.svdvals(a[i]),
            np.linalg.pinv(a[i], 1e-6),
            x,
        )
        found[3][i] = np.linalg.eigvalsh(a[i].T @ a[i] - 3, "U")
        found[4][i] = rank, np.linalg.matrix_rank(a[i]), residuals.sum() + len(residuals)
    return found


@pytest.mark.parametrize(("m", "n"), [(30, 8), (3, 5)])
@pytest.mark.one_in(2)
def test_singular_values_in_a_loop(m, n):
    a = RNG.normal(size=(9, m, n))
    a[1], a[2, :, 1], a[3], a[4] = 0, a[2, :, 0], 1, np.eye(m, n)
    assert_compiled_alike(spectra, a, RNG.normal(size=(9, m)), rtol=1e-11)


def for_each_piece(expression):
    def function(x, stops):
        out = np.empty(len(stops))
        for i in range(len(stops)):
            result = expression(x[: stops[i]], x).ravel()
            out[i] = np.nansum(result * np.arange(1, result.size + 1))
        return (out,)

    return function


@pytest.mark.parametrize(
    "expression",
    [
        lambda s, x: np.nanmedian(np.log(s)) + np.nanpercentile(np.log(s), [10, 50]),
        lambda s, x: np.nanquantile(np.log(np.stack([s, -abs(s)])), 0.3, 1),
        lambda s, x: np.isin(x, s) + np.isin(s[0], [1, 2]) + np.isin(x, x[:3], invert=True),
        lambda s, x: np.intersect1d(np.round(s), x.astype(int)),
        lambda s, x: np.setdiff1d(x, s),
        lambda s, x: np.union1d(s, x[-2:]),
        lambda s, x: np.roll(s, 5) + np.gradient(s),
        lambda s, x: np.delete(s, -2),
        lambda s, x: np.ediff1d(s),
        lambda s, x: np.searchsorted(np.sort(s), x) + np.digitize(x, np.sort(s)),
        lambda s, x: np.cov(s, s * s),
        lambda s, x: np.polyfit(s, np.sin(s), 1),
        lambda s, x: np.convolve(s, x[:4]),
        lambda s, x: np.correlate(s, x[:6], "same"),
        lambda s, x: np.correlate(s, x[:6]),
    ],
)
@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.one_in(3)
def test_lengths_that_the_data_give(expression):
    x, stops = 3 * np.cos(np.arange(12.0)), np.array([2, 4, 12, 3, 7, 5, 6, 9, 8])
    assert_compiled_alike(for_each_piece(expression), x, stops, backend="reference", rtol=1e-12)


@pytest.mark.parametrize("backend", ["cpp", "reference", "triton-interpret"])
@pytest.mark.one_in(3)
def test_on_other_back_ends(backend):
    if backend.startswith("triton"):
        pytest.importorskip("triton")
    assert_compiled_alike(searches, np.sort(awkward(20)), awkward(30), backend=backend)
    assert_compiled_alike(sorts, awkward((5, 6)), backend=backend)
    assert_compiled_alike(selections, awkward((2, 90)), backend=backend)
    a = well_conditioned((5, 2))
    assert_compiled_alike(factorisations, a, a[:, 0], backend=backend, rtol=1e-13)
    assert_compiled_alike(spectra, a, a[:, 0], backend=backend, rtol=1e-12)


@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky, np.linalg.det])
def test_a_singular_matrix(function):
    def each(a, out):
        for i in range(len(a)):
            out[i] = function(a[i])

    def outcome(run):
        out = np.full(a.shape, -1.0)
        try:
            run(a, out)
        except np.linalg.LinAlgError as error:
            return out, getattr(error, "cause", str(error))
        return out, None

    a = np.tile(np.eye(2, dtype=int), (9, 1, 1))
    a[4] = 1
    np.testing.assert_equal(outcome(lc.jit(each, backend="llvm")), outcome(each))


@pytest.mark.parametrize("promotion", ["strict", "torch"])
def test_the_policy_does_not_reach_inside(promotion):
    def summaries(m):
        out = np.empty((len(m), 4))
        for i in range(len(m)):
            knots = np.arange(3)
            out[i, 0], out[i, 1] = np.percentile(m[i], 33), np.interp(m[i, 0, 0], knots, m[i, 1])
            out[i, 2], out[i, 3] = np.median(m[i]), np.linalg.det(m[i])
        return out

    m = RNG.integers(-9, 9, (9, 3, 3)) + 30 * np.eye(3, dtype=int)
    got = lc.jit(summaries, backend="llvm", promotion=promotion)(m)
    np.testing.assert_allclose(got, summaries(m), 1e-13)
