import numpy as np
import pytest
from ml_dtypes import bfloat16

import loopcast as lc


class Foreign:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class Unexportable(Foreign):
    """As one of bfloat16 is, in NumPy 2.4."""

    def __dlpack__(self, **options):
        raise BufferError("DLPack has no such dtype")


class Convertible(Unexportable):
    def __array__(self, dtype=None, copy=None):
        return self._array


def test_it_is_read_and_written_where_it_lies():
    def update(pair):
        pair[0][...] += pair[1] * scale
        return pair[0][1:]

    x, scale = np.arange(6.0)[::2], Foreign(np.float32([1, 2, 3]))
    view = lc.jit(update)((Foreign(x), np.ones(3)))
    assert x.tolist() == [1, 4, 7] and np.shares_memory(view, x)


def test_one_that_is_read_only_stays_so():
    with pytest.raises(ValueError, match="read-only"):
        lc.jit(lambda x: np.negative(x, out=x))(Foreign(np.frombuffer(bytes(16))))


def test_bfloat16_needs_another_way_in():
    x, double = np.ones(3, bfloat16), lc.jit(lambda x: x + x)
    np.testing.assert_array_equal(double(Convertible(x)), x + x, strict=True)
    with pytest.raises(ValueError, match="read-only"):
        lc.jit(lambda x: np.negative(x, out=x))(Convertible(x))
    with pytest.raises(TypeError, match="Unexportable cannot be taken through DLPack"):
        double(Unexportable(x))
