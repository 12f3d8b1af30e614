"""A value may be None on only some of the paths that the program takes."""

import dataclasses

import numpy as np
import pytest

import loopcast as lc


def first_above(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            return i
    return None


def falls_off(x, limit):  # noqa: RET503
    for value in x:
        if value > limit:
            return value * 2


def first_pair(x, limit):  # noqa: RET503
    for i in range(len(x) - 1):
        if x[i] + x[i + 1] > 2 * limit:
            return i, (x[i], i * i)


def unpacked(x, limit):
    if (found := first_pair(x, limit)) is None:
        return -1.0
    i, (value, square) = found
    return value + i + square


def best_so_far(x, limit):
    best = None
    for value in x:
        if value > limit and (best is None or value < best):
            best = value
    return best


def differences(x, limit):
    out, previous = np.zeros_like(x), None
    for i in range(len(x)):
        if previous is not None:
            out[i] = x[i] - previous
        previous = x[i] if x[i] > limit else None
    return out


def as_index(x, limit):
    counts = np.zeros(8, np.int64)
    for start in range(0, len(x), 8):
        found = first_above(x[start : start + 8], limit)
        if not found is None:  # noqa: E714
            counts[found] += 1
    return counts


def by_truth(x, limit):
    found = first_above(x, limit)
    return (found or -5), found == None, found in (None, 3), isinstance(found, int)  # noqa: E711


def an_array(x, limit):
    total = None
    for row in x.reshape(-1, 4):
        if row.max() > limit:
            total = row * 2 if total is None else total + row
    return total if total is None else total.cumsum()


def of_two_types(x, limit):
    found = None
    for value in x:
        if value > limit:
            found = 1 if found is None else value
    return found


def back_to_none(x, limit):
    start, longest = 0, 0
    for i in range(len(x)):
        if x[i] <= limit:
            start = None
        elif start is None:
            start = i
        else:
            longest = max(longest, i - start)
    return longest, start


def matched(x, limit):
    match first_above(x, limit):
        case None:
            return 0
        case found:
            return found + 1


@dataclasses.dataclass
class Record:
    value: object = None


def in_an_object(x, limit):
    record, table = Record(), {"at": None}
    for i in range(len(x)):
        if x[i] > limit and (record.value is None or x[i] > record.value):
            record.value, table["at"] = x[i], i
    return record.value, table


def a_text(x, limit):
    complaint = "too large" if x.max() > limit else None
    return complaint, complaint is None


def in_parallel(x, limit):
    rows = x.reshape(-1, 8)
    out = np.empty(len(rows), np.int64)
    for i in lc.parallel(len(rows)):
        found = first_above(rows[i], limit)
        out[i] = -1 if found is None else found
    return out


def changes(x, limit):
    count, previous, out = 0, None, np.zeros(1)
    for value in x:
        count += value != previous
        previous = value
    out[0] = falls_off(x, limit)
    return count, out, getattr(falls_off(x, limit), "real", -7)


PROGRAMS = [
    changes,
    *(first_above, falls_off, first_pair, unpacked, best_so_far, differences, as_index),
    *(by_truth, an_array, of_two_types, back_to_none, matched, in_an_object, a_text, in_parallel),
]
# Too many to unroll. Its sums are exact in any order.
X = np.random.default_rng(0).integers(0, 100, 24_000).astype(np.float64)


@pytest.mark.parametrize("function", PROGRAMS)
def test_it_gives_pythons_answer(function):
    compiled = lc.jit(function, backend="llvm")
    for limit in (-1.0, 50.0, 97.0, 100.0):
        np.testing.assert_equal(compiled(X, limit), function(X, limit))


@pytest.mark.parametrize("backend", ["cpp", "reference", "triton-interpret"])
@pytest.mark.parametrize("function", [unpacked, differences, in_parallel])
def test_on_other_back_ends(function, backend):
    if backend.startswith("triton"):
        pytest.importorskip("triton")
    compiled = lc.jit(function, backend=backend)
    for limit in (60.0, 100.0):
        np.testing.assert_equal(compiled(X[:32], limit), function(X[:32], limit))


def added(x, limit):
    return first_above(x, limit) + 1


def unpacked_untested(x, limit):
    i, _ = first_pair(x, limit)
    return i


def an_attribute(x, limit):
    return falls_off(x, limit).item()


def compared(x, limit):
    return x[0] < falls_off(x, limit)


@pytest.mark.parametrize("function", [added, unpacked_untested, an_attribute, compared])
def test_a_use_that_none_lacks_raises_only_where_it_is_none(function):
    compiled = lc.jit(function, backend="llvm")
    assert compiled(X, 50.0) == function(X, 50.0)
    with pytest.raises((TypeError, AttributeError)) as expected:
        function(X, 100.0)
    with pytest.raises(expected.type):
        compiled(X, 100.0)


def test_a_generator_cannot_tell_whether_it_is_none():
    def present(*values):
        for value in values:
            if value is not None:
                yield 1

    def count(x, limit):
        return len(list(present(first_above(x, limit))))

    with pytest.raises(TypeError, match="cannot tell whether a value is None"):
        lc.jit(count, backend="llvm")(X, 100.0)


def into_the_first_row(m):
    total = None
    for row in m:
        if total is None:
            total = row
        else:
            total += row


def into_the_previous_row(m):
    previous = np.zeros(2)
    for row in m:
        previous[0] = 7
        previous = row


def behind_a_view(m):
    seen, total = np.zeros(2), 0.0
    for _ in range(len(m)):
        m[0] += 1
        total += seen[0]
        seen = m[0]
    m[1] = total


@pytest.mark.parametrize("function", [into_the_first_row, into_the_previous_row, behind_a_view])
def test_a_write_is_not_lost_in_a_carried_view(function):
    compiled, got, want = lc.jit(function, backend="llvm"), np.ones((20, 2)), np.ones((20, 2))
    compiled(got), function(want)
    np.testing.assert_equal(got, want)
    if function is into_the_first_row:  # it only ever shows m, so it needs no copy
        got, want = np.ones((100_000, 2)), np.ones((100_000, 2))
        compiled(got), function(want)
        np.testing.assert_equal(got, want)
    else:
        with pytest.raises(TypeError, match="chosen between arrays"):
            compiled.lower(np.ones((100_000, 2)))
