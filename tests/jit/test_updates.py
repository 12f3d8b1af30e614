"""In-place updates, views and arguments that share memory."""

import numpy as np
import pytest

import loopcast as lc

pytestmark = pytest.mark.parametrize("backend", ["cpp", "reference", "triton-interpret"])


def test_a_value_keeps_what_it_read_before_an_update(backend, agrees, normal):
    def function(x):
        before, row, element = x * 2, x[0], x[0, 0]
        x += 1
        x[:, 1] = 0
        return before + x, row, element

    agrees(function, normal(5, 67), backend=backend)


def test_updates_that_read_their_own_array_elsewhere(backend, agrees, normal):
    def function(x, square):
        x[1:] += x[:-1]
        x[::-1] = x
        square += square.T
        square -= square.max(0)
        square[0], square[1] = square[1].copy(), square[0].copy()

    agrees(function, normal(131), normal(35, 35), backend=backend)


def test_a_computed_array_is_assigned_to_a_view_of_itself(backend, agrees, normal):
    def function(x):
        flipped, turned, copied, mixed, kept = (x * k for k in range(2, 7))
        flipped[::-1] = flipped
        turned.T[...] = turned
        np.copyto(copied[:, ::-1], copied)
        mixed[np.arange(len(x))[::-1]] = mixed
        before = [+kept, kept.copy(), np.array(kept), kept.astype(x.dtype)]
        for earlier in before:
            kept[0] += 1
            kept[::-1] = earlier
        return flipped, turned, copied, mixed, kept

    agrees(function, normal(35, 35), backend=backend)


def test_a_computed_array_is_its_own_index(backend, agrees):
    def function(order):
        inverse, counted, added = order + 0, order + 0, order + 0
        inverse[inverse] = np.arange(len(order))
        np.add.at(counted, counted, 1)
        np.add.at(added, order, added)
        return inverse, counted, added

    agrees(function, np.random.default_rng(0).permutation(67), backend=backend)


def test_filling_a_new_array(backend, agrees, normal):
    def function(x):
        out = np.empty((x.shape[0], 3), np.float64)
        out[:, 0], out[:, 1:] = x, 2
        out[out < 0] = -1
        np.multiply(out, 3, out=out, where=out > 1)
        flat = out.reshape(-1)
        flat[::2] *= 2
        return out

    agrees(function, normal(19), backend=backend)


def test_a_reshape_that_copies_is_not_a_view(backend, agrees, normal):
    def function(x):
        x.T.reshape(-1)[0] = 1
        x[::2].reshape(-1, 2, 2)[0] = 2

    agrees(function, normal(6, 4), backend=backend)


def test_results_share_memory_as_numpys_do(backend, normal):
    def function(x):
        y = x + 1
        return x, x[1:, ::-1], y, y.T, y

    x = normal(4, 5)
    same, view, y, turned, again = lc.jit(function, backend=backend)(x)
    assert same is x and y is again
    view[...], turned[...] = 7, 8
    assert (x[1:] == 7).all() and (x[0] != 7).all() and (y == 8).all()


def test_overlapping_arguments(backend):
    def function(target, source):
        before = source * 2
        target += source
        return before, source * 2

    compiled = lc.jit(function, backend=backend)
    pairs = [
        np.s_[:40, 40:],
        np.s_[:, :],
        np.s_[3:, :-3],
        np.s_[:-5, 5:],
        np.s_[::-1, :],
        np.s_[::2, 1::2],
    ]
    for first, second in pairs:
        ours, theirs = np.arange(80), np.arange(80)
        got, want = compiled(ours[first], ours[second]), function(theirs[first], theirs[second])
        np.testing.assert_array_equal((*got, ours[first]), (*want, theirs[first]))
        np.testing.assert_array_equal(ours, theirs)


def test_arrays_that_native_code_cannot_address(backend):
    def function(x):
        x += 1
        return x * 2

    records = np.zeros(9, [("tag", "u1"), ("value", "f4")])
    for x in (records["value"], np.zeros(9, ">i4")):
        np.testing.assert_array_equal(lc.jit(function, backend=backend)(x), np.full(9, 2))
        assert (x == 1).all()
    assert not records["tag"].any()


@pytest.mark.parametrize("start", [0, 1])
def test_an_empty_slice_of_a_dimension_of_one_writes_nothing(backend, start, agrees, normal):
    def function(x, y, z, bounds):
        x[:, bounds[0] :] = 5
        y[:, bounds[0] :] += 2 * y[::-1, bounds[0] :]
        z[None][: bounds[0]] = 7

    agrees(function, normal(4, 1), normal(4, 1), normal(3), np.array([start]), backend=backend)


def test_each_row_of_one_element_has_its_own_empty_slice(backend, normal):
    def function(x, starts, out):
        for i in lc.parallel(len(x)):
            row = x[i].copy()
            row[starts[i] :] += x[i, starts[i] :] * 2
            out[i] = row
            out[i, : starts[i]] = 5

    x, starts = normal(6, 1), np.arange(6) % 2
    ours, theirs = np.zeros_like(x), np.zeros_like(x)
    lc.kernel(function, backend=backend)(x, starts, ours)
    function(x, starts, theirs)
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("flatten", [np.ravel, lambda part: part.reshape(-1)])
def test_what_may_be_a_view_or_a_copy_is_not_written(backend, flatten, agrees, normal):
    def reads(x, bounds):
        x[:, bounds[0] :].flat[:] = 1
        return flatten(x[:, bounds[0] :]).max()

    def writes(x, bounds):
        flatten(x[:, bounds[0] :])[:] = 1

    agrees(reads, normal(4, 3), np.array([1]), backend=backend)
    with pytest.raises(lc.LoopcastError, match="depends on its run-time length"):
        lc.jit(writes, backend=backend)(normal(4, 3), np.array([0]))


def test_a_0d_array_is_not_written_through_a_slice_that_may_be_empty(backend):
    def function(x, bounds):
        x[None][: bounds[0]] = 1

    with pytest.raises(lc.LoopcastError, match=r"use shape \(1,\)"):
        lc.jit(function, backend=backend)(np.zeros(()), np.array([0]))
