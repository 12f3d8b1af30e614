"""What a program with a heap prints and raises, and what becomes of its memory."""

import logging
import os
import signal
import threading

import numpy as np
import pytest

import loopcast as lc
from loopcast._calling import heap

from .strictly import BACKENDS, assert_same, ints, reals


@pytest.fixture
def peaks(monkeypatch):
    """For each heap that has been released, the bytes that it had."""
    found, release = [], heap.Heap.release

    def measure(self):
        found.append(sum(self.array(n).nbytes for n in range(len(self.pools))))
        release(self)
        assert not any(len(self.array(n)) for n in range(len(self.pools)))

    monkeypatch.setattr(heap.Heap, "release", measure)
    return found


@pytest.mark.parametrize("backend", BACKENDS)
def test_print(backend, capsys):
    def f(x):
        print("before", len(x))
        found = []
        for i in range(len(x)):
            if x[i, 0] > 0:
                found.append((i, x[i, 0]))
                print(f"{i:3d}: {x[i, 0]:.2f}", x[i], found, i > 1, sep=" | ")
                print("%s of %d" % (x[i, 1], i))  # noqa: UP031
        print("after", x.sum())

    f(x := reals(6, 2))
    printed = capsys.readouterr().out
    lc.jit(f, backend=backend)(x)
    assert capsys.readouterr().out == printed


def test_logging(caplog):
    log = logging.getLogger("steps")

    def f(x):
        for i in range(len(x)):
            if x[i] > 0:
                log.warning("%d is %s", i, x[i])

    lc.jit(f)(np.array([1.0, -1.0, 2.0]))
    assert caplog.messages == ["0 is 1.0", "2 is 2.0"]


class TooLargeError(Exception):
    pass


@pytest.mark.parametrize("backend", BACKENDS)
def test_raise_and_assert_show_values(backend):
    @lc.jit(backend=backend)
    def f(x):
        for i in range(len(x)):
            if x[i] > 5:
                raise TooLargeError(f"x[{i}] is {x[i]}", i)
            if x[i] < 0:
                raise ValueError("negative", x[: i + 1])
            x[i] = 0

    with pytest.raises(TooLargeError) as caught:
        f(x := np.array([1, 2, 7, 3]))
    assert caught.value.args == ("x[2] is 7", 2)
    assert x.tolist() == [0, 0, 7, 3]
    with pytest.raises(ValueError, match="negative") as caught:
        f(np.array([1, -2, 7, 3]))
    assert caught.value.args[1].tolist() == [0, -2]


def temporary_lists(x, kept):
    total = 0
    for i in range(len(x)):
        items = [x[i] + k for k in range(40)]
        counts = {v: 1 for v in items}
        total += sum(items) + len(counts)
        if i % 1000 == 0:
            kept = [*kept[-3:], items]
    return total, kept


def queue_of_arrays(x, kept):
    for i in range(len(x)):
        kept.append(np.full(x[i] + 50, i))
        if len(kept) > 5:
            kept.pop(0)
    return kept


def growing_and_shrinking(x, kept):
    y = np.zeros(200)
    for v in x:
        y = np.append(y[1:], v) if v % 2 else y[v % 3 :] + 1
        y = y if len(y) > 100 else np.concatenate((y, y))
    return y


def table_with_deletions(x, kept):
    table = {}
    for i in range(len(x)):
        table[i] = [x[i]] * 9
        if i >= 9:
            del table[i - 9]
    return table


def halves(x, depth):
    if depth == 0:
        return x[:1].copy()
    return np.concatenate((halves(x + 1, depth - 1), halves(x[::-1].copy(), depth - 1)))[-5:]


def deep_calls(x, kept):
    return halves(x[:200], x[0] * 0 + 13)


@pytest.mark.parametrize(
    "function",
    [temporary_lists, queue_of_arrays, growing_and_shrinking, table_with_deletions, deep_calls],
)
def test_garbage_is_collected(function, peaks):
    def f(x):
        return function(x, [])

    x = ints(60_000)
    assert_same(lc.jit(f, backend="llvm")(x), f(x))
    assert 0 < peaks[0] < 6 << 20


def test_memory_is_freed_after_an_error(peaks):
    @lc.jit
    def f(x):
        items = [v for v in x if v > 0]
        return items[len(x)]

    with pytest.raises(IndexError):
        f(ints(1000))
    assert len(peaks) == 1


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_an_interrupt_frees_memory_and_gives_the_generator_back(backend, peaks):
    @lc.jit(backend=backend)
    def f(rng, stop):
        items = [0.0]
        while items[-1] < stop[0]:
            items[len(items) % 2 :] = [rng.random()]
        return items

    rng = np.random.default_rng(0)
    f(rng, np.array([0.5]))
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        f(rng, np.array([2.0]))
    assert len(peaks) == 2
    assert rng.bit_generator.lock.acquire(blocking=False)


def test_threads_have_heaps_of_their_own():
    @lc.jit
    def f(x):
        counts = {}
        for v in x:
            counts[v] = counts.get(v, 0) + 1
        return counts

    inputs, results = [ints(50_000 + n, 999) for n in range(4)], {}
    threads = [
        threading.Thread(target=lambda n=n: results.update({n: f(inputs[n])})) for n in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [results[n] for n in range(4)] == [f.__wrapped__(x) for x in inputs]


def appends(x):
    found = []
    for v in x:
        if v > 0:
            found.append(v)
    return found


def counts(x):
    found = {}
    for v in x:
        found[v] = 1
    return found


def draws(x):
    for i in range(len(x)):
        x[i] = np.random.random()


def prints(x):
    for i in range(len(x)):
        if x[i] > 0:
            print(x[i])


def recurses(x, i=0):
    return i if x[i] > 0 else recurses(x, i + 1)


def sizes(x):
    return np.zeros(int(x.max()))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (appends, "list"),
        (counts, "dict"),
        (draws, "lc.random"),
        (prints, "print"),
        (recurses, "calls itself"),
        (sizes, "size"),
    ],
)
def test_refused_where_there_is_no_heap(function, cause):
    with pytest.raises(NotImplementedError, match=cause) as caught:
        lc.jit(function).lower(reals(5000), backend="triton")
    assert caught.value.position.file == __file__
    assert "CPU" in str(caught.value)


def skips_itself(x):
    parts = [np.zeros(2) for v in x if v > 0]
    return sum(a is not b for a in parts for b in parts)


def sorts(x):
    return sorted(v for v in x if v != 1)


def searches(x):
    return x[0] in [v for v in x if v != 1]


@pytest.mark.parametrize(
    ("function", "error"),
    [(skips_itself, NotImplementedError), (sorts, ValueError), (searches, ValueError)],
)
def test_what_depends_on_identity_is_an_error(function, error):
    with pytest.raises(error, match=r"`is`|NaN"):
        lc.jit(function, backend="llvm")(np.r_[np.nan, reals(300)])


def test_the_arrays_of_a_long_list_may_not_show_what_is_written():
    @lc.jit(backend="llvm")
    def f(rows, whole, at):
        whole[:, 0] = 5
        return rows[at[0]][0]

    whole = np.zeros((300, 2))
    assert f(list(whole.copy()), whole, np.array([3])) == 0
    with pytest.raises(NotImplementedError, match="shares memory"):
        f(list(whole), whole, np.array([3]))
