"""The backward of a parallel loop is parallel, free of races, and the same on any threads."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import loopcast as lc
from loopcast.codegen.gradients import races
from support.derivatives import check_first
from support.differentiable import CASES


def stencil(x):
    out = np.zeros_like(x)
    for i, j in lc.parallel(range(1, len(x) - 1), x.shape[1]):
        out[i, j] = np.sin(x[i - 1, j] * x[i + 1, j]) * x[0, 0]
    return out


def forces(x):
    flat, out = x.ravel(), np.zeros(60)
    for i in lc.parallel(60):
        for j in range(flat.size):
            out[i] += np.tanh(flat[i] - flat[j])
    return out


def batched(x):
    out = np.zeros((len(x), 3))
    for row, k in lc.parallel(len(x), 3):
        out[row, k] = np.sum(x[row] ** 2 * k)
    return out


def backward_kernel(function, x, backend):
    text = lc.grad(lambda x: function(x).sum()).lower(x, backend=backend).stage("logical")
    return text.partition(f"kernel {function.__name__}_backward")[2].partition("\n  }")[0]


@pytest.mark.parametrize("function", [stencil, forces, batched])
def test_a_large_array_is_added_to_in_parallel_without_atomics(function):
    x = np.random.default_rng(0).normal(size=(300, 300))
    kernel = backward_kernel(function, x, "cpp")
    assert "par " in kernel and "] add= " not in kernel.replace("[] add=", "")
    slopes = [lc.grad(lc.jit(lambda x: function(x).sum(), threads=n))(x) for n in (1, 3)]
    assert_array_equal(*slopes)


def test_a_gpu_keeps_its_whole_grid():
    kernel = backward_kernel(batched, np.ones((300, 300)), "triton")
    assert "; k" in kernel and "add=" in kernel


@pytest.mark.parametrize("function", [stencil, forces, batched, CASES["pairs"][0]])
def test_no_point_touches_what_another_writes(function, monkeypatch):
    monkeypatch.setattr(races, "MOST_PRIVATE_ELEMENTS", 0)
    # The interpreter raises at a race.
    check_first(function, np.random.default_rng(0).normal(size=(20, 3)) / 4, "reference")
