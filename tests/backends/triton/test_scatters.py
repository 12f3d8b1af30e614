"""Writes through arrays of indices, shared among programs."""

import ml_dtypes
import numpy as np
import pytest

import loopcast as lc
from support.values import assert_same_bits

from .test_schedules import quarters, run, source
from .test_splitting import PROCESSORS, grids


def places(count, size):
    return np.random.default_rng(2).integers(-size, size, count)


def assign(out, at, values):
    out[at] = values


def update_with(ufunc):
    def update(out, at, values):
        ufunc.at(out, at, values)

    return update


@pytest.mark.parametrize(
    ("function", "dtype", "instruction"),
    [
        (assign, np.float16, "tl.atomic_max"),
        (update_with(np.add), np.float32, "tl.atomic_add"),
        (update_with(np.minimum), np.int64, "tl.atomic_min"),
        (update_with(np.multiply), np.float32, "while"),
    ],
)
@pytest.mark.parametrize("row", [(), (256,)])
def test_every_kernel_has_a_grid(function, dtype, instruction, row):
    out, values = (np.empty((count, *row), dtype) for count in (1 << 18, 1 << 19))
    text = source(function, out, np.empty(1 << 19, np.int64), values)
    assert instruction in text
    assert min(grids(text[text.rindex("note_checks_kernel") :])[1:]) >= PROCESSORS


@pytest.mark.parametrize("size", [7, 3000], ids=["crowded", "sparse"])
@pytest.mark.parametrize("row", [(), (2, 5)], ids=["elements", "rows"])
@pytest.mark.parametrize("function", [assign, update_with(np.subtract)], ids=["last", "sum"])
@pytest.mark.one_in(2)
def test_repeated_indices(function, row, size):
    at = np.tile(places(400, size), 3)
    run(function, quarters(size, *row), at, quarters(1200, *row))


@pytest.mark.parametrize(
    ("ufunc", "dtype", "given", "row"),
    [
        (np.maximum, np.float64, np.float32, ()),
        (np.add, np.int32, np.int64, (3,)),
        (np.multiply, np.float32, np.float32, (3,)),
        (np.add, ml_dtypes.bfloat16, ml_dtypes.bfloat16, ()),
        pytest.param(np.minimum, np.int32, np.int64, (), marks=pytest.mark.exhaustive),
        pytest.param(np.add, np.complex64, np.complex64, (), marks=pytest.mark.exhaustive),
        pytest.param(np.add, np.int8, np.int8, (2, 3), marks=pytest.mark.exhaustive),
    ],
)
def test_other_updates_keep_their_bits(ufunc, dtype, given, row):
    values = 3 * np.random.default_rng(3).standard_normal((70, *row))
    run(update_with(ufunc), np.ones((9, *row), dtype), places(70, 9), values.astype(given))


def test_two_arrays_of_indices_and_a_mask():
    def deposit(grid, last, rows, columns, charge):
        inside = charge > 0
        np.add.at(grid, (rows[inside], columns[inside]), charge[inside])
        last[rows[inside]] = charge[inside]

    run(deposit, quarters(50, 60), quarters(50), places(900, 50), places(900, 6), quarters(900))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_updates_that_are_all_alike_each_count(dtype):
    def count(out, at):
        for start in lc.parallel(3):
            for i in range(start, start + 30):
                lc.atomic_add(out, at[i - start] & 7, 1)

    run(count, np.zeros(8, dtype), places(30, 8))


@pytest.mark.parametrize("size", [4, 400])
def test_sums_keep_subnormals_and_signed_zeros(size):
    out, values = np.full(size, -0.0, np.float32), np.full(64, 1e-44, np.float32)
    expected, at = out.copy(), np.arange(64) % 3
    np.add.at(expected, at, values)
    lc.jit(update_with(np.add), backend="triton-interpret")(out, at, values)
    assert_same_bits(out, expected)


@pytest.mark.parametrize("row", [(), (40,)])
def test_a_cpu_adds_in_order_with_no_atomics(row):
    add, at = lc.jit(update_with(np.add), backend="cpp"), places(5000, 7)
    values = np.random.default_rng(4).standard_normal((5000, *row), np.float32)
    out, expected = np.zeros((2, 7, *row), np.float32)
    assert "omp atomic" not in add.lower(out, at, values).source
    add(out, at, values)
    np.add.at(expected, at, values)
    assert_same_bits(out, expected)
