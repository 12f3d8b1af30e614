"""Work that has few rows, shared out so that it fills the device."""

import re

import numpy as np
import pytest

import loopcast as lc
from benchmarks.traffic import counting
from loopcast.codegen.targets import GPU_TARGETS

from .test_schedules import quarters, run, source

PROCESSORS = GPU_TARGETS["sm_90"].processors


def grids(text):
    return [int(count) for count in re.findall(r"_kernel\w*\[\((\d+),\)\]", text)]


def normal(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def check(function, *args, launches):
    with np.errstate(invalid="ignore"):
        expected = getattr(function, "__wrapped__", function)(*args)
    with counting() as traffic:
        actual = lc.jit(function, backend="triton-interpret")(*args)
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-6)
    assert traffic.launches == launches


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def standardise(x):
    x -= x.mean(-1, keepdims=True)
    return x / np.sqrt((x * x).mean(-1, keepdims=True))


def decode(q, k, v, lengths):
    """Online, over a `range`, and with no guard against a page that is all masked."""
    out = np.empty_like(q)
    for b in lc.parallel(len(q)):
        top, total, acc = np.float32(-np.inf), np.float32(0), np.zeros(q.shape[1], np.float32)
        for page in range(k.shape[1]):
            is_used = page * k.shape[2] + np.arange(k.shape[2]) < lengths[b]
            scores = np.where(is_used, (k[b, page] * q[b]).sum(-1), -np.inf)
            new = np.maximum(top, scores.max())
            weights, decay = np.exp(scores - new), np.exp(top - new)
            total = total * decay + weights.sum()
            acc = acc * decay + (weights[:, None] * v[b, page]).sum(0)
            top = new
        out[b] = acc / total
    return out


HALVES = np.empty((1, 8, 1 << 15, 128), np.float16)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (softmax, [np.empty((16, 1 << 20), np.float32)]),
        (standardise, [np.empty((9, 1_000_003), np.float32)]),
        (lc.kernels.attention, [HALVES[:, :, :1], HALVES, HALVES]),
        (np.matmul, [HALVES.reshape(512, -1), HALVES.reshape(-1, 512)]),
    ],
    ids=["softmax", "norm", "one query", "deep product"],
)
def test_the_long_loops_fill_the_device(function, args):
    text = source(function, *args)
    assert min(grids(re.sub(r".*_total_kernel.*", "", text))) >= PROCESSORS


def test_rows_that_are_masked_in_part_or_whole():
    x = normal(8, 40_001)
    x[1, :30_000] = x[2, 9_000:] = x[3] = -np.inf
    check(softmax, x, launches=2)


def test_rows_that_are_updated_in_place():
    def centre(x):
        x -= x.sum(-1, keepdims=True)

    assert run(centre, quarters(8, 50_001)).launches == 2


def test_a_loop_inside_a_branch():
    def totals(x, is_wanted):
        out = np.empty(len(x), x.dtype)
        for row in lc.parallel(len(x)):
            if is_wanted[row]:
                out[row] = x[row].sum() + 1
            else:
                out[row] = x[row].max()
        return out

    # Long enough for the sum to be taken in runs.
    assert run(totals, quarters(2, 600_001), np.array([True, False])).launches == 3


def test_an_online_softmax_with_parts_that_are_all_masked():
    k = normal(3, 21, 32, 64)
    check(decode, normal(3, 64) / 8, k, k[::-1].copy(), np.array([650, 70, 0]), launches=2)


def test_a_product_whose_depth_varies():
    product = lc.jit(lambda a, b, c: c + a @ b, backend="triton-interpret")
    for depth in (8, 9, 3001):
        a, b, c = quarters(16, depth), quarters(depth, 16), quarters(16, 16)
        with counting() as traffic:
            np.testing.assert_array_equal(product(a, b, c), c + a @ b)
    assert traffic.launches == 2


def test_the_rows_of_few_experts_are_shared_out():
    x, weights, starts = quarters(700, 64), quarters(3, 64, 32), np.array([0, 0, 530, 700])
    actual = lc.jit(lc.kernels.grouped_matmul, backend="triton-interpret")(x, weights, starts)
    np.testing.assert_array_equal(actual, np.vstack([x[:530] @ weights[1], x[530:] @ weights[2]]))
    assert max(grids(source(lc.kernels.grouped_matmul, x, weights, starts))) > 3


def test_a_total_in_a_range_loop_keeps_its_order():
    def totals(x):
        out = np.empty(x.shape[::2], x.dtype)
        for b in lc.parallel(len(x)):
            total = np.zeros(x.shape[2], x.dtype)
            for i in range(x.shape[1]):
                total = total + x[b, i]
            out[b] = total
        return out

    assert len(grids(source(totals, np.empty((2, 1 << 16, 64), np.float32)))) == 1


def test_a_scan_is_not_taken_for_a_total():
    def running(x):
        out = np.empty_like(x)
        for row in lc.parallel(len(x)):
            out[row] = x[row].cumsum()
        return out

    assert run(running, quarters(2, 70_000)).launches == 1
