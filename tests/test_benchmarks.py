"""The benchmark's own logic, and its workloads at small sizes. No speed is asserted."""

import numpy as np
import pytest

from benchmarks import (
    assembly,
    attention_memory,
    changing_shapes,
    cliffs,
    compare,
    gradients,
    growing,
    latency,
    programs,
)
from benchmarks.checking import Reference
from benchmarks.contenders import CONTENDERS, Entry
from benchmarks.harness import Outcome, measure
from benchmarks.report import report
from benchmarks.workloads import WORKLOADS, Data
from support.derivatives import check_first
from support.tools import require_module

QUICK = ["--small", "--peers", "numpy", "--rounds", "1", "--turn", "0", "--only", "sobel"]


def measured(name, contenders, rounds=1):
    return measure(WORKLOADS[name], contenders, Data(is_small=True), rounds, turn=0)


def wrong(workload, args):
    return Entry(lambda: workload.function(*args) + 1)


def broken(workload, args):
    raise RuntimeError("no compiler\nand a page of detail")


@pytest.mark.parametrize("contender", ["loopcast", "eager"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_is_right(name, contender):
    if contender == "eager":
        require_module("torch")
    outcome = measured(name, {contender: CONTENDERS[contender]})
    assert outcome.faults == {}
    assert list(outcome.seconds) == [contender] * (
        contender == "loopcast" or WORKLOADS[name].group != "loops"
    )


@pytest.mark.parametrize(
    ("name", "spoil", "is_peer_caught"),
    [
        ("sobel", lambda x: np.nextafter(x, 9), False),
        ("log_softmax", lambda x: x * np.float32(1.00001), False),
        ("log_softmax", lambda x: x * np.float32(1.001), True),
        ("log_softmax", lambda x: np.where(x == x.max(), np.nan, x), True),
        ("log_softmax", lambda x: x.astype(np.float64), True),
        ("self_attention", lambda x: x * np.float32(1.00002), False),
        ("huber_loss", lambda x: x[None], True),
        ("cheapest_offer", lambda x: x + 1, True),
    ],
)
def test_a_spoiled_result_is_caught(name, spoil, is_peer_caught):
    workload = WORKLOADS[name]
    args = workload.make_args(Data(is_small=True))
    reference, right = Reference(workload, args), np.asarray(workload.function(*args))
    assert reference.fault(right, is_ours=True) is None
    assert reference.fault(spoil(right), is_ours=True) is not None
    assert (reference.fault(spoil(right), is_ours=False) is not None) == is_peer_caught


def test_only_right_results_are_timed():
    contenders = {"a": CONTENDERS["numpy"], "b": wrong, "c": broken, "d": lambda *_: None}
    outcome = measured("column_range", contenders)
    assert list(outcome.seconds) == ["a"]
    assert outcome.faults == {
        "b": "148 of 148 elements are wrong",
        "c": "RuntimeError: no compiler",
    }


def test_rounds_are_interleaved_after_the_checks():
    log = []

    def logged(name):
        return lambda workload, args: Entry(lambda: log.append(name) or workload.function(*args))

    measured("column_range", {name: logged(name) for name in "abc"}, rounds=2)
    assert "".join(log) == "abc" + "".join(name * 4 for name in "abc" + "bca")


@pytest.mark.parametrize("fake", [wrong, broken])
@pytest.mark.parametrize(("contender", "status"), [("loopcast", 1), ("numpy", 0)])
def test_only_loopcasts_faults_fail_the_run(monkeypatch, capsys, fake, contender, status):
    monkeypatch.setitem(CONTENDERS, contender, fake)
    assert compare.main(QUICK) == status
    assert f"- sobel, {contender}: " in capsys.readouterr().out


def test_a_whole_run(capsys):
    assert compare.main(QUICK) == 0
    out = capsys.readouterr().out
    assert f"numpy {np.__version__}" in out
    assert [line.split()[1] for line in out.splitlines() if line.startswith("|")][2:] == [
        "sobel",
        "geometric",
    ]


def test_ratios_and_means():
    outcomes = [
        Outcome(WORKLOADS["sobel"], {"loopcast": 1e-6, "a": 16e-6, "b": 8e-6}, {}),
        Outcome(WORKLOADS["leapfrog"], {"loopcast": 4e-6, "a": 2e-6}, {}),
        Outcome(WORKLOADS["mish_f64"], {"a": 5e-6}, {"loopcast": "wrong"}),
    ]
    lines = [line for line in report(outcomes, ["a", "b"]).splitlines() if line.startswith("|")]
    assert [[cell.strip() for cell in line.split("|")[3:-1]] for line in lines[2:]] == [
        ["16", "8", "1", "8.00x"],
        ["2", "-", "4", "0.50x"],
        ["5", "-", "failed", "-"],
        ["2.83x", "8.00x", "", "2.00x"],
    ]


@pytest.mark.parametrize(
    ("instruction", "counts"),
    [
        ("vfmadd231ps\t%ymm0, %ymm1, %ymm2", (1, 0)),
        ("mulpd\t%xmm0, %xmm1", (1, 0)),
        ("vdivss\t%xmm0, %xmm1, %xmm2", (0, 1)),
        ("fmla\tv0.4s, v1.4s, v2.4s", (1, 0)),
        ("fsqrt\td0, d1", (0, 1)),
        ("vmovaps\t%ymm0, %ymm1", (0, 0)),
        ("addq\t$32, %rax", (0, 0)),
    ],
)
def test_instructions_are_told_apart(instruction, counts):
    assert assembly.count_arithmetic(f".L2:\n\t{instruction}\n") == counts


def test_the_assembly_report(capsys):
    assert assembly.main(["--small", "--only", "smooth_blend"]) == 0
    _, name, packed, scalar, *_ = capsys.readouterr().out.splitlines()[-1].split("|")
    assert name.strip() == "smooth_blend"
    assert int(packed) > int(scalar)


@pytest.mark.parametrize(
    "only", [["--only", "grey"], pytest.param([], marks=pytest.mark.exhaustive)], ids=["one", "all"]
)
def test_the_search_for_cliffs(only, capsys):
    assert cliffs.main(["--small", "--peers", "numpy", "--rounds", "1", "--turn", "0", *only]) == 0
    assert "| grey " in capsys.readouterr().out


def test_the_report_on_changing_shapes(capsys):
    changing_shapes.main(["--only", "row_norms", "--backend", "llvm", "--scale", "0.1"])
    cells = capsys.readouterr().out.splitlines()[-2].split("|")
    assert (cells[1].strip(), cells[-2].strip()) == ("row_norms", "4")


def test_a_product_gets_a_floor_and_a_bar(tmp_path, capsys):
    chart = tmp_path / "chart.svg"
    assert compare.main([*QUICK, "linear_relu", "leapfrog", "--chart", str(chart)]) == 0
    out = capsys.readouterr().out
    assert "GFLOP/s" in out and out.count("% |") == 3
    assert "linear_relu (products)" in chart.read_text()


@pytest.mark.parametrize(("name", "count"), [("product", 19 * 74 * 59), ("residual", 38 * 148)])
def test_multiply_adds_are_counted(name, count):
    workload = WORKLOADS[name]
    assert workload.multiply_adds(*workload.make_args(Data(is_small=True))) == count


@pytest.mark.exhaustive
def test_the_networks_agree_with_eager(capsys):
    require_module("torch")
    from benchmarks import models

    assert models.main(["--small", "--peers", "eager", "--rounds", "1", "--turn", "0"]) == 0
    assert "| transformer_training " in capsys.readouterr().out


def test_the_latency_report(capsys):
    assert latency.main(["--small", "--starters"]) == 0
    rows = [line.split("|")[1].strip() for line in capsys.readouterr().out.splitlines() if line]
    assert {"loopcast", "through Python", "repeated"} <= {*rows}


@pytest.mark.exhaustive
def test_the_latency_of_tensors():
    require_module("torch"), require_module("triton")
    assert all(float(microseconds) > 0 for _, microseconds in latency.tensor_calls(1000))


def test_the_report_on_containers(capsys, monkeypatch):
    monkeypatch.setattr(growing, "PROGRAMS", (growing.peaks,))
    growing.main(["--alone", "--size", "2000", "--turn", "0"])
    assert "| peaks |" in capsys.readouterr().out


def test_the_memory_report(capsys):
    assert attention_memory.main(["--positions", "300"]) == 0
    assert capsys.readouterr().out.startswith("300 positions: ")


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_the_example_programs_agree_with_numpy(name, capsys):
    assert programs.main(["--small", "--only", name, "--rounds", "1", "--turn", "0"]) == 0
    assert f"| `{name}` |" in capsys.readouterr().out


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", gradients.cases(2), ids=lambda case: case[0].__name__)
def test_the_gradients_are_right(case):
    function, _, (x, *others) = case
    check_first(lambda x: function(x, *others), x.astype(float))
