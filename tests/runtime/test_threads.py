import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import loopcast as lc
from loopcast._building.threads import cpu_quota, default_threads
from support.tools import require_module

CPU_BACKENDS = pytest.mark.parametrize("backend", ["cpp", "llvm"])


def test_the_order_of_the_settings(monkeypatch):
    for name in ("LOOPCAST_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    assert 1 <= default_threads() <= len(os.sched_getaffinity(0))
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert default_threads() == 5
    monkeypatch.setenv("LOOPCAST_NUM_THREADS", "3")
    assert default_threads() == 3
    monkeypatch.setenv("LOOPCAST_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="LOOPCAST_NUM_THREADS"):
        default_threads()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, None),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
    ],
)
def test_a_containers_quota(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == cores


def sums(x, w):
    e = np.exp(x)
    return e.sum(), e.sum(0), x.var(1), np.cumsum(e), x @ w


@CPU_BACKENDS
def test_the_bits_are_the_same_at_1_2_and_8_threads(backend):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(1531, 701)).astype("f4"), rng.normal(size=(701, 67)).astype("f4")
    one, *others = (lc.jit(sums, backend=backend, threads=n)(x, w) for n in (1, 2, 8))
    np.testing.assert_allclose(one[0], np.exp(x.astype("f8")).sum(), rtol=1e-6)
    for other in others:
        assert [a.tobytes() for a in other] == [a.tobytes() for a in one]


@CPU_BACKENDS
def test_calls_from_many_threads(backend):
    """They race to trace and build, and then to use the workspace, the pool and the shortcuts."""

    def plain(x, k):
        return np.cumsum(x * k)[::-1] + x.sum()

    compiled, start = lc.jit(plain, backend=backend, threads=2), threading.Barrier(8)

    def work(number):
        start.wait()
        for step in range(120):
            x = np.arange(300_000 if step % 40 == 0 else 100 + number % 2) + number + step
            np.testing.assert_array_equal(compiled(x, number % 3), plain(x, number % 3))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


FORKING = """
import multiprocessing
import numpy as np

x = np.linspace(0, 1, 1 << 20)

def work():
    import loopcast as lc

    global compiled
    compiled = globals().get("compiled") or lc.jit(np.exp, backend="{backend}", threads=2)
    return compiled(x)

{before}
with multiprocessing.get_context("fork").Pool(1) as pool:
    got = pool.apply_async(work).get(60)
assert (got == work()).all()
"""


def fork_after(before, backend="cpp"):
    script = FORKING.format(before=before, backend=backend)
    subprocess.run([sys.executable, "-c", script], check=True, timeout=180)


@CPU_BACKENDS
def test_a_forked_child_gets_the_same_bits(backend):
    fork_after("for _ in range(150): work()", backend)


@pytest.mark.parametrize("imports", ["torch, loopcast", "torch"])
@pytest.mark.exhaustive
def test_a_child_forked_after_another_library_used_openmp(imports):
    require_module("torch")
    fork_after(f"import {imports}; torch.set_num_threads(2); torch.ones(1 << 22).exp()")


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_child_forked_while_another_thread_traces(monkeypatch):
    def slowly(*args):
        if os.getpid() == parent:
            is_tracing.set()
            has_forked.wait()
        return trace_call(*args)

    parent, is_tracing, has_forked = os.getpid(), threading.Event(), threading.Event()
    compiled, trace_call = lc.jit(lambda x: x + 1, backend="llvm"), lc._jit.trace_call
    monkeypatch.setattr(lc._jit, "trace_call", slowly)
    (thread := threading.Thread(target=compiled, args=[np.ones(2)])).start()
    is_tracing.wait()
    if not (child := os.fork()):
        signal.alarm(120)
        os._exit(int(compiled(np.ones(2)).sum() != 4))
    has_forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


CRAMPED = """
import resource
import threading
import numpy as np
import loopcast as lc

x, compiled = np.linspace(0, 1, 1 << 20), lc.jit(lambda x: x * x, backend="{backend}", threads=900)
lc.jit(lambda x: x * x, backend="{backend}", threads=1)(x)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (600 << 20),) * 2)
assert (compiled(x) == x * x).all()
results = []
(other := threading.Thread(target=lambda: results.append(compiled(x)))).start()
other.join()
assert (results[0] == x * x).all()
"""


@pytest.mark.parametrize(
    ("backend", "stack"),
    [("cpp", "8M"), ("llvm", "8M"), pytest.param("cpp", "200M", marks=pytest.mark.exhaustive)],
)
def test_a_call_makes_do_with_the_threads_that_there_is_memory_for(backend, stack):
    command = [sys.executable, "-c", CRAMPED.format(backend=backend)]
    subprocess.run(command, check=True, timeout=180, env=os.environ | {"OMP_STACKSIZE": stack})


def test_a_system_that_cannot_fork():
    script = """
import os
del os.register_at_fork, os.fork, os.sched_getaffinity
import numpy as np
import loopcast as lc

compiled = lc.jit(lambda x: x + 1, backend="llvm")
assert all(compiled(np.ones(2)).sum() == 4 for _ in range(150))
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=180)
