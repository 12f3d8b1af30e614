"""Kernels in the manual, under jit, in IPython and on the command line."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import loopcast as lc

ROOT = Path(__file__).parents[2]
PAGES = "".join((ROOT / f"docs/guide/{name}.md").read_text() for name in ("language", "tiles"))
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGES, re.DOTALL)


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_an_example_in_the_manual_holds(number, tmp_path):
    assert "assert " in EXAMPLES[number]
    (path := tmp_path / "example.py").write_text(EXAMPLES[number])
    runpy.run_path(str(path), {"np": np, "lc": lc})


@lc.kernel
def running_maximum(x):
    for i in range(1, len(x)):
        if x[i] < x[i - 1]:
            x[i] = x[i - 1]
    return x


def test_a_kernel_runs_inside_jit():
    x = np.array([1.0, 3, 2, 5, 4, 4, 0])
    expected = np.maximum.accumulate(x)
    np.testing.assert_array_equal(lc.jit(lambda x: running_maximum(x * 2) / 2)(x), expected)
    np.testing.assert_array_equal(lc.jit(running_maximum)(x), expected)


def run_python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_kernel_runs_in_ipython_cells(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    kernel = """%%capture
@lc.kernel(backend="reference")
def fill(x):
    for i in lc.parallel(len(x)):
        x[i] = helper(i) + {}
    return x.sum()
"""
    cells = [
        "import numpy as np, loopcast as lc",
        "!true\ndef helper(i):\n    return i if i > 2 else 0",
        kernel.format(0),
        "print(fill(np.zeros(6)))",
        kernel.format(1),
        "print(fill(np.zeros(6)))",
        "def helper(i):\n    return 2 if i else 0",
        "print(fill(np.zeros(6)))",
    ]
    script = (
        "from IPython import InteractiveShell\n"
        f"for cell in {cells!r}:\n"
        "    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()"
    )
    assert run_python("-c", script).split() == ["12.0", "18.0", "16.0"]


def test_show_keeps_the_names_of_sizes():
    target, arguments = "examples/sparse.py:sparse_product", "i32[rows], i32[k], f32[k], f32[n]"
    shown = run_python("-m", "loopcast", "show", target, "--args", arguments, "--stage", "ir")
    assert "size rows" in shown
    assert "par row in range(0, rows - 1)" in shown
