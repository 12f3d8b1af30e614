"""`make gpu` and its race, as far as they go with no GPU."""

import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks import gpu as command
from support.tools import require_program

ROOT = Path(__file__).parents[2]


@pytest.fixture
def race(machine, monkeypatch):
    """Inductor cannot compile for the stand-in, so eager PyTorch takes its lane."""
    monkeypatch.setattr("torch.compile", lambda function, **_: function)
    from benchmarks import gpu_race

    return gpu_race


def rows(text):
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    return {cells[0]: cells[1:] for cells in lines if cells}


def test_the_race_reports_each_ratio_where_it_applies(race, machine, capsys):
    machine.duration_of = lambda launch: 3e-6  # and an event takes 1e-6
    assert race.main(["--small", "--only", "leapfrog", "linear_bfloat16", "mandelbrot"]) == 0
    table = rows(capsys.readouterr().out)
    assert table["leapfrog"][:6] == ["1.0", "1.0", "4.0", "0.25x", "25%", "-"]
    assert table["linear_bfloat16"][3:6] == ["0.25x", "-", "25%"]
    assert table["mandelbrot"][:2] + table["mandelbrot"][3:6] == ["-"] * 5
    assert table["aim"][3:6] == ["1.10x", "85%", "85%"]
    assert all(float(cell) > 0 for cell in table["leapfrog"][6:9])  # the host's times


@pytest.mark.exhaustive
def test_the_whole_race(race, capsys):
    assert race.main(["--small"]) == 0
    assert "failed" not in capsys.readouterr().out


def test_a_wrong_result_fails_the_race(race, monkeypatch, capsys):
    monkeypatch.setattr(race, "compiled", lambda workload: lambda image: image[2:, 2:])
    assert race.main(["--small", "--only", "sobel"]) == 1
    assert re.search(r"sobel, loopcast: .* elements are wrong", capsys.readouterr().out)


def test_the_race_names_what_it_had_no_time_for(race, capsys):
    assert race.main(["--budget=-1", "--only", "sobel", "heat"]) == 0
    assert "No time was left for: --only sobel heat" in capsys.readouterr().out


def test_the_least_bytes_count_each_update(race):
    workload = race.WORKLOADS["leapfrog"]
    args = workload.make_args(race.Data(is_small=True))
    assert race.traffic(workload, args) == (3 * args[0].nbytes, 2 * args[0].nbytes)


def test_missing_packages_are_named():
    make = [require_program("make"), "gpu", f"PYTHON={sys.executable} -S"]
    done = subprocess.run(make, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode
    assert re.search(r"lacks numpy, ml_dtypes, .*pytest", done.stderr)


def test_a_step_is_stopped_at_its_time(tmp_path):
    start = time.monotonic()
    sleep = ["-c", "import time; time.sleep(60)"]
    assert command.run_python(sleep, 0.1, str(tmp_path)) == "ran out of time"
    assert time.monotonic() - start < 30


@pytest.mark.exhaustive
def test_without_a_gpu(monkeypatch, capfd):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(SystemExit, match="finds no GPU"):
        command.main([])
    monkeypatch.setattr(command, "_HAS_GPU", "")
    assert command.main(["--small"]) == 1
    output = capfd.readouterr().out
    assert "needs a GPU" in output
    assert output.endswith("tests: passed; race: failed\n")
