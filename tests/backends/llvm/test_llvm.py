"""What is LLVM's own. Its operators, memory and control flow are tested beside C++'s, in ../cpp."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import loopcast as lc
from benchmarks.contenders import compiled
from benchmarks.workloads import WORKLOADS, Data
from loopcast.backends.llvm import engine
from support.tools import sampled
from support.values import assert_same_bits

SAMPLE = (
    "mix_audio",
    "gated_residual",
    "log_softmax",
    "interpolate",
    "integer_scores",
    "histogram",
)


def centre(x):
    return x - x.mean(axis=1, keepdims=True) + x.sum()


def rows(count=600):
    return np.random.default_rng(0).normal(size=(count, 1000)).astype(np.float32)


def output_of(script, **environment):
    command, env = [sys.executable, "-c", script], os.environ | environment
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(["name"], sampled(zip(WORKLOADS), lambda name: name in SAMPLE))
def test_the_bits_are_those_of_cpp(name):
    workload = WORKLOADS[name]
    ours, theirs = (
        np.asarray(compiled(workload, backend)(*workload.make_args(Data(is_small=True))))
        for backend in ("llvm", "cpp")
    )
    assert_same_bits(ours, theirs)


def test_the_bits_do_not_depend_on_the_threads():
    expected = lc.jit(centre, backend="cpp")(rows())
    for threads in (1, 2, 8, 3):
        assert_same_bits(lc.jit(centre, backend="llvm", threads=threads)(rows()), expected)


def test_a_grid_of_several_ranges_is_shared_out_whole():
    def mark(counts):
        for i, j, k in lc.parallel(counts.shape[:3]):
            counts[i, j, k] += np.cumsum(counts[i, j, k]) * 0 + 1

    counts = np.zeros((7, 5, 11, 2000), np.int32)
    lc.kernel(mark, backend="llvm", threads=8)(counts)
    assert (counts == 1).all()


def test_workers_that_have_gone_to_sleep_wake_up():
    function, x = lc.jit(centre, backend="llvm", threads=4), rows()
    expected = function(x)
    for pause in (0.0002, 0.001, 0.003, 0.1):
        time.sleep(pause)
        assert_same_bits(function(x), expected)


def test_many_python_threads_share_the_pool():
    function, x = lc.jit(centre, backend="llvm", threads=3), rows()
    arguments = [x + n for n in range(6)] * 10
    expected = list(map(function, arguments))
    with ThreadPoolExecutor(6) as callers:
        for actual, wanted in zip(callers.map(function, arguments), expected, strict=True):
            assert_same_bits(actual, wanted)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_with_no_compiler_it_is_chosen_and_uses_threads_and_survives_a_fork():
    script = """
import os, numpy as np, loopcast as lc
double, x = lc.jit(lambda x: x * 2, threads=3), np.ones(1 << 21, np.float32)
before = len(os.listdir("/proc/self/task"))
total, source = double(x).sum(), double.lower(x).source
print(float(total), len(os.listdir("/proc/self/task")) - before, " x float>" in source)
if os.fork() == 0:
    os._exit(int(double(x)[-1]))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert output_of(script, PATH="", CXX="") == "4194304.0 2 True\n2\n"


def test_a_second_build_comes_from_the_cache(monkeypatch):
    expected = lc.jit(centre, backend="llvm")(rows(5))
    monkeypatch.delattr(engine, "object_code")
    assert_same_bits(lc.jit(centre, backend="llvm")(rows(5)), expected)


def test_an_index_out_of_range_is_reported():
    with pytest.raises(IndexError, match="index 9 is out of bounds for axis 0 with size 4"):
        lc.jit(lambda x, i: x[i], backend="llvm")(np.ones(4), np.array([1, 9]))


def test_names_that_llvm_or_the_printer_use():
    def memcpy(entry, worker, results, größe):
        loop = entry + worker
        return loop * results - größe

    assert lc.jit(memcpy, backend="llvm")(*np.arange(8.0).reshape(4, 2)).tolist() == [2, 13]


def test_code_loads_where_free_pages_lie_gigabytes_apart():
    """Its constants and variables may then be beyond the reach of a 32-bit distance."""
    script = """
import mmap
from ctypes import CDLL, c_int, c_long, c_size_t, c_void_p
import numpy as np
import loopcast as lc

libc, x, gap = CDLL(None), np.ones(1 << 20), 1 << 32
libc.mmap.restype, libc.mmap.argtypes = c_void_p, [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
libc.munmap.argtypes = [c_void_p, c_size_t]

def reserve(size):
    return libc.mmap(None, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

for function in (np.exp, np.sin):
    assert np.allclose(lc.jit(lambda x: function(x), backend="llvm")(x), function(x))
    start = reserve(64 * gap)
    for k in range(64):
        libc.munmap(start + k * gap + mmap.PAGESIZE, mmap.PAGESIZE)
    # Every nearer hole is filled.
    while not start <= reserve(mmap.PAGESIZE) < start + 64 * gap:
        pass
"""
    subprocess.run([sys.executable, "-c", script], check=True)
