"""Whole kernels: those of the benchmark, and those that loopcast itself writes."""

import numpy as np
import pytest

import loopcast as lc
from support.triton_cpu import round_trip

pytest.importorskip("torch")
from benchmarks import triton_on_cpu


@pytest.mark.parametrize("name", triton_on_cpu.CASES)
def test_a_benchmarks_kernel_agrees_with_pytorch(name, each_build):
    launch, plain, given = triton_on_cpu.CASES[name](75)
    assert triton_on_cpu.disagreement(launch(*given), plain(*given)) < 1


def attend(q, k, v):
    scores = q @ k.T
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True) @ v


def test_generated_triton_comes_back_with_the_same_answers():
    given = np.random.default_rng(0).normal(size=(3, 70, 24)).astype("f4")
    with round_trip():
        found = lc.jit(attend, backend="triton-interpret")(*given)
    np.testing.assert_allclose(found, attend(*given), atol=2e-5)
