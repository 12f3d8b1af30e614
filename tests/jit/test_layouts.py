"""Shapes for which the CPU schedule has ways of its own, against NumPy."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import loopcast as lc

BACKENDS = pytest.mark.parametrize("backend", ["cpp", "llvm"])
rest = pytest.mark.exhaustive


def channels(x, y):
    y *= y[0] + 1
    y[:, 0], y[:, 1] = y[:, 1] + 1, y[:, 0] + 2
    planes = np.stack([x[:, c] for c in reversed(range(x.shape[1]))])
    return x.max(1), x[::-1] > x[:, ::-1], planes, np.stack([x[:, 0], x[:, -1]], 1), x[::2, 0] + 1


@BACKENDS
@pytest.mark.parametrize(
    ("dtype", "count"),
    [
        (np.uint8, 3),
        (np.float32, 2),
        *(pytest.param(np.int8, n, marks=rest) for n in (2, 4, 6)),
        *(pytest.param(d, n, marks=rest) for d in (np.int16, np.float16, float) for n in (3, 4, 7)),
    ],
)
def test_channels_that_come_last(agrees, backend, dtype, count):
    x, y = np.random.default_rng(0).integers(0, 100, (2, 150, count)).astype(dtype)
    agrees(lambda x, y: channels(x, y), x, y, backend=backend)


@BACKENDS
def test_the_first_of_equal_extremes_wins(agrees, normal, backend):
    x = normal(6, 150).round()
    x[0], x[1], x[2, [70, 20, 149]], x[3, 149], x[4] = -np.inf, np.inf, np.nan, 9, 0.0
    x[4, 3] = -0.0
    i = np.full((2, 150), np.iinfo(np.int32).min, np.int32)
    agrees(lambda x, i: (x.argmax(1), x.argmin(1), x.argmax(0), i.argmax(1)), x, i, backend=backend)


@BACKENDS
@pytest.mark.parametrize("shape", [(523, 300), pytest.param((3, 67, 4101), marks=rest)], ids=str)
def test_long_rows_are_reduced_in_bands(agrees, normal, backend, shape):
    def function(x, y):
        y += x
        return x.sum(-2), y.max(-2), (x * y).sum(-2), np.sign(x + 0.5).prod(-2), y.sum()

    x, y = normal(*shape).round(), normal(*shape).round()
    y[..., -1, 7] = np.nan
    agrees(function, x, y, backend=backend)


@BACKENDS
def test_a_transposed_factor_whose_rows_are_a_power_of_two_apart(agrees, normal, backend):
    a, b = normal(300, 512).round(), normal(300, 70).round()
    agrees(lambda a, b: a[:, :301].T @ b, a, b, backend=backend)


def test_pieces_whose_order_depends_on_the_sizes(agrees, normal):
    @lc.jit
    def function(a, b):
        return np.concatenate([a, b]) + np.concatenate([b, a]), np.roll(a, 1, 1) - np.roll(a, -1, 1)

    for first, second, columns in [(5, 9, 40), (9, 5, 41), (2, 30, 2), (4, 4, 3)]:
        agrees(function, normal(first, columns), normal(second, columns))


@BACKENDS
def test_a_chain_of_bfloat16_steps_rounds_at_each(agrees, backend):
    def function(x, y):
        total = x + y
        return np.where(total > 0, total, total * y), np.maximum(total, x) - y, np.sign(x)

    x = np.arange(1 << 16, dtype=np.uint16).view(bfloat16)
    y = np.random.default_rng(0).permutation(x)
    with np.errstate(all="ignore"):
        pairs = zip(lc.jit(function, backend=backend)(x, y), function(x, y), strict=True)
        for got, want in pairs:
            np.testing.assert_array_equal(got.astype(float), want.astype(float))
    assert np.signbit(lc.jit(lambda x: np.sign(x), backend=backend)(x)[1 << 15])


@pytest.mark.parametrize(("low", "high"), [(-100, 100), (-500, 100), (0, 500), (200, 500)])
def test_a_cast_after_a_clip_still_saturates(low, high):
    x = np.tile(np.array([np.nan, -np.inf, -300, -7.5, 0, 99.9, 300, np.inf], np.float32), 9)
    function = lc.jit(lambda x: [x.clip(low, high).astype(dtype) for dtype in (np.int8, np.uint8)])
    for got in function(x):
        limits = np.iinfo(got.dtype)
        want = np.nan_to_num(x.clip(low, high)).clip(limits.min, limits.max).astype(got.dtype)
        np.testing.assert_array_equal(got, want)


def test_work_on_a_reshaped_product_runs_where_it_is_stored(agrees, normal):
    def fused(x, w, bias, skip):
        y = (x @ w).reshape(skip.shape) + bias
        return y, np.maximum(y, 0) + skip

    def apart(x, w, bias, skip):
        return (x @ w).reshape(skip.shape) + skip[:, :1]

    args = normal(60, 20), normal(20, 70), normal(70), normal(4, 15, 70)
    for function, kernels in [(fused, 1), (apart, 2)]:
        agrees(function, *args, rtol=1e-5)
        assert lc.jit(function).lower(*args).stage("ir").count("kernel ") == kernels


def test_numpy_scalars_take_subscripts(agrees):
    function = lc.jit(lambda s, x: (s[...] * x, s[None] + x[:1], s[()] * x, np.take(x[0], [0], 0)))
    for number in (1.5, 2.5, 3.5):
        agrees(function, np.float32(number), np.arange(3, dtype=np.float32))


@pytest.mark.parametrize("backend", ["cpp", pytest.param("llvm", marks=rest)])
@pytest.mark.parametrize("order", [(0, 2, 3, 1), (0, 3, 1, 2)], ids=str)
def test_a_large_transposition_is_turned_in_registers(agrees, normal, backend, order):
    def function(x):
        return np.ascontiguousarray(x.transpose(order)) * 2

    x = normal(2, 70, 50, 45)
    agrees(function, x, backend=backend)
    blocked = lc.jit(function).lower(x).stage("block_for_cpu")
    assert "shuffle" in blocked


def test_a_size_may_be_divided_by_a_difference_of_sizes(agrees, normal):
    function = lc.jit(lambda x, start, stop: x.reshape(-1, stop - start).max(1), backend="llvm")
    for start, stop in [(2, 5), (3, 7)]:
        agrees(function, normal(24), start, stop)


@pytest.mark.parametrize("backend", ["cpp", "llvm", "triton-interpret"])
@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.int8, marks=rest)])
def test_a_small_product_of_a_long_sum_is_taken_in_parts(agrees, backend, dtype):
    gram = lc.jit(lambda x, y: x.mT @ y + 1, backend=backend)
    for depth in (4096, 5001, 6150, 70):
        x, y = (np.random.default_rng(n).integers(-9, 9, (2, depth, n)) for n in (5, 19))
        x, y = x.astype(dtype), y.astype(dtype)
        agrees(gram, x, y)
        assert ("deep_product" in gram.lower(x, y).stage("apply_patterns")) == (depth > 70)


def test_a_stack_of_computed_channels_needs_no_masks(agrees, normal):
    def cross(a, b):
        pairs = [(1, 2), (2, 0), (0, 1)]
        return np.stack([a[:, i] * b[:, j] - a[:, j] * b[:, i] for i, j in pairs], 1)

    a, b = normal(1024, 3), normal(1024, 3)
    agrees(cross, a, b)
    assert " if " not in lc.jit(cross).lower(a, b).stage("block_for_cpu")


def test_the_logical_stage_comes_before_casts_are_made_explicit():
    lowered = lc.jit(lambda a, b: a * b).lower(np.ones(3, np.int32), np.ones(3, np.float32))
    assert "cast(" not in lowered.stage("logical")
    assert "cast(" in lowered.stage("ir")
