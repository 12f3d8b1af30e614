"""The library's kernels and the benchmark's loops."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

import loopcast as lc
from benchmarks import checking, contenders, workloads

from .places import on, run, uncompiled


def normal(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def integers(*shape):
    return np.random.default_rng(1).integers(-127, 128, shape, np.int8)


def quantized_layer(dtype):
    x, bias = normal(dtype, (70, 160), 90)
    return x, integers(90, 160), np.full(90, 0.01, np.float32), bias


def backward_arguments():
    grad, q, k, v = normal(np.float16, *[(2, 150, 64)] * 4)
    return grad, q, k, v, *lc.kernels.attention.__wrapped__(q, k, v, return_lse=True)


HEADS = (4, 150, 64), (2, 150, 64), (2, 150, 64)
CASES = {
    "matmul-float32": (lambda: normal(np.float32, (150, 100), (100, 130)), {}),
    "matmul-bfloat16": (lambda: normal(bfloat16, (2, 256, 320), (2, 320, 144)), {}),
    "matmul-int8": (lambda: (integers(150, 160), integers(160, 130)), {}),
    "softmax": (lambda: normal(np.float32, (19, 1000)), {}),
    "softmax-long": (lambda: normal(np.float16, (3, 50_001)), {}),
    "layer_norm": (lambda: normal(bfloat16, (19, 768), 768, 768), {}),
    "rms_norm": (lambda: normal(np.float32, (19, 300), 300), {}),
    "cross_entropy": (lambda: (*normal(np.float32, (4, 300)), np.array([7, -100, 299, 0])), {}),
    "linear_int8": (lambda: quantized_layer(np.float32), {}),
    "linear_weight_only": (lambda: quantized_layer(np.float16), {}),
    "attention": (lambda: normal(np.float32, *HEADS), {}),
    "attention-causal": (lambda: normal(np.float16, *HEADS), {"causal": True}),
    "attention_backward": (backward_arguments, {}),
}


@on("torch")
@pytest.mark.parametrize("case", CASES)
def test_library_kernels(gpu, case):
    kernel, (make_arguments, options) = getattr(lc.kernels, case.partition("-")[0]), CASES[case]
    arguments = make_arguments()
    expected = uncompiled(kernel.__wrapped__, *arguments, **options)
    for got, want in zip(run(gpu, kernel, *arguments, **options), expected, strict=True):
        assert got.dtype == want.dtype
        roundings = 4 if want.itemsize == 2 else 32
        unit = 0 if want.dtype.kind == "i" else float(finfo(want.dtype).eps)
        got, want = got.astype(float), want.astype(float)
        np.testing.assert_allclose(got, want, 0, roundings * unit * np.abs(want).max(), strict=True)


@on("torch")
@pytest.mark.parametrize("name", [n for n, w in workloads.WORKLOADS.items() if w.group == "loops"])
def test_loop_kernels(gpu, name):
    workload = workloads.WORKLOADS[name]
    arguments = workload.make_args(workloads.Data(is_small=True))
    [result] = run(gpu, contenders.compiled(workload), *arguments)
    assert checking.Reference(workload, arguments).fault(result, is_ours=True) is None
