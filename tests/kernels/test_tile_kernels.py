"""The kernels that are written in tiles, against their formulas in float64."""

import numpy as np
import pytest

import loopcast as lc

from .harness import FLOATS, arrays, assert_close, in_turns, on, quietly, wide

BACKENDS = ["llvm", "cpp", "triton-interpret", "reference"]
RNG = np.random.default_rng(0)


def everywhere(turn):
    """Two dtypes on each back end, and by default one of those."""
    return in_turns("backend dtype", FLOATS[turn:] + FLOATS[:turn], BACKENDS, each=2, default=1)


def check(kernel, exact, dtype, *args, **kwargs):
    for function in (kernel, kernel.__wrapped__):
        assert_close(quietly(function, *args, **kwargs), exact, dtype)


def attention(q, k, v, keep=True):
    scores = np.where(keep, wide(q) @ wide(k).mT / np.sqrt(q.shape[-1]), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(-1, keepdims=True) @ wide(v)


@everywhere(0)
def test_paged_attention(backend, dtype):
    q, keys, values = arrays(dtype, (4, 6, 16), (30, 2, 12, 16), (30, 2, 12, 8))
    pages, lengths = RNG.integers(0, 30, (4, 15), np.int32), np.array([180, 0, 1, 37])
    pages[3, 4:] = 99  # never looked at
    exact = np.zeros((4, 6, 8))
    for b, h in np.ndindex(4, 6):
        k, v = (np.concatenate(x[pages[b] % 30, h // 3])[: lengths[b]] for x in (keys, values))
        exact[b, h] = attention(q[b, h, None], k, v)[0]
    kernel = on(backend, "paged_attention")
    check(kernel, exact, dtype, q, keys, values, pages, lengths)
    for wrong in ([181, 0, 0, 0], [0, 0, 0, 49]):
        with pytest.raises(IndexError):
            kernel(q, keys, values, pages, np.array(wrong))
    with pytest.raises(ValueError, match="negative"):
        kernel(q, keys, values, pages * 0 - 1, lengths)


@everywhere(2)
def test_window_attention(backend, dtype):
    q, k, v = arrays(dtype, (2, 150, 16), (1, 150, 16), (1, 150, 24))
    age, kernel = np.arange(150)[:, None] - np.arange(150), on(backend, "window_attention")
    for window in (40, 1, 10**12):
        check(kernel, attention(q, k, v, (age >= 0) & (age < window)), dtype, q, k, v, window)


@everywhere(3)
def test_grouped_matmul(backend, dtype):
    x, weights = arrays(dtype, (300, 33), (4, 33, 70))
    kernel, starts = on(backend, "grouped_matmul"), np.array([0, 1, 1, 290, 300])
    expert = np.repeat(np.arange(4), np.diff(starts))
    exact = np.einsum("ik,ikj->ij", wide(x), wide(weights)[expert])
    check(kernel, exact, dtype, x, weights, starts)
    for wrong in ([1, 1, 1, 1, 300], [0, 9, 5, 9, 300], [0, 1, 2, 3, 301], [0, 1, 2, 999, 300]):
        with pytest.raises(ValueError, match="must rise"):
            kernel(x, weights, np.array(wrong))


@everywhere(1)
def test_matvec_int4(backend, dtype):
    kernel = on(backend, "matvec_int4")
    for outputs, groups, length in [(37, 3, 64), (5, 1, 10), (0, 2, 4)]:
        nibbles = RNG.integers(0, 16, (outputs, groups * length), np.uint8)
        scales, x = arrays(dtype, (outputs, groups), groups * length)
        exact = ((nibbles - 8.0) * np.repeat(wide(scales), length, 1)) @ wide(x)
        check(kernel, exact, dtype, nibbles[:, ::2] | nibbles[:, 1::2] << 4, scales, x)


@everywhere(0)
def test_linear_cross_entropy(backend, dtype):
    x, weight = arrays(dtype, (21, 20), (2100, 20))
    labels, kernel = RNG.integers(0, 2100, 21), on(backend, "linear_cross_entropy")
    labels[::5] = -100
    for reduction in ("mean", "none"):
        exact = lc.kernels.cross_entropy.__wrapped__(wide(x) @ wide(weight).T, labels, reduction)
        check(kernel, exact, "f64" if dtype == "f64" else "f32", x, weight, labels, reduction)
    with pytest.raises(IndexError):
        kernel(x, weight, labels + 2100)


@everywhere(2)
def test_top_k(backend, dtype):
    [x] = arrays(dtype, (6, 700))
    x[1], x[2], x[3, ::2] = np.arange(700) // 9, -np.inf, -np.inf
    x[4, [600, 3]], x[5, 650] = np.nan, np.inf
    order = np.argsort(-np.nan_to_num(wide(x), nan=1e300), kind="stable")
    kernel = on(backend, "top_k")
    for function, k in [(kernel, 20), (kernel, 1), (kernel, 0), (kernel.__wrapped__, 20)]:
        values, places = quietly(function, x, k)
        np.testing.assert_array_equal(places, order[:, :k], strict=True)
        np.testing.assert_array_equal(wide(values), wide(np.take_along_axis(x, places, 1)))
        assert values.dtype == x.dtype


@everywhere(3)
def test_selective_scan(backend, dtype):
    x, delta, a, b, c = arrays(dtype, (2, 9, 70), (2, 9, 70), (70, 6), (2, 9, 6), (2, 9, 6))
    delta, a, state, steps = abs(delta), -abs(a), 0, []
    for t in range(9):
        step = wide(delta)[:, t, :, None]
        push = step * wide(x)[:, t, :, None] * wide(b)[:, t, None]
        state = np.exp(step * wide(a)) * state + push
        steps.append((state * wide(c)[:, t, None]).sum(-1))
    check(on(backend, "selective_scan"), np.stack(steps, 1), dtype, x, delta, a, b, c)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


CACHE, PAGES = ones(3, 2, 4, 8), ones(1, 2, dtype=int)
MISUSES = [
    ("paged_attention", ValueError, [ones(1, 3, 8), CACHE, CACHE, PAGES, PAGES[:, 0]]),
    ("paged_attention", TypeError, [ones(1, 2, 8), CACHE, CACHE, ones(1, 2), PAGES[:, 0]]),
    ("window_attention", ValueError, [ones(5, 4), ones(5, 4), ones(5, 4), 0]),
    ("window_attention", ValueError, [ones(5, 4), ones(6, 4), ones(6, 4), 2]),
    ("grouped_matmul", ValueError, [ones(5, 4), ones(2, 4, 3), np.array([0, 5])]),
    ("matvec_int4", TypeError, [ones(2, 4, dtype=np.int8), ones(2, 1), ones(8)]),
    ("matvec_int4", ValueError, [ones(2, 4, dtype=np.uint8), ones(2, 3), ones(8)]),
    ("linear_cross_entropy", ValueError, [ones(2, 4), ones(9, 5), np.array([0, 1])]),
    ("top_k", ValueError, [ones(2, 4), 5]),
    ("top_k", TypeError, [ones(2, 4, dtype=int), 2]),
    ("selective_scan", ValueError, [*[ones(1, 2, 3)] * 2, ones(3, 4), *[ones(1, 2, 5)] * 2]),
]


@pytest.mark.parametrize(("name", "error", "arguments"), MISUSES)
def test_a_misuse_is_named(name, error, arguments):
    with pytest.raises(error) as caught:
        getattr(lc.kernels, name)(*arguments)
    assert isinstance(caught.value, lc.LoopcastError)
