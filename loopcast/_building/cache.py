"""Built files on disk, named by a hash of all that went into them. Safe to delete at any time.

Beside each file lies its checksum, without which it is not used.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from loopcast._building import folders
from loopcast.codegen.errors import BackendError

MOST_BYTES = 1 << 30
_CHECKSUM, _SCRATCH = ".sum", "building-"
# Nothing else in the folder is ever removed: it may be one that the user keeps other things in.
_OURS = re.compile(rf"[0-9a-f]{{32}}\.[.\w]+|{_SCRATCH}\w{{8}}")
# A scratch folder of this age was left by a process that was killed.
_ABANDONED_SECONDS = 24 * 3600


class DiskCache:
    def __init__(self, folder: Path | None = None) -> None:
        chosen = folder or os.environ.get("LOOPCAST_CACHE_DIR")
        self.folder = Path(chosen or folders.default_folder()).absolute()

    def has(self, key: Sequence[str], suffix: str) -> bool:
        return _is_sound(self.folder / _name(key, suffix))

    def file(self, key: Sequence[str], suffix: str, make: Callable[[Path], None]) -> Path:
        name, folder = _name(key, suffix), self.folder
        if not (problem := folders.why_unsafe(folder) or _provide(folder / name, make)):
            return folder / name
        cause = f"loopcast cannot keep builds in {folder} ({problem}); set LOOPCAST_CACHE_DIR"
        warnings.warn(cause, RuntimeWarning, stacklevel=1)
        for spare in folders.temporary_folders():
            if not (problem := _provide(spare / name, make)):
                return spare / name
        raise BackendError(
            f"no folder can take a build ({problem}); set LOOPCAST_CACHE_DIR to one that has room"
        )


def _name(key: Sequence[str], suffix: str) -> str:
    return hashlib.sha256(repr(tuple(key)).encode()).hexdigest()[:32] + suffix


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.name.encode() + path.read_bytes()).digest()


def _is_sound(path: Path) -> bool:
    try:
        if _checksum(path) != path.with_name(path.name + _CHECKSUM).read_bytes():
            return False
        if not folders.is_private(path.stat()):
            return False
    except OSError:
        return False
    with contextlib.suppress(OSError):  # a read-only cache still serves
        os.utime(path)
    return True


def _provide(path: Path, make: Callable[[Path], None]) -> str | None:
    """Make the file unless a sound one is there, or say why that could not be done."""
    if _is_sound(path):
        return None
    if problem := folders.why_unwritable(path.parent):
        return problem
    # It is renamed into place, so that no other process sees half a file.
    try:
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=path.parent) as scratch:
            built, checksum = Path(scratch, path.name), Path(scratch, path.name + _CHECKSUM)
            try:
                make(built)
            except BackendError:
                # A compiler says in its own words that it has run out of room.
                if problem := folders.why_unwritable(Path(scratch)):
                    return problem
                raise
            checksum.write_bytes(_checksum(built))
            for file in (built, checksum):
                file.chmod(file.stat().st_mode & 0o700)
                os.replace(file, path.parent / file.name)
    except OSError as error:
        return error.strerror or str(error)
    if path.name.startswith("0"):  # one build in sixteen, since it looks at every file
        with contextlib.suppress(OSError):  # the build is good, whatever else is in the folder
            trim(path.parent, MOST_BYTES)
    return None


def trim(folder: Path, most_bytes: int) -> None:
    """Remove the files that have gone longest unused, until the rest fit."""
    for scratch in folder.glob(f"{_SCRATCH}*"):
        with contextlib.suppress(FileNotFoundError):  # another process is trimming too
            age = time.time() - scratch.stat().st_mtime
            if _OURS.fullmatch(scratch.name) and age > _ABANDONED_SECONDS:
                shutil.rmtree(scratch, ignore_errors=True)
    files = ((status.st_mtime, status.st_size, path) for path, status in entries(folder).items())
    for _, size, path in sorted(files, reverse=True):
        if (most_bytes := most_bytes - size) < 0:
            path.with_name(path.name + _CHECKSUM).unlink(missing_ok=True)
            path.unlink(missing_ok=True)


def entries(folder: Path) -> dict[Path, os.stat_result]:
    """The built files, without their checksums."""
    found = {}
    for path in folder.iterdir() if folder.is_dir() else ():
        if _OURS.fullmatch(path.name) and path.suffix not in ("", _CHECKSUM):
            with contextlib.suppress(FileNotFoundError):
                found[path] = path.stat()
    return found
