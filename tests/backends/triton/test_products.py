"""Tensor descriptors, persistent programs, and attention's powers of two."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
from ml_dtypes import bfloat16

import loopcast as lc
from benchmarks.triton_cases import Case
from loopcast.backends.triton import TritonBackend, mends
from loopcast.codegen.targets import GPU_TARGETS

from .test_schedules import quarters, source
from .test_splitting import grids, normal


def at_offset(x, offset):
    """A copy that starts so many elements past a multiple of 16 bytes."""
    memory = np.empty(x.size + 32, x.dtype)
    start = -memory.ctypes.data % 16 // x.itemsize + offset
    copy = memory[start : start + x.size].reshape(x.shape)
    copy[...] = x
    return copy


def count_boxes(function, *args):
    """Checks the product, and counts the loads that went through a descriptor."""
    load = mends._builder.create_descriptor_load
    with mock.patch.object(mends._builder, "create_descriptor_load", wraps=load) as spy:
        actual = function(*args)
    np.testing.assert_array_equal(actual, args[0].astype(np.float32) @ args[1].astype(np.float32))
    return spy.call_count


def tiled(a, b):
    out = np.empty((len(a), b.shape[1]), np.float32)
    for m, n in lc.tiles(out.shape):
        total = lc.zeros((m, n), np.int32 if a.dtype == np.int8 else np.float32)
        for k in lc.tiles(len(b)):
            total += lc.dot(a[m, k], b[k, n])
        out[m, n] = total
    return out


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.int8])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_descriptors_are_used_only_for_aligned_matrices(dtype, is_transposed):
    depth = 2064 // np.dtype(dtype).itemsize
    a, b = quarters(70, depth, dtype=dtype), quarters(depth, 48, dtype=dtype)
    b = at_offset(b.T, 0).T if is_transposed else at_offset(b, 0)
    product = lc.jit(tiled, backend="triton-interpret")
    assert count_boxes(product, at_offset(a, 0), b) > 0
    assert count_boxes(product, at_offset(a, 1), b) == 0


def test_sizes_that_vary_are_tested_at_each_launch():
    product, used = lc.jit(tiled, backend="triton-interpret"), []
    for depth, columns in ((1040, 48), (1048, 56), (1033, 56), (1064, 60), (1072, 40)):
        a, b = (quarters(*shape, dtype=np.float16) for shape in ((300, depth), (depth, columns)))
        with mock.patch("loopcast.codegen.passes.gpu.split_loops._FEWEST_PARTS", 1 << 30):
            used.append(count_boxes(product, at_offset(a, 0), at_offset(b, 0)) > 0)
    assert used == [True, True, False, False, True]


def test_a_program_takes_several_tiles():
    small = dataclasses.replace(GPU_TARGETS["sm_90"], processors=2)
    a, b = (at_offset(quarters(*s, dtype=np.float16), 0) for s in ((300, 1024), (1024, 264)))
    with mock.patch.dict(GPU_TARGETS, sm_90=small):
        assert grids(source(tiled, a, b)) == [4]
        assert count_boxes(lc.jit(tiled, backend="triton-interpret"), a, b) == 9 * 16 * 2


@pytest.mark.parametrize(("target", "is_described"), [("sm_89", False), ("sm_120", True)])
def test_only_newer_targets_have_descriptors(target, is_described):
    backend = TritonBackend(target=GPU_TARGETS[target])
    case = Case(lc.jit(tiled), lambda _: np.empty((2, 4096, 4096), np.float16), {})
    assert ("make_tensor_descriptor" in backend.source(case.program(backend))) == is_described


def attention_with(adjust):
    def attention(q, k, v):
        scores = adjust(q @ k.T)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True) @ v

    return attention


TRIANGLE = np.tri(40, 100, dtype=bool)
ADJUSTMENTS = {
    "scaled": (lambda s: s * 0.3, True),
    "divided and masked": (lambda s: np.where(TRIANGLE, s / 3, -np.inf), True),
    "negative": (lambda s: s * -0.3, False),
    "finite mask": (lambda s: np.where(TRIANGLE & ~TRIANGLE[:, 9:10], s * 0.3, -3e38), False),
}


@pytest.mark.parametrize("name", ADJUSTMENTS)
@pytest.mark.parametrize("size", [1, 1e15])
def test_attention_takes_powers_of_two(name, size):
    adjust, is_folded = ADJUSTMENTS[name]
    function, k = attention_with(adjust), normal(100, 24)
    args = normal(40, 24)[::-1] * np.float32(size), k, k[::-1].copy()
    text = source(function, *args)
    assert "exp2(" in text
    assert ("* 1.442695" not in text) == is_folded
    actual = lc.jit(function, backend="triton-interpret")(*args)
    np.testing.assert_allclose(actual, function(*args), rtol=1e-5, atol=2e-6)
