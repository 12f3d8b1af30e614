"""Each supported function against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import loopcast as lc
from loopcast._numpy.ufuncs import ELEMENTWISE
from loopcast.codegen.dtypes import ARRAY_DTYPES

BACKENDS = ["cpp", "reference", "triton-interpret"]
DTYPES = [dtype.numpy for dtype in ARRAY_DTYPES]


def samples(dtype):
    if dtype.kind in "fV":
        return np.array([0.0, -0.0, 0.5, -1.5, 2.5, 1, -1, 7, np.inf, -np.inf, np.nan], dtype)
    return np.array([1, 2, 3, 7, 100, 0] + [-1, -5] * (dtype.kind == "i")).astype(dtype)


def rounding(dtype):
    return 4 * float(ml_dtypes.finfo(dtype).eps) if dtype.kind in "fV" else 0


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_ufunc(name, agrees):
    ufunc = getattr(np, name)
    for dtype in DTYPES:
        x = samples(dtype)
        if name in ("reciprocal", "power") and dtype.kind in "biu":
            x = x[x > 0]  # NumPy's 1 / 0 is whatever the processor gives
        args = (x[:, None], x)[: ufunc.nin]
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(ufunc(*args)[0]).dtype
        except TypeError:
            with pytest.raises(TypeError):
                lc.jit(ufunc, backend="reference")(*args)
        else:
            agrees(lambda *a: ufunc(*a), *args, rtol=rounding(result), backend="reference")


EXPRESSIONS = """
    x[1], x[-1, 2], x[:, None, ::-2], x[..., 1:3]
    x[2:1], x[100:], x[-100:2, 3], x[1, 2, ...], x[()]
    x.T, x.mT, np.swapaxes(x, 0, 1), np.moveaxis(c, 0, -1), c.transpose(1, 2, 0), np.flip(x, 1)
    x.reshape(-1), x.reshape(3, -1, 2)
    x.T.reshape(-1), x[::2].reshape(3, 2, 2), x.reshape(4, 6, order="F")
    x.ravel(), x.T.flatten()
    np.expand_dims(x, (0, 2)), x[None].squeeze(), np.broadcast_to(v, (3, 4))
    np.concatenate([x, x[:1] * 2])
    np.concatenate([x, i[:6, None]], 1), np.concatenate([x, v], None)
    np.stack([v, v + 1], -1), np.hstack([v, v]), np.vstack([x, v]), np.concatenate([x] * 11, 1)
    np.split(x, 2, 1), np.split(v, [1, 3]), np.array([v, -v]), np.asarray([x[0, 0], 2.0])
    x[i], x[:, i % 4], x[i, i % 4]
    x[i[:, None], [0, -1]], c[i % 2, :, 1], c[:, i % 3, i % 4], x[i[0]]
    np.take(x, i), x.take(i % 4, 1), np.take_along_axis(x, i[:6, None] % 4, 1), x[np.arange(4), 1]
    x.sum(), x.sum(0), c.sum((0, 2), keepdims=True), x.prod(-1), x.max(0), c.min((1, 2)), x.sum(())
    x.mean(), c.mean(1), x.var(1), x.std(0, ddof=1)
    i.mean(), i.var(), np.ptp(x, 0), i.sum(dtype="i1")
    x.argmax(), x.argmin(1), c.argmax(1, keepdims=True)
    (x > 0).any(0), (x > -9).all(), np.count_nonzero(i)
    x.sum(where=x > 0), x.max(1, initial=0.5), np.add.reduce(x), np.maximum.accumulate(x, 1)
    x.cumsum(), np.cumsum(c, 1), x.cumprod(0), (x > 0).cumsum(1), np.multiply.outer(v, i)
    np.where(x > 0, x, 0), np.where(i, 1, 2.5)
    np.clip(x, -0.5, v), x.clip(min=0), np.clip(i, 0, 2**70)
    x.round(), np.round(x, 2), x**2, abs(x) ** 0.5
    x**-1, 2**x, i**3, divmod(i, 4), np.add(i, i, dtype="f4")
    x @ v, v @ x.T, x @ x.T, c @ x.T, np.dot(v, v), np.dot(x, c.mT), np.outer(v, i)
    np.zeros((2, 3), "i2") + 1, np.ones_like(x)
    np.full(3, 2.5), np.arange(2, 20, 3), np.arange(0, 1, 0.25)
    x + [1, 2, 3, 4], x * np.float64(2)
    v * np.array([[1], [2]], "i1"), i.astype("u1") < 300, i == -(2**70)
    np.array([1.0, 2, 3])[i % 3], np.linspace(0, 1, 5)[i % 5], np.take([1.0, 2, 3], i % 3)
    np.float32(i.sum()), np.int8(i)
    x.mean(where=x > 0), x.mean(1, where=v > -9), i.mean(where=i > 0)
    np.maximum.reduce(x, dtype="f8"), np.size(x, -1), np.split(v, 2.0), np.eye(4, k=1) * v
    np.diff(x), np.diff(x, 2, 0), np.diff(i > 0), np.diff(v, prepend=0, append=v), np.diff(v, 9)
    np.roll(x, 5), np.roll(x, -1, 0), np.roll(c, (1, 2), (0, 2)), np.roll(x, (1, 2), 1)
    np.tile(v, 2), np.tile(x, (2, 1, 3)), np.tile(x, 2), np.tile(v, 0)
    np.append(x, 1), np.append(x, x, 1), np.column_stack([v, v]), np.column_stack([x, x[:, 0]])
    np.nan_to_num(x / (x > 0) * (x > -1)), np.nan_to_num(np.log(x), nan=2, neginf=-1)
    np.nan_to_num(i)
    np.isclose(x, x + 1e-6), np.isclose(i, 1), np.isclose(np.log(x), np.log(x), equal_nan=True)
    np.tril(x), np.triu(c, 1), np.tril(v, -1), np.triu(x > 0)
    np.linalg.norm(x), np.linalg.norm(i), np.linalg.norm(x, 1, 0), np.linalg.norm(v, 3)
    np.linalg.norm(x, np.inf, 1, True), np.linalg.norm(v, 0), np.linalg.norm(c, axis=(0, 2))
"""


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("expression", [line.strip() for line in EXPRESSIONS.strip().splitlines()])
def test_expression(expression, backend, agrees, normal):
    function = eval(f"lambda x, v, c, i: ({expression})", {"np": np})
    indices = np.array([0, 5, -1, 2, -6, 3, 3], np.int32)
    agrees(function, normal(6, 4), normal(4), normal(2, 3, 4), indices, rtol=1e-6, backend=backend)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_reductions_keep_numpys_dtypes(dtype, agrees):
    def reductions(x):
        totals = x.sum(1), x.prod(0), x.mean(1), x.cumsum(0), x.var(0), x.std(0)
        return *totals, x.max(1), x.min(), x.argmax(1), x.argmin(), x.any(0), x.all(1)

    x = np.random.default_rng(0).integers(0, 3, (5, 67)).astype(dtype)
    agrees(reductions, x, rtol=max(rounding(dtype), 1e-15))


@pytest.mark.parametrize("backend", BACKENDS)
def test_empty_and_zero_dimensional_arrays(backend, agrees, normal):
    def function(empty, scalar):
        scalar += 1
        pieces = empty + scalar, empty.sum(0), empty.prod(), empty.cumsum(1), empty.T.reshape(0, 3)
        return *pieces, empty.any(), scalar * 2, scalar.sum(), scalar[None], scalar.copy(), scalar

    agrees(function, normal(0, 3), normal(), backend=backend)


def test_the_sum_of_a_lone_negative_zero_is_positive():
    x = np.full((3, 1), -0.0)
    totals = lc.jit(lambda x: [x.sum(1), x.mean(1), x @ -x[0], x.sum(())], backend="reference")(x)
    assert not any(np.signbit(total).any() for total in totals)


def test_results_follow_the_layout_of_their_operands(normal):
    def function(x, y):
        along = x.sum(0), x.cumsum(1), x.prod(1), x.cumprod(2), np.roll(x[:, :2], 1, 1)
        return x + 1, x + y, x.astype(np.float64), x.copy(), np.zeros_like(x), *along

    x, y = normal(3, 4, 5).transpose(2, 0, 1), normal(5, 3, 4)
    for args in ((x, y), (np.asfortranarray(y), y[:, :1, :1])):
        for got, want in zip(lc.jit(function)(*args), function(*args), strict=True):
            assert got.strides == want.strides


def test_long_sums_are_as_accurate_as_pairwise_ones():
    x = np.full((2, 3_000_001), 0.1, np.float32)
    exact = x.astype(np.float64)
    for got, want in zip(
        lc.jit(lambda x: (x.sum(), x.sum(1), x.T.sum(0)))(x),
        (exact.sum(), exact.sum(1), exact.sum(1)),
        strict=True,
    ):
        np.testing.assert_allclose(got, want, rtol=2e-6)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i8"])
def test_transposed_operands_of_any_size(dtype, agrees):
    add, rng = lc.jit(lambda a, b: a + b.T), np.random.default_rng(0)
    for shape in ((32, 512), (70, 300), (33, 17), (300, 8)):
        agrees(add, *(rng.integers(0, 99, s).astype(dtype) for s in (shape, shape[::-1])))
