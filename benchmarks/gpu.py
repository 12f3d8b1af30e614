"""`make gpu`: the contract tests on the device, and then the race, within a time budget.

It imports no third-party package itself, so that it can say which are missing.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_NEEDED = ("numpy", "ml_dtypes", "torch", "triton", "pytest")
_HAS_GPU = "import sys, torch; sys.exit(not torch.cuda.is_available())"
# The most of the budget that the tests may take.
_TESTS_SHARE = 0.45
# The race starts no workload this close to the end.
_LAST_WORKLOAD_SECONDS = 30


def run_python(arguments: Sequence[str], seconds: float, cache: str) -> str | None:
    """What went wrong, if anything."""
    # Other packages' plug-ins for pytest are slow to load, and none is needed.
    settings = {"LOOPCAST_CACHE_DIR": cache, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-u", *arguments]
    # In a group of its own, so that its workers and compilers can be stopped with it.
    child = subprocess.Popen(command, cwd=_ROOT, env=os.environ | settings, process_group=0)
    try:
        return "failed" if child.wait(max(seconds, 0)) else None
    except subprocess.TimeoutExpired:
        return "ran out of time"
    finally:
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def tests_command() -> list[str]:
    """Most of the tests' time goes on compiling, so they use several cores if they can."""
    workers = ["-p", "xdist.plugin", "-n", str(min(8, len(os.sched_getaffinity(0))))]
    selection = ["tests/gpu", "-k", "hardware", "-q", "--tb=short", "-rfEs"]
    return ["-m", "pytest", *selection, *(workers if importlib.util.find_spec("xdist") else [])]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu",
        description="Test loopcast on a GPU, and race it. Other options go to benchmarks.gpu_race.",
    )
    parser.add_argument("--budget", type=float, default=465, help="seconds (%(default)s)")
    options, for_race = parser.parse_known_args(argv)
    end = time.monotonic() + options.budget
    if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        sys.exit(
            f"{sys.executable} lacks {', '.join(missing)}. Install what is missing, "
            "or name another Python, as in `make gpu PYTHON=.venv/bin/python`."
        )
    with tempfile.TemporaryDirectory(prefix="loopcast-") as cache:
        if subprocess.run([sys.executable, "-c", _HAS_GPU], check=False).returncode:
            sys.exit(f"PyTorch finds no GPU from {sys.executable}.")
        faults = {"tests": run_python(tests_command(), _TESTS_SHARE * options.budget, cache)}
        left = end - time.monotonic()
        race = ["-m", "benchmarks.gpu_race", f"--budget={left - _LAST_WORKLOAD_SECONDS}", *for_race]
        faults["race"] = run_python(race, left, cache)
    print("; ".join(f"{part}: {fault or 'passed'}" for part, fault in faults.items()))
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())
