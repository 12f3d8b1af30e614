"""Arrays that are a tile long, tiles over ranges from memory, and the controls of a loop."""

import re

import numpy as np
import pytest

import loopcast as lc
from kernel.agreeing import assert_agrees, calls, runs_of, whole
from loopcast.codegen.reasons import Topic, listening

F32 = np.float32
STARTS = np.array([0, 70, 70, 200])
EXPERTS = [whole(200, 40, dtype=F32), whole(3, 40, 24, dtype=F32)]


@calls([np.arange(700, dtype=np.int32) * 7, whole(256)], [np.arange(700), whole(100)])
def lookup(at, table):
    out = np.empty(len(at), table.dtype)
    for t in lc.tiles(len(at)):
        out[t] = table[at[t] & 255]
    return out


@calls([whole(700)], [whole(3)])
def halo(x):
    out = np.empty(len(x) - 2, x.dtype)
    for t in lc.tiles(len(x) - 2):
        wide = x[t.start : t.stop + 2] * 2
        out[t] = wide[:-2] + wide[2:]
    return out


@calls([whole(700)])
def halo_of_a_scan(x):
    out = np.empty(len(x) - 3, x.dtype)
    for t in lc.tiles(len(out)):
        totals = np.cumsum(x[t.start : t.stop + 3])
        out[t] = totals[3:] - totals[:-3]
    return out


@calls([whole(40, 300, dtype=F32)])
def blur(image):
    out = np.empty((image.shape[0] - 2, image.shape[1] - 2), image.dtype)
    for y, x in lc.tiles(out.shape):
        patch = image[y.start : y.stop + 2, x.start : x.stop + 2].copy()
        across = patch[:, :-2] + patch[:, 1:-1] + patch[:, 2:]
        out[y, x] = across[:-2] + across[1:-1] + across[2:]
    return out


@calls([whole(9, 12)])
def source_changes_before_the_read(x):
    for i in lc.parallel(len(x)):
        doubled = x[i] * 2
        x[i] = 1
        x[i, 1:] += doubled[:-1]


@calls([whole(9, 12)])
def source_changes_on_each_trip(x):
    for i in lc.parallel(len(x)):
        first = x[i] * 2
        for _ in range(len(x)):
            shifted = first + 1
            x[i, 1:] += shifted[:-1]


@calls([whole(9, 12)])
def joined_halves(x):
    out = np.empty_like(x)
    for i in lc.parallel(len(x)):
        row = x[i] + 1
        out[i] = np.concatenate([row[5:], row[:5]])
    return out


@calls([np.arange(600).astype(np.uint8)])
def unpacked_bits(packed):
    out = np.empty(2 * len(packed), np.uint8)
    for t in lc.tiles(len(packed)):
        both = np.stack([packed[t] & 15, packed[t] >> 4], -1)
        out[2 * t.start : 2 * t.stop] = both.reshape(-1)
    return out


@calls([whole(40, 131)])
def flattened(x):
    out = np.empty_like(x)
    for r, c in lc.tiles(x.shape):
        out[r, c] = (x[r, c].reshape(-1) + 1).reshape(x[r, c].shape)
    return out


@calls(*([*EXPERTS, s] for s in (STARTS, np.array([0, 150, 20, 90]), np.array([0, 70, 300, 300]))))
def experts(x, weights, starts):
    out = np.zeros((len(x), weights.shape[2]), F32)
    for e in lc.parallel(len(weights)):
        for m in lc.tiles(range(starts[e], starts[e + 1])):
            total = lc.full((m, weights.shape[2]), 1, F32)
            for k in lc.tiles(x.shape[1]):
                total += lc.dot(x[m, k], weights[e, k])
            out[m] = total
    return out


@calls(*([*EXPERTS, s] for s in (STARTS, np.array([0, 150, 20, 90]), np.array([0, 70, 300, 400]))))
def experts_that_clip(x, weights, starts):
    out = np.zeros((len(x), weights.shape[2]), F32)
    for e in lc.parallel(len(weights)):
        for m in lc.tiles(range(starts[e], starts[e + 1])):
            out[m] = x[m] @ weights[e]
    return out


@calls([*EXPERTS, STARTS], [*EXPERTS, np.array([5, 6, 300, 20])])
def experts_by_slices(x, weights, starts):
    out = np.zeros((len(x), weights.shape[2]), F32)
    for e in range(len(weights)):
        out[starts[e] : starts[e + 1]] = x[starts[e] : starts[e + 1]] @ weights[e]
    return out


@calls(*([whole(30, 90, dtype=F32), np.array([n])] for n in (0, 1, 77)))
def depth_from_memory(x, depth):
    return x[:, : depth[0]] @ x[:, : depth[0]].T


@calls([whole(300), np.array([20, 250])], [whole(300), np.array([20, 350])])
def outermost_range_from_memory(x, limits):
    out = np.zeros_like(x)
    for t in lc.tiles(range(limits[0], limits[1])):
        out[t] = x[t] + np.arange(t.start, t.stop)
    return out


@calls([whole(300), 32], [whole(288), 96], [whole(5), 1], [whole(700), 300])
def block_maxima(x, size):
    tops = np.empty((len(x) + size - 1) // size)
    for t in lc.tiles(len(x), size=size):
        tops[t.start // size] = x[t].max()
    return tops


@calls([whole(256)])
def groups_within_a_tile(x):
    out = np.empty_like(x)
    for t in lc.tiles(len(x), size=64):
        groups = x[t].reshape(-1, 16)
        out[t] = (groups - groups.max(1)[:, None]).ravel()
    return out


@calls([whole(64, 64, dtype=F32)], [whole(50, 50, dtype=F32)])
def square_tiles(a):
    out = np.empty_like(a)
    for m, n in lc.tiles(a.shape, size=(32, None)):
        acc = lc.zeros((m, n), F32)
        for k in lc.tiles(len(a), size=32):
            acc += lc.dot(a[m, k], a[k, n])
        out[m, n] = acc
    return out


@calls([whole(20, 50), np.array([1, 45])], [whole(7, 60), np.array([2, 3])])
def stored_halo_of_a_ragged_tile(x, ends):
    out = np.zeros_like(x)
    for r, t in lc.tiles(len(x), range(ends[0] % 3, 48 - ends[1] % 4), size=16):
        wide = x[r, t.start : t.stop + 2] + 1
        wide[:, 1:] += 2
        out[r, t] += wide[:, :-2]
    return out


@pytest.mark.parametrize(("function", "backend"), runs_of(globals()))
def test_agrees(function, backend):
    assert_agrees(function, backend)


def triton_source(function, *arguments, **options):
    return lc.jit(function, **options).lower(*arguments, backend="triton").source


def workspace_of(source):
    return sum(map(int, re.findall(r"workspace: uint8 tensor of (\d+)", source)))


def test_short_formulas_need_no_memory_on_a_gpu():
    x = np.zeros(1 << 22, np.int32)
    sources = [triton_source(lookup, x, x[:256]), triton_source(halo, x)]
    sources += [
        triton_source(blur, x.reshape(2048, -1)),
        triton_source(unpacked_bits, x.view("u1")),
    ]
    assert [source for source in sources if "workspace" in source] == []


@pytest.mark.parametrize(("function", "shape"), [(halo_of_a_scan, [-1]), (flattened, [4096, -1])])
def test_scratch_on_a_gpu_does_not_grow_with_the_input(function, shape):
    sizes = [
        workspace_of(triton_source(function, np.zeros(n).reshape(shape))) for n in (2**24, 2**25)
    ]
    assert sizes[0] == sizes[1] < 2**25


@pytest.mark.parametrize("function", [experts, experts_that_clip, experts_by_slices])
def test_a_product_with_a_size_from_memory_is_a_product(function):
    assert "tl.dot" in triton_source(function, *EXPERTS, STARTS)


@pytest.mark.parametrize("function", [experts, experts_that_clip])
def test_ragged_tiles_fill_a_gpu(function):
    assert "[(264,)]" in triton_source(function, *EXPERTS, STARTS)


def test_tiles_of_a_given_size_are_seen_to_stay_apart():
    assert "[(1000,)]" in triton_source(block_maxima, whole(32_000), 32)


def reasons(topic, function, *arguments):
    found = []
    with listening(found.append):
        assert lc.jit(function).lower(*arguments, backend="cpp").source
    return [reason.text for reason in found if reason.topic is topic]


@pytest.mark.parametrize("function", [experts, experts_that_clip])
def test_ragged_tiles_run_in_parallel(function):
    assert "a test before it" in reasons(Topic.PARALLEL, function, *EXPERTS, STARTS)[-1]


@pytest.mark.parametrize("compiler", [lambda f: f, lc.jit])
@pytest.mark.parametrize("size", [0, -4, (4, 4)])
def test_a_size_is_one_positive_length_for_each_dimension(compiler, size):
    with pytest.raises(ValueError, match="positive length"):
        compiler(lambda x: [x[t] for t in lc.tiles(len(x), size=size)])(whole(9))


def test_vectorize_false_keeps_loops_scalar_on_a_cpu():
    def scale(x, vectorize):
        for i in lc.parallel(len(x), vectorize=vectorize):
            for j in range(x.shape[1]):
                x[i, j] *= 2

    x = whole(50, 64, dtype=F32)
    assert "f32x" in lc.jit(scale).lower(x, True, backend="cpp").source
    assert "f32x" not in lc.jit(scale).lower(x, False, backend="cpp").source
    assert "vectorize=False" in reasons(Topic.SCALAR, scale, x, False)[0]
    assert "tl.arange" in triton_source(scale, x, False)
    lc.jit(scale)(doubled := x.copy(), False)
    np.testing.assert_array_equal(doubled, 2 * x)


def gather_in_a_loop(x, at):
    out = np.empty(len(at))
    for i in range(len(at)):
        out[i] = x[at[i]]
    return out


@pytest.mark.parametrize("function", [gather_in_a_loop, lambda x, at: x[at] + x[at[0]]])
def test_unchecked_bounds_leave_no_check_and_still_count_from_the_end(function):
    x, at = whole(50), np.arange(40_000) % 100 - 50
    unchecked = lc.jit(function, bounds="unchecked")
    assert "check " in lc.jit(function).lower(x, at).stage("logical")
    assert "check " not in unchecked.lower(x, at).stage("logical")
    np.testing.assert_array_equal(unchecked(x, at), function(x, at))


def test_bounds_has_two_choices():
    with pytest.raises(ValueError, match="checked, unchecked"):
        lc.jit(halo, bounds=False)
