"""Real inputs, results that are only partly written, and shapes that are learnt."""

import textwrap

import ml_dtypes
import numpy as np
import pytest

from loopcast.backends.llvm import LlvmBackend
from support.tools import require_module

CODE = """
    import numpy as np
    from numpy import empty_like

    def segment_sums(starts, x, scale=1):
        if np.any(starts[1:] < starts[:-1]):
            raise ValueError("unsorted")
        out = np.zeros(len(starts) - 1, x.dtype)
        for i in range(len(out)):
            for j in range(starts[i], starts[i + 1]):
                out[i] += x[j] * scale
        return out

    def segments():
        return np.array([0, 2, 2, 7]), np.arange(7, dtype=np.float32)

    def unsorted():
        return {"starts": np.array([3, 2]), "x": np.ones(4)}

    def shift(a, b, state):
        a += b
        state["total"] += a.sum()

    def overlapping():
        x = np.arange(9)
        return x[:0:-1], x[:-1], {"total": 0}

    def positives(x):
        out, spare, count = np.empty(len(x), x.dtype), empty_like(x), 0
        for value in x:
            if value > 0:
                out[count] = spare[count] = value + 1
                count += 1
        return out, spare

    def root(a):
        from scipy.linalg import cholesky
        return cholesky(a * 4) * 2

    def definite():
        return np.eye(3) + 1
"""


@pytest.fixture
def run(loopcast, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "code.py").write_text(textwrap.dedent(CODE))
    return lambda command, name, *options: loopcast(command, f"code.py:{name}", *options)


ON_LLVM = "--backend", "llvm", "--json"


@pytest.mark.parametrize("inputs", ["segments", "code.py:segments", "saved.npz"])
def test_check_takes_real_inputs(run, inputs):
    np.savez("saved.npz", np.array([0, 2, 7]), x=np.ones(7, np.float32), scale=0.1)
    report = run("check", "segment_sums", "--inputs", inputs, *ON_LLVM).json
    assert report["agrees"] and [case["values"] for case in report["cases"]] == ["given"]


def test_an_archive_keeps_bfloat16_and_python_numbers(run):
    np.savez("saved.npz", np.array([0, 2]), np.ones(7, ml_dtypes.bfloat16), 2)
    text = run("show", "segment_sums", "--inputs", "saved.npz", "--stage", "ir").text
    assert "x: bf16[7]" in text and "f64" not in text


def test_bench_takes_real_inputs_and_tunes(run):
    options = "--inputs", "segments", "--seconds", "0", "--autotune"
    assert list(run("bench", "segment_sums", *options, *ON_LLVM).json["timings"]) == [
        "numpy",
        "llvm",
    ]


def test_copies_keep_overlap_and_objects():
    from loopcast.backends.arrays import NUMPY
    from loopcast.cli._running import copy_arguments

    x, state = np.arange(9), {"total": 0}
    a, b, copied = copy_arguments([x[:0:-1], x[:-1], state], NUMPY)
    assert np.shares_memory(a, b) and not np.shares_memory(a, x) and a.strides == (-8,)
    assert (a == x[:0:-1]).all() and copied == state and copied is not state


def test_each_run_starts_from_the_same_inputs(run):
    assert run("check", "shift", "--inputs", "overlapping", *ON_LLVM).json["agrees"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--inputs", "unsorted"], "it fails on these inputs"),
        (["--inputs", "missing"], "has no function 'missing'"),
        (["--inputs", "shift"], "shift raised TypeError"),
        (["--inputs", "missing.npz"], "cannot read missing.npz"),
        (["--inputs", "text.npz"], "not an archive of arrays"),
        (["--inputs", "objects.npz"], "save only arrays and numbers"),
        (["--inputs", "data.csv"], "give FILE.npz"),
        (["--inputs", "segments", "--args", "f32[n]"], "do not go together"),
    ],
)
def test_mistakes(run, tmp_path, options, words):
    (tmp_path / "text.npz").write_text("1, 2")
    np.savez("objects.npz", np.array([{}]))
    assert words in run("check", "segment_sums", *options, "--backend", "reference").error


def test_what_is_never_written_is_left_out_and_the_rest_is_not(run, monkeypatch):
    np.savez("saved.npz", np.float32([5, -1, -1, 7, -1]))
    source = LlvmBackend.source
    check = "check", "positives", "--inputs", "saved.npz", *ON_LLVM
    assert run(*check).json["agrees"]
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", "other")
    monkeypatch.setattr(LlvmBackend, "source", lambda *a: source(*a).replace("fadd", "fsub"))
    report = run(*check).json
    assert report["cases"][0]["unwritten"] == 6
    faults = [fault["message"] for fault in report["backends"]["llvm"]["faults"]]
    assert faults == [f"result[{n}][0] is 4.0, not 6.0 (2 of 5 elements differ)" for n in (0, 1)]


def test_shapes_that_are_learnt(run, on_code):
    require_module("scipy")
    assert "--inputs" in run("explain", "root", "--args", "f64[n,n]").error
    assert "on made-up values" in run("show", "root", "--args", "f64[9,9]").error
    assert "cholesky is called in NumPy" in run("explain", "root", "--inputs", "definite").text
    for operand in ("a", "a + 1"):
        code = f"import scipy.linalg\ndef f(a): return scipy.linalg.expm({operand}) * 2"
        assert "f32[4, 4] = mul(" in on_code("show", code, "f32[4,4]", "--stage", "graph").text
