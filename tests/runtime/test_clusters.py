"""The examples that use several processes. Each checks its own result."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.tools import require_module

# They are slow to start, so only CI and `make test-all` run them.
pytestmark = pytest.mark.exhaustive
EXAMPLES = Path(__file__).parents[2] / "examples/processes"


def run(example, cache):
    env = os.environ | {"LOOPCAST_CACHE_DIR": str(cache)}
    command = [sys.executable, EXAMPLES / example]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    # Only the workers call anything compiled.
    assert list(cache.glob("*o"))
    return done.stdout


def test_a_dask_cluster(tmp_path):
    require_module("distributed")
    assert run("dask_blocks.py", tmp_path) == "4 blocks agree with NumPy\n"


def test_distributed_data_parallel(tmp_path):
    require_module("torch")
    assert "with the weights of eager PyTorch" in run("data_parallel.py", tmp_path)
