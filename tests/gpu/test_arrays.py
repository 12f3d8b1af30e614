"""What a call does with torch tensors and CuPy arrays."""

import numpy as np
import pytest

import loopcast as lc
from loopcast.codegen.dtypes import ARRAY_DTYPES
from support.tools import require_module
from support.values import assert_same_bits, random_values

from .places import assert_exact, on

X = np.arange(48, dtype=np.float32).reshape(6, 8)


def assert_holds(gpu, array, expected):
    np.testing.assert_array_equal(gpu.get(array), expected, strict=True)


@on("torch", "cupy", usual=True)
def test_strides_and_offsets(gpu):
    x, double = gpu.put(X), lc.jit(lambda x: x + x)
    assert_holds(gpu, double(x[1:, 1::3]), 2 * X[1:, 1::3])
    assert_holds(gpu, double(gpu.transposed(x)), 2 * X.T)
    assert type(double(gpu.transposed(x))) is type(x)


@on("cupy", usual=True)
def test_negative_strides(gpu):
    def function(x, y):
        x[0] = 0
        return x + y, x[1:, ::-1]

    x, host = gpu.put(X), X.copy()
    results = lc.jit(function)(x[::-1, ::-2], gpu.put(X)[:, :3:-1])
    for got, want in zip(results, function(host[::-1, ::-2], X[:, :3:-1]), strict=True):
        assert_holds(gpu, got, want)
    assert_holds(gpu, x, host)


@on("torch", "cupy")
def test_every_dtype(gpu):
    arrays = [random_values(dtype, 9) for dtype in ARRAY_DTYPES]
    assert_exact(gpu, lambda *arrays: [x + x for x in arrays], *arrays)


@on("torch", "cupy", usual=True)
def test_arrays_of_no_dimensions_and_of_no_elements(gpu):
    def function(number, nothing):
        return number + 1, nothing * 2, nothing.sum(0), nothing[:, 1:]

    assert_exact(gpu, function, np.array(2.5), np.zeros((0, 3)))


@on("torch", "cupy", usual=True)
def test_results_show_what_they_would_in_numpy(gpu):
    def function(x):
        x += 1
        y = x * 2
        return x, x[2:, ::2].T, y, y[1], x[::-1, 1], x.shape[0]

    x = gpu.put(X)
    *results, rows = lc.jit(function)(x)
    for got, want in zip(results, function(X.copy()), strict=False):
        assert_holds(gpu, got, want)
    same, view, y, row, _ = results
    assert same is x and rows == 6
    assert gpu.address(view) == gpu.address(x[2:])
    assert gpu.address(row) == gpu.address(y[1])


@on("torch", "cupy", usual=True)
def test_overlapping_arguments(gpu):
    def function(a, b):
        a += b
        return b[1:]

    x, host = gpu.put(X.ravel()), X.flatten()
    assert_holds(gpu, lc.jit(function)(x[5:], x[:-5]), function(host[5:], host[:-5]))
    assert_holds(gpu, x, host)


@on("torch", "cupy", usual=True)
def test_captured_numpy_arrays(gpu):
    table = np.arange(16, dtype=np.float32)[::-2]

    def function(x):
        return x * table + np.array([1, 2] * 4, np.float32), np.array([[1, 2], [3, 4]]).T

    compiled, x = lc.jit(function), gpu.put(X)
    for _ in range(2):
        results = compiled(x)
        for got, want in zip(results, function(X), strict=True):
            assert_holds(gpu, got, want)
        results[1][...] = 0
        table[3] += 1


@on("torch", "cupy")
def test_a_captured_gpu_array(gpu):
    total = gpu.put(np.zeros(8, np.float32))

    @lc.jit
    def add(x):
        total[...] += x

    for row in X[:2]:
        add(gpu.put(row))
    assert_holds(gpu, total, X[0] + X[1])


@on("torch", "cupy")
def test_loops_that_the_host_steers(gpu):
    @lc.kernel
    def halve(x):
        steps = 0
        while x.max() > 1:
            x /= 2
            steps += 1
        return steps

    x = gpu.put(X)
    assert halve(x) == 6
    assert_holds(gpu, x, X / 64)


@on("torch", "cupy")
def test_work_is_ordered_on_a_side_stream(gpu):
    step, slow, x = lc.jit(lambda x: x + 1), gpu.empty_bytes(1 << 28), gpu.put(X)
    step(x)
    with gpu.side_stream():
        for _ in range(4):  # a kernel on another stream would overtake these
            slow[...] = 0
        x[...] = 5
        assert_holds(gpu, step(step(x)), np.full_like(X, 7))


@on("torch", stand_in=False)
def test_a_call_can_be_captured_in_a_cuda_graph(gpu):
    """Capture fails if anything waits for the device, and misses what is on another stream."""
    cuda, table = gpu.module.cuda, X[0].copy()
    compiled, x = lc.jit(lambda x: (x - x.max()) * table), gpu.put(np.zeros_like(X))
    compiled(x)
    with cuda.graph(graph := cuda.CUDAGraph()):
        y = compiled(x)
    x[...] = gpu.put(X)
    graph.replay()
    assert_holds(gpu, y, (X - X.max()) * table)


@on("torch", "cupy")
def test_autotuning_updates_an_argument_once(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("LOOPCAST_AUTOTUNE", "1")
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path))
    host = np.arange(20_000, dtype=np.float32)
    x = gpu.put(host)
    lc.jit(lambda x: np.add(x, 1, out=x))(x)
    assert_holds(gpu, x, host + 1)


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_tensors_on_the_cpu(backend):
    torch, table = require_module("torch"), X[0, ::-1]

    def function(x, y):
        x[0] += 1
        return (x * table).T, y * y, x[1:], x.sum(), np.array([1, 2])

    host, halves = X.copy(), torch.tensor([1.5, 3], dtype=torch.bfloat16)
    x = torch.tensor(host)
    product, squares, view, total, constant = lc.jit(function, backend=backend)(x, halves)
    expected = function(host, 0)
    assert_same_bits(product.numpy(), expected[0])
    assert torch.equal(squares, halves * halves)
    assert view.data_ptr() == x[1:].data_ptr()
    assert (total.item(), constant.tolist()) == (host.sum(), [1, 2])
