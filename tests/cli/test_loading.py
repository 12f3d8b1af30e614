import sys

import pytest

DOUBLE = b"def f(x):\n    return x * 2\n"


@pytest.fixture
def show_file(loopcast, tmp_path):
    def run(content, file="kernel.py", name="f"):
        (path := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return loopcast("show", f"{path}:{name}", "--args", "f32[n]", "--stage", "graph")

    return run


@pytest.mark.parametrize(
    ("content", "file"),
    [
        (b"\xef\xbb\xbf" + DOUBLE.replace(b"\n", b"\r\n"), "kernel.py"),
        (b"# coding: latin-1\n# caf\xe9\n" + DOUBLE, "kernel.py"),
        (DOUBLE, "my [old] files/v1:2/a kernel.py"),
        (DOUBLE, "script"),
        (DOUBLE + b"if __name__ == '__main__':\n    raise SystemExit('ran')\n", "kernel.py"),
        (b"import argparse\nargparse.ArgumentParser().parse_args()\n" + DOUBLE, "kernel.py"),
    ],
)
def test_files_as_people_have_them(show_file, content, file):
    assert ": return x * 2\n" in show_file(content, file).text


def test_a_file_named_like_a_standard_module(show_file):
    code = b"import numpy as np\nW = np.ones(1)\ndef f(x):\n    return x * W\n"
    assert "W: f64[1]" in show_file(code, "select.py").text


def test_sibling_imports(show_file, tmp_path):
    (tmp_path / "early_sibling.py").write_text("GAIN = 1.75\n")
    (tmp_path / "late_sibling.py").write_text("SHIFT = 0.375\n")
    code = b"from early_sibling import GAIN\ndef f(x):\n    import late_sibling\n"
    before = list(sys.path)
    graph = show_file(code + b"    return x * GAIN + late_sibling.SHIFT\n").text
    assert "1.75" in graph
    assert "0.375" in graph
    assert sys.path == before


def test_relative_imports_in_a_package(show_file, tmp_path):
    (tmp_path / "shown_package").mkdir()
    (tmp_path / "shown_package/__init__.py").write_text("GAIN = 1.75\n")
    code = b"from . import GAIN\ndef f(x):\n    return x * GAIN\n"
    assert "1.75" in show_file(code, "shown_package/kernel.py").text


def test_a_method_of_a_dataclass(show_file):
    code = b"""from __future__ import annotations
import dataclasses
@dataclasses.dataclass
class Layer:
    gain: float
    def forward(self, x):
        return x * self.gain
layer = Layer(1.75)
"""
    assert "1.75" in show_file(code, name="layer.forward").text


def test_what_the_file_prints_stays_out_of_the_result(show_file):
    run = show_file(b"print('loading')\ndef f(x):\n    print('tracing')\n    return -x\n")
    assert run.err == "loading\n"
    assert run.out.startswith("graph f(")


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        (b"x = 1\ndef f(:\n", "f", "kernel.py:2: SyntaxError"),
        (b"x = 1\n1 / 0\n", "f", "raised ZeroDivisionError: division by zero\n    1 / 0"),
        (b"import absent_module\n", "f", "No module named 'absent_module'"),
        (b"raise SystemExit(0)\n", "f", "raised SystemExit"),
        (b"import loopcast\nloopcast.jit(math='x')\n", "f", "kernel.py:2: unknown math 'x'"),
        (b"\x7fELF\0\0", "f", "null bytes"),
        (b"'\xff'", "f", "kernel.py:1: SyntaxError"),
        (b"from os.path import join\n" + DOUBLE, "g", "no function 'g'; use one of f\n"),
        (b"", "f", "it defines none"),
        (b"f = 3", "f", "is of type int, not a function"),
        (b"class f: pass", "f", "is a class"),
        (DOUBLE, "", "write FILE.py:FUNC to name a function; use one of f"),
    ],
)
def test_a_bad_file_or_name(show_file, content, name, expected):
    assert expected in show_file(content, name=name).error


def test_a_bad_path(loopcast, tmp_path):
    assert "absent.py: No such file" in loopcast("show", tmp_path / "absent.py:f").error
    assert "Is a directory" in loopcast("show", f"{tmp_path}:f").error
    assert "write FILE.py:FUNC" in loopcast("show", "kernel.py").error


@pytest.mark.parametrize(
    "name",
    [
        "lc.kernels.softmax",
        "kernels:softmax",
        "loopcast.kernels:softmax",
        "loopcast.kernels.softmax",
    ],
)
def test_a_library_kernel(loopcast, name):
    assert "graph softmax(" in loopcast("show", name, "--args", "f32[n,m]", "--stage", "graph").text


def test_a_module(loopcast, tmp_path, monkeypatch):
    (tmp_path / "shown_module.py").write_bytes(DOUBLE)
    monkeypatch.syspath_prepend(tmp_path)
    assert "x * 2" in loopcast("show", "shown_module:f", "--args", "i8[n]").text
    assert "use one of f\n" in loopcast("show", "shown_module:g").error
    assert "No module named 'json.absent'" in loopcast("show", "json.absent:f").error


def test_a_mistake_about_the_library(loopcast):
    assert "use one of attention, " in loopcast("show", "lc.kernels.sofmax").error
    assert "write lc.kernels.softmax" in loopcast("show", "softmax").error
    message = loopcast("show", "lc.kernels.matmul", "--args", "f32[n,m], f32[k,n]").error
    assert message == "error: inner sizes must match, but the shapes are (n, m) and (k, n)\n"


def test_a_plain_function_with_a_parallel_loop_is_a_kernel(show):
    code = "def f(x):\n    for i in lc.parallel(len(x)):\n        x[i] += 1\n"
    assert "par i in range(0, n)" in show(code, "f32[n]", "--stage", "ir").text
