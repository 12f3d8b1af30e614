"""The native call gives what the call in Python does, and only for the calls it was made for."""

import collections
import ctypes
import functools
import gc
import os
import sys
import threading
import tracemalloc
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ml_dtypes import bfloat16

import loopcast as lc
from loopcast import _jit
from loopcast._calling import shortcuts

X, GAIN = np.arange(6.0).reshape(2, 3), 2.0
Pair = collections.namedtuple("Pair", "first second")
jit = functools.partial(lc.jit, backend="llvm")


@pytest.fixture(autouse=True)
def slow_calls(monkeypatch):
    """Each call that goes through Python is listed, and leaves a shortcut behind."""
    calls, call = [], _jit.Jitted._call
    monkeypatch.setattr(shortcuts, "FIRST_WAIT", 1)
    monkeypatch.setattr(_jit.Jitted, "_call", lambda *args: calls.append(1) or call(*args))
    return calls


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, dict):
        got, want = list(got.items()), list(want.items())
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.fixture
def natively(slow_calls):
    """Calls twice. Both are right, and the second does not go through Python."""

    def check(compiled, *args, **kwargs):
        for _ in range(2):
            slow_calls.clear()
            assert_same(compiled(*args, **kwargs), compiled.__wrapped__(*args, **kwargs))
        assert not slow_calls

    return check


@pytest.mark.parametrize("backend", ["cpp", "llvm"])
def test_kinds_of_result(natively, backend):
    natively(lc.jit(lambda x: (x + 1, x.sum(), (x, None, "text"), ()), backend=backend), X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: None,
        lambda x: x.T * 2,
        lambda x: (x * 2)[::-1].T,
        lambda x: {"view": x[1:], "rows": len(x), "list": [x.max(), np.ones(2)]},
        lambda x: Pair(x + 1, x[0, 0]),
        lambda x: x - x.sum(0) @ x.T @ x,
    ],
)
def test_results_as_the_shape_varies(natively, function):
    compiled = jit(function)
    for x in (X, np.ones((5, 3)), np.ones((70, 300)), X.T):
        natively(compiled, x)
    if isinstance(got := compiled(X), np.ndarray):
        assert got.strides == jit(function)(X).strides


def test_any_difference_in_an_array_is_seen(natively):
    compiled, square = jit(lambda x: x + 1), np.arange(9.0).reshape(3, 3)
    for x in (square, square.T, square[::-1], square.view(int), square[None], square[:2]):
        natively(compiled, x)
    unaligned = np.zeros(73, np.uint8)[1:].view(float).reshape(3, 3)
    for x in (unaligned, square.astype(">f8"), 2.5):
        assert_same(compiled(x), x + 1)
    with pytest.raises(TypeError, match="MaskedArray"):
        compiled(np.ma.array(square))


@pytest.mark.parametrize("kind", [float, int, np.float64, np.float32, np.float16, bfloat16])
def test_one_shortcut_serves_every_value_of_a_plain_scalar(slow_calls, kind):
    def function(x, scale):
        return x * scale

    compiled = jit(function)
    for value in (1, 2, 3, -7, 0, 100):
        assert_same(compiled(X, kind(value)), function(X, kind(value)))
    assert len(slow_calls) == 2
    for other in (True, 2**40, 2**70, -0.0, np.int8(3)):
        assert_same(compiled(X, other), function(X, other))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x * (k + 0.5),
        lambda x, k: x if k > 2 else -x,
        lambda x, k: np.ones(int(k)) * k,
        lambda x, k: (x * k, k),
        lambda x, k: x.ravel()[int(k) :].sum(),
    ],
)
@pytest.mark.parametrize("kind", [int, float])
def test_a_scalar_that_python_needs_is_compared(function, kind):
    compiled = jit(function)
    for k in map(kind, (1, 2, 2, 3, 1, 4)):
        assert_same(compiled(X, k), function(X, k))


def test_keywords_and_containers(natively):
    def function(x, extra=(), **named):
        return [x, *extra, *named.values()][-1] + 1

    compiled, y = jit(function), X * 10
    natively(compiled, X)
    natively(compiled, X, [y])
    natively(compiled, X, Pair(X, y))
    natively(compiled, X, a=X, b=y)
    natively(compiled, X, b=X, a=y)
    natively(compiled, X, extra=(y,))
    with pytest.raises(TypeError, match="missing"):
        compiled()


def test_two_containers_that_become_one(natively):
    compiled = jit(lambda a, b: a[0] + (a is b))
    natively(compiled, [X], [X])
    natively(compiled, *[[X]] * 2)
    natively(compiled, [X], [X])


def helper(x, shift=1):
    return x * GAIN + shift


class Base:
    scale = 3

    def forward(self, x):
        return helper(x) * self.scale + self.options.bias


class Model(Base):
    def __init__(self):
        self.options = types.SimpleNamespace(bias=X)


def test_every_change_of_state_is_seen(natively, monkeypatch):
    model, sign = Model(), 1
    compiled = jit(lambda x: abs(model.forward(x)) * sign)
    changes = [
        (sys.modules[__name__], "GAIN", 5.0),
        (sys.modules[__name__], "GAIN", X),
        (helper, "__defaults__", (4,)),
        (helper, "__code__", (lambda x, shift: x - shift).__code__),
        (sys.modules[__name__], "helper", functools.partial(helper, shift=7)),
        (sys.modules[__name__], "abs", np.negative),
        (Base, "scale", 4),
        (Model, "scale", 5),
        (model, "scale", 6),
        (model.options, "bias", -X),
        (Model, "forward", lambda self, x: x),
        (compiled.__wrapped__.__closure__[1], "cell_contents", -1),
    ]
    natively(compiled, X)
    for change in changes:
        monkeypatch.setattr(*change, raising=False)
        natively(compiled, X)


def test_a_kernel_that_updates_its_argument(slow_calls):
    @lc.kernel(backend="llvm")
    def shift(source, target):
        target[:] = source + 1

    def after(function, start):
        memory = np.arange(8.0)
        function(memory[:4], memory[start : start + 4])
        return memory

    for start, is_native in [(4, False), (4, True), (3, False), (0, False), (4, True)]:
        slow_calls.clear()
        assert_same(after(shift, start), after(shift.__wrapped__, start))
        assert is_native == (not slow_calls)
    with pytest.raises(ValueError, match="read-only"):
        shift(np.ones(4), np.frombuffer(bytes(32)))


def test_a_bad_index_is_reported_with_its_line(natively, slow_calls):
    compiled = jit(lambda x, rows: x[rows])
    natively(compiled, X, np.array([1, -2]))
    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0") as caught:
        compiled(X, np.array([1, 7]))
    assert caught.value.position.file == __file__ and not slow_calls


def test_under_a_trace_it_is_still_inlined(natively):
    inner = jit(lambda x: x + 1)
    natively(inner, X)
    natively(jit(lambda x: inner(x) * inner(X)), X)


def test_calls_leak_nothing():
    compiled = jit(lambda x, k, rows: (x[rows] * k, x.sum(), x))
    viewed, good, bad = jit(lambda x: [(x + 1)[1:]]), np.array([0]), np.array([9])

    def calls():
        for k in range(2000):
            compiled(X, k + 0.5, good), viewed(X)
            with pytest.raises(IndexError):
                compiled(X, 1.5, bad)
        gc.collect()
        return list(map(sys.getrefcount, (X, good, bad, X.dtype, shortcuts.MISS)))

    counts = calls()
    tracemalloc.start()
    try:
        assert calls() == counts
        assert tracemalloc.get_traced_memory()[0] < 20_000
    finally:
        tracemalloc.stop()


def test_it_keeps_no_argument_alive(natively):
    compiled, x = jit(lambda arrays: arrays["x"] + 1), X.copy()
    natively(compiled, {"x": x})
    watched = weakref.ref(x), weakref.ref(compiled)
    del x
    gc.collect()
    assert watched[0]() is None
    del compiled
    gc.collect()
    assert watched[1]() is None


def test_threads_share_no_workspace():
    compiled = jit(lambda x: x - (x - x.max(0)).T @ x)
    inputs = [np.full((96, 96), float(k)) + np.eye(96) for k in range(8)]
    compiled(inputs[0])
    with ThreadPoolExecutor(8) as pool:
        for x, got in zip(inputs * 10, pool.map(compiled, inputs * 10), strict=True):
            assert_same(got, compiled.__wrapped__(x))


def test_the_gil_is_released(slow_calls):
    @lc.kernel(backend="llvm")
    def busy(flags, steps):
        flags[0], total = 1, 0.0
        for step in range(steps[0]):
            total = total * 0.5 + step
        return total

    def watch():
        while not (ctypes.c_int64.from_buffer(flags).value or has_ended):
            pass
        seen.append(has_ended)

    busy(np.zeros(1, int), np.array([1]))
    flags, seen, has_ended = np.zeros(1, int), [], False
    (watcher := threading.Thread(target=watch)).start()
    slow_calls.clear()
    busy(flags, np.array([10**8]))
    has_ended = True
    watcher.join()
    assert seen == [False] and not slow_calls


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child_makes_its_own(natively):
    compiled, x = lc.jit(lambda x: np.sqrt(x) + 1, threads=2), np.ones(1 << 20)
    natively(compiled, x)
    if not (child := os.fork()):
        ctypes.CDLL(None).alarm(60)
        os._exit(int(compiled(x).sum() != 2 * x.size))
    assert os.waitpid(child, 0)[1] == 0
