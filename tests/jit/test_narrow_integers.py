"""Small integers, where the range of a dtype lets the compiler do less."""

import numpy as np
import pytest

import loopcast as lc
from support.tools import sampled


def extremes(length):
    kinds = [np.uint8, np.int8, np.int16]
    rows = [np.array([[np.iinfo(k).min], [np.iinfo(k).max]], k) for k in kinds]
    return [np.repeat(row, length, axis=1) for row in rows]


LENGTHS = [(n,) for n in (1, 2, 255, 256, 257, 258, 65535, 65536, 65537, 300_001)]


@pytest.mark.parametrize(["length"], sampled(LENGTHS, lambda n: n in (256, 258)))
def test_sums_do_not_overflow_on_the_way(agrees, length):
    def sums(*arrays):
        return [((x != 0).sum(axis=1), x.sum(axis=1), x.mean(axis=1)) for x in arrays]

    agrees(sums, *extremes(length))


def test_rows_of_bytes_end_anywhere(agrees):
    @lc.jit
    def rows(x, y):
        y[:, 1:] += x[:, 1:]
        return x[:, 1:] - x[:, :-1], x.sum(axis=1, dtype=np.uint8), x.argmax(axis=1)

    rng = np.random.default_rng(0)
    for length in (45, 2, 31, 32, 33, 64, 97, 200):
        agrees(rows, *rng.integers(0, 256, (2, 3, length), np.uint8))


def test_a_table_as_long_as_the_dtype_needs_no_check(agrees):
    look_up = lc.jit(lambda table, codes: table[codes])
    codes = np.arange(256, dtype=np.uint8)[::-1].copy()
    assert "check" not in look_up.lower(np.arange(256.0), codes).stage("graph")
    agrees(look_up, np.arange(256.0), codes)
    with pytest.raises(IndexError, match="255"):
        look_up(np.arange(255.0), codes)


@pytest.mark.parametrize("code", [-101, 100])
def test_signed_bytes_are_checked_at_both_ends(agrees, code):
    look_up = lc.jit(lambda table, codes: table[codes])
    agrees(look_up, np.arange(100.0), np.array([-100, 99, -1], np.int8))
    with pytest.raises(IndexError, match=str(code)):
        look_up(np.arange(100.0), np.array([0, code, 0], np.int8))
