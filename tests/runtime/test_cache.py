import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import loopcast as lc
from loopcast._runtime.cache import DiskCache, trim

CPU_BACKENDS = pytest.mark.parametrize("backend", ["cpp", "llvm"])


def caller(folder, backend, before=""):
    """A process that prints 24.0."""
    call = f"print(lc.jit(lambda x: (x * 2).sum(), backend={backend!r})(np.ones(12)))"
    script = f"import numpy as np, loopcast as lc\n{before}\n{call}"
    env = os.environ | {"LOOPCAST_CACHE_DIR": str(folder)}
    return subprocess.Popen([sys.executable, "-c", script], env=env, stdout=subprocess.PIPE)


def writing(text):
    return lambda path: path.write_text(text)


def test_a_file_is_made_once_for_each_key(tmp_path):
    made = []

    def make(path):
        made.append(path)
        path.write_text(str(len(made)))

    keys = (["a", "b"], ["ab"], ["a", "b"])
    texts = [DiskCache(tmp_path / "new").file(key, ".txt", make).read_text() for key in keys]
    assert texts == ["1", "2", "1"]


def test_a_failed_build_leaves_nothing(tmp_path):
    def make(path):
        path.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        DiskCache(tmp_path).file(["a"], ".txt", make)
    assert not list(tmp_path.iterdir())


def test_equal_source_is_built_once(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path))
    built = []
    for addend in (1, 1, 2):
        assert lc.jit(lambda x, addend=addend: x + addend)(np.zeros(3))[0] == addend
        built.append({path: path.stat().st_ino for path in tmp_path.glob("*.so")})
    assert built[0] == built[1] and list(map(len, built)) == [1, 1, 2]


def test_a_folder_that_cannot_be_written_costs_only_a_warning(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.warns(RuntimeWarning, match="LOOPCAST_CACHE_DIR"):
        assert lc.jit(lambda x: x + 1)(np.zeros(3))[0] == 1


@pytest.mark.parametrize("damage", [b"", b"goo", b"goof"])
@pytest.mark.parametrize("suffix", ["", ".sum"])
def test_a_damaged_file_is_made_again(tmp_path, damage, suffix):
    path = DiskCache(tmp_path).file(["a"], ".txt", writing("good"))
    path.with_name(path.name + suffix).write_bytes(damage)
    assert DiskCache(tmp_path).file(["a"], ".txt", writing("new")).read_text() == "new"


@CPU_BACKENDS
def test_truncated_builds_give_the_right_answer(tmp_path, backend):
    for _ in range(2):
        assert caller(tmp_path, backend).communicate()[0] == b"24.0\n"
        for path in tmp_path.glob("*o"):
            os.truncate(path, path.stat().st_size // 2)


@CPU_BACKENDS
@pytest.mark.parametrize("count", [3, pytest.param(16, marks=pytest.mark.exhaustive)])
def test_many_processes_at_once(tmp_path, backend, count):
    callers = [caller(tmp_path, backend) for _ in range(count)]
    assert [process.communicate()[0] for process in callers] == [b"24.0\n"] * count
    assert not list(tmp_path.glob("building-*"))


def test_a_kill_between_a_file_and_its_checksum(tmp_path):
    killer = """
import os, signal
def replace(source, target, replace=os.replace):
    replace(source, target)
    if str(target).endswith(".so"):
        os.kill(os.getpid(), signal.SIGKILL)
os.replace = replace"""
    killed = caller(tmp_path, "cpp", killer)
    assert (killed.communicate()[0], killed.returncode) == (b"", -signal.SIGKILL)
    assert caller(tmp_path, "cpp").communicate()[0] == b"24.0\n"


@CPU_BACKENDS
def test_a_full_disk_costs_only_a_warning(tmp_path, monkeypatch, backend):
    def usage(path, real=shutil.disk_usage):
        return SimpleNamespace(free=0) if path == tmp_path else real(path)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path))
    with pytest.warns(RuntimeWarning, match="the disk is full"):
        assert lc.jit(lambda x: x + 1, backend=backend)(np.zeros(3))[0] == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("opened", "mode"), [(".", 0o777), (".", 0o770), ("..", 0o777)])
def test_nothing_is_taken_from_a_folder_that_others_can_write(tmp_path, opened, mode):
    cache = DiskCache(tmp_path / "cache")
    path = cache.file([str(tmp_path)], ".txt", writing("theirs"))
    assert (cache.folder.stat().st_mode | path.stat().st_mode) & 0o077 == 0
    (cache.folder / opened).chmod(mode)
    with pytest.warns(RuntimeWarning, match="other users"):
        assert cache.file([str(tmp_path)], ".txt", writing("ours")).read_text() == "ours"


def test_trimming_keeps_what_was_used_last_and_what_is_not_ours(tmp_path):
    cache = DiskCache(tmp_path)
    paths = [cache.file([key], ".txt", writing("x" * 100)) for key in "abc"]
    (tmp_path / "notes.txt").write_text("x" * 1000)
    for name in ("building-abandons", "building-underway"):
        (tmp_path / name).mkdir()
    for age, path in enumerate([*paths, tmp_path / "notes.txt", tmp_path / "building-abandons"]):
        os.utime(path, (age, age))
    cache.file(["a"], ".txt", writing("again"))
    trim(tmp_path, 250)
    kept = [path.name + suffix for path in (paths[0], paths[2]) for suffix in ("", ".sum")]
    assert set(os.listdir(tmp_path)) == {*kept, "notes.txt", "building-underway"}
