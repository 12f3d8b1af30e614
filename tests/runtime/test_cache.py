import numpy as np
import pytest

import loopcast as lc
from loopcast._runtime.cache import DiskCache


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
        built.append({path: path.stat().st_mtime_ns for path in tmp_path.glob("*.so")})
    assert built[0] == built[1] and list(map(len, built)) == [1, 1, 2]


def test_a_folder_that_cannot_be_written_costs_only_a_warning(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.warns(RuntimeWarning, match="LOOPCAST_CACHE_DIR"):
        assert lc.jit(lambda x: x + 1)(np.zeros(3))[0] == 1
