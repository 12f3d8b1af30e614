"""Signals that come while a call runs."""

import contextlib
import faulthandler
import gc
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import loopcast as lc
from loopcast import ir
from loopcast._calling.shortcuts import FIRST_WAIT
from support.tools import require_module, sampled

BACKENDS = ("cpp", "llvm")
CPU_BACKENDS = pytest.mark.parametrize("backend", BACKENDS)
FOR_EVER = 1 << 60


@pytest.fixture(autouse=True)
def _watchdog():
    """Nothing else can end a call that does not poll."""
    faulthandler.dump_traceback_later(300, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@contextlib.contextmanager
def signalled(handler=signal.default_int_handler, every=0.0):
    """It counts the processor's time, so a busy machine cannot make it come before the call."""
    before = signal.signal(signal.SIGPROF, handler)
    signal.setitimer(signal.ITIMER_PROF, 0.03, every)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def host_loop(x, n):
    for _ in range(n[0]):
        for i in lc.parallel(len(x)):
            x[i] = x[i] * 0.5 + 1
    return x


def serial_for(x, n):
    total = 0.0
    for _ in range(n[0]):
        total = total * 0.5 + x[0]
    return total


def empty_inner_loops(x, n):
    for i in range(n[0]):
        for j in range(i, n[1]):
            x[0] += j
    return x


def unused_while(x, n):
    k = n[0]
    while k != 0:
        k = (k - 1) % FOR_EVER
    return True


def unused_parallel_while(x, n):
    for i in lc.parallel(len(x)):
        k = n[0] + i % 2
        while k > 0:
            k -= 1
    return True


def unused_host_while(x, n):
    y, k = x.copy(), n[0]
    while k > 0:
        y, k = y * 0.5, k - 1
    return True


def many_points(x, n):
    for i in lc.parallel(n[0]):
        lc.atomic_add(x, i % 8, 1.0)
    return x


def many_points_of_a_grid(x, n):
    for i, j in lc.parallel(n[0] // 8 + 1, 3):
        lc.atomic_add(x, (i + j) % 8, 1.0)
    return x


def last_point_is_long(x, n):
    """The calling thread has done its share, and waits for another."""
    for i in lc.parallel(len(x)):
        for _ in range(n[0] if i == len(x) - 1 else 1):
            x[i] = x[i] * 0.5 + 1
    return x


LOOPS = [
    *(host_loop, serial_for, empty_inner_loops, unused_while, unused_parallel_while),
    *(unused_host_while, many_points, many_points_of_a_grid, last_point_is_long),
]
_DEFAULT = {
    "cpp": ("host_loop", "unused_while", "last_point_is_long"),
    "llvm": ("serial_for", "many_points", "last_point_is_long"),
}


@pytest.mark.parametrize(
    ("backend", "name"),
    sampled(
        [(backend, loop.__name__) for backend in BACKENDS for loop in LOOPS],
        lambda backend, name: name in _DEFAULT[backend],
    ),
)
def test_a_long_call_stops_and_the_function_still_works(backend, name):
    plain = globals()[name]
    compiled = lc.kernel(plain, backend=backend, threads=2)
    size = 1 << 17 if plain is last_point_is_long else 100
    expected = plain(np.ones(size), np.array([3, 2]))
    np.testing.assert_array_equal(compiled(np.ones(size), np.array([3, 2])), expected)
    with pytest.raises(KeyboardInterrupt), signalled():
        compiled(np.ones(size), np.array([FOR_EVER, 2]))
    np.testing.assert_array_equal(compiled(np.ones(size), np.array([3, 2])), expected)


def test_a_shortcut_raises_the_handlers_own_error_and_keeps_nothing():
    class LateError(Exception):
        pass

    def give_up(*_):
        raise LateError("out of time")

    compiled, x, n = lc.kernel(serial_for, backend="llvm"), np.ones(1), np.array([2])
    for _ in range(FIRST_WAIT + 1):
        compiled(x, n)
    assert compiled._shortcuts.newest_first
    gc.collect()
    references, n[0] = sys.getrefcount(x), FOR_EVER
    with pytest.raises(LateError, match="out of time") as caught, signalled(give_up):
        compiled(x, n)
    assert "_call" not in [entry.name for entry in caught.traceback]
    error = weakref.ref(caught.value)
    del caught
    gc.collect()
    assert error() is None and sys.getrefcount(x) == references
    assert compiled(x, np.array([2])) == 1.5


def count_until_told(counts, flag):
    """`flag` is looked at in a kernel of its own on each trip."""
    trips = 0
    while flag.sum() == 0:
        for i in lc.parallel(len(counts)):
            counts[i] += 1
        trips += 1
    return trips


@CPU_BACKENDS
def test_a_handler_that_does_not_raise_lets_the_call_finish(backend):
    """It also calls the function that it has interrupted."""
    compiled, seen = lc.kernel(count_until_told, backend=backend, threads=2), []
    counts, flag, done = np.zeros(1 << 20, int), np.zeros(2, int), np.ones(2, int)
    compiled(counts, done)

    def handle(*_):
        seen.append(compiled(counts, done))
        flag[0] = len(seen) >= 2

    with signalled(handle, every=0.03):
        trips = compiled(counts, flag)
    assert trips > 0 and (counts == trips).all() and not any(seen)


@CPU_BACKENDS
def test_a_call_on_another_thread_is_not_stopped(backend):
    compiled = lc.kernel(count_until_told, backend=backend, threads=2)
    counts, flag = np.zeros(1 << 20, int), np.zeros(2, int)
    compiled(counts, np.ones(2, int))
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(compiled, counts, flag)
        with pytest.raises(KeyboardInterrupt), signalled():
            while True:
                threading.Event().wait(0.01)
        was_running, flag[0] = not call.done(), 1
    assert was_running and (counts == call.result()).all()


@CPU_BACKENDS
@pytest.mark.exhaustive
def test_a_huge_product_stops(backend):
    compiled = lc.jit(lambda a, b: a @ b, backend=backend, threads=2)
    for depth in (300, 301):
        compiled(*(np.broadcast_to(np.float32(1), s) for s in [(64, depth), (depth, 64)]))
    a, b = (np.broadcast_to(np.float32(1), s) for s in [(64, 1 << 30), (1 << 30, 64)])
    with pytest.raises(KeyboardInterrupt), signalled(every=0.5):
        compiled(a, b)


@CPU_BACKENDS
@pytest.mark.exhaustive
def test_a_program_from_ir_text_stops(backend):
    text = """loopcast 1 logical
    program main(size n, inout x: f64[1]) {
      kernel k {
        for i in range(0, n) {
          poll = load x[0]
          twice = add(poll, poll)
          store x[0] = twice
        }
      }
    }
    """
    compiled, x = ir.compile(ir.parse(text), backend=backend), np.ones(1)
    compiled(x, n=3)
    assert x[0] == 8
    with pytest.raises(KeyboardInterrupt), signalled():
        compiled(x, n=FOR_EVER)


@pytest.mark.exhaustive
def test_a_region_of_torch_compile_stops():
    torch = require_module("torch")
    compiled = torch.compile(lambda a, b: (a * b).sin().sum(), backend="loopcast", dynamic=True)
    compiled(torch.ones(5000, 1), torch.ones(1, 6000))
    a, b = torch.ones(1 << 21, 1), torch.ones(1, 1 << 22)
    with pytest.raises(KeyboardInterrupt), signalled(every=0.5):
        compiled(a, b)


def tally(start, stop):
    total = 0
    for i in range(start[0], stop[0], 3):
        total += i % 1000
    return total


@CPU_BACKENDS
def test_strips_cover_a_range_wherever_it_lies(backend):
    compiled, most = lc.kernel(tally, backend=backend), 2**63 - 1
    for limits in [(-7, 20_000), (most - 20_001, most - 3), (most, -most), (-most, 9 - most)]:
        arguments = [np.array([limit]) for limit in limits]
        assert compiled(*arguments) == tally(*arguments)
