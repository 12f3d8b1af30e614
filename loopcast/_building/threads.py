"""How many threads a kernel may use."""

from __future__ import annotations

import ctypes
import math
import os
from pathlib import Path

from loopcast.backends.cpu.forking import at_fork
from loopcast.codegen.errors import InvalidValueError

MOST_THREADS = 1024
# Among Linux's flags for a process.
_FORKED_WITHOUT_EXEC = 0x40


class _Pool:
    """The state of GNU OpenMP's threads. A forked child that asks for them waits for ever."""

    is_started = is_lost = False


def _has_openmp() -> bool:
    """Whether OpenMP is loaded. Another library, such as PyTorch, may have started its threads."""
    try:
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _is_forked() -> bool:
    """Whether this process was forked and has not started another program since."""
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


def _after_fork() -> None:
    _Pool.is_lost = _Pool.is_started or _has_openmp()


at_fork(after_in_child=_after_fork)
if _is_forked():  # before loopcast was imported
    _after_fork()


def claim_threads(wanted: int) -> int:
    """How many the kernel that is about to run can have."""
    if _Pool.is_lost:
        return 1
    _Pool.is_started |= wanted > 1
    return wanted


def default_threads() -> int:
    if text := os.environ.get("LOOPCAST_NUM_THREADS", "").strip():
        return checked_threads(int(text) if text.isdecimal() else text, "LOOPCAST_NUM_THREADS")
    # It may list a count for each level of nesting. OpenMP ignores a malformed one.
    text = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if text.isdecimal() and int(text):
        return min(int(text), MOST_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, cpu_quota(Path("/sys/fs/cgroup")) or MOST_THREADS)


def checked_threads(count: object, source: str) -> int:
    if isinstance(count, bool) or not isinstance(count, int) or not 1 <= count <= MOST_THREADS:
        raise InvalidValueError(f"{source} is {count!r}; give a count from 1 to {MOST_THREADS}")
    return count


def cpu_quota(cgroup: Path) -> int | None:
    """How many cores' worth of time a container may use, under cgroup v2 or v1."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((cgroup / name).read_text() for name in files).split()
        except (OSError, ValueError):
            continue
        return math.ceil(int(quota) / int(period)) if quota.isdecimal() else None
    return None
