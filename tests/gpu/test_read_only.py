"""Other libraries' GPU arrays, which may be read-only where PyTorch's and CuPy's never are."""

import numpy as np
import pytest

import loopcast as lc
from loopcast.backends.arrays import dlpack


class Foreign:
    """Host memory that says that it is on a GPU, as all of the stand-in's is."""

    def __init__(self, is_writeable):
        self.memory = np.arange(8, dtype=np.float32)
        self.memory.flags.writeable = is_writeable

    def __dlpack__(self, stream=None, **options):
        return self.memory.__dlpack__(**options)

    def __dlpack_device__(self):
        return 2, 0


class Copying(Foreign):
    def __dlpack__(self, stream=None, **options):
        return self.memory.__dlpack__(**options | {"copy": True})


class Unversioned(Foreign):
    def __dlpack__(self, stream=None):
        return self.memory.__dlpack__()


class IgnoringVersions(Foreign):
    def __dlpack__(self, **_options):
        return self.memory.__dlpack__()


def with_interface(array, is_read_only):
    array.__cuda_array_interface__ = {"data": (array.memory.ctypes.data, is_read_only)}
    return array


READ_ONLY = {
    "flagged": lambda: Foreign(False),
    "copied": lambda: Copying(True),
    "flagged by its interface": lambda: with_interface(Foreign(True), True),
    "flagged against its interface": lambda: with_interface(Foreign(False), False),
    "unversioned": lambda: Unversioned(True),
    "like JAX's": lambda: with_interface(IgnoringVersions(True), True),
}


@pytest.fixture(autouse=True)
def _taken_by(library, monkeypatch):
    monkeypatch.setattr(dlpack, "_GPU_LIBRARIES", (library.module.__name__,))


def add_one(first, second):
    first += 1
    second[1:] += 1


def test_one_that_is_read_only_is_refused_before_anything_is_written():
    compiled = lc.jit(add_one)
    writeable = Foreign(True), with_interface(Unversioned(True), False)
    compiled(*writeable)  # a plan for the same shapes and strides must not be reused
    assert [x.memory[:2].tolist() for x in writeable] == [[1, 2], [0, 2]]
    for name, make in READ_ONLY.items():
        arrays = Foreign(True), make()
        with pytest.raises(ValueError, match="read-only") as caught:
            compiled(*arrays)
        assert isinstance(caught.value, lc.LoopcastError)
        assert [x.memory.tolist() for x in arrays] == [list(range(8))] * 2, name


def test_it_can_be_read_and_its_views_stay_read_only(library):
    x = Foreign(False)
    double, view = lc.jit(lambda x: (x + x, x[2:]))(x)
    assert library.get(double).tolist() == list(range(0, 16, 2))
    negate = lc.jit(lambda x: np.negative(x, out=x))
    for each in (view, view[1:]):
        with pytest.raises(ValueError, match="read-only"):
            negate(each)
    assert library.get(negate(double))[1] == -2
    assert x.memory.tolist() == list(range(8))


def test_one_with_only_the_cuda_array_interface_is_refused_by_name():
    class DeviceArray:
        __cuda_array_interface__ = property(lambda _: {"data": (256, False), "shape": (8,)})

    for function in (lambda x: x + 1, lambda _, x=DeviceArray(): np.sum(x)):  # noqa: B008
        with pytest.raises(TypeError, match="DeviceArray has only __cuda_array_interface__"):
            lc.jit(function)(DeviceArray())
