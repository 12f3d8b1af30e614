"""Arrays whose shapes change as the program runs."""

import numpy as np
import pytest

from .strictly import assert_agrees, calls, ints, reals, runs_of

SOME_INTS = calls([ints(50)], [ints(7)], [ints(1)])
SOME_REALS = calls([reals(50)], [reals(7)], [reals(0)], [reals(1)])


@SOME_REALS
def consumed(x):
    total = 0.0
    while len(x) > 1:
        total += x[0] * len(x)
        x[1] += 1
        x = x[1:]
    return total, x


@SOME_REALS
def halved(x):
    while len(x) > 1:
        x = x[: len(x) // 2] + x[len(x) // 2 : len(x) // 2 * 2]
    return x


@SOME_REALS
def differenced(x):
    for _ in range(min(len(x), 9)):
        x = x[1:] - x[:-1]
    return x


@SOME_REALS
def clipped(x):
    while len(x) > 2:
        kept = x[np.abs(x - x.max() / 2) < x.max() - x.min() - 1]
        if len(kept) == len(x):
            break
        x = kept
    return x


@SOME_REALS
def appended(x):
    out = np.empty(0)
    for v in x:
        if v > 0:
            out = np.append(out, v)
    return out


@SOME_INTS
def doubled_when_full(x):
    out, count = np.empty(2, np.int64), 0
    for v in x:
        for k in range(v):
            if count == len(out):
                larger = np.empty(2 * len(out), np.int64)
                larger[:count] = out
                out = larger
            out[count] = k
            count += 1
    return out[:count]


@SOME_INTS
def sized_by_a_value(x):
    counts = np.zeros(x.max() + 1, np.int64)
    for v in x:
        counts[v] += 1
    return counts, np.bincount(x), np.bincount(x, x / 2), np.repeat(np.arange(len(x)), x)


@SOME_INTS
def scratch_of_each_size(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        table = np.ones((x[i] + 1, x[i] % 3 + 1))
        out[i] = np.cumsum(table).sum() + np.arange(x[i]).sum()
    return out


@calls([2], [6000])
def sieve(n):
    is_prime = np.ones(n, bool)
    is_prime[:2] = False
    for k in range(2, n):
        if is_prime[k]:
            is_prime[k * k :: k] = False
    return np.nonzero(is_prime)[0]


@calls([reals(30), ints(9, 5) + 1], [reals(30), ints(9, 5) - 9], [reals(30), ints(9, 2)])
def each_step(x, steps):
    out = np.zeros(len(steps))
    for i in range(len(steps)):
        out[i] = x[:: steps[i]].sum() + x[3 : 20 : steps[i]].sum() * 100
    return out


@calls([reals(32)])
def butterflies(x):
    step = 1
    while step < len(x):
        x[:: 2 * step] += x[step :: 2 * step]
        step *= 2
    return x


@calls([np.array([-1])], [np.array([2**45])], [np.array([2**62])])
def impossible(n):
    try_size = np.ones((n[0], 4))
    for i in range(len(try_size)):
        try_size[i, 0] = try_size[i // 2, 1] + i
    return try_size


@calls([reals(20, 2)])
def rows_dropped(points):
    order = []
    while len(points) > 0:
        nearest = np.argmin(points[:, 0])
        order.append(points[nearest, 1])
        points = points[points[:, 0] > points[nearest, 0] + 0.5]
    return order


@calls([reals(24), np.array([4, 6])], [reals(24), np.array([5, 6])], [reals(24), np.array([0, 3])])
def reshaped(x, sizes):
    out = np.zeros(3)
    for i in range(3):
        out[i] = x.reshape(sizes[0], sizes[1])[i].sum()
    return out, x[::-1].reshape(sizes[1], sizes[0]) + 1


@calls([ints(300)])
def written_as_it_grows(x):
    v, total = np.zeros(0, x.dtype), 0
    for i in range(len(x)):
        if x[i] > 9:
            v = np.concatenate([v, x])[: i % 40]
        total += int(v[:: i % 3 + 1].sum())
        if len(v):
            v[0] = 2
    return v, total


@calls([reals(9)])
def ranges(x):
    parts = []
    for v in x:
        parts.append((np.arange(v, 3, 0.7), np.arange(int(v), -4, int(v) | 1)))
    return parts


@calls([reals(5)])
def uninitialised(x):
    out = np.ndarray((len(x), 2))
    out[:] = x[:, None]
    return out, np.ndarray(3, dtype=np.int32).shape, x[True], x[False]


@pytest.mark.parametrize(("function", "backend"), runs_of(globals()))
def test_agrees(function, backend):
    assert_agrees(function, backend)
