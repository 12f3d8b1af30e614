"""Arrays that are declared constant."""

import gc

import numpy as np
import pytest

import loopcast as lc
from loopcast._calling import setups
from loopcast._calling.shortcuts import FIRST_WAIT


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(dtype)


def layer(x, w):
    return np.maximum(x @ w.T, 0) + np.abs(w).sum(1)


@pytest.mark.parametrize("backend", ["cpp", "llvm", "reference", "triton-interpret"])
@pytest.mark.parametrize(("columns", "dtype"), [(128, "f4"), (96, "f4"), (100, "f4"), (70, "f8")])
def test_products_agree(backend, columns, dtype):
    x, w = whole(17, 40, dtype=dtype), whole(columns, 40, dtype=dtype)
    compiled = lc.jit(layer, backend=backend)
    np.testing.assert_array_equal(compiled(x, lc.frozen(w)), layer(x, w))


@pytest.mark.parametrize("shape", [(49, 300, 96), (280, 9, 64), (271, 20, 144), (600, 280, 256)])
def test_strips_and_tiles_cover_each_row_once(shape):
    rows, depth, columns = shape
    x, w = whole(rows, depth), whole(columns, depth)
    np.testing.assert_array_equal(lc.jit(layer)(x, lc.frozen(w)), layer(x, w))


def test_each_array_is_prepared_once_for_as_long_as_it_lives():
    gc.collect()
    compiled, before = lc.jit(layer, backend="llvm"), len(setups._kept)
    x, plain = whole(20, 8), whole(64, 8)
    weights = [lc.frozen(plain), lc.frozen(plain * 2), plain]
    for w in weights * FIRST_WAIT:
        np.testing.assert_array_equal(compiled(x, w), layer(x, w))
        plain[0] += 1
    values = [kept.value for kept in setups._kept.values()]
    compiled(whole(30, 8), weights[0])
    assert [*map(id, values)] == [id(kept.value) for kept in setups._kept.values()]
    assert len(values) == before + 4
    del weights, w, compiled
    gc.collect()
    assert len(setups._kept) == before


def test_an_array_that_is_only_read_only_may_change():
    compiled, x, w = lc.jit(layer, backend="llvm"), whole(20, 8), whole(64, 8)
    held, view = lc.frozen(w), np.broadcast_to(w, w.shape)
    for _ in range(FIRST_WAIT + 1):
        compiled(x, held)
    for _ in range(2):
        w += 1
        np.testing.assert_array_equal(compiled(x, view), layer(x, w))


def test_work_leaves_loops_and_branches():
    w = lc.frozen(whole(64, 64, dtype=np.float64) / 32)

    def recur(h, steps):
        for _ in range(steps):
            h = np.tanh(h @ w.T)
            if h.sum() > 0:
                h = h - np.exp(w[3])
        return h

    compiled, h = lc.jit(recur, backend="llvm"), whole(16, 64, dtype=np.float64)
    np.testing.assert_allclose(compiled(h, 40), recur(h, 40), atol=1e-9)
    lowered = compiled.lower(h, 40)
    assert "w_prepared: f64[2, 64, 32] prepared from w" in lowered.stage("hoist_constants")
    assert "exp(" in lowered.stage("graph") and "= exp(" not in lowered.stage("logical")


def test_results_and_updated_arrays_are_the_calls_own():
    def f(x, w):
        total = w * 2
        total[0] += x
        return total, w + 1, w.T

    compiled, x, w = lc.jit(f, backend="llvm"), whole(8), lc.frozen(whole(5, 8))
    for _ in range(2):
        for got, want in zip(results := compiled(x, w), f(x, w), strict=True):
            np.testing.assert_array_equal(got, want)
        results[1][:] = 0


def test_narrow_weights_stay_narrow():
    compiled = lc.jit(lambda x, w: x @ (w * np.float32(0.5)))
    lowered = compiled.lower(whole(20, 64), lc.frozen(whole(64, 64, dtype=np.int8)))
    assert "prepared" not in lowered.stage("hoist_constants")


def test_it_is_a_copy_that_nothing_can_change():
    original = whole(3, 4).T.astype(">f4")
    array = lc.frozen(original)
    original[:] = 9
    np.testing.assert_array_equal(array, whole(3, 4).T)
    assert type(array) is np.ndarray and array.flags.f_contiguous
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.flags.writeable = True
    with pytest.raises(ValueError, match="read-only"):
        lc.jit(lambda w: w.fill(0))(array)


@pytest.mark.parametrize("value", [np.array(["a"]), np.ma.ones(2), object()])
def test_other_things_are_refused(value):
    with pytest.raises(TypeError):
        lc.frozen(value)
