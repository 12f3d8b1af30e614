"""Sizes and scalars behave the same once they have become symbolic."""

import numpy as np
import pytest
from numpy import prod

import loopcast as lc
from support.values import assert_same_bits


def bytes_of(rows):
    return np.full((rows, 10), 100, np.uint8)


@pytest.mark.parametrize(
    ("function", "most_builds"),
    [
        (lambda x, k: x * np.prod(x.shape), 2),
        (lambda x, k: x * np.sum(x.shape) + np.max([k, 1]), 2),
        (lambda x, k: x * np.clip(k, 0, a_max=1) + np.round(k), 2),
        (lambda x, k: x * np.polyval([1, 2, 3], k) + np.linalg.norm([k, 1]), 2),
        (lambda x, k: x.astype(np.float32) * np.float32(k) if x.dtype == np.uint8 else 0, 2),
        (lambda x, k: x * np.float32(k) if x.dtype.type is np.uint8 else 0, 2),
        (lambda x, k: np.eye(len(x), dtype=np.float32) * k, 2),
        (lambda x, k: x[:, :2] * np.array([k, 1]), 2),
        (lambda x, k: x * prod(x.shape), 5),
        (lambda x, k: x[:, :2] * np.sqrt([k, 2]), 5),
        (lambda x, k: x * np.where(k > 1, k, 2.0), 5),
        (lambda x, k: np.zeros(np.array(x.shape) * 2), 5),
        (lambda x, k: np.linalg.inv(np.eye(len(x)) * 2) * k, 5),
    ],
)
def test_numpy_functions_of_numbers(function, most_builds, agrees, builds):
    compiled = lc.jit(function, backend="reference")
    for rows in range(2, 7):
        agrees(compiled, bytes_of(rows), rows * 0.4)
    assert len(builds) <= most_builds


def matched(value):
    match value:
        case float(number):
            return number * 2
        case np.ndarray(ndim=2):
            return 1
    return 0


@pytest.mark.parametrize(
    "question",
    [
        lambda x, k: (np.isscalar(k), np.isscalar(x), np.isscalar(x.sum()), np.isscalar(len(x))),
        lambda x, k: (type(k) is float, type(x) is np.ndarray, type(x[0, 0]) is np.uint8),
        lambda x, k: (k.__class__ is float, isinstance(float, type), type(float) is type),
        lambda x, k: (matched(k), matched(x), matched(len(x))),
        lambda x, k: (hasattr(x, "flags"), hasattr(x, "window"), hasattr(k, "__len__")),
    ],
)
def test_questions_about_types(question, agrees):
    compiled = lc.jit(question, backend="reference")
    for rows in range(2, 5):
        agrees(compiled, bytes_of(rows), rows * 0.4)


@pytest.mark.parametrize(
    "attempt", [lambda x: x.tobytes(), np.roots, lambda x: hash(x[0]), lambda x: x.flags]
)
def test_a_refusal_cannot_be_caught(attempt, normal):
    def function(x):
        try:
            return attempt(x)
        except (TypeError, AttributeError):
            return x

    with pytest.raises(lc.LoopcastError):
        lc.jit(function)(normal(3))


def test_a_numpy_integer_is_a_symbolic_subscript(agrees, builds, normal):
    compiled = lc.jit(lambda x, i: (x[i] * i, i))
    for i in np.arange(9):
        agrees(compiled, normal(9, 3), i)
    assert len(builds) == 2
    with pytest.raises(IndexError):
        compiled(normal(9, 3), np.int64(9))


def test_a_small_array_can_be_assigned_to(agrees, normal):
    def function(x):
        out = np.array([0.0, 0.0])
        out[0] = x.max()
        return out

    agrees(function, normal(4))


def test_a_float_must_fit_an_integer_array_on_every_call(agrees):
    def assign(x, k):
        x[0] = k

    compiled = lc.jit(assign)
    for k in (1.5, -2.5):
        agrees(compiled, np.arange(3), k)
    for k, builtin in [(np.nan, ValueError), (1e20, OverflowError), (np.inf, OverflowError)]:
        with pytest.raises(builtin, match="out of bounds"):
            compiled(np.arange(3), k)


def test_a_written_array_may_not_overlap_itself():
    compiled, strided = lc.jit(lambda x: x.fill(1)), np.lib.stride_tricks.as_strided
    with pytest.raises(lc.LoopcastError, match="overlaps itself"):
        compiled(strided(np.zeros(9), (3, 3), (8, 8)))
    compiled(interleaved := strided(np.zeros(9), (3, 2), (16, 24)))
    assert (interleaved == 1).all()


@pytest.mark.parametrize("backend", ["cpp", "llvm"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_integers_over_a_constant_keep_every_bit(backend, dtype):
    rng, precision = np.random.default_rng(0), np.finfo(dtype).nmant + 1
    # Of the most bits that two products can take, and of more.
    odd = [int(rng.integers(2 ** (k - 1), 2**k)) | 1 for k in [precision - 4, precision] * 4]
    divisors = [255, -127.5, 3, 1000, 32767, 0.1, 1e-30, 0, np.inf, *(n / 2**20 for n in odd)]
    wide = rng.integers(-(2**63), 2**63, 200_000) >> rng.integers(0, 48, 200_000)
    x = np.concatenate([np.arange(-(2**15), 2**16), wide])

    def quotients(x):
        return [x.astype(dtype) / divisor for divisor in divisors]

    with np.errstate(all="ignore"):
        for got, want in zip(lc.jit(quotients, backend=backend)(x), quotients(x), strict=True):
            assert_same_bits(got, want)


@pytest.mark.parametrize("backend", ["cpp", "llvm", "triton-interpret"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_floor_division_by_a_constant_at_the_ends_of_the_range(agrees, backend, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([*range(low, low + 9), *range(-520, 520), *range(high - 8, high + 1)], dtype)
    agrees(lambda x: [x // n for n in (3, 7, 255, high, -7, low)], x, backend=backend)
