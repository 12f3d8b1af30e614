"""Autotuning, by the stand-in's clock."""

import re

import numpy as np
import pytest

import loopcast as lc
from loopcast._building import tuning
from loopcast.backends.triton import TritonBackend
from loopcast.codegen.errors import BackendError

from .libraries import Torch

X = np.arange(100, dtype=np.float32)
# The stand-in's blocks cannot have 64 warps.
WARPS = {"default": 4, "twin": 4, "wide": 8, "narrow": 2, "huge": 64}


class Schedules(TritonBackend):
    """Variants that a launch tells apart by their warps."""

    VARIANTS = tuple(WARPS)

    def __init__(self, math, target, variant="default"):
        super().__init__(math, target=target)
        self.warps = WARPS[variant]

    def source(self, program):
        return re.sub(r"num_warps=\d+", f"num_warps={self.warps}", super().source(program))


@pytest.fixture(autouse=True)
def _tuning(machine, monkeypatch, tmp_path, _private_settings):
    monkeypatch.setenv("LOOPCAST_AUTOTUNE", "1")
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("loopcast.backends.triton.TritonBackend", Schedules)
    monkeypatch.setattr(tuning, "_FLUSHED_BYTES", 64)
    monkeypatch.setattr(tuning, "_ROUNDS", 1)
    favour(machine, 8)


def favour(machine, warps):
    machine.duration_of = lambda launch: 1 if launch.metadata.num_warps == warps else 2


def increment(x):
    x += 1


def warps_launched(machine, compiled, *args):
    machine.launches.clear()
    compiled(*args)
    return [launch.metadata.num_warps for launch in machine.launches]


def test_each_distinct_variant_that_fits_is_timed_and_the_fastest_runs(machine, library):
    compiled, x = lc.jit(increment), library.put(X, 1)
    assert warps_launched(machine, compiled, x) == [4, 8, 2, 4, 8, 2, 8]
    waits = machine.waits
    assert warps_launched(machine, compiled, x) == [8]
    assert machine.waits == waits
    np.testing.assert_array_equal(library.get(x), X + 2)


def test_overlapping_arguments_are_updated_once(library):
    x = library.put(X)
    lc.jit(lambda a, b: np.add(a, b, out=a))(x[:50], x[1:51])
    np.testing.assert_array_equal(library.get(x), np.r_[X[:50] + X[1:51], X[50:]])


def test_the_winner_is_kept_for_one_device_and_one_triton(machine, monkeypatch):
    x = Torch().put(X)
    lc.jit(increment)(x)
    favour(machine, 2)
    assert warps_launched(machine, lc.jit(increment), x) == [8]
    machine.name = "Another"
    assert warps_launched(machine, lc.jit(increment), x)[-1] == 2
    favour(machine, 4)
    monkeypatch.setattr("triton.__version__", "99")
    assert warps_launched(machine, lc.jit(increment), x)[-1] == 4


def test_a_size_counts_by_its_power_of_two(machine):
    compiled, x = lc.jit(increment), Torch().put(X)
    for length in (99, 70):
        compiled(x[:length])
    favour(machine, 2)
    assert warps_launched(machine, compiled, x[:90]) == [8]
    assert warps_launched(machine, compiled, x[:50])[-1] == 2


def test_a_damaged_record_is_made_again(machine, tmp_path):
    x = Torch().put(X)
    lc.jit(increment)(x)
    [record] = tmp_path.glob("*.variant")
    record.write_bytes(b"\xff")
    assert warps_launched(machine, lc.jit(increment), x)[-1] == 8
    assert record.read_text() == "wide"


def test_one_distinct_variant_is_not_timed(machine, monkeypatch):
    monkeypatch.setattr(Schedules, "VARIANTS", ("default", "twin"))
    assert warps_launched(machine, lc.jit(increment), Torch().put(X)) == [4]


def test_no_variant_fits(machine):
    machine.shared_memory = -1
    with pytest.raises(BackendError, match="too large for this GPU"):
        lc.jit(increment)(Torch().put(X))


def test_a_bad_index_is_reported_and_decides_nothing(tmp_path):
    torch = Torch()
    with pytest.raises(IndexError, match="index 100"):
        lc.jit(lambda x, at: x[at])(torch.put(X), torch.put(np.array([100])))
    assert not list(tmp_path.glob("*.variant"))


def test_the_setting(machine, monkeypatch):
    x = Torch().put(X)
    monkeypatch.setenv("LOOPCAST_AUTOTUNE", "0")
    assert len(warps_launched(machine, lc.jit(increment), x)) == 1
    assert warps_launched(machine, lc.jit(increment, autotune=True), x)[-1] == 8
    monkeypatch.setenv("LOOPCAST_AUTOTUNE", "yes")
    with pytest.raises(ValueError, match="set it to 1 or 0"):
        lc.jit(increment)(x)
