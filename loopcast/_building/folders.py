"""Where builds may be kept. Code is loaded from there, so nobody else may be able to write it."""

from __future__ import annotations

import atexit
import functools
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

# A compiler that runs out of room says so in its own words, so room is checked beforehand.
_LEAST_FREE_BYTES = 32 << 20


def default_folder() -> str:
    import platformdirs  # only here, so that `make gpu` runs where it cannot be installed

    return platformdirs.user_cache_dir("loopcast")


def is_private(status: os.stat_result) -> bool:
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def why_unsafe(folder: Path) -> str | None:
    """Make the folder if there is none, and say why code must not be loaded from it, if so."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not is_private(folder.stat()):
            return "other users can write there"
        for parent in folder.resolve().parents:
            if parent.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
                return f"other users can replace it, through {parent}"
    except OSError as error:
        return error.strerror
    return None


def why_unwritable(folder: Path) -> str | None:
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"?")  # an exhausted quota still allows an empty file
        return "the disk is full" if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES else None
    except OSError as error:
        return error.strerror


def temporary_folders() -> Iterator[Path]:
    """Give private folders that last as long as this process. Each is made when it is reached."""
    # The second is in memory, for when the one disk is full.
    for place in (os.environ.get("TMPDIR") or "/tmp", "/dev/shm", "/var/tmp"):
        try:
            folder = _temporary_folder(place, os.getpid())
        except OSError:
            continue
        if not why_unsafe(folder):
            yield folder


@functools.cache
def _temporary_folder(parent: str, process: int) -> Path:
    folder = os.path.abspath(tempfile.mkdtemp(prefix="loopcast-", dir=parent))

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # a forked child inherits this, and the folder is not its own
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)
