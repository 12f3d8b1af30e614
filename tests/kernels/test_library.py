"""The library's kernels, other than attention, against float64 NumPy and PyTorch."""

import re
from pathlib import Path

import numpy as np
import pytest

import loopcast as lc
from support.tools import require_module, sampled

from .harness import BACKENDS, FLOATS, arrays, assert_close, for_sm_90, in_turns, on, quietly, wide

ROWS = [(5, 37), (3, 130), (1, 1), (0, 7), (2, 3, 19), (21,), (2, 4500)]


def check(kernel, exact, dtype, *args, **kwargs):
    for function in (kernel, kernel.__wrapped__):
        assert_close(quietly(function, *args, **kwargs), exact, dtype)


def by_torch(name, *args, **kwargs):
    torch = require_module("torch")
    args = [torch.from_numpy(wide(x)) if isinstance(x, np.ndarray) else x for x in args]
    return getattr(torch.nn.functional, name)(*args, **kwargs).numpy()


@in_turns("backend dtype", [*FLOATS, "i8"], BACKENDS, each=2, default=3)
def test_matmul(backend, dtype):
    kernel, result = on(backend, "matmul"), "i32" if dtype == "i8" else dtype
    for left, right in [
        ((33, 21), (21, 70)),
        ((17, 131), (131, 19)),
        ((2, 1, 18, 5), (3, 5, 20)),
        ((1, 1), (1, 1)),
        ((20, 0), (0, 20)),
        ((0, 20), (20, 20)),
    ]:
        a, b = arrays(dtype, left, right)
        exact = a.astype(np.float64) @ b.astype(np.float64)
        check(kernel, exact, result, a, b)
        if a.ndim == 2 and len(a) == 33:
            check(kernel, exact.T, result, b.T, a.T)


@in_turns("backend dtype", FLOATS, BACKENDS, each=2, default=3)
def test_softmax(backend, dtype):
    kernel = on(backend, "softmax")
    for x in arrays(dtype, *ROWS, (3, 0)):
        check(kernel, by_torch("softmax", x, -1), dtype, x)
    [x] = arrays(dtype, (37, 5))
    x[:, 0], x[::2, 1], x[3, 2], x[4, 3] = -np.inf, -np.inf, np.nan, 6e4
    check(kernel, by_torch("softmax", x.T, -1), dtype, x.T)


@in_turns("backend dtype", FLOATS[::-1], BACKENDS, each=2, default=3)
def test_norms(backend, dtype):
    layer_norm, rms_norm = on(backend, "layer_norm"), on(backend, "rms_norm")
    for shape in ROWS:
        x, weight, bias = arrays(dtype, shape, shape[-1], shape[-1])
        exact = by_torch("layer_norm", x, shape[-1:], weight, bias)
        check(layer_norm, exact, dtype, x, weight, bias)
        check(rms_norm, by_torch("rms_norm", x, shape[-1:], weight, 1e-6), dtype, x, weight)
    check(layer_norm, by_torch("layer_norm", x, shape[-1:], eps=0.5), dtype, x, eps=0.5)
    check(rms_norm, by_torch("rms_norm", x, shape[-1:], eps=0.5), dtype, x, eps=0.5)
    [empty] = arrays(dtype, (3, 0))
    for kernel in (layer_norm, rms_norm):
        check(kernel, empty, dtype, empty)


@in_turns(
    "backend dtype reduction",
    list(zip(FLOATS, ["mean", "none", "sum", "mean"], strict=True)),
    BACKENDS,
)
def test_cross_entropy(backend, dtype, reduction):
    kernel = on(backend, "cross_entropy")
    for x in arrays(dtype, *ROWS):
        labels = np.asarray(np.random.default_rng(0).integers(0, x.shape[-1], x.shape[:-1]))
        labels.reshape(-1)[1:2] = -100
        rows = x.reshape(-1, x.shape[-1])
        exact = by_torch("cross_entropy", rows, labels.ravel(), reduction=reduction)
        exact = exact.reshape(labels.shape) if reduction == "none" else exact
        check(kernel, exact, "f64" if dtype == "f64" else "f32", x, labels, reduction)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.uint64])
def test_labels_of_any_integer_dtype(dtype):
    [x], labels, kernel = arrays("f32", (3, 5)), np.array([4, 0, 2]), lc.kernels.cross_entropy
    check(kernel, by_torch("cross_entropy", x, labels), "f32", x, labels.astype(dtype))
    exact = by_torch("cross_entropy", x, labels, ignore_index=2)
    check(kernel, exact, "f32", x, labels.astype(dtype), ignore_index=2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_label_out_of_range(backend):
    with pytest.raises(IndexError):
        on(backend, "cross_entropy")(np.ones((3, 5), "f4"), np.array([0, 5, 1]))


@in_turns("backend dtype", FLOATS, BACKENDS, each=2, default=1)
def test_quantised_linear_layers(backend, dtype):
    dynamic, weight_only = on(backend, "linear_int8"), on(backend, "linear_weight_only")
    for shape, outputs in [
        ((19, 37), 70),
        ((2, 9, 131), 33),
        ((37,), 20),
        ((0, 8), 20),
        ((3, 0), 5),
    ]:
        x, scale, bias = arrays(dtype, shape, outputs, outputs)
        [weight] = arrays("i8", (outputs, shape[-1]))
        x[1:2], weight[0] = 0, -128
        scale /= 64
        dequantised = weight.T * wide(scale)
        check(weight_only, wide(x) @ dequantised + wide(bias), dtype, x, weight, scale, bias)
        values = x.astype(np.float64 if dtype == "f64" else np.float32)
        steps = np.abs(values).max(-1, keepdims=True, initial=0) / 127
        rounded = wide(np.rint(values / np.where(steps == 0, 1, steps))) * steps
        check(dynamic, rounded @ dequantised, dtype, x, weight, scale)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


WEIGHT = ones(4, 5, dtype=np.int8)
REFUSED = [
    ("matmul", ValueError, "inner sizes", ones(3, 4), ones(5, 3)),
    ("matmul", ValueError, "two dimensions", ones(3, 4), ones(4)),
    ("matmul", ValueError, "broadcast", ones(2, 3, 4), ones(3, 4, 3)),
    ("softmax", TypeError, "takes floats", WEIGHT),
    ("softmax", TypeError, "takes floats", WEIGHT[:0]),
    ("softmax", ValueError, "dimension", ones()),
    ("layer_norm", ValueError, "for each", ones(3, 4), ones(5)),
    ("layer_norm", ValueError, "for each", ones(3, 4), None, ones(3, 4)),
    ("rms_norm", ValueError, "for each", ones(3, 4), ones(3, 1)),
    ("cross_entropy", ValueError, "one label", ones(3, 4), np.arange(4)),
    ("cross_entropy", ValueError, "at least one class", ones(3, 0), np.arange(3)),
    ("cross_entropy", TypeError, "integers", ones(3, 4), ones(3)),
    ("cross_entropy", TypeError, "integers", ones(3, 4), ones(3, dtype=bool)),
    ("cross_entropy", ValueError, "reduction", ones(3, 4), np.arange(3), "max"),
    ("linear_int8", TypeError, "int8", ones(3, 5), ones(4, 5), ones(4)),
    ("linear_int8", ValueError, "inputs", ones(3, 4), WEIGHT, ones(4)),
    ("linear_int8", ValueError, "for each", ones(4, 5), WEIGHT, ones(4, 1)),
    ("linear_weight_only", ValueError, "for each", ones(4, 5), WEIGHT, ones(4), ones(3)),
    ("linear_weight_only", TypeError, "takes floats", WEIGHT, WEIGHT, ones(4)),
]


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: f"{case[0]}-{case[2]}")
def test_bad_arguments(case):
    name, error, words, *args = case
    with pytest.raises(error, match=words) as caught:
        getattr(lc.kernels, name)(*args)
    assert isinstance(caught.value, lc.LoopcastError)


@pytest.mark.parametrize("promotion", ["numpy", "torch"])
def test_kernels_work_inside_jit(promotion):
    def block(x, w):
        return lc.kernels.softmax(lc.kernels.matmul(lc.kernels.rms_norm(x + 1), w) / 4) * 2

    x, w = arrays("f32", (20, 33), (33, 18))
    assert_close(lc.jit(block, promotion=promotion)(x, w), block(wide(x), wide(w)), "f32")


# The others are compiled at the sizes of models, in tests/backends/triton.
NAMES = ["matmul", "softmax", "layer_norm", "rms_norm", "cross_entropy"]
NAMES += ["linear_int8", "linear_weight_only"]
GPU_CASES = [(name, dtype) for name in NAMES for dtype in FLOATS] + [("matmul", "i8")]


@pytest.mark.parametrize(("name", "dtype"), sampled(GPU_CASES, lambda _, dtype: dtype == "bf16"))
def test_it_compiles_for_a_gpu(name, dtype):
    x, row = arrays(dtype, (300, 520), 520)
    layer = (x, np.ones((520, 520), np.int8), row, row)
    args = {
        "matmul": (x, x.T),
        "softmax": (x,),
        "layer_norm": (x, row, row),
        "rms_norm": (x, row),
        "cross_entropy": (x, np.arange(300)),
    }.get(name, layer)
    source = for_sm_90(getattr(lc.kernels, name), *args)
    assert ("tl.dot" in source) == (name == "matmul" or args is layer)


def test_the_manual():
    manual = (Path(__file__).parents[2] / "docs/reference/kernels.md").read_text()
    assert [name for name in lc.kernels.__all__ if f"`{name}(" not in manual] == []
    [code] = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    exec(code, names := {})
    assert (names["out"].shape, names["lse"].shape) == ((8, 100, 64), (8, 100))
