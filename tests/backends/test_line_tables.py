"""What debuggers and profilers see of the Python source."""

import os
import re
import subprocess

import numpy as np
import pytest

import loopcast as lc
from loopcast import ir
from support.tools import require_program

X = np.arange(40, dtype=np.float32).reshape(2, 20)


def softmax(x):
    top = x.max(-1, keepdims=True)
    e = np.exp(x - top)
    return e / e.sum(-1, keepdims=True)


def lines_in(folder, suffix):
    [built] = folder.glob(f"*{suffix}")
    command = [require_program("readelf"), "--wide", "--debug-dump=decodedline", built]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = re.findall(r"^(.*\.py) +(\d+) +0x", table, re.MULTILINE)
    return {(os.path.basename(file), int(line)) for file, line in rows if line != "0"}


@pytest.fixture(params=["g++", "clang++", "llvm"])
def backend(request, monkeypatch, tmp_path):
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path))
    if request.param == "llvm":
        return "llvm", ".o"
    monkeypatch.setenv("CXX", require_program(request.param))
    return "cpp", ".so"


def test_machine_code_has_the_python_lines_and_shown_source_has_none(backend, tmp_path):
    compiled = lc.jit(softmax, backend=backend[0])
    np.testing.assert_allclose(compiled(X), softmax(X), rtol=1e-5)
    first = softmax.__code__.co_firstlineno
    assert lines_in(tmp_path, backend[1]) == {("test_line_tables.py", first + n) for n in (1, 2, 3)}
    assert not re.search("#line|!dbg", compiled.lower(X).source)


def test_a_path_stays_text(backend, tmp_path):
    b = ir.LoopBuilder()
    x = b.array("x", np.float32, [20], role="inout")
    with b.at('a"\n#error é??/\\.py', 7):
        b.kernel(lambda: b.store(x, [b.axis("i", 20)], 2))
    ir.compile(b.finish(), backend=backend[0])(y := X[0].copy())
    assert (y == 2).all() and lines_in(tmp_path, backend[1]) == {("_.py", 7)}
