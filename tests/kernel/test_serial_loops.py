"""Serial loops that passes reshape: shift registers, stores at a counter, and totals."""

import re

import numpy as np
import pytest

import loopcast as lc
from kernel.agreeing import assert_agrees, calls, runs_of, whole

BYTES = np.random.default_rng(0).integers(0, 256, 50, np.uint8)


@calls([BYTES])
def reflected_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ (0xEDB88320 & -(crc & 1))
    return crc


@calls([BYTES])
def forward_crc(data):
    crc = np.uint16(0xFFFF)
    for byte in data:
        crc ^= np.uint16(byte) << 8
        for _ in range(8):
            crc = crc << 1 ^ 0x1021 if crc & 0x8000 > 0 else crc << 1
    return crc


@calls([whole(20, dtype=np.int32) * 77_777], [whole(20, dtype=np.int8)])
def signed_register(x):
    for i in range(len(x)):
        state = x[i]
        for _ in range(5):
            state = state // 2 ^ -77 if state % 2 == 1 else state // 2
        x[i] = state


@calls([whole(40), np.ones(40)], [whole(41), np.ones(41)], [whole(40) + 9, np.ones(30)])
def keeps_positive(x, out):
    count = 0
    for i in range(len(x)):
        if x[i] > 0:
            out[count] = x[i]
            count += 1
    return count


@calls([whole(6, 7)], [whole(7, 9) + 10])
def finds_in_rows(x):
    rows, count = np.full(x.size, -1), 0
    for i in range(len(x)):
        for j in range(x.shape[1]):
            if x[i, j] > 0:
                rows[count] = i
                count += 1
    return rows


@calls([np.ones(9)], [-np.ones(9)])
def counts_before_it_stores(x):
    out, count = np.zeros(len(x)), 0
    for i in range(len(x)):
        if x[i] > 0:
            count += 1
            out[count] = x[i]
    return out


def _graph(nodes, last):
    neighbours = np.random.default_rng(0).integers(0, nodes, 140_000)
    neighbours[7] = last
    return [np.arange(0, 3 * nodes + 1, 3), neighbours]


@calls(_graph(30, 1), _graph(40, -2), _graph(40, 41))
def breadth_first(starts, neighbours):
    depth, queue = np.full(len(starts) - 1, -1), np.full(len(starts) - 1, 1 << 40)
    head, tail, queue[0], depth[0] = 0, 1, 0, 0
    while head < tail:
        node = queue[head]
        head += 1
        for k in range(starts[node], starts[node + 1]):
            if depth[other := neighbours[k]] < 0:
                depth[other], queue[tail] = depth[node] + 1, other
                tail += 1
    return depth


NUMBERS = [[whole(70, dtype=np.int32)], [whole(133, dtype=np.int32)], [whole(1, dtype=np.int32)]]


@calls(*NUMBERS)
def exact_totals(x):
    count, balance, low, high, has_zero = 0, np.int32(5), x[0], np.int32(-3), False
    for i in range(len(x)):
        if x[i] > 2:
            count += 2
            balance -= x[i]
        low = min(low, x[i])
        if x[i] > high:
            high = x[i]
        has_zero |= bool(x[i] == 0)
    return count, balance, low, high, has_zero


@calls(*NUMBERS)
def counts_pairs(x):
    count = 0
    for i in range(len(x)):
        for j in range(i):
            for k in range(5):
                count += int(x[i] + k > x[j])
    return count


@calls(*NUMBERS)
def place_of_the_largest(x):
    high, at = x[0], 0
    for i in range(len(x)):
        if x[i] > high:
            high, at = x[i], i
    return high, at


@calls(*NUMBERS)
def total_that_starts_again(x):
    run = np.int32(0)
    for i in range(len(x)):
        run = run + x[i] if x[i] != 3 else np.int32(0)
    return run


@calls(*NUMBERS)
def total_with_a_floor(x):
    level = np.int32(0)
    for i in range(len(x)):
        level = max(level + x[i], np.int32(0))
    return level


@calls(*NUMBERS)
def totals_that_swap(x):
    a, b = np.int32(0), np.int32(1)
    for i in range(len(x)):
        a, b = b + x[i], a
    return a, b


@pytest.mark.parametrize(("function", "backend"), runs_of(globals()))
def test_it_agrees_with_python(function, backend):
    assert_agrees(function, backend)


@pytest.mark.parametrize("function", [reflected_crc, forward_crc, signed_register])
def test_the_loop_over_bits_is_gone(function):
    text = str(lc.jit(function).lower(*function.calls[0]).stage("collapse_shifts"))
    assert len(re.findall(r"for \w+ in range\(0, ", text)) == 1


@pytest.mark.parametrize("function", [keeps_positive, finds_in_rows])
def test_a_compaction_has_no_check_and_no_branch(function):
    assert "= if " not in str(lc.jit(function).lower(*function.calls[0]).stage("compact_stores"))


@pytest.mark.parametrize("function", [exact_totals, counts_pairs])
def test_totals_of_integers_go_into_vectors(function):
    assert "= reduce add" in str(lc.jit(function).lower(*function.calls[0]).stage("spread_loops"))


def test_a_search_of_a_graph_asks_for_later_edges():
    lowered = lc.jit(breadth_first).lower(*breadth_first.calls[0], backend="cpp")
    assert "prefetch(neighbours" in lowered.source
