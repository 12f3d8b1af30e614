"""The printed module as text, and what the back ends refuse."""

import ast
import dataclasses
import re
import subprocess
import sys

import numpy as np
import pytest

from loopcast.backends.triton import TritonBackend
from loopcast.backends.triton.loader import load
from loopcast.codegen.errors import (
    BackendError,
    Position,
    UnsupportedError,
    VerifyError,
)
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.pipeline import run_passes
from loopcast.codegen.targets import GPU_TARGETS
from support.tools import require_module

from .harness import Lowered, kernel

SAXPY = kernel(
    "size n, a: f32, in x: f32[n], inout y: f32[n]",
    """axis i = n
    at "/home/ada/blas.py":4 "y[i] += a * x[i]"
    old = load y[i]
    t1 = load x[i]
    t2 = mul(a, t1)
    new = add(old, t2)
    store y[i] = new""",
)


def test_source_keeps_names_and_lines_and_inlines_temporaries():
    source = Lowered(SAXPY).source
    expected = """
    # blas.py:4: y[i] += a * x[i]
    i_inside = i + i0 < n
    old = tl.load(y + i0 + i, mask=i_inside, other=0.0)
    new = old + a * tl.load(x + i0 + i, mask=i_inside, other=0.0)
"""
    assert expected in source
    assert "def main_kernel(y, x, a: tl.float32, n: tl.int64):" in source
    assert "def main(n, a, x, y):" in source
    assert "/home/ada" not in source


def test_both_back_ends_print_the_same_source():
    lowered = Lowered(SAXPY)
    assert TritonBackend().source(lowered.program) == lowered.source == Lowered(SAXPY).source


def test_printing_imports_neither_triton_nor_torch():
    script = f"""
import sys
from loopcast.backends.triton import TritonBackend
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.pipeline import run_passes
backend = TritonBackend()
assert "@triton.jit" in backend.source(run_passes(parse({SAXPY!r}), backend.passes))
print(sorted({{"triton", "torch"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def renamed(name, text="y[i] += a * x[i]"):
    """SAXPY with one name for everything, and one source line."""
    program = parse(SAXPY)
    for op in program.body.walk():
        object.__setattr__(op, "position", Position(text, 1, text))
        for entity in (*op.defines, *program.params, *program.kernels):
            object.__setattr__(entity, "name", name)
    return Lowered(dataclasses.replace(program, name=name))


def assert_computes_saxpy(lowered):
    y = np.ones(3, np.float32)
    lowered.run(3, 2.0, np.arange(3, dtype=np.float32), y)
    assert y.tolist() == [1, 3, 5]


AWKWARD_NAMES = ["tl", "triton", "range", "lambda", "None", "OPTIONS", "place_in", "t1", "pid", ""]
AWKWARD_NAMES += ["größe", "数", "9", "__debug__", '"""\nraise SystemExit\n"""', "x" * 500]


@pytest.mark.parametrize("name", AWKWARD_NAMES, ids=lambda name: ascii(name[:12]))
def test_any_name_becomes_an_identifier(name):
    assert_computes_saxpy(renamed(name))


@pytest.mark.parametrize(
    "text",
    [
        "x\nraise SystemExit",
        "x\rraise SystemExit",
        "x\u2028def f():\x0c\x00\ud800",
        "continued \\",
        '""" libdevice place_in',
        "coding: utf-7 +AAo-raise SystemExit",
    ],
    ids=ascii,
)
def test_source_text_stays_a_comment(text):
    lowered = renamed("v", text)
    assert ast.dump(ast.parse(lowered.source.encode())) == ast.dump(ast.parse(renamed("v").source))
    assert_computes_saxpy(lowered)


def test_awkward_names_and_text_compile():
    assert "st.global" in renamed("exp", "größe\ndef f():\\").ptx()


@pytest.mark.parametrize("name", ["options", "backend", "debug", "num_warps", "grid"])
def test_a_launch_binds_the_arguments_as_they_are_compiled_ahead_of_time(name, monkeypatch):
    """Triton's own launch path as far as the compiled kernel, with a driver that has no device."""
    import triton
    from triton.backends.compiler import GPUTarget

    class Driver:
        def get_current_device(self):
            return 0

        def get_current_stream(self, device):
            return 0

        def get_current_target(self):
            return GPUTarget("cuda", 90, 32)

    torch = require_module("torch")
    monkeypatch.setattr(triton.runtime.driver, "_active", Driver())
    lowered, launched = renamed(name), []
    module = load(lowered.source)
    [function] = (f for f in module.values() if isinstance(f, triton.JITFunction))
    run = function.run
    function.run = lambda *args, **kwargs: launched.append(run(*args, **kwargs | {"warmup": True}))
    launcher = module[ast.parse(lowered.source).body[-1].name]
    launcher(32, 2.0, torch.ones(32), torch.ones(32))
    [ahead] = lowered.compile(aligned=True)
    assert [kernel.asm["ptx"] for kernel in launched] == [ahead.asm["ptx"]]


def test_a_program_that_is_not_blocked_is_refused():
    with pytest.raises(VerifyError, match="invalid blocked IR"):
        TritonBackend().source(parse(SAXPY))


def test_an_op_that_a_pass_should_have_replaced_is_refused():
    text = kernel("a: f32, out y: i32[]", "b: i32 = cast(a)\nstore y[] = b")
    with pytest.raises(UnsupportedError, match=r"no form for `b: i32 = cast\(a\)`"):
        TritonBackend().source(dataclasses.replace(parse(text), stage=ir.Stage.BLOCKED))


def test_building_for_a_gpu_says_what_to_use_instead():
    lowered = Lowered(SAXPY)
    with pytest.raises(BackendError, match=r"GPU.*triton-interpret"):
        TritonBackend().build(lowered.program, lowered.source, cache=None)


def test_the_interpreter_variable_is_refused(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(BackendError, match="unset TRITON_INTERPRET"):
        Lowered(SAXPY).compile()


@pytest.mark.parametrize("name", GPU_TARGETS)
def test_every_target_has_assembly(name):
    backend = TritonBackend(target=GPU_TARGETS[name])
    program = run_passes(parse(SAXPY), backend.passes)
    text = backend.assembly(program, backend.source(program))
    assert re.search(rf"\.(target |amdgcn_target .*){name}", text)
    assert re.search(r"ld\.global\.v4|(global|buffer)_load_dwordx4", text)
