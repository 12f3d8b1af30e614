"""A call of NumPy may stand inside a loop or a branch, which Python then runs."""

import signal

import numpy as np
import pytest

import loopcast as lc
from support.tools import sampled


def inverse_iteration(a, x, trips):
    for _ in range(trips):
        x = np.linalg.tensorsolve(a, x)
        x = x / np.abs(x).max()
    return x


def until_settled(a, x, trips):
    count = 0
    while np.abs(x).max() > 1e-3 and count < trips:
        x = np.linalg.tensorsolve(a, x)
        count += 1
    return x, count


def some_rows(a, x, trips):
    total = np.float64(0)
    for i in range(len(a) - 1, -1, -1):
        if x[i] > 0:
            a[i] = np.unwrap(a[i] * trips)
        elif x[i] < -1:
            total += np.nanmedian(a[i], (0,))
    return total


def nested(a, x, trips):
    for i in range(len(a)):
        scaled = a[i, : i + 1] * 2
        scaled[0] = 1
        for j in range(int(x[i] > 0), i, 2):
            x[j] += np.nanmedian(a[j] + i, (0,)) + scaled.max()
            for k in lc.parallel(len(a)):
                a[j, k] += k


def swapping_scalars(a, x, trips):
    first, second = x[0], x[1]
    for _ in range(2 * trips + 1):
        first, second = second, first
        a[0] = np.unwrap(a[0])
    return first, second


def leaving_early(a, x, trips):
    for i in range(trips):
        if np.linalg.svd(a).S.prod() < 1:
            return i
        a *= 0.5
    return -1


def swapping(a, x, trips):
    old, new = x.copy(), np.zeros_like(x)
    for _ in range(trips):
        new[:] = np.unwrap(old)[::-1] + x
        old, new = new, old
    return old


def parallel_rows(a, x, trips):
    total = np.float64(0)
    for i in lc.parallel(len(a)):
        a[i] = np.unwrap(a[i])
        total += a[i, 0]
    return total


def diffusing(a, x, trips):
    decay = np.exp(-(np.fft.rfftfreq(len(x)) ** 2))
    for _ in range(trips):
        x = np.fft.irfft(decay * np.fft.rfft(x + a[0]), len(x))
    return x


def growing(a, x, trips):
    for i in range(1, len(a)):
        x[i] = np.linalg.svd(a[:i, :i] * 2).S[-1] + np.nanmedian(a[a > x[i]], keepdims=True)[0]


PROGRAMS = [
    diffusing,
    growing,
    inverse_iteration,
    until_settled,
    some_rows,
    nested,
    swapping_scalars,
    leaving_early,
    swapping,
    parallel_rows,
]


@pytest.mark.parametrize(
    ("function", "backend"),
    sampled(
        [(f, b) for f in PROGRAMS for b in ("reference", "llvm", "cpp", "triton-interpret")],
        lambda f, b: b == "reference" or (b == "llvm" and f in (until_settled, nested)),
    ),
)
def test_it_agrees_at_any_number_of_trips(function, backend, agrees, normal):
    compiled = lc.kernel(function, backend=backend)
    for n, trips in ((6, 100), (7, 9), (8, 0)):
        a = normal(n, n, dtype=float) + 5 * np.eye(n)
        agrees(compiled, a, normal(n, dtype=float), trips, rtol=1e-12)


def test_the_loop_is_not_unrolled():
    lowered = lc.kernel(inverse_iteration).lower(np.eye(3), np.ones(3), 100_000)
    assert lowered.external_calls == ("np.linalg.tensorsolve",) and len(lowered.regions) == 3


def test_an_error_stops_the_loop_at_its_trip():
    @lc.kernel(backend="reference")
    def function(stack, out):
        for i in range(len(stack)):
            out[i] = 1
            np.linalg.inv(stack[i])
            out[i] = 2

    stack, out = np.arange(-2.0, 4)[:, None, None] * np.eye(2), np.zeros(6)
    with pytest.raises(np.linalg.LinAlgError, match="Singular") as caught:
        function(stack, out)
    assert caught.value.position.text == "np.linalg.inv(stack[i])"
    assert out.tolist() == [2, 2, 1, 0, 0, 0]


def test_a_branch_that_is_not_taken_makes_no_call():
    @lc.kernel(backend="reference")
    def function(a):
        return np.linalg.inv(a) if a[0, 0] else a * 2

    assert not function(np.zeros((2, 2))).any()
    assert (function(2 * np.eye(2)) == np.eye(2) / 2).all()


def test_an_endless_loop_can_be_interrupted():
    @lc.kernel(backend="llvm")
    def function(x):
        while x[0] > 0:
            x[:] = np.partition(x, 1, kind="introselect")

    function(np.zeros(3))
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            function(np.ones(3))
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    function(x := np.array([2.0, 0, 1]))
    assert x.tolist() == [0, 1, 2]


def test_a_loop_over_tiles_is_refused_by_name():
    @lc.kernel(backend="reference")
    def function(x):
        for i in lc.tiles(len(x)):
            x[i] = np.unwrap(x[i])

    with pytest.raises(TypeError, match=r"np\.unwrap .* lc\.tiles"):
        function(np.ones(9))
