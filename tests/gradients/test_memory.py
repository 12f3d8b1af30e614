"""What the backward pass keeps."""

import math
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loopcast as lc
from loopcast.codegen.gradients import checkpoints
from support.derivatives import check_first, check_second
from support.differentiable import CASES

STEPS, STATE = 10_000, np.zeros(1 << 17)


def temporary_bytes(function, *args):
    text = lc.value_and_grad(function).lower(*args, backend="cpp").stage("logical")
    shapes = re.findall(r"temp \w+: f64\[([\d, ]+)\]", text)
    assert len(shapes) == len(re.findall(r"temp \w+: f64\[[^\]]", text))
    return sum(8 * math.prod(map(int, shape.split(","))) for shape in shapes)


def in_arrays(u):
    for _ in range(STEPS):
        u[1:-1] += 0.1 * np.tanh(u[2:] - u[:-2])
    return u.sum()


def in_scalars(u):
    for _ in range(STEPS):
        for i in range(1, len(u)):
            u[i] += 0.1 * np.tanh(u[i - 1] - u[i])
    return u.sum()


def in_nested_loops(u):
    for _ in range(STEPS // 50):
        for _ in range(50):
            u = np.sin(u) * u[::-1]
    return u.sum()


@pytest.mark.parametrize("simulation", [in_arrays, in_scalars, in_nested_loops])
def test_a_long_loop_takes_memory_like_the_root_of_its_steps(simulation):
    assert temporary_bytes(simulation, STATE) < 3 * math.sqrt(STEPS) * STATE.nbytes


def test_so_does_one_over_an_array_that_fits_a_kernel():
    def steps(u):
        for _ in range(STEPS):
            u = np.sin(u)
        return u.sum()

    state = STATE[:4000]
    assert temporary_bytes(steps, state) < 3 * math.sqrt(STEPS) * state.nbytes


def test_a_linear_loop_keeps_nothing():
    def diffusion(u):
        for _ in range(STEPS):
            u[1:] += 0.1 * u[:-1]
        return u.sum()

    assert temporary_bytes(diffusion, STATE) <= 5 * STATE.nbytes


def test_a_loop_that_fills_rows_keeps_only_rows():
    def trajectory(x):
        path = np.zeros((300, len(x)))
        for step in range(299):
            for i in lc.parallel(len(x)):
                path[step + 1, i] = np.sin(path[step, i] * path[step, len(x) - 1 - i]) + x[i]
        return path.sum()

    assert temporary_bytes(trajectory, np.zeros(1000)) < 4 * 300 * 8000


def test_a_table_that_is_filled_once_is_its_own_tape():
    function, x = CASES["substitutes"]
    text = lc.grad(lambda x: function(x).sum()).lower(np.tile(x, (9, 9))).stage("logical")
    assert "substitutes_backward" in text and "tape" not in text


def test_one_long_row_makes_no_room_for_the_others():
    def gauss_seidel(values, ends, columns):
        x = np.ones(len(ends) - 1)
        for i in range(len(x)):
            total = 1.0
            for k in range(ends[i], ends[i + 1]):
                total -= values[k] * x[columns[k]]
            x[i] = total / 4
        return x.sum()

    # As many rows of the longest length would take 8 TB.
    rows = 1_000_000
    ends = np.r_[0, rows + np.arange(rows)]
    values, columns = np.zeros(ends[-1]), np.arange(ends[-1]) % rows
    gradient = lc.grad(lc.jit(gauss_seidel, backend="llvm"))(values, ends, columns)
    rows_of = np.repeat(np.arange(rows), np.diff(ends))
    assert_allclose(gradient, np.where(columns < rows_of, -1 / 16, -1 / 4))


@pytest.fixture
def _no_spare_memory(monkeypatch):
    monkeypatch.setattr(checkpoints, "_SPARE_BYTES", 64)


@pytest.mark.usefixtures("_no_spare_memory")
@pytest.mark.parametrize("name", ["heat", "relaxes", "settles_on_the_host", "nests_on_the_host"])
def test_checkpoints_change_no_derivative(name):
    check_first(*CASES[name])


@pytest.mark.exhaustive
@pytest.mark.usefixtures("_no_spare_memory")
def test_checkpoints_can_be_differentiated():
    check_second(*CASES["relaxes"])


@pytest.mark.usefixtures("_no_spare_memory")
def test_any_number_of_steps_fills_its_stretches():
    @lc.jit(backend="llvm")
    def decay(x, steps):
        for step in range(1, 2 * steps, 2):
            x = np.sin(x) + step / 99
        return x.sum()

    slope, x = lc.grad(decay), np.linspace(0, 1, 1 << 14)
    for steps in (17, 18, 19, 20, 21, 25, 1, 0):
        now, wanted = x, np.ones_like(x)
        for step in range(1, 2 * steps, 2):
            now, wanted = np.sin(now) + step / 99, wanted * np.cos(now)
        assert_allclose(slope(x, steps), wanted)
