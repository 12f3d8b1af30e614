"""Back ends from other packages, and the suite that they are held to."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import loopcast as lc
from loopcast._building.backends import BUILT_IN, ENTRY_POINT_GROUP
from loopcast.plugins import conformance
from support.tools import require_module, require_program, sampled

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    require_program("cc")
    folder = tmp_path_factory.mktemp("plain_c")
    shutil.copytree(ROOT / "examples/plain_c", folder / "source")
    pip = [sys.executable, "-I", "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--no-index", "-t", "site", "./source"], cwd=folder, check=True)
    return folder / "site"


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    return require_module("loopcast_plain_c")


def faults(backend, only=""):
    found = conformance(backend, only)
    assert found
    return {name: fault for name, fault in found.items() if fault}


def test_the_built_in_ones_are_entry_points():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["entry-points"][ENTRY_POINT_GROUP] == BUILT_IN


def test_the_example_conforms(installed):
    assert faults("plain-c") == {}


@pytest.mark.parametrize(
    "backend", sampled([(name,) for name in BUILT_IN if name != "triton"], lambda _: False)
)
def test_the_built_in_ones_conform(backend):
    assert faults(backend) == {}


@pytest.mark.parametrize(
    ("operator", "spelling", "case", "words"),
    [
        ("le", "{0} < {1}", "in int8", "less_equal is False"),
        ("sqrt", "{0} +", "arithmetic in float32", "cc failed"),
    ],
)
def test_the_suite_finds_a_fault(installed, monkeypatch, operator, spelling, case, words):
    monkeypatch.setitem(installed.SPELLINGS, operator, spelling)
    [fault] = faults("plain-c", case).values()
    assert words in fault


def test_the_commands_take_its_name(installed, monkeypatch, capsys):
    from loopcast.cli import main

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["loopcast", *words])
        with pytest.raises(SystemExit) as caught:
            main()
        assert not caught.value.code
        return capsys.readouterr().out

    softmax = f"{ROOT}/examples/softmax.py:softmax", "--args", "f32[n,m]", "--backend", "plain-c"
    assert "tgmath.h" in run("show", *softmax)
    assert "plain-c" in run("check", *softmax, "--sizes", "n=3,m=5")
    assert "1 of 1 cases pass" in run("conform", "plain-c", "--only", "long sum")


@pytest.mark.parametrize("method", ["__init__", "source", "build"])
def test_its_exception_is_a_message(installed, monkeypatch, capsys, method):
    from loopcast.cli import main

    fail = eval("lambda *_: 1 / 0", vars(installed))
    monkeypatch.setattr(installed.PlainC, method, fail)
    words = f"{ROOT}/examples/softmax.py:softmax", "--args", "f32[2,3]", "--backend", "plain-c"
    monkeypatch.setattr(sys, "argv", ["loopcast", "bench" if method == "build" else "show", *words])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert "raised ZeroDivisionError: division by zero" in capsys.readouterr().err


def test_torch_compile_takes_its_name(installed):
    torch = require_module("torch")
    x, layer = torch.randn(20, 24), torch.nn.Sequential(torch.nn.Linear(24, 17), torch.nn.GELU())
    compiled = torch.compile(layer, backend="loopcast", options={"backend": "plain-c"})
    torch.testing.assert_close(compiled(x), layer(x))


def test_a_wrong_name_or_a_broken_package(installed, monkeypatch):
    with pytest.raises(ValueError, match=r"unknown backend 'plainc'.*plain-c"):
        lc.jit(np.negative, backend="plainc")
    monkeypatch.setattr(installed, "PlainC", lambda math: object())
    with pytest.raises(lc.LoopcastError, match="must have passes, source and build"):
        lc.jit(np.negative, backend="plain-c")(np.ones(2))
    monkeypatch.delattr(installed, "PlainC")
    with pytest.raises(lc.LoopcastError, match=r"loopcast_plain_c:PlainC.*cannot be loaded"):
        lc.jit(np.negative, backend="plain-c")(np.ones(2))
