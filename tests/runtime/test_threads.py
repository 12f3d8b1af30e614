import os
import subprocess
import sys

import pytest

from loopcast._runtime.threads import cpu_quota, default_threads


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


FORKING = """
import multiprocessing
import numpy as np
import loopcast as lc

compiled = lc.jit(lambda x: np.exp(x).sum(), threads=2)

def work():
    return compiled(np.linspace(0, 1, 1 << 20))

want = work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(work).get(30) == want
"""


def test_a_forked_child_gets_the_same_bits():
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=120)
