"""Each GPU schedule, at sizes that bring it about: its values, launches and traffic."""

import itertools
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import loopcast as lc
from benchmarks import triton_table
from benchmarks.traffic import counting
from benchmarks.triton_cases import CASES
from benchmarks.workloads import WORKLOADS, Data
from loopcast.backends.triton import TritonBackend, TritonInterpreterBackend
from loopcast.codegen.errors import OutOfRangeError
from loopcast.codegen.options import MathMode
from loopcast.codegen.targets import GPU_TARGETS
from support.tools import require_module, sampled

from .harness import Lowered, kernel


def quarters(*shape, dtype=np.float32):
    """Sums of these are exact, however they are grouped."""
    return (np.random.default_rng(0).integers(-8, 9, shape) / 4).astype(dtype)


def run(function, *args):
    """Checks the bits against NumPy's, and gives the traffic."""
    expected_args = [np.copy(array) for array in args]
    expected = function(*expected_args)
    with counting() as traffic:
        actual = lc.jit(function, backend="triton-interpret")(*args)
    for got, wanted in zip((actual, *args), (expected, *expected_args), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    return traffic


def source(function, *args):
    return lc.jit(function).lower(*args, backend="triton").source


def blocks(text):
    return [int(width) for width in re.findall(r"tl\.arange\(0, (\d+)\)", text)]


def test_traffic_counts_repeated_and_distinct_bytes():
    traffic = run(lambda x: x[1:] - x[:-1], quarters(1001))
    assert (traffic.launches, traffic.requested, traffic.distinct) == (1, 12000, 8004)


def test_an_atomic_outside_its_array_is_caught():
    lowered = Lowered(kernel("size n, inout y: f32*", "x: f32 = const 1.0\nstore y[n] add = x"))
    with pytest.raises(OutOfRangeError, match="outside its arrays"):
        lowered.run(3, np.zeros(3, np.float32))


@pytest.mark.parametrize(("dtype", "block"), [(np.int8, 2048), (np.float32, 1024)])
def test_each_thread_has_16_bytes_at_least(dtype, block):
    text = source(lambda x: x + x, np.empty(1 << 22, dtype))
    assert (blocks(text), "num_warps=4" in text) == ([block], True)


def test_a_small_array_is_spread_over_more_programs():
    assert blocks(source(lambda x: x + x, np.empty(20000, np.float32))) == [128]


def test_a_transpose_has_square_tiles():
    def add(x, y):
        return x + y.T

    assert blocks(source(add, *np.empty((2, 2048, 2048), np.float32))) == [64, 64]
    assert run(add, quarters(70, 131), quarters(131, 70)).requested == 3 * 4 * 70 * 131


@pytest.mark.parametrize(("length", "readings"), [(7, 1), (3000, 1), (16384, 1), (16385, 2)])
def test_a_row_is_read_once_if_registers_can_hold_it(length, readings):
    x = quarters(3, length)
    traffic = run(lambda x: x - x.max(1, keepdims=True), x)
    assert (traffic.launches, traffic.requested) == (1, (readings + 1) * x.nbytes)


@pytest.mark.parametrize("signs", [(1, -1), (1, -1, 2)])
def test_the_pieces_of_a_concatenation_share_their_loads(signs):
    x = quarters(30, 70)
    traffic = run(lambda x: np.concatenate([x * sign for sign in signs], 1), x)
    assert traffic.requested == (1 + len(signs)) * x.nbytes


def test_a_head_whose_depth_is_no_power_of_two_stays_in_registers():
    q = np.empty((4, 512, 80), np.float16)
    assert "workspace" not in lc.kernels.attention.lower(q, q, q, backend="triton").source


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def log_sum_exp(x):
    top = x.max(-1)
    return top + np.log(np.exp(x - top[:, None]).sum(-1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("function", "accesses"), [(softmax, 3), (log_sum_exp, 1)])
def test_a_long_row_gives_its_maximum_and_its_sum_in_one_reading(function, accesses, dtype):
    x = quarters(20, 20001, dtype=dtype)
    x[0], x[1, :9000], x[2, 9000], x[3, 9000] = -np.inf, -np.inf, np.inf, np.nan
    x[4] += np.arange(20001) / 64
    with counting() as traffic:
        actual = lc.jit(function, backend="triton-interpret")(x)
    with np.errstate(all="ignore"):
        expected = function(x)
    tolerance = np.finfo(dtype)
    np.testing.assert_allclose(actual, expected, 8 * tolerance.eps, tolerance.tiny, strict=True)
    assert traffic.requested // x.nbytes == accesses


@pytest.mark.parametrize(("shape", "axis"), [((70001,), 0), ((3, 20001), 1), ((1001, 130), 0)])
@pytest.mark.parametrize("reduce", [np.sum, np.argmax])
def test_a_long_reduction_is_split(shape, axis, reduce):
    x = quarters(*shape)
    traffic = run(lambda x: reduce(x, axis), x)
    assert traffic.launches == 2
    assert traffic.requested < 1.2 * x.nbytes


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "launches"),
    [
        ((70001,), 0, np.float32, 3),
        ((70001,), 0, np.bool_, 3),
        ((2, 70001), 1, np.int8, 3),
        ((2100, 20), 0, np.float64, 3),
        ((40, 1500), 1, np.float32, 1),
    ],
)
def test_a_scan_is_split_if_it_has_few_long_rows(shape, axis, dtype, launches):
    assert run(lambda x: np.cumsum(x, axis), quarters(*shape, dtype=dtype)).launches == launches


def test_a_split_scan_keeps_nan_and_negative_zero():
    x = np.full(70001, -0.0, np.float32)
    x[50000] = np.nan
    sums = lc.jit(lambda x: np.cumsum(x), backend="triton-interpret")(x)
    assert np.isnan(sums[50000:]).all()
    assert (sums[:50000] == 0).all() and np.signbit(sums[:50000]).all()


def test_a_running_product_that_has_reached_zero_does_not_overflow():
    x = np.ones((2100, 2), np.float32)
    x[0], x[128:256] = 0, 3
    run(lambda x: np.cumprod(x, 0), x)


def test_sizes_that_vary_get_a_schedule_for_their_order_of_magnitude():
    sums = lc.jit(lambda x: x.sum(1), backend="triton-interpret")
    launches = []
    for shape in [(2, 30000), (3, 40000), (3000, 5), (4, 65536), (5, 65537), (4096, 4), (2, 2)]:
        x = quarters(*shape)
        with counting() as traffic:
            np.testing.assert_array_equal(sums(x), x.sum(1))
        launches.append(traffic.launches)
    assert launches == [2, 2, 1, 2, 2, 1, 1]


@pytest.mark.parametrize(
    ("dtype", "depth"),
    sampled(itertools.product(["i1", "i4", "f4"], [5, 200]), lambda *case: case != ("i4", 200)),
)
def test_a_tile_times_a_whole_matrix(dtype, depth):
    def product(x, w):
        out = np.empty((len(x), w.shape[1]), np.float32)
        for m in lc.tiles(len(x)):
            out[m] = lc.dot(x[m], w)
        return out

    x, w = quarters(70, depth, dtype=dtype), quarters(depth, 150, dtype=dtype)
    np.testing.assert_array_equal(
        lc.kernel(product, backend="triton-interpret")(x, w), product(x, w)
    )


def test_a_long_scan_in_place():
    def running(x):
        x[1:] = np.cumsum(x[:-1])
        return x

    run(running, quarters(70001))


@pytest.mark.parametrize("rows", [16 * 32, 11 * 32 + 5])
def test_a_product_takes_its_tiles_in_bands(rows):
    a, b = quarters(rows, 40), quarters(40, 70)
    assert "band = " in source(np.matmul, a, b)
    run(lambda a, b: a @ b, a, b)


@pytest.mark.parametrize("length", [256, 200])
def test_causal_attention_masks_its_loads_only_where_a_tile_is_partial(length):
    q, k, v = np.random.default_rng(0).normal(size=(3, 1, length, 32)).astype(np.float16)
    attention = lc.kernel(lc.kernels.attention, backend="triton-interpret")
    assert ("mask=" in attention.lower(q, k, v, causal=True).source) == (length % 128 != 0)
    wide = (x.astype(np.float64) for x in (q, k, v))
    expected = lc.kernels.attention.__wrapped__(*wide, causal=True)
    np.testing.assert_allclose(attention(q, k, v, causal=True), expected, atol=2e-3)


@pytest.mark.parametrize("name", ["smooth_blend", "log_softmax", "matmul_float16"])
def test_most_variants_differ_from_each_other(name):
    backends = [TritonBackend(variant=variant) for variant in TritonBackend.VARIANTS]
    assert len({backend.source(CASES[name].program(backend)) for backend in backends}) >= 4


@pytest.mark.parametrize(
    "backend",
    [
        TritonInterpreterBackend(MathMode.EXACT, "smaller"),
        TritonInterpreterBackend(MathMode.EXACT, "larger"),
        TritonInterpreterBackend(target=GPU_TARGETS["gfx942"]),
    ],
    ids=["smaller", "larger", "gfx942"],
)
def test_other_schedules_give_the_same_values(backend, monkeypatch):
    monkeypatch.setattr(
        "loopcast.backends.triton.TritonInterpreterBackend", lambda *_, **__: backend
    )

    def layer(x, w):
        y = x @ w
        return y - y.max(1, keepdims=True)

    run(layer, quarters(150, 70), quarters(70, 90))


FUSED = [name for name, workload in WORKLOADS.items() if workload.group == "fused"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [name for name in FUSED if name not in triton_table.REASONS])
def test_a_fused_workload_moves_little_more_than_it_must(name):
    assert 1 <= triton_table.measure(WORKLOADS[name], Data(False)).requested <= 1.2


def test_the_table_gives_a_reason_where_one_is_needed(capsys):
    assert triton_table.main(["--small", "--only", "leapfrog", "sobel"]) == 0
    page = capsys.readouterr().out
    assert re.search(r"leapfrog +\| fused +\| +1 \| +0\.112 \| +1\.00x \| +1\.00x \| +\d+ \|", page)
    assert "- `sobel`: " in page


def test_a_slice_whose_bound_varies_but_can_have_only_one_value():
    def function(x, out):
        for i in lc.parallel(len(x)):
            for start in range(i):
                out[i, start:] += x[i, start:]

    x, ours, theirs = quarters(2, 8), quarters(2, 8), quarters(2, 8)
    lc.kernel(function, backend="triton-interpret")(x, ours)
    function(x, theirs)
    np.testing.assert_array_equal(ours, theirs)


def test_the_source_runs_without_loopcast(tmp_path):
    require_module("torch")
    module = source(lambda x: np.cumsum(x * x), np.empty(70000, np.float32))
    [launcher] = re.findall(r"^def (\w+)\(x, \w+, workspace\)", module, re.MULTILINE)
    [size] = re.findall(r"workspace: uint8 tensor of (\d+)", module)
    use = f"""
import sys, torch
total = torch.empty(70000)
{launcher}(torch.full((70000,), 2.0), total, torch.empty({size}, dtype=torch.uint8))
print(total[-1].item(), "loopcast.codegen" in sys.modules)
"""
    (tmp_path / "kernel.py").write_text(module + use)
    command, env = [sys.executable, "kernel.py"], os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout == "280000.0 False\n", done.stderr
