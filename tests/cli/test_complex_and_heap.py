"""The commands, on functions that have complex numbers or need a heap."""

import numpy as np
import pytest

from loopcast._agreement import disagreeing

COMPLEX = """
def f(z, w, c):
    return z * w / (c + 3), np.sqrt(z), (z * z).real, (z * w).sum()
"""
CONTAINERS = """
def f(x):
    found, counts = [], {}
    for v in x:
        if v > 0:
            found.append(np.exp(v))
            counts[v > 1] = counts.get(v > 1, 0) + 1
    return found, counts, set(counts.values())
"""
DRAWS = """
import random
rng = np.random.default_rng(1)
def f(x):
    for i in range(len(x)):
        x[i] += rng.normal() + np.random.random() + random.random()
        print(x[i])
"""
RECURSION = """
def f(x, n=None):
    n = x[0] if n is None else n
    return 1 if n < 2 else n * f(x, n - 1)
"""
PRINTS = """
def f(x):
    for i in range(len(x)):
        print(x[i])
    return x + 1
"""
UNBOUNDED = """
def f(x):
    return np.zeros(x.max() + 1).sum()
"""
GROWS = """
def f(x):
    found = []
    for v in x:
        found.append(v)
    return found
"""
SUBJECTS = pytest.mark.parametrize(
    ("code", "signature"),
    [(COMPLEX, "c64[n], complex64[n], 1+2j"), (CONTAINERS, "f64[n]"), (DRAWS, "f64[n]")],
    ids=["complex", "containers", "draws"],
)


@SUBJECTS
def test_check_agrees(on_code, code, signature):
    report = on_code("check", code, signature, "--backend", "llvm", "--sizes", "n=37", "--json")
    assert report.status == 0, report
    assert report.json["agrees"] and not any(case["skipped"] for case in report.json["cases"])


@pytest.mark.exhaustive
@SUBJECTS
def test_the_other_commands(on_code, code, signature, tmp_path):
    assert on_code("explain", code, signature).text.startswith("f for cpp")
    assert on_code("show", code, signature, "--html", tmp_path / "f.html").status == 0
    options = "--backend", "llvm", "--sizes", "n=37", "--seconds", "0", "--json"
    assert list(on_code("bench", code, signature, *options).json["timings"]) == ["numpy", "llvm"]


@pytest.mark.exhaustive
def test_check_passes_over_back_ends_with_no_heap(on_code):
    verdicts = on_code("check", GROWS, "i64[n]", "--sizes", "n=300", "--json").json["backends"]
    assert verdicts["reference"]["status"] == "agrees"
    assert verdicts["triton-interpret"]["status"] == "unavailable"


def test_complex_results_are_judged_by_their_modulus():
    expected = np.array([1, 1, 1, np.inf, 1], np.complex64)
    actual = np.array([1 + 1e-7j, 1 + 1e-4j, np.nan, np.nan, 1], np.complex64)
    assert disagreeing(actual, expected, np.dtype("f4")).tolist() == [0, 1, 1, 0, 0]
    assert disagreeing(actual, expected).tolist() == [1, 1, 1, 1, 0]


@pytest.mark.parametrize("scalar", ["complex", "c64", "np.complex128"])
def test_an_open_complex_scalar_is_refused(show, scalar):
    assert "write a literal (1+2j)" in show(COMPLEX, f"c64[n], c64[n], {scalar}").error


@pytest.mark.parametrize(
    ("code", "line", "cause"),
    [
        pytest.param(RECURSION, 6, "calls itself", id="recursion"),
        pytest.param(UNBOUNDED, 5, "has no bound", id="unbounded"),
        # These are unrolled first, which takes seconds.
        pytest.param(GROWS, 5, "needs a heap", id="grows", marks=pytest.mark.exhaustive),
        pytest.param(PRINTS, 6, "needs a heap", id="prints", marks=pytest.mark.exhaustive),
        pytest.param(DRAWS, 8, "cannot stand in a loop", id="draws", marks=pytest.mark.exhaustive),
    ],
)
def test_a_heap_is_refused_for_triton_and_for_c(on_code, code, line, cause, tmp_path):
    signature = "f64[n]" if code is DRAWS else "i64[n]"
    for command, *options in (("show", "--backend", "triton"), ("export", "-o", tmp_path)):
        error = on_code(command, code, signature, *options).error
        assert f"kernel.py:{line}: " in error and cause in error, error


def test_text_with_a_heap_is_shown_but_not_run(show, loopcast, tmp_path):
    (path := tmp_path / "f.lcir").write_text(show(GROWS, "i64[n]", "--stage", "logical").text)
    assert loopcast("show", path).text
    for command, *options in (["check"], ["bench"], ["show", "--backend", "triton"]):
        assert "only lc.jit can run" in loopcast(command, path, *options).error
