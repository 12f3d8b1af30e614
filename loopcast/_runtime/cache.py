"""Built files on disk, named by a hash of all that went into them. Safe to delete at any time."""

from __future__ import annotations

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from loopcast.codegen.errors import BackendError


class DiskCache:
    def __init__(self, folder: Path | None = None) -> None:
        chosen = folder or os.environ.get("LOOPCAST_CACHE_DIR")
        self.folder = Path(chosen or _users_folder()).absolute()

    def file(self, key: Sequence[str], suffix: str, make: Callable[[Path], None]) -> Path:
        name = hashlib.sha256(repr(tuple(key)).encode()).hexdigest()[:32] + suffix
        if os.path.isfile(self.folder / name):
            return self.folder / name
        path = _writable(self.folder) / name
        try:
            # Renamed into place, so that no other process sees half a file.
            with tempfile.TemporaryDirectory(prefix="building-", dir=path.parent) as scratch:
                make(Path(scratch, name))
                os.replace(Path(scratch, name), path)
        except OSError as error:
            cause = (
                f"cannot write {path}: {error.strerror}; set LOOPCAST_CACHE_DIR to another folder"
            )
            raise BackendError(cause) from None
        return path


def _users_folder() -> str:
    import platformdirs  # only here, so that `make gpu` runs where it cannot be installed

    return platformdirs.user_cache_dir("loopcast")


def _writable(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = (
            f"loopcast cannot keep builds in {folder} ({error.strerror}); set LOOPCAST_CACHE_DIR"
        )
        warnings.warn(cause, RuntimeWarning, stacklevel=1)
        return _temporary_folder(os.getpid())
    return folder


@functools.cache
def _temporary_folder(process: int) -> Path:
    folder = tempfile.mkdtemp(prefix="loopcast-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # a forked child inherits this, and the folder is not its own
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)
