"""What scientific programs use, against NumPy: values, dtypes, views, and sizes that vary."""

import copy
import math
import re
import warnings

import numpy as np
import pytest

import loopcast as lc
from loopcast.codegen.graph.nodes import Scan
from support.tools import sampled

# Each entry is a function's body, whose last statement is returned. x, y and g are [n, m], v is
# [m], u is [n], c is [2, n, m] and s is [n, n]. g has NaNs, i indexes u with repeats, k is an int.
LOWERED = """
    np.einsum("ij,kj->ik", x, y), np.einsum("ij,j", x, v), np.einsum("ij,ij->", x, y)
    np.einsum("ii->i", s), np.einsum("ii", s), np.einsum("ij->ji", x), np.einsum("bij", c)
    np.einsum("bij,bkj->bik", c, c), np.einsum("...j,j->...", c, v), np.einsum("i,j", u, i)
    np.einsum("i,ij,jk,k->", u, s, x, v), np.einsum("ij,jk,k", s, x, v, optimize=True),
        np.einsum(x, [0, 1], u, [0], [1])
    np.einsum("bij,ik->kjb", c, s), np.einsum("ij,ij->j", x, y[:1]), np.einsum("ij->j", x > 0)
    np.einsum("ij,kj", x, y, dtype="f8"), np.einsum("i,->i", i, 2), np.einsum("ij,j", x, v, out=u)
    np.einsum("ii->i", s)[:] = 0; np.einsum("aij,bij->ab", c, c), np.einsum("iij->j", s[..., None])
    np.tensordot(c, x), np.tensordot(c, s, (1, 0)), np.tensordot(u, v, 0), np.tensordot(v, v, 1)
    np.inner(x, y), np.inner(v, v), np.vdot(x, y), np.kron(x, v), np.vecdot(x, y, axis=0)
    np.matvec(c, v), np.vecmat(u, c), np.cross(x[:, :3], v[:3]), np.linalg.matrix_power(s, 5)
    np.linalg.multi_dot([s, x, v]), np.linalg.norm(x, 1), np.linalg.norm(c, -np.inf, (2, 1), True)
    np.linalg.vector_norm(c, axis=(0, 2), keepdims=True), np.linalg.matrix_norm(c), np.trace(x, 1)
    np.pad(x, 1), np.pad(v, (2, k), constant_values=(7, 8)), np.pad(i, 2, constant_values=2.5)
    np.pad(x, ((1, 0), (2, 3)), constant_values=((1, 2), (3, x.max()))), np.pad(x.T, 0)
    np.pad(x, 2, "edge"), np.pad(x, (1, 2), "wrap")
    np.pad(x, (2, 1), "reflect"), np.pad(c, [(0, 0), (k, 3), (0, 0)], "symmetric")
    [np.pad(v, (17, 23), mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
    np.pad(v[:1], 3, "reflect"), np.pad(v[:0], 2), np.pad(x[:0], ((0, 0), (1, 1)), "edge")
    np.repeat(x, 2), x.repeat(k, 0), np.repeat(v, 0), np.repeat(v[:3], [1, 0, 2]),
        np.repeat(v[0], 3)
    np.meshgrid(u, v), np.meshgrid(u, v, i, indexing="ij", sparse=True), np.meshgrid(v)
    np.linspace(0, 1, len(v)), np.linspace(-k, 3, 7, False, True), np.linspace(v, v[0], k, axis=1)
    np.linspace(0, x[0, 0], 4), np.linspace(0, 10, len(u), dtype=int), np.linspace(k, k, 1)
    a = np.linspace(0, 1, 4); a[1:] = v[:3]; b = np.eye(3); b[0] = v[:3]; a, b
    a, b = np.meshgrid(np.arange(3.0), np.linspace(0, 1, 2)); a[0] = v[:3]; a * b
    windows(v, 3), windows(x, (2, k)), windows(x, 2, axis=0).mean(-1), windows(v, (2, 2), (0, 0))
    x.diagonal(), np.diagonal(c, -1, 1, 2), np.diag(x, 9), np.diag(v), np.diag(v, -k),
        np.diagflat(i)
    np.fliplr(x), np.flipud(x), [np.rot90(c, n, (2, 1)) for n in range(4)], np.rollaxis(c, 2)
    np.dstack([x, y]), np.block([[s, x], [u, v]]), np.atleast_3d(v, x), np.unstack(c)
    np.array_split(v, 3), np.hsplit(x, [1]), np.vsplit(c, 2), np.dsplit(c, [2]),
        x[np.ix_(i, [0, 2])]
    np.take(v, i * 5, mode="wrap"), np.take(x, i * 5, 1, mode="clip"), x.flat[3], x.T.flat[1::2]
    np.select([x > 1, y > 0], [x, 2], -1), np.select([i > 0], [1.5]), np.choose(i % 2, [i, 0.5])
    np.unravel_index(x.argmax(), x.shape), np.unravel_index(abs(i), (3, 9), "F")
    np.allclose(x, y), np.allclose(x, x), np.array_equal(g, g, True), np.array_equal(x, v)
    float(x[0, 0]) * v, int(x.argmax()), i.sum().item() // 2, int(v[0] * 9), np.zeros(2, float)
    math.sqrt(abs(v[0])) * u, math.floor(v[1]), float(len(v)), (x > 0).any().item(), v.dtype == int
    x / max(x.std(), 1e-8), min(v[0], v[1], 9), max(t * 2 for t in v[:3]), max(g[2]), min(g[1, 1:])
    p = u.argmax(); u[max(p - 1, 0) : p + 2].sum(), round(v[0] * 9), max(i), max(k, 3), min("ab")
    np.fft.fftshift(x), np.fft.ifftshift(c, (1, -1)), np.apply_over_axes(np.sum, c, [0, -1])
    np.place(x, x > 0, v[:3]); np.place(y.T, y > 0, 2); np.outer([1, 2], [v[0], v[1]])
    x[0] = x[1]; x[2:4] += x[:2]; y[:, 0] = y[:, -2]; y[1:3] = y[2:4]; u[:2] = u[1] * u[3:5]
    np.isposinf(1 / (x > 0)), np.isneginf(np.log(i + 0.0)), np.fix(x * 3), x.real, x.conj()
    np.nansum(g), np.nanprod(g, 0), np.nancumsum(g, 1), np.nancumprod(g), np.nansum(i)
    np.nanmax(g, 1), np.nanmin(g), np.nanmax(g, 0, keepdims=True, initial=0.5), np.nanmin(i)
    np.nanmean(g, 1), np.nanmean(i), np.nanvar(g, 0), np.nanstd(g, 1, ddof=2), np.nanstd(i)
    np.nanargmax(g), np.nanargmin(g[1:], 1), np.fmax.reduce(g), np.fmin.reduce(g, None)
    x.var(1, where=v > -1), np.std(x, 0, ddof=1, mean=x.mean(0, keepdims=True)), i.var(where=i > 0)
    np.average(x), np.average(x, 1, abs(v), True), np.average(i, weights=i * i),
        np.average(c, 0, returned=True)
    np.cov(x), np.cov(x, rowvar=False, bias=True), np.cov(v), np.cov(x, v, ddof=2), np.corrcoef(x)
    np.gradient(x), np.gradient(x, 0.1, k, edge_order=2), np.gradient(i, 2.0),
        np.gradient(c, axis=1)
    np.trapezoid(x), np.trapezoid(x, u, axis=0), np.trapezoid(i, dx=0.5), np.ediff1d(x, to_end=v)
    [f(v, v[:n], mode) for f in (np.convolve, np.correlate) for n, mode in ((2, "same"),
        (3, "full"))]
    np.convolve(v[:2], v, "same"), np.correlate(v[:2], v, "same"), np.convolve(i, [1, 2], "valid")
    np.convolve(v, [np.inf, 1]), np.polyval([1, 2, 3], x), np.polyval(v[:3], 2.0), np.sinc(i / 3)
    np.cumulative_sum(x, axis=1, include_initial=True), np.cumulative_prod(v, include_initial=True)
    np.bitwise_or.reduce(i), np.bitwise_and.reduce(i | 4), np.logical_or.accumulate(x > 1)
    np.subtract.outer(u, v, dtype="f8"), np.add(x, y, order="F"), np.divmod(x, 2, out=(y, x))
    np.sqrt(x, out=y, where=x > 0), np.modf(v, out=(None, v)),
        np.apply_along_axis(np.cumsum, 0, c[:, :2, :2])
    u[i] = np.arange(len(i)); x[i, i % 3] = 7; y[i] = v; c[:, i, 1] = u[0]
    x[i[:, None], [0, -1]] = 1.5; c[i % 2, :, i % 3] = s[0]; y[::-1, 1:][i] = y[i, :-1]
    u[i] += 1; x[:, [0, 0, 2]] *= 2; v[[]] = 1; i[i % 3] = i[::-1]; u[np.arange(len(u))[::-1]] = u
    a = np.zeros((len(i), len(u)), "i1"); a[np.arange(len(i)), i] = 1; a
    np.add.at(u, i, 0.1); np.multiply.at(x, (i, 0), i); np.maximum.at(y, i, v); np.negative.at(s, i)
    a = np.zeros(len(u), int); np.add.at(a, i, 1); np.add.at(i, i % 3, i);
        np.subtract.at(a, i % 4, 1); a
    a = np.zeros(len(u), "u1"); np.add.at(a, i, 200); np.add.at(x, x > 0, 1); np.add.at(v, 1, 2); a
    np.bincount(i % 3, minlength=4), np.bincount(abs(i), i * 0.5, len(u) + 1)
    np.put(x, i, [1, 2]); y.T.flat[::3] = 4; np.put_along_axis(s, s.argmax(1)[:, None], 0, 1)
    np.fill_diagonal(x, 3); np.fill_diagonal(s, u); np.putmask(y, y > 0, v);
        np.copyto(c, 2, where=c > 0)
    x[x > 0] *= 2; y[x > 0] = np.sqrt(x[x > 0]) + y[x > 0]; u[u < u.mean()] = u[u < u.mean()] ** 2
    x[u > 0] = v; y[:, v > 0] = 0; c[1, u > 0, 1:] += 1; s[u > 0, 0] = u[u > 0]
    x[u > 0] /= u[u > 0, None]; c[:, y > 0] = c[:, y > 0] - y[y > 0]; y[np.where(y > 1)] = 1
    x[(x == x.max()) | (x == x.min())] = [1, 2]; v[v == v] = y[0]; y[:, v == v.max()] = u[:, None]
    x[x > 0].sum(), x[x > 0].mean(), abs(x[x > 0]).max(), x[u > -1].std(0), (y[x > 0] > 0).any()
    x[u > -1].sum(1).min(), np.count_nonzero(i[i >= 0]), u[(i * 9)[i == 0]].sum(), x[x > 9].prod()
    m = u > 0; x[m] /= np.linalg.norm(x[m], axis=1, keepdims=True) * u[m][:, None]; x[m][:, 0].sum()
    x[x > 9].max(initial=-1), x[u > 0].min(0, initial=k), i[i > 0].sum(initial=k)
    np.nanmean(g[x > 0]), np.dot(x[x > 0], y[x > 0]), x[u > 0].size, x[i[i > 0], i[i > 0]].sum()
    m = i > 0; np.add.at(u, i[m], i[m]); x[i[m]] = v; y[i[m], i[m] - 1] += 1; v[i[i < -9]] = 0
    m = x > 0; z = np.empty_like(x); z[m] = 1 / (1 + np.exp(-x[m])); z[~m] = np.exp(x[~m]); z
    y[x > k / 9] = x[x > k / 9]; v[np.roll(v, 1) > 0] = v[np.roll(v, 1) > 0] * 2
    y[x > 0] = x.T[x.T > 0] + y[x > 0]; c[:, v[None] * u[:, None] > 0] = c[:, x == x.max()]
    w = x[u > 0]; np.add(y[u[::-1] > 0], 1, out=w); x[u > 0] = w[:, ::-1][:, np.arange(len(v))]
    p, q = np.where(x > 0); y[p, q] += p; p.mean(), len(q), x[u > 0].shape, np.ptp(x[x > 0].copy())
    w = np.flatnonzero(u > 0); x[w, :] = v; y[w, k] = u[w - 1]; np.add.at(s, (w // 2, 0), 1)
    np.piecewise(x, [x < 0, x > 1], [lambda t: -t, 2, np.sqrt]), np.piecewise(i, i > 0, [7])
    np.sum([x, y], axis=0), np.mean([v[0], 1]), np.maximum.reduce([x, y, g]), np.transpose([v, v])
    np.r_[v, 0, 1:3, u], np.r_[i, 1], np.c_[x, u], np.c_[v], x.imag, x.T.ravel("K"), x.T.strides
    np.mgrid[1 : len(u), 0 : len(v) : 2], np.ogrid[: len(u), :k], np.mgrid[-1 : 1 : len(u) * 1j] * u
    s[np.tril_indices_from(s)] = 0; s[np.diag_indices_from(s)] += 1; s[np.triu_indices(3, 1)]
    a = np.array([1.0, 2, 3]); np.put(a, i % 3, 0); b = np.eye(4); np.add.at(b, i, 1); a, b
    np.lib.stride_tricks.as_strided(x, (2, len(v) - 1, 2), (*x.strides, 4)) + 0
    a = np.array([True, False, True]); x[:3][a] = y[:3][a]; x[:, :3][:, a], v[:3][[False] * 3]
    x[1:].view("i4"), x[:, ::2].view("u4") >> 23, v[1:].view("u1"), x[1, 1:5].view("i8"), x.view()
    x[1:, ::2].view("i4")[...] &= 0x7FFFFFFF; v[1:].view("u1")[3::4] ^= 128;
        y[2, 1:5].view("u8")[0] = 0
    a = x * 2; b = a[1:].view("u2"); a += 1; b, b.view("f4"), (x > 0).view("u1"), v[0].view("i4")
"""
EXTERNAL = """
    np.sort(x, 0), x.argsort(), np.partition(v, 2)[2], np.searchsorted(np.sort(v), x), np.median(x)
    x.sort(); v[::-1].sort(); np.percentile(y, [10, 50], 0), np.nanmedian(g, 1), np.lexsort(x.T)
    np.linalg.solve(s, u), np.linalg.inv(s), np.linalg.svd(x)[1], np.linalg.norm(x, 2)
    np.interp(x, np.sort(v), v), np.histogram(x, k + 1), np.digitize(v, [0, 1]), np.isin(i, [0, 3])
    np.angle(x), np.isreal(v), np.iscomplex(i), np.array_equiv(x, v)
    np.gcd(i, 6), np.lcm(i, 4, out=i), np.logaddexp.reduce(x), np.add.reduceat(v, [0, 2])
    np.linalg.lstsq(x.T, v), np.linalg.eigvalsh(s + s.T), np.linalg.matrix_power(s, -1)
    np.pad(x, 1, "mean"), np.gradient(v, np.sort(v)), np.cov(x, aweights=abs(v)), np.delete(x, 1, 0)
"""
BACKENDS = ["reference", "llvm", "cpp", "triton-interpret"]


@pytest.fixture(autouse=True)
def _symbolic(monkeypatch):
    """A second trace with constants would hide a fault that only symbolic sizes meet."""
    monkeypatch.setattr("loopcast._jit._may_come_of_symbols", lambda _: False)


def bodies(text):
    return [line.strip() for line in text.replace("\n        ", " ").strip().splitlines()]


def function_of(body):
    *statements, last = body.split("; ")
    try:
        compile(last, "", "eval")
    except SyntaxError:
        statements, last = [*statements, last], "None"
    names = {"np": np, "math": math, "windows": np.lib.stride_tricks.sliding_window_view}
    exec(f"def f(x, y, v, u, c, s, g, i, k): {'; '.join([*statements, f'return {last}'])}", names)
    return names["f"]


def arguments(n, m, k):
    rng = np.random.default_rng(n)
    shapes = (n, m), (n, m), m, n, (2, n, m), (n, n), (n, m)
    *arrays, g = (rng.standard_normal(shape, np.float32) for shape in shapes)
    g[0], g[1, 1], g[2, 2] = np.nan, np.nan, np.nan
    return *arrays, g, np.resize(np.array([0, 3, -1, 2, -4, 3, 3], np.int32), n + m), k


def arrays_in(value):
    if isinstance(value, tuple | list):
        return [array for item in value for array in arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


def sharing(results, args):
    arrays = arrays_in([results, args])
    return [(a.flags.writeable, [np.shares_memory(a, b) for b in arrays]) for a in arrays]


def check(body, backend, alike, stored=copy.copy):
    """Gives the compiled function. Its second call has symbolic sizes, and its third uses them."""
    function = function_of(body)
    compiled = lc.jit(function, backend=backend)
    for sizes in ((5, 6, 2), (7, 9, 3), (6, 11, 4))[: 2 if backend.startswith("triton") else 3]:
        ours, theirs = (tuple(map(stored, arguments(*sizes))) for _ in range(2))
        with warnings.catch_warnings(action="ignore"):
            want, got = function(*theirs), compiled(*ours)
        alike((got, ours), (want, theirs), 2e-6)
        assert sharing(got, ours) == sharing(want, theirs)
    return compiled


def cases(text):
    numbered = [(number, backend) for number in range(len(bodies(text))) for backend in BACKENDS]
    return sampled(numbered, lambda n, name: name == "reference" or (name, n % 27) == ("llvm", 0))


@pytest.mark.parametrize(("number", "backend"), cases(LOWERED))
@pytest.mark.one_in(2)
def test_lowered(number, backend, alike):
    compiled = check(bodies(LOWERED)[number], backend, alike)
    assert compiled.lower(*arguments(5, 6, 2)).external_calls == ()


@pytest.mark.parametrize(("number", "backend"), cases(EXTERNAL))
def test_called_in_numpy(number, backend, alike):
    compiled = check(bodies(EXTERNAL)[number], backend, alike)
    assert compiled.lower(*arguments(5, 6, 2)).external_calls


def swapped(x):
    return x.astype(x.dtype.newbyteorder()) if isinstance(x, np.ndarray) else x


def packed(x):
    """Each row is a field of a record, after one byte."""
    if not isinstance(x, np.ndarray):
        return x
    rows = np.zeros(len(x), [("tag", "u1"), ("row", x.dtype, x.shape[1:])])["row"]
    rows[...] = x
    return rows


# What these are refused for is tested in test_odd_arrays.py.
PORTABLE = [
    body for body in [*bodies(LOWERED), *bodies(EXTERNAL)] if not re.search(r"view\(|strides", body)
]
STORED = {"swapped": swapped, "packed": packed}


@pytest.mark.parametrize(
    ("number", "stored"),
    sampled([(n, how) for n in range(len(PORTABLE)) for how in STORED], lambda n, _: n % 16 == 1),
)
def test_arguments_that_are_copied_to_be_addressed(number, stored, alike):
    check(PORTABLE[number], "reference", alike, STORED[stored])


@pytest.mark.parametrize("backend", ["reference", "llvm"])
def test_inside_the_loops_of_a_kernel(backend, agrees):
    @lc.kernel(backend=backend)
    def function(x, y, i):
        for row in lc.parallel(len(x)):
            x[row, i] = y[row, 0]
            np.add.at(x[row], i, 1)
            y[row][y[row] > 0] = np.einsum("i,i", i, i)
            y.view(np.int32)[row, 1] ^= 1
        for _ in range(3):
            np.maximum.at(y, i, np.pad(x[0, 1:], (1, 0), "edge"))

    x, y, *_, i, _ = arguments(5, 6, 2)
    agrees(function, x, y, i)


def test_a_scatter_with_a_bad_index_writes_nothing():
    def function(x, i):
        x[i] = 1

    with pytest.raises(IndexError, match="index 9") as caught:
        lc.jit(function, backend="llvm")(x := np.zeros(4), np.array([0, 9, 1]))
    assert not x.any() and caught.value.position.text == "x[i] = 1"


def test_scatters_keep_their_order_among_threads(agrees):
    def function(rows, sums, counts, i, x):
        rows[i] = x
        np.add.at(sums, i, x[:, 0])
        np.add.at(counts, i, 1)

    rng = np.random.default_rng(0)
    targets = np.zeros((50, 67), np.float32), np.zeros(50, np.float32), np.zeros(50, np.int32)
    i, x = rng.integers(-50, 50, 40_000), rng.standard_normal((40_000, 67), np.float32)
    agrees(function, *targets, i, x, threads=4)


def test_steps_that_round_as_numpys_do(agrees):
    def function(x, low, n):
        ramps = (
            np.linspace(low, 7.3, n),
            np.linspace(x[0], low, n, False),
            np.linspace(0, 5e-324, n),
        )
        slopes = *np.gradient(x, low), np.gradient(x[0], low, edge_order=2)
        return *ramps, *slopes, np.polyval(x[0], x), np.cross(x[:, :3], x[0, 1:4])

    compiled = lc.jit(function, backend="reference")
    for low, n in ((0.1, 7), (0.3, 11), (-1.7, 30)):
        agrees(compiled, arguments(5, 6, 2)[0], low, n)


def test_indices_that_are_written_out_are_checked_while_compiling():
    compiled = lc.jit(lambda x: x[[0, -3]], backend="reference")
    assert "fetch" not in compiled.lower(np.ones(3)).stage("graph")
    for n in (3, 5, 4):
        assert compiled(np.arange(n)).tolist() == [0, n - 3]
    with pytest.raises(IndexError, match="index -3"):
        compiled(np.arange(2))


def test_masks_from_equal_numbers_are_one_mask(builds, agrees):
    def function(x, low, high):
        x[x > low * 2] = x[::-1][x > high * 2]

    compiled, x = lc.jit(function, backend="reference"), np.arange(5.0)
    for low in (0.1, 0.6):
        agrees(compiled, x, low, low)
    assert not any(isinstance(node, Scan) for node in builds[-1].graph.nodes)
    with pytest.raises(ValueError, match="different numbers"):
        compiled(x, 0.1, 0.6)
