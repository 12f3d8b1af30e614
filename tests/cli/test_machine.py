"""`bench`, `doctor` and `cache`."""

import itertools

import numpy as np
import pytest

import loopcast as lc
from loopcast.cli import _bench, _doctor
from support.tools import require_program


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_compile_time_is_kept_apart(on_code, monkeypatch, folder):
    class Clock:
        """A first call takes 9 s. Later ones take 0.5 s in NumPy, and 0.125 s compiled."""

        def ticks(first, later):
            return [0, first, 0, *[0, later] * 3, 0]

        perf_counter = itertools.accumulate([*ticks(0.5, 0.5), *ticks(9, 0.125)]).__next__

    monkeypatch.setattr(_bench, "time", Clock)
    options = ["--backend", "llvm", "--sizes", "n=10", "--seconds", "0", "--threads", "1", "--json"]
    report = on_code("bench", "def f(x):\n    return -x\n", "f32[n]", *options).json
    assert (report["sizes"], report["threads"]) == ({"n": 10}, 1)
    assert report["timings"]["llvm"] == {
        "seconds": 0.125,
        "fastest": 0.125,
        "calls": 3,
        "compile_seconds": 8.875,
        "speedup": 4,
    }
    assert not folder.exists()


def test_each_timed_call_gets_the_same_values(on_code):
    code = "def f(x):\n    print(x[0])\n    x *= 2\n"
    run = on_code("bench", code, "f32[4]", "--backend", "reference", "--seconds", "0")
    values = run.err.splitlines()
    assert values == values[:1] * 8
    assert [line.split()[0] for line in run.out.splitlines()[3:]] == ["numpy", "reference"]


def test_made_up_sizes_keep_the_work_in_bounds(on_code):
    options = ["--backend", "llvm", "--seconds", "0", "--no-baseline", "--json"]
    report = on_code(
        "bench", "def f(x):\n    return (x[:, None] * x).max()\n", "f32[n]", *options
    ).json
    assert 1000 < report["sizes"]["n"] < 50_000
    assert list(report["timings"]) == ["llvm"]


def test_doctor_on_this_machine(loopcast, folder):
    require_program("g++")
    report = loopcast("doctor", "--json").json
    assert report["is_healthy"]
    for name in ("processor", "compiler", "openmp", "llvm", "cache"):
        assert report["checks"][name]["status"] == "ok"
    assert {"triton", "gpu"} <= report["checks"].keys()
    assert str(folder) in report["checks"]["cache"]["detail"]


@pytest.mark.parametrize(
    ("variables", "name", "status", "detail"),
    [
        ({"PATH": "", "CXX": ""}, "compiler", "absent", "no C++ compiler"),
        ({"CXX": "absent"}, "compiler", "broken", "CXX=absent was not found"),
        ({"CXX": "false"}, "openmp", "broken", "failed"),
        ({"LOOPCAST_CPU": "z80"}, "processor", "broken", "use one of baseline"),
        ({"LOOPCAST_NUM_THREADS": "x"}, "threads", "broken", "give a count"),
        ({"LOOPCAST_CACHE_DIR": __file__}, "cache", "broken", "set LOOPCAST_CACHE_DIR"),
    ],
)
def test_doctor_finds_what_is_wrong(loopcast, monkeypatch, variables, name, status, detail):
    if name != "openmp":
        monkeypatch.setattr(_doctor, "_trial", lambda *_: "")
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    run = loopcast("doctor")
    [line] = [line for line in run.out.splitlines() if line.startswith(name)]
    assert (run.status, line.split()[1], run.err) == (status == "broken", status, "")
    assert detail in line


def test_the_cache_is_listed_and_cleared(loopcast, folder):
    require_program("g++")
    assert loopcast("cache").text == f"0 files, 0 B, in {folder}\n"
    assert loopcast("cache", "clear").text.startswith("removed 0 files")
    lc.jit(np.negative, backend="cpp")(np.ones(3))
    (folder / "notes.txt").write_text("mine")
    files = loopcast("cache", "list", "--json").json["files"]
    assert {".cpp", ".so"} <= {file["name"][32:] for file in files}
    assert all((folder / file["name"]).stat().st_size == file["bytes"] for file in files)
    assert "C++ of negative" in loopcast("cache").text
    assert loopcast("cache", "clear").text.startswith(f"removed {len(files)} files")
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
    assert "use one of list, clear" in loopcast("cache", "purge").error
