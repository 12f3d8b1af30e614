"""Products of floats have NumPy's bits, so they overflow only where NumPy's do."""

import ml_dtypes
import numpy as np
import pytest

import loopcast as lc
from support.tools import sampled

BACKENDS = ["reference", "llvm", "cpp", "triton-interpret"]
FLOATS = {"f32": np.float32, "f64": np.float64, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


def factors(*shape, dtype=np.float32):
    return np.random.default_rng(0).uniform(0.6, 1.5, shape).astype(dtype)


@pytest.mark.parametrize("backend", BACKENDS)
def test_nothing_overflows_that_does_not_in_order(backend, agrees):
    def products(counting, swinging):
        running = counting.cumprod(), np.multiply.accumulate(swinging)
        return counting.prod(), np.nanprod(swinging), *running

    swinging = np.tile(np.float32([1e-30, 1e30, 1e30, 1e-30]), 16)
    agrees(products, np.arange(64, dtype=np.float32), swinging, backend=backend)


def _along_each_axis(x):
    across = x.transpose(2, 0, 1)[::-1]
    totals = x.prod(), x.prod(0), x.prod(-1, keepdims=True), x.prod((0, 2)), across.prod((0, 1))
    return *totals, x.cumprod(1), across.cumprod(0), x.cumprod(), x.prod(()), x[:0].prod(0)


@pytest.mark.parametrize(
    ("dtype", "backend"),
    sampled([(t, b) for t in FLOATS for b in BACKENDS], lambda _, backend: backend == "reference"),
)
def test_each_factor_rounds_as_in_numpy(dtype, backend, agrees):
    agrees(_along_each_axis, factors(5, 3, 9, dtype=FLOATS[dtype]), backend=backend)


def test_options(agrees):
    def products(x, counts, narrow, whole):
        x.prod(1, out=narrow), x.sum(1, out=whole)
        selected = x.prod(where=x > 1), x[x < 1].prod(), np.cumulative_prod(x, axis=1)
        return x.prod(0, initial=1e-320), counts.prod(dtype=np.float32), *selected

    x, outs = factors(5, 30, dtype=np.float64), (np.zeros(5, np.float32), np.zeros(5, int))
    agrees(products, x, np.arange(64), *outs, backend="reference")


def test_the_order_follows_strides_that_vary(agrees):
    product, whole = lc.jit(lambda x: x.prod(), backend="reference"), factors(40, 40)
    for x in (whole[::2, ::3], whole[::3, ::4], whole[::4, ::2].T, whole[::5, ::5]):
        assert product(x) == x.prod()


@pytest.mark.parametrize(("backend",), sampled([(b,) for b in BACKENDS], lambda b: b == "llvm"))
def test_inside_the_loops_of_a_kernel(backend, agrees):
    def products(x):
        totals, running = np.empty((2, len(x)), x.dtype), np.empty((2, *x.shape), x.dtype)
        for i in lc.parallel(len(x)):
            totals[0, i] = (x[i, :i] + 0.1).prod()
            running[0, i] = x[i].cumprod()
        for rows in lc.tiles(len(x)):
            totals[1, rows] = (x[rows] + 0.1).prod(1)
            running[1, rows] = (x[rows] + 0.1).cumprod(1)
        return totals, running

    agrees(lc.kernel(products, backend=backend), factors(21, 19))


@pytest.mark.parametrize(("backend",), sampled([(b,) for b in BACKENDS], lambda b: b == "llvm"))
def test_along_a_tile(backend):
    @lc.kernel(backend=backend)
    def products(x):
        totals, running = np.empty(len(x), x.dtype), np.empty_like(x)
        for i in lc.parallel(len(x)):
            total = x.dtype.type(1)
            for part in lc.tiles(x.shape[1]):
                running[i, part] = total * (x[i, part] / 2).cumprod()
                total *= (x[i, part] / 2).prod()
            totals[i] = total
        return totals, running

    x = np.float32(2) ** np.random.default_rng(0).integers(0, 3, (3, 150), np.int8)
    totals, running = products(x)
    np.testing.assert_array_equal(totals, (x / 2).prod(1), strict=True)
    np.testing.assert_array_equal(running, (x / 2).cumprod(1), strict=True)
