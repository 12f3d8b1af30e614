"""`opt`, and IR text as the input of the other commands."""

import io
from pathlib import Path

import pytest

from loopcast.codegen.ir.parser import parse
from loopcast.codegen.ir.printer import print_program
from support.programs import kernel

SOFTMAX = Path(__file__).parents[1] / "programs/softmax.lcir"
MIXED = kernel(
    "size n, in a: i32[n], in b: f32[n], out c: f32[n]",
    "axis i = n\nx = load a[i]\ny = load b[i]\nz = mul(x, y)\nstore c[i] = z",
)


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "a program.lcir"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def test_no_pass_runs_by_default(loopcast, file):
    text = loopcast("opt", path := file(MIXED)).text
    assert text == print_program(parse(MIXED, str(path)))
    assert loopcast("opt", file(text)).text == text


def test_named_passes_and_stretches(loopcast):
    expected = loopcast("show", SOFTMAX, "--stage", "simplify").text
    for passes in (
        ["-p", "..simplify"],
        ["-p", "unify_dtypes, tighten_contractions", "--passes", "widen_halves..simplify"],
    ):
        assert loopcast("opt", SOFTMAX, *passes).text == expected


@pytest.mark.parametrize(("backend", "last"), [("cpp", "hoist_scratch"), ("triton", "plan_memory")])
def test_a_pipeline_can_be_resumed(loopcast, file, backend, last):
    chosen = ["--backend", backend]
    names = loopcast("opt", SOFTMAX, "-p", "?", *chosen).error.partition("one of ")[2].split(", ")
    half = file(loopcast("opt", SOFTMAX, "-p", f"..{last}", *chosen).text)
    assert "pass" in loopcast("show", half, *chosen).error
    whole = file(loopcast("opt", half, "-p", f"{names[names.index(last) + 1]}..", *chosen).text)
    assert "compiled by loopcast" in loopcast("show", whole, *chosen).text
    assert "threads" in loopcast("explain", whole, *chosen).text
    assert "cannot be run" in loopcast("check", whole).error
    assert "already scheduled" in loopcast("show", whole, "--diff", "simplify").error


def test_standard_input(loopcast, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(MIXED.encode())))
    assert loopcast("opt", "-p", "unify_dtypes", "--no-positions").text.count("= cast(") == 3


def test_the_policy_resolves_mixed_operands(loopcast, file):
    assert "mul<f32, f32>" in loopcast("opt", file(MIXED), "--promotion", "torch").text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows(loopcast, file, encoding):
    expected = loopcast("opt", file(MIXED)).text
    assert loopcast("opt", file(MIXED.replace("\n", "\r\n").encode(encoding))).text == expected


def test_a_function_as_the_input(on_code):
    assert "mul<f64, f64>" in on_code("opt", "def f(x):\n    return x * 0.5\n", "i8[n]").text


def test_explain_speaks_of_the_texts_own_lines(loopcast, file):
    lines = loopcast("explain", file(MIXED), "--json").json["lines"]
    casts = {x["text"]: [n["to"] for n in x["notes"] if n["kind"] == "cast"] for x in lines}
    assert (casts["z = mul(x, y)"], casts["store c[i] = z"]) == (["f64", "f64"], ["f32"])


def test_check_and_bench_run_it(loopcast, file):
    strided = file(MIXED.replace("in a: i32[n]", "in a: i32[n] strides [-2]"))
    report = loopcast("check", strided, "--backend", "llvm", "--sizes", "n=21", "--json").json
    assert (report["baseline"], report["agrees"]) == ("reference", True)
    report = loopcast(
        "bench", strided, "--backend=llvm", "--sizes=n=9", "--seconds=0", "--json"
    ).json
    assert list(report["timings"]) == ["llvm"]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (MIXED.replace("mul", "times"), [], "a program.lcir:7: "),
        (MIXED.replace("out c", "in c"), [], "a program.lcir:8: "),
        (MIXED.replace("loopcast 1", "loopcast 9"), [], "a program.lcir:1: "),
        ("", [], "a program.lcir:1: "),
        (b"\x7fELF\xff", [], "is not IR text"),
        (MIXED, ["-p", "fuse"], "unknown pass 'fuse'; use one of unify_dtypes"),
        (MIXED, ["-p", "simplify..unify_dtypes"], "write unify_dtypes..simplify"),
        (MIXED, ["-p", "split_lanes"], "--passes ..split_lanes"),
        (MIXED, ["--args", "f32[n]"], "leave out --args"),
    ],
)
def test_a_mistake_gets_one_message(loopcast, file, content, options, cause):
    assert cause in loopcast("opt", file(content), *options).error
