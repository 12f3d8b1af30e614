"""When a call is compiled again, and when it is not."""

import collections
import dataclasses
import functools
import math
import statistics
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from numpy import where

import loopcast as lc
from loopcast._calling import specialising

SCALE = 2.0
TABLE = np.arange(3.0)


def helper(x):
    return x * SCALE + np.zeros(len(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 + 1,
        lambda x: x.sum() / len(x) / math.sqrt(x.shape[0] + 1),
        lambda x: x[1:] - x[:-1],
        lambda x: x[np.arange(x.shape[0])] + np.ones(x.shape),
        lambda x: np.concatenate([x, x]).reshape(2, -1).cumsum(1),
    ],
)
def test_a_hundred_lengths_cost_three_compiles(function, agrees, builds, normal):
    compiled = lc.jit(function)
    for length in range(100):
        if length or "len" not in function.__code__.co_names:
            agrees(compiled, normal(length), rtol=1e-5)
    assert len(builds) <= 3


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x * np.fft.fftfreq(len(x)),
        lambda x, k: x * float(Fraction(1, len(x))),
        lambda x, k: x * statistics.mean([k, 1]),
        lambda x, k: x[:2] * where([True, False], k, np.float32([1, 2])),
        lambda x, k: x[np.mgrid[: len(x)] % 2 == 0],
    ],
)
def test_what_works_in_the_first_call_works_when_its_numbers_change(function, agrees, normal):
    compiled = lc.jit(function, backend="reference")
    for length in (3, 4, 5):
        agrees(compiled, normal(length), length / 2)


def test_sizes_that_were_equal_may_part(agrees, builds, normal):
    compiled = lc.jit(lambda a, b: a + b)
    for a, b in [(3, 3), (5, 5), (7, 7), (1, 4), (6, 1), (1, 9), (8, 8)]:
        agrees(compiled, normal(a, 2), normal(b, 2))
    assert len(builds) == 4
    with pytest.raises(ValueError, match=r"\(4, 2\) \(6, 2\)"):
        compiled(normal(4, 2), normal(6, 2))


def test_a_branch_on_a_size_is_guarded(agrees, normal):
    compiled = lc.jit(lambda x: x + 1 if x.shape[0] % 2 else x[: x.shape[0] // 2] * len(x))
    for length in (3, 4, 5, 6, 8, 9):
        agrees(compiled, normal(length))


@pytest.mark.parametrize("backend", ["cpp", "reference", "triton-interpret"])
def test_returned_sizes_are_python_ints(backend, normal):
    compiled = lc.jit(lambda x: (x.shape[0], x.size // 2 - 9, x.shape, len(x) / 2), backend=backend)
    for length in (3, 4, 5):
        result = compiled(normal(length, 3))
        assert result == (length, 3 * length // 2 - 9, (length, 3), length / 2)
        assert [type(x) for x in (*result[:2], *result[2], result[3])] == [int] * 4 + [float]


@pytest.mark.parametrize("backend", ["cpp", "triton-interpret"])
@pytest.mark.parametrize("kind", [int, float, np.float16, np.float64, np.int16])
def test_a_scalar_that_changes_is_compiled_in_once(kind, backend, agrees, builds, normal):
    compiled = lc.jit(lambda x, s: x * (s + 1) / np.sqrt(s) - s**2, backend=backend)
    for number in range(1, 9):
        agrees(compiled, normal(19), kind(number * 1.1))
    assert len(builds) == 2


def test_scalars_that_decide_the_code(agrees, normal):
    compiled = lc.jit(lambda x, k, p: x[:k].sum(k % 2) ** p if p > 0 else sum([x] * k))
    for k, p in [(1, 2.0), (2, 3.0), (3, -1.0), (4, 2.0), (2, -2.0), (9, 1.0)]:
        agrees(compiled, normal(5, 3), k, p, rtol=1e-6)


def test_a_python_int_must_fit_on_every_call(agrees):
    compiled, x = lc.jit(lambda x, k: (x + k, x < k * 100)), np.arange(9, dtype=np.uint8)
    for k in (1, 2, 3, 255, 0):
        agrees(compiled, x, k)
    for k in (256, -1, 2**80):
        with pytest.raises(OverflowError):
            compiled(x, k)


def test_globals_and_helpers_are_followed(agrees, monkeypatch, normal):
    compiled, module = lc.jit(lambda x: helper(x) + TABLE * 2), sys.modules[__name__]
    agrees(compiled, normal(3))
    for name, value in [("SCALE", 3.0), ("TABLE", np.ones(3, np.int8)), ("helper", lambda x: -x)]:
        monkeypatch.setattr(module, name, value)
        agrees(compiled, normal(3))
    TABLE[0] = 9
    agrees(compiled, normal(3))


def test_closures_modules_and_objects_are_followed(normal):
    @dataclasses.dataclass
    class Layer:
        weight: np.ndarray
        gain: float

        @lc.jit
        def __call__(self, x):
            return x * (self.weight * self.gain) + offset + settings.bias

    settings, x = types.ModuleType("settings"), normal(4)
    layer, offset, settings.bias = Layer(normal(4), 2.0), 1, 5
    for _ in range(3):
        np.testing.assert_array_equal(layer(x), Layer.__call__.__wrapped__(layer, x))
        layer.weight += 1
        layer.gain, offset, settings.bias = layer.gain + 1, offset + 1, settings.bias + 1


def test_nested_arguments_and_results(agrees, normal):
    pair = collections.namedtuple("pair", "a b")

    def function(parts, table, *rest, mode="sum", scale=2):
        total = getattr(parts.a + parts.b[0], mode)() * scale
        return {"total": total, "rest": [r + table["w"] for r in rest], "pair": pair(None, mode)}

    args = pair(normal(3), [normal(3)]), {"w": normal(3)}, normal(3), 4
    agrees(functools.partial(function, mode="max"), *args)
    np.testing.assert_equal(
        lc.jit(function)(*args, scale=3, mode="min"), function(*args, scale=3, mode="min")
    )


def test_a_compiled_function_inside_another_is_inlined(agrees, builds, normal):
    inner = lc.jit(lambda x, depth: x if depth == 0 else inner(x * 2, depth - 1))
    np.testing.assert_array_equal(lc.jit(lambda x: inner(x, 3) + 1)(x := normal(5)), x * 8 + 1)
    assert len(builds) == 1


def test_calls_from_many_threads(normal):
    compiled = lc.jit(lambda x: np.exp(x - x.max(0)).sum(0))
    inputs = [normal(30 + n % 7, 50) for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for x, got in zip(inputs, pool.map(compiled, inputs), strict=True):
            np.testing.assert_allclose(got, compiled.__wrapped__(x), rtol=1e-5)


def weigh_rows(x, w):
    return (x * w).max(1)


def shapes_built(builds):
    return [tuple(size.constant for size in traced.patterns[0].shape) for traced in builds]


@pytest.fixture
def weigh(agrees, normal):
    compiled = lc.jit(weigh_rows, backend="reference")
    return lambda n, k: agrees(compiled, normal(n, k), normal(k))


def test_a_small_size_of_a_large_array_stays_compiled_in(weigh, builds):
    for step in range(12):
        weigh(3000 + step, (3, 5, 7)[step % 3])
    assert shapes_built(builds) == [(3000, 3), (None, 5), (None, 7), (None, 3)]


def test_a_small_size_that_keeps_changing_is_left_open(weigh, builds):
    for k in range(3, 30):
        weigh(3000, k)
    assert shapes_built(builds) == [*((3000, k) for k in range(3, 10)), (3000, None)]


def test_a_size_that_recurs_is_compiled_in_and_the_first_program_serves_again(weigh, builds):
    for n in (3000, 3001, *[3002, 3000] * specialising.RECURRING):
        weigh(n, 3)
    assert shapes_built(builds) == [(3000, 3), (None, 3), (3002, 3)]


def test_the_builds_are_bounded_and_some_are_kept_for_small_sizes(weigh, builds, monkeypatch):
    monkeypatch.setattr(specialising, "RECURRING", 2)
    monkeypatch.setattr(specialising, "MOST_PINNED", 4)
    for n in range(3000, 3010):
        weigh(n, 3)
        weigh(n, 3)
    for k in range(4, 12):
        weigh(3000 + k, k)
    pinned = [(3001, 3), (3002, 3), (None, 4), (None, 5)]
    assert shapes_built(builds) == [(3000, 3), (None, 3), *pinned, (None, None)]


def test_an_int_that_recurs_is_compiled_in_and_effects_are_made_once(builds, monkeypatch, normal):
    monkeypatch.setattr(specialising, "RECURRING", 3)
    log, x = [], normal(9000)

    def differences(x, lag):
        log.append(lag)
        return x[lag:] - x[:-lag]

    compiled, lags = lc.jit(differences, backend="reference"), [1, 2, 5, 5, 5, 5, 6]
    for lag in lags:
        np.testing.assert_array_equal(compiled(x, lag), x[lag:] - x[:-lag])
    assert log == lags and [traced.patterns[1].constant for traced in builds] == [1, None, 5]
