"""Complex arrays, NumPy's complex scalars and Python's complex numbers."""

import cmath
import importlib
import itertools

import numpy as np
import pytest

import loopcast as lc

BACKENDS = [
    "llvm",
    "reference",
    pytest.param("cpp", marks=pytest.mark.exhaustive),
    pytest.param("triton-interpret", marks=pytest.mark.exhaustive),
]
FUNCTIONS = """
    absolute sqrt exp exp2 log log2 log10 sin cos tan sinh cosh tanh
    arcsin arccos arctan arcsinh arccosh arctanh sign reciprocal square
""".split()  # noqa: SIM905


def noise(*shape, dtype=np.complex128, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)


def assert_close(got, want, tolerance=1e-13):
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_close(*pair, tolerance)
        return
    assert np.asarray(got).dtype == np.asarray(want).dtype
    assert isinstance(got, np.ndarray) == isinstance(want, np.ndarray)
    np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)


def ulps(got, exact):
    """In units of the last place of the modulus."""
    part = got.real.dtype
    return np.max(np.abs(got - exact) / np.spacing(np.abs(exact).astype(part)))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", [*FUNCTIONS, "expm1", "log1p", "multiply", "divide"])
def test_within_three_ulp_of_the_modulus(name, dtype):
    ufunc, rng = getattr(np, name), np.random.default_rng(1)
    scales = 10.0 ** rng.uniform(-2, 1, 2000)
    operands = [(noise(2000, seed=n) * scales).astype(dtype) for n in range(ufunc.nin)]
    got = lc.jit(lambda *z: ufunc(*z), backend="llvm")(*operands)
    assert got.dtype == ufunc(*operands).dtype
    # NumPy's exp2 rounds its argument times log(2), and so defines the answer.
    wide = np.complex128 if name == "exp2" else np.clongdouble
    assert ulps(got, ufunc(*(z.astype(wide) for z in operands))) <= 3


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values(name):
    sizes = [0.0, 1e-310, 0.5, 1.0, 2.0, 710.0, 1e300, np.inf]
    parts = [*sizes, *(-x for x in sizes), np.nan]
    z = np.array([complex(*pair) for pair in itertools.product(parts, parts)])
    ufunc = getattr(np, name)
    z = z[np.isfinite(z) & (z != 0) & (abs(z) < 1e9)] if name in ("square", "reciprocal") else z
    with np.errstate(all="ignore"):
        got, want = lc.jit(lambda z: ufunc(z), backend="reference")(z), ufunc(z)
    # Where a part is not finite, C leaves some signs open.
    is_plain = np.isfinite(z)
    for ours, theirs in ((got.real, want.real), (got.imag, want.imag)):
        assert z[~np.isclose(abs(ours), abs(theirs), 1e-12, 1e-300, True)].tolist() == []
        has_sign = is_plain & ~np.isnan(theirs) & (name != "reciprocal")
        np.testing.assert_array_equal(np.signbit(ours[has_sign]), np.signbit(theirs[has_sign]))


EXPRESSIONS = """
    x + v, x * v, x / v, -x, 2 * x - 1j, x**2, x**-3, x**0.5, x**v, 2**x, x == v, x < v
    x.real, x.imag[1:], x.conj(), np.angle(x), abs(x), x.T[::2], x[[0, 3]], x[x.real > 0]
    x.sum(), x.mean(0), x.var(1), x.std(), x.cumsum(1), x.prod(0), x.any(), np.linalg.norm(x)
    x @ v, x @ x.T.conj(), np.vdot(x, x + 1), np.vecdot(x, v), np.outer(v, v), np.trace(x)
    np.correlate(v, x.ravel(), "same"), np.convolve(v, x.ravel()), np.polyval(v, x)
    x.astype("c8"), x.astype(bool), x.view("f8"), x.real.copy().view("c16"), x.round(1)
    np.where(x.real > 0, x, 1j), np.concatenate([v, v.real]), np.array([v[0], 2, 1j])
    np.maximum(x, v), np.sort(v), x.max(0), np.linalg.inv(x[:4]), np.isclose(x, x + 1e-9)
    np.exp(1j * x.real), (x.real > 0) * 1j, np.zeros(4, complex) + v, v[0].item(), np.pad(x, 1)
"""


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("line", [line.strip() for line in EXPRESSIONS.strip().splitlines()])
def test_expression(line, backend):
    function, operands = eval(f"lambda x, v: ({line})", {"np": np}), (noise(6, 4), noise(4, seed=1))
    assert_close(lc.jit(function, backend=backend)(*operands), function(*operands))


def test_promotion_is_numpys():
    kinds = [np.ones(2, name) for name in ("?", "i1", "i2", "i4", "u8", "f2", "f4", "f8", "c8")]
    for a, b in itertools.product([*kinds, 2, 2.5], [1j, np.complex64(1j), np.ones(2, "c8")]):
        got = lc.jit(lambda a, b: np.multiply(a, b) + np.zeros(2, bool), backend="reference")(a, b)
        assert got.dtype == np.multiply(a, b).dtype


def test_a_large_product():
    a, b = noise(70, 50), noise(50, 60, seed=1)
    assert_close(lc.jit(lambda a, b: a @ b)(a, b), a @ b)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_parts_are_views(backend):
    def function(z):
        z.real += 1
        z.imag = z.real[::-1]
        z.imag[1::2] *= 2
        for i in range(len(z)):
            z.real[i] -= i
        return z.imag

    ours, theirs = noise(9), noise(9)
    got = lc.jit(function, backend=backend)(ours)
    assert_close((got, ours), (function(theirs), theirs))
    assert np.shares_memory(got, ours)


def escape_times(z, c):
    times = np.zeros(len(z), np.int64)
    for i in range(len(z)):
        w = complex(z[i].real, z[i].imag)
        while abs(w) < 3 and times[i] < 30:
            w = w * w + c
            times[i] += 1
    return times


def transform(z, c):
    out = np.zeros_like(z)
    for k in lc.parallel(len(z)):
        total = 0
        for n in range(len(z)):
            total += z[n] * cmath.exp(-2j * cmath.pi * k * n / len(z))
        out[k] = total * c
    return out


def totals(z, c):
    total, product = 0.0, 1 + 0j
    for i in lc.parallel(len(z)):
        total += z[i] * z[i].conjugate()
    for value in z:
        product = product * value if value.real > 0 else product / c
    return total, product


def with_cmath(z, c):
    w = z[0].item() + c
    functions = cmath.sqrt(w), cmath.log(w), cmath.log(w, 2), cmath.tan(w), cmath.acosh(w)
    polar = *cmath.polar(w), cmath.rect(w.real, w.imag), cmath.phase(w), cmath.isnan(w)
    return *functions, *polar, w**3, w**c, 1 / w, w.conjugate(), w != c, complex(w, c), bool(w)


def scatter(z, c):
    out = np.zeros(3, complex)
    np.add.at(out, np.arange(len(z)) % 3, z)
    for i in lc.parallel(len(z)):
        out[i % 3] += z[i] * c
    return out


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [escape_times, transform, totals, with_cmath, scatter])
def test_loops(function, backend):
    compiled = lc.jit(function, backend=backend)
    for c in (-0.8 + 0.156j, 0.3 - 0.2j):
        assert_close(compiled(noise(12), c), function(noise(12), c))


def test_a_complex_argument_is_not_compiled_in(builds):
    scale = lc.jit(lambda x, c: x * c.conjugate() + c.real, backend="reference")
    for kind, k in itertools.product((complex, np.complex64), range(4)):
        c = kind(k + 0.5, k - 0.25)
        assert_close(scale(np.ones(3), c), scale.__wrapped__(np.ones(3), c))
    assert len(builds) <= 4  # each type is compiled in once, and then left open


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("1 / (w - w)", ZeroDivisionError),
        ("(w - w) ** -1", ZeroDivisionError),
        ("cmath.log(w - w)", ValueError),
        ("cmath.exp(w + 1000)", OverflowError),
        ("w < 1", TypeError),
        ("w % 2", TypeError),
        ("float(w)", TypeError),
        ("np.zeros(2).fill(w)", TypeError),
        ("np.floor(z)", TypeError),
    ],
)
def test_errors(expression, error):
    function = eval(f"lambda z: (lambda w: {expression})(z[0].item())", globals())
    with pytest.raises(error):
        function(noise(2))
    with pytest.raises(error) as caught:
        lc.jit(function, backend="reference")(noise(2))
    assert isinstance(caught.value, lc.LoopcastError)
    assert not isinstance(caught.value, NotImplementedError)


@pytest.mark.parametrize("backend", BACKENDS)
def test_tensors(backend):
    torch = importlib.import_module("torch")
    z, rotate = noise(5, dtype=np.complex64), lc.jit(lambda z: z * 1j, backend=backend)
    np.testing.assert_array_equal(rotate(torch.from_numpy(z)).numpy(), z * 1j)
    with pytest.raises(TypeError, match="resolve_conj"):
        rotate(torch.from_numpy(z).conj())
