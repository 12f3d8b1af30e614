"""A parallel loop gives the result of running in order, and runs at once where that is proved."""

import numpy as np
import pytest

import loopcast as lc
from kernel.agreeing import assert_agrees, calls, runs_of, whole
from loopcast.codegen.reasons import Topic, listening

BINS = np.random.default_rng(0).integers(0, 5, 300)
PARALLEL, COMBINED, TESTED, IN_ORDER = "proved", "are combined", "a test before", "runs in order"


def runs(how, *argument_lists):
    def mark(function):
        function.how = how
        return calls(*argument_lists)(function)

    return mark


@runs(PARALLEL, [whole(60), 10], [whole(63), 7])
def flat_rows(x, width):
    for i, j in lc.parallel(len(x) // width, width):
        x[i * width + j] *= i - j


@runs(PARALLEL, [whole(50), 8], [whole(51), 9])
def chunks(x, size):
    for c in lc.parallel((len(x) + size - 1) // size):
        for k in range(c * size + 1, min(c * size + size, len(x))):
            x[k] += x[k - 1]


@runs(PARALLEL, [whole(9, 9)], [whole(12, 12)])
def mirrored(d):
    for i in lc.parallel(len(d)):
        for j in range(i):
            d[i, j] = d[j, i] = d[i, j] + d[j, i]


@runs(PARALLEL, [whole(9, 11)])
def red_black(u):
    for sweep in range(6):
        for i, j in lc.parallel(range(1, len(u) - 1), range(1, u.shape[1] - 1)):
            if (i + j) % 2 == sweep % 2:
                u[i, j] = u[i - 1, j] + u[i + 1, j] - u[i, j - 1] - u[i, j + 1]


@runs(PARALLEL, [whole(7, 7, dtype=np.int64)])
def eliminates_all_other_rows(a):
    for k in range(len(a)):
        for i in lc.parallel(len(a)):
            if i == k:
                continue
            a[i] -= a[i, k] % 3 * a[k]


@runs(PARALLEL, [whole(8, 8, dtype=np.int64)])
def eliminates_the_rows_below(a):
    for k in range(len(a)):
        for i in lc.parallel(range(k + 1, len(a))):
            a[i, k:] -= a[i, k] % 3 * a[k, k:]


@runs(PARALLEL, [whole(31)], [whole(32)])
def reverses(x):
    for i in lc.parallel(len(x) // 2):
        x[i], x[-1 - i] = x[-1 - i], x[i]


@runs(PARALLEL, [whole(200)])
def elements_of_a_tile(x):
    for t in lc.tiles(len(x)):
        for k in range(t.start, t.stop):
            x[k] += k


@runs(PARALLEL, [whole(24)])
def slices_of_four(x):
    for i in lc.parallel(len(x) // 4):
        x[4 * i : 4 * i + 4] += x[4 * i]


@runs(COMBINED, [np.zeros(5, int), BINS], [np.zeros(6, int), BINS[:77]])
def counts(c, bins):
    for i in lc.parallel(len(bins)):
        c[bins[i]] += 1


@runs(
    COMBINED,
    [-np.zeros(7, np.float32), BINS, whole(300)],
    [np.zeros(9, np.float32), BINS, whole(300)],
)
def weighs(c, bins, w):
    for i in lc.parallel(len(bins)):
        if w[i]:
            c[bins[i]] -= w[i]


@runs(TESTED, [np.zeros(5, np.int32), BINS, whole(300, dtype=np.int32)])
def highest_of_each_bin(top, bins, x):
    for i in lc.parallel(len(bins)):
        top[bins[i]] = np.maximum(top[bins[i]], x[i])


@runs(COMBINED, [np.zeros(9, bool), BINS])
def marks(seen, bins):
    for i in lc.parallel(len(bins)):
        seen[bins[i]] = True


@runs(COMBINED, [whole(300, 3)], [whole(200, 19)])
def adds_rows(x):
    total = np.zeros(x.shape[1])
    for i in lc.parallel(len(x)):
        total += x[i]
    return total


@runs(COMBINED, [whole(300, 5)])
def adds_tiles(x):
    total = np.zeros(x.shape[1])
    for t in lc.tiles(len(x)):
        total += x[t].sum(axis=0)
    return total


@runs(COMBINED, [whole(20, 2)])
def pairs_of_forces(p):
    force = np.zeros_like(p)
    for i in lc.parallel(len(p)):
        for j in range(i):
            pull = p[j] - p[i]
            force[i] += pull
            force[j] -= pull
    return force


@runs(COMBINED, [whole(200, 5)])
def gram_matrix(x):
    total = np.zeros((5, 5))
    for t in lc.tiles(len(x)):
        total += x[t].T @ x[t]
    return total


@runs(TESTED, [whole(12, 4), whole(3, 4, 4), np.array([0, 5, 5, 12])])
def grouped_products(x, weights, starts):
    out = np.zeros_like(x)
    for g in lc.parallel(len(weights)):
        out[starts[g] : starts[g + 1]] = x[starts[g] : starts[g + 1]] @ weights[g]
    return out


STARTS = [np.array(starts) for starts in ([0, 3, 3, 8, 12], [0, 9, 3, 11, 5], [-9, -5, 0, 6, 12])]


@runs(TESTED, *([whole(12), starts] for starts in STARTS))
def scans_segments(x, starts):
    for row in lc.parallel(len(starts) - 1):
        so_far = 1.0
        for k in range(starts[row], starts[row + 1]):
            so_far = x[k] = x[k] + 2 * so_far


@runs(TESTED, *([whole(12), starts] for starts in STARTS))
def scales_segments(x, starts):
    for row in lc.parallel(len(starts) - 1):
        part = x[starts[row] : starts[row + 1]]
        part[:] = part * 2 + row


@runs(TESTED, [np.zeros(300), np.arange(300)], [np.zeros(300), BINS])
def scatters(out, at):
    for i in lc.parallel(len(at)):
        out[at[i]] = i


@runs(TESTED, [np.zeros(45), 9])
def packs_a_triangle(out, n):
    for i in lc.parallel(n):
        for j in range(i + 1):
            out[i * (i + 1) // 2 + j] = i - j


@runs(TESTED, [whole(40), np.array([20])], [whole(40), np.array([3])])
def copies_ahead(x, gap):
    for i in lc.parallel(20):
        x[i + gap[0]] = x[i] * 2


@runs(TESTED, [whole(64)])
def butterflies(x):
    half = 1
    while half < len(x):
        for k in lc.parallel(len(x) // 2):
            i = k // half * 2 * half + k % half
            x[i], x[i + half] = x[i] + x[i + half], x[i] - x[i + half]
        half *= 2


@runs(IN_ORDER, [whole(50)])
def neighbour(x):
    for i in lc.parallel(len(x) - 1):
        x[i + 1] += x[i]


@runs(IN_ORDER, [whole(50)])
def round_the_end(x):
    for i in lc.parallel(len(x)):
        x[i] = x[i - 1] + 1


@runs(IN_ORDER, [np.ones(7), whole(7)], [np.ones(7), whole(20)], [np.ones(7), whole(6)])
def meets_at_some_sizes(c, x):
    for i in lc.parallel(len(x)):
        c[i % 7] = 2 * c[i % 7] + x[i]


@runs(IN_ORDER, [np.zeros(5, np.uint8), BINS])
def counts_in_bytes(c, bins):
    for i in lc.parallel(len(bins)):
        if bins[i]:
            c[bins[i]] += 3


@runs(IN_ORDER, [np.zeros(5), BINS.reshape(30, 10)])
def repeated_indices_count_once(c, bins):
    for i in lc.parallel(len(bins)):
        c[bins[i]] += 1


@runs(IN_ORDER, [whole(50)])
def last_value(x):
    for i in lc.parallel(len(x)):
        last = x[i]
    return last


@runs(IN_ORDER, [whole(50)])
def total_that_a_closure_reads(x):
    def so_far():
        return total

    total = 0.0
    for i in lc.parallel(len(x)):
        total += x[i]
        x[i] = so_far()


@runs(IN_ORDER, [whole(1, 300)], [whole(2, 300)])
def batch_of_one_with_a_carry(x):
    for b in lc.parallel(len(x)):
        carry = np.float64(0)
        for t in lc.tiles(x.shape[1]):
            last = carry + x[b, t].sum()
            x[b, t] = np.cumsum(x[b, t]) + carry
            carry = last


@runs(IN_ORDER, [np.random.default_rng(1).random((1, 500), np.float32)])
def batch_of_one_keeps_the_order_of_a_sum(x):
    out = np.zeros((len(x), 2), np.float32)
    for b in lc.parallel(len(x)):
        total = np.float32(0)
        for i in lc.parallel(x.shape[1]):
            total += x[b, i]
        for i in lc.parallel(x.shape[1], independent=True):
            out[b, 1] += x[b, i]
        out[b, 0] = total
    return out


PROGRAMS = [value for value in list(globals().values()) if hasattr(value, "how")]


@pytest.mark.parametrize(("function", "backend"), runs_of(globals(), every=2))
def test_it_gives_the_result_of_running_in_order(function, backend):
    assert_agrees(function, backend)


def decisions(function, arguments):
    reasons = []
    with listening(reasons.append):
        lc.kernel(function).lower(*arguments)
    return [f"{r.about[1]}: {r.text}" for r in reasons if r.topic is Topic.PARALLEL]


@pytest.mark.parametrize("function", PROGRAMS)
def test_how_it_runs(function):
    said = decisions(function, function.calls[function is meets_at_some_sizes])
    assert not said if function.how is PARALLEL else said and all(function.how in s for s in said)


def test_sizes_that_keep_iterations_apart_keep_the_loop_parallel():
    assert not decisions(meets_at_some_sizes, meets_at_some_sizes.calls[0])


def test_the_authors_word_needs_no_proof_and_the_reference_back_end_checks_it():
    def doubles(x, at):
        for i in lc.parallel(len(at), independent=True):
            x[at[i]] *= 2

    x, compiled = np.ones(3), lc.kernel(doubles, backend="reference")
    assert not decisions(doubles, [x, np.array([2, 0, 1])])
    compiled(x, np.array([2, 0, 1]))
    assert x.tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match="race"):
        compiled(x, np.array([2, 0, 2]))


def test_combined_floats_do_not_depend_on_the_threads():
    bins = np.random.default_rng(2).integers(0, 9, 200_000)
    weights, results = np.random.default_rng(3).random(len(bins), np.float32), []
    for threads in (1, 2, 3):
        results.append(np.zeros(9, np.float32))
        lc.kernel(weighs, threads=threads, backend="llvm")(results[-1], bins, weights)
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()
    np.testing.assert_allclose(results[0], -np.bincount(bins, weights), rtol=1e-5)
