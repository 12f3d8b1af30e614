import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import loopcast as lc
from loopcast._building.cache import DiskCache, trim
from support.tools import require_program

CPU_BACKENDS = pytest.mark.parametrize(
    "backend", ["cpp", pytest.param("llvm", marks=pytest.mark.exhaustive)]
)


def caller(folder, backend, before="", launcher=(), **variables):
    """A process that prints 24.0."""
    call = f"print(lc.jit(lambda x: (x * 2).sum(), backend={backend!r})(np.ones(12)))"
    script = f"import numpy as np, loopcast as lc\n{before}\n{call}"
    env = os.environ | {"LOOPCAST_CACHE_DIR": str(folder)} | variables
    command, pipe = [*launcher, sys.executable, "-c", script], subprocess.PIPE
    return subprocess.Popen(command, env=env, stdout=pipe, stderr=pipe, start_new_session=True)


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
        for path in (path for path in tmp_path.iterdir() if path.suffix != ".sum"):
            os.truncate(path, path.stat().st_size // 2)


@CPU_BACKENDS
def test_sixteen_processes_at_once(tmp_path, backend):
    # They are forked after the imports, which is cheap and makes them start together.
    forking = """
import os, sys
children = []
while len(children) < 15 and (child := os.fork()):
    children.append(child)
if child:
    import atexit
    atexit.register(lambda: [os.waitpid(child, 0) for child in children])"""
    out, err = caller(tmp_path, backend, forking, PYTHONUNBUFFERED="").communicate()
    assert (out, err) == (b"24.0\n" * 16, b"")
    assert not list(tmp_path.glob("building-*"))


def test_a_kill_while_the_compiler_is_writing(tmp_path):
    folder, stalled, compiler = tmp_path / "cache", tmp_path / "stalled", tmp_path / "c++"
    compiler.write_text(f"""#!/bin/sh
for last; do :; done
if [ "$last" != --version ] && [ ! -e '{stalled}' ]; then
    printf '\\177ELF' > "$last"; touch '{stalled}'; sleep 600
fi
exec {require_program("g++")} "$@"
""")
    compiler.chmod(0o700)
    killed = caller(folder, "cpp", CXX=str(compiler))
    while not stalled.exists() and killed.poll() is None:
        time.sleep(0.02)
    os.killpg(killed.pid, signal.SIGKILL)
    assert killed.communicate()[0] == b""
    assert list(folder.glob("building-*/*.so")) and not list(folder.glob("*.so"))
    assert caller(folder, "cpp", CXX=str(compiler)).communicate() == (b"24.0\n", b"")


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


@CPU_BACKENDS
def test_a_disk_that_fills_in_the_middle_of_a_write(tmp_path, monkeypatch, backend):
    def write(path, data, real=Path.write_bytes):
        if tmp_path not in path.parents:
            return real(path, data)
        real(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", write)
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path))
    with pytest.warns(RuntimeWarning, match="No space left"):
        assert lc.jit(lambda x: x + 17, backend=backend)(np.zeros(3))[0] == 17
    assert not list(tmp_path.iterdir())


def test_a_disk_that_fills_under_the_compiler(tmp_path, monkeypatch):
    folder, full, compiler = tmp_path / "cache", tmp_path / "full", tmp_path / "c++"
    compiler.write_text(f"""#!/bin/sh
for last; do :; done
case "$last" in '{folder}'/*) touch '{full}'; echo 'error: out of room' >&2; exit 1; esac
exec {require_program("g++")} "$@"
""")
    compiler.chmod(0o700)

    def usage(path, real=shutil.disk_usage):
        is_full = full.exists() and path.is_relative_to(folder)
        return SimpleNamespace(free=0) if is_full else real(path)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(folder))
    monkeypatch.setenv("CXX", str(compiler))
    with pytest.warns(RuntimeWarning, match="the disk is full"):
        assert lc.jit(lambda x: x + 18, backend="cpp")(np.zeros(3))[0] == 18


def test_with_no_room_anywhere_the_error_says_so_and_nothing_bad_is_kept(tmp_path):
    limit = """
import resource, sys
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"""
    out, err = caller(tmp_path, "llvm", limit).communicate()
    assert out == b"" and b"BackendError" in err and b"no folder can take a build" in err
    assert not list(tmp_path.iterdir())


@CPU_BACKENDS
def test_a_read_only_home(tmp_path, backend):
    # Root writes anywhere, until it gives up that right.
    launcher = []
    if os.geteuid() == 0:
        launcher = [require_program("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-all"]
    home, spare = tmp_path / "home", tmp_path / "spare"
    home.mkdir(0o500), spare.mkdir()
    places = {"HOME": str(home), "XDG_CACHE_HOME": "", "TMPDIR": str(spare)}
    out, err = caller("", backend, launcher=launcher, **places).communicate()
    assert out == b"24.0\n" and b"Permission denied" in err
    assert not [*home.iterdir(), *spare.iterdir()]


@CPU_BACKENDS
def test_a_call_builds_nothing_in_a_folder_that_others_can_write(tmp_path, monkeypatch, backend):
    tmp_path.chmod(0o777)
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with pytest.warns(RuntimeWarning, match="other users can write there"):
        assert lc.jit(lambda x: x + 19, backend=backend)(np.zeros(3))[0] == 19
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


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
