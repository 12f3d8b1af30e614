"""The sample programs, at sizes that end in partial tiles."""

import functools
from pathlib import Path

import numpy as np
import pytest

import loopcast as lc
from loopcast.codegen.dtypes import F16, F32
from loopcast.codegen.options import MathMode
from support.values import assert_same_bits, assert_within_ulps, random_values

from .harness import Lowered

PROGRAMS = Path(__file__).parents[2] / "programs"


@functools.cache
def lowered(name, math=MathMode.EXACT):
    return Lowered((PROGRAMS / f"{name}.lcir").read_text(), math)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize("shape", [(1, 1), (5, 37), (7, 2500), (0, 3), (3, 0)], ids=str)
def test_softmax(shape):
    x = random_values(F32, shape)
    [(actual, reference)] = lowered("softmax").both(*shape, x, np.zeros_like(x))
    assert_within_ulps(actual, reference, 4)
    np.testing.assert_allclose(actual, softmax(x.astype(np.float64)), rtol=2e-6)


def test_softmax_keeps_nan_and_infinity_within_their_rows():
    x = random_values(F32, (4, 9))
    x[0, 3], x[1, :], x[2, 5] = np.nan, -np.inf, -np.inf
    [(actual, reference)] = lowered("softmax").both(*x.shape, x, np.zeros_like(x))
    assert_within_ulps(actual, reference, 4)
    assert np.isnan(actual).all(1).tolist() == [True, True, False, False]


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (70, 65, 33), (3, 130, 100), (4, 5, 0)])
def test_matmul(m, n, k):
    # Multiples of 1/8 sum exactly in float32, in any order.
    a, b, bias = (np.round(random_values(F16, s, 1) * 8) / 8 for s in [(m, k), (k, n), n])
    [(actual, reference)] = lowered("matmul").both(m, n, k, a, b, bias, np.ones((m, n), a.dtype))
    assert_same_bits(actual, reference)
    expected = np.maximum(a.astype(np.float64) @ b + bias, 0).astype(np.float16)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("heads", "queries", "keys"), [(1, 1, 1), (2, 70, 131)])
def test_attention(heads, queries, keys):
    shapes = [(heads, queries, 24), (heads, keys, 24), (heads, keys, 40)]
    q, k, v = (random_values(F32, shape, seed) / 2 for seed, shape in enumerate(shapes))
    out = np.zeros((heads, queries, 40), np.float32)
    [(actual, reference)] = lowered("attention").both(heads, queries, keys, 0.2, q, k, v, out)
    scores = 0.2 * q.astype(np.float64) @ k.mT
    expected = softmax(np.where(np.tri(queries, keys, dtype=bool), scores, -np.inf)) @ v
    # Each result is a mean of values of about 1, so its error is absolute.
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-6)
    np.testing.assert_allclose(actual, reference, rtol=0, atol=2e-6)


@pytest.mark.parametrize(("height", "width", "limit"), [(5, 33, 20), (2, 1100, 7), (2, 3, 0)])
def test_mandelbrot(height, width, limit):
    im, re = np.linspace(-1, 1, height, dtype="f4"), np.linspace(-2, 1, width, dtype="f4")
    steps = np.full((height, width), -1, np.int32)
    lowered("mandelbrot").check(height, width, limit, im, re, steps)
    x = y = np.zeros(steps.shape, np.float32)
    live, expected = np.ones(steps.shape, bool), np.zeros_like(steps)
    with np.errstate(all="ignore"):
        for _ in range(limit):
            expected += live
            live &= x * x + y * y <= 4
            x, y = x * x - y * y + re, 2 * (x * y) + im[:, None]
    np.testing.assert_array_equal(steps, expected)


@pytest.mark.parametrize("name", ["attention", "mandelbrot", "matmul", "softmax"])
def test_exact_code_has_no_tf32_and_no_approximate_division(name):
    ptx = lowered(name).ptx(aligned=True)
    assert not [word for word in ("tf32", "div.full", "div.approx") if word in ptx]


def test_float16_matmul_uses_tensor_cores():
    assert "wgmma.mma_async" in lowered("matmul").ptx(aligned=True)


def test_aligned_rows_move_in_vectors():
    ptx = lowered("softmax").ptx(aligned=True)
    assert "ld.global.v4" in ptx
    assert "st.global.v4" in ptx
    assert "ld.global.b32" not in ptx


def test_only_the_fast_mode_contracts_products():
    assert "fma." not in lowered("mandelbrot").ptx()
    assert "fma." in lowered("mandelbrot", MathMode.FAST).ptx()


def test_the_fast_mode_uses_tf32():
    assert "tf32" in lowered("attention", MathMode.FAST).ptx(aligned=True)


def test_a_power_of_integers_loops_over_a_block_of_two_axes():
    def f(x, y):
        return x.T - y**y

    x, y = (np.arange(15, dtype=np.uint32).reshape(shape) % 5 for shape in ((5, 3), (3, 5)))
    np.testing.assert_array_equal(lc.jit(f, backend="triton-interpret")(x, y), f(x, y), strict=True)
