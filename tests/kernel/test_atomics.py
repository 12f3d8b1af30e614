"""Atomic updates, and the old values that they give."""

import re

import numpy as np
import pytest

import loopcast as lc
from kernel.agreeing import BACKENDS, assert_agrees, calls, runs_of, whole
from loopcast.backends.triton import compile_for
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.targets import GPU_TARGETS
from support.tools import require_module

BINS = np.random.default_rng(0).integers(0, 7, 150)
ODD = np.array([1.0, np.nan, -np.inf, 3.0, -2.0, np.inf, -np.nan, -5.0] * 5)
WIDE = [np.int32, np.int64, np.uint32, np.uint64, np.float32, np.float64]


@calls([whole(300)], [whole(7, dtype=np.int32)])
def compaction(x):
    out, count = np.zeros_like(x), np.zeros(1, np.int64)
    for i in lc.parallel(len(x)):
        if x[i] > 0:
            out[lc.atomic_add(count, 0, 1)] = x[i]
    return np.sort(out), count


@calls([whole(300)])
def compaction_that_overflows(x):
    out, count = np.zeros(10), np.zeros(1, np.int32)
    for i in lc.parallel(len(x)):
        out[lc.atomic_add(count, 0, 1)] = x[i]
    return out


@calls([np.array([-40])])
def counter_that_starts_below_zero(count):
    out = np.zeros(40)
    for _ in lc.parallel(80):
        out[lc.atomic_add(count, 0, 1)] += 1
    return out


@calls([BINS], [BINS.astype(np.int32)])
def ranks_within_bins(bins):
    ranks, counts = np.empty_like(bins), np.zeros(7, bins.dtype)
    for i in lc.parallel(len(bins)):
        ranks[i] = lc.atomic_add(counts, bins[i], 1)
    return np.sort(ranks * 7 + bins), counts


@calls([BINS])
def ranks_a_tile_at_a_time(bins):
    ranks, counts = np.empty(len(bins), np.float32), np.zeros(7, np.float32)
    for t in lc.tiles(len(bins)):
        ranks[t] = lc.atomic_add(counts, bins[t], 1)
    return np.sort(ranks * 7 + bins), counts


@calls([BINS, np.zeros(7, np.int64)], [BINS, np.ones(9, np.int32)])
def outside_any_loop(bins, counts):
    first = lc.atomic_max(counts, -1, 4)
    return first, np.sort(lc.atomic_add(counts, bins, 2))


@calls(*([BINS, whole(150, dtype=dtype)] for dtype in WIDE), [BINS[:40], ODD])
def extrema_by_bin(bins, x):
    high, low = np.zeros(7, x.dtype), np.ones(7, x.dtype)
    for i in lc.parallel(len(x)):
        lc.atomic_max(high, bins[i], x[i])
        lc.atomic_min(low, bins[i], x[i])
    return high, low


@calls([BINS[:40], ODD.astype(np.float32)], [BINS, whole(150, dtype=np.int32)])
def extrema_in_a_large_array(bins, x):
    high = np.zeros(70_000, x.dtype)
    high[1000] = x[6]
    for t in lc.tiles(len(x)):
        lc.atomic_max(high, bins[t] * 1000, x[t])
    return high[::1000]


@calls([whole(90)], [whole(90, dtype=np.int32)])
def old_extrema(x):
    best, old = np.full(len(x), 2, x.dtype), np.empty_like(x)
    for i in lc.parallel(len(x)):
        lc.atomic_min(best, i, x[i])
        old[i] = lc.atomic_min(best, i, 0)
    return best, old


@calls([BINS * 11], [BINS.astype(np.int32) * 16])
def hash_set(keys):
    table = np.full(16, -1, keys.dtype)
    for i in lc.parallel(len(keys)):
        slot = keys[i] % 16
        found = lc.atomic_cas(table, slot, -1, keys[i])
        while found != -1 and found != keys[i]:
            slot = (slot + 1) % 16
            found = lc.atomic_cas(table, slot, -1, keys[i])
    return np.sort(table)


@calls([np.array([0.0, -0.0, np.nan, 2.0] * 9), 0.0], [np.array([np.nan, 1], np.float32), np.nan])
def swaps_compare_bits(x, expected):
    old = np.empty_like(x)
    for t in lc.tiles(len(x)):
        old[t] = lc.atomic_cas(x, t, expected, 7)
    return old


@calls([whole(20, dtype=np.complex64)])
def complex_sums(x):
    old = np.empty_like(x)
    for i in lc.parallel(len(x)):
        old[i] = lc.atomic_add(x, i, 1j)
    return old


@calls([whole(100)])
def vouched_for(x):
    out, count = np.zeros(2 * len(x)), np.zeros(1, np.int64)
    for t in lc.tiles(len(x), independent=True):
        at = lc.atomic_add(count, np.zeros(t.stop - t.start, np.int64), 2)
        out[at] = x[t]
    return np.sort(out), count


@pytest.mark.parametrize(("function", "backend"), runs_of(globals()))
def test_agrees(function, backend):
    assert_agrees(function, backend)


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_no_result_depends_on_the_threads(backend):
    def positives(x, is_vouched):
        out, count = np.zeros_like(x), np.zeros(1, np.int64)
        for i in lc.parallel(len(x), independent=is_vouched):
            if x[i] > 0:
                out[lc.atomic_add(count, 0, 1)] = x[i]
        return out[: count[0]]

    x, compiled = whole(1 << 20), lc.jit(positives, backend=backend, threads=4)
    np.testing.assert_array_equal(compiled(x, False), x[x > 0])
    np.testing.assert_array_equal(np.sort(compiled(x, True)), np.sort(x[x > 0]))


def test_a_counter_gives_each_iteration_its_own_place_on_a_gpu():
    source = lc.jit(compaction).lower(whole(1 << 20), backend="triton").source
    assert "tl.atomic_add" in source and re.search(r"compaction_kernel\w*\[\(\d{3,},\)\]", source)


@calls([BINS])
def claims(bins):
    owners, won = np.full(7, -1), np.zeros(len(bins), bool)
    for i in lc.parallel(len(bins), independent=True):
        won[i] = lc.atomic_cas(owners, bins[i], -1, i) == -1
    return won


@pytest.mark.parametrize("function", [claims, extrema_by_bin, old_extrema, swaps_compare_bits])
def test_it_compiles_for_a_gpu(function):
    require_module("triton")
    lowered = lc.jit(function).lower(*function.calls[-1], backend="triton")
    program = parse(lowered.stage(lowered.stages[-2]))
    kernels = compile_for(program, lowered.source, GPU_TARGETS["sm_90"], aligned=True)
    assert any("atom." in kernel.asm["ptx"] for kernel in kernels.values())


@pytest.mark.parametrize("compiler", [lambda f: f, lc.jit])
def test_a_python_int_has_to_fit(compiler):
    with pytest.raises(OverflowError):
        compiler(lambda x: lc.atomic_add(x, 0, 2**40))(np.zeros(3, np.int32))


@pytest.mark.parametrize("compiler", [lambda f: f, lc.jit])
@pytest.mark.parametrize("dtype", [np.int16, np.float16, np.complex64, bool])
def test_other_dtypes_are_refused(compiler, dtype):
    with pytest.raises(TypeError, match="32- or 64-bit"):
        compiler(lambda x: lc.atomic_max(x, 0, 1))(np.zeros(3, dtype))
