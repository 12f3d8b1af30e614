"""However many indices a call checks, the host reads from the device once."""

from unittest import mock

import numpy as np
import pytest

import loopcast as lc
from loopcast.backends.triton import interpreter

from .test_schedules import quarters


def paged_in_numpy(out, cache, table, other):
    keys, values = cache[table], cache[other][:, :, ::-1]
    out += ((keys * out[:, None]).sum(-1, keepdims=True) * values).sum(1)


def paged_in_loops(out, cache, table, other):
    for b in lc.parallel(len(table)):
        total = np.zeros(cache.shape[1], cache.dtype)
        for page in range(table.shape[1]):
            total = total + cache[table[b, page]] * cache[other[b, page]]
        out[b] = total


def writes_in_between(out, cache, table, other):
    out[:] = cache[table[:, 0]]
    cache[table[0, 1]] = 1
    cache[other[:, 2]] = out
    out += 1


def serial_loops(out, cache, table, other):
    for i in range(1 << 15):
        out[i] = cache[table[i]] + 1
    for i in range(1 << 15):
        cache[i] = out[other[i]] * 2


def host_loop(out, cache, table, other):
    for step in range(len(out) * 10):
        out[:] = out @ cache[:16] * 0 + cache[table[:, step % 3]] + cache[other[:, step % 3]]


def repeated_layers(out, cache, table, other):
    def layer(x):
        return x[::-1].cumsum(1) / 2

    first = layer(cache[table[:, 0]])
    out[:] = layer(layer(first + cache[other[:, 2]]))


def with_a_size(out, cache, table, other):
    out[:] = cache[table[:, 0]]
    out[: abs(table[0, 0])] = 3
    out += cache[other[:, 2]]


def arguments(function):
    rng = np.random.default_rng(0)
    if function is serial_loops:
        return [quarters(1 << 15), quarters(1 << 15), *rng.integers(-9, 9, (2, 1 << 15))]
    return [quarters(4, 16), quarters(20, 16), *rng.integers(-20, 20, (2, 4, 3))]


ONCE = [paged_in_numpy, paged_in_loops, writes_in_between, serial_loops, host_loop, repeated_layers]


@pytest.mark.parametrize("function", ONCE)
def test_the_host_waits_once(function):
    ours, theirs = arguments(function), arguments(function)
    with mock.patch.object(interpreter, "_read_element", wraps=interpreter._read_element) as read:
        lc.jit(function, backend="triton-interpret")(*ours)
    function(*theirs)
    assert read.call_count == 1
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("wrong", [[2], [3], [2, 3]], ids=["first", "second", "both"])
@pytest.mark.parametrize("function", [writes_in_between, host_loop, repeated_layers, with_a_size])
def test_the_first_error_is_raised_and_nothing_after_it_is_written(function, wrong):
    ours, theirs = arguments(function), arguments(function)
    for args in (ours, theirs):
        for place in wrong:
            args[place][1, 2 * (place - 2)] = 10**place
    with pytest.raises(IndexError) as expected:
        function(*theirs)
    with pytest.raises(IndexError, match=str(expected.value)):
        lc.jit(function, backend="triton-interpret")(*ours)
    for actual, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(actual, wanted)
