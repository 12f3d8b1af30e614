"""Triton's ways to launch, tune, time and debug a kernel."""

import os
import subprocess
import sys
from importlib.metadata import entry_points

import numpy as np
import pytest
import triton
import triton.language as tl
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import loopcast as lc
from loopcast.cli._app import app


@triton.jit
def scale(x, out, n, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) * factor, at < n)


needs_entry_point = pytest.mark.skipif(
    "loopcast" not in entry_points(group="triton.backends").names and not os.environ.get("CI"),
    reason="loopcast was installed before it had this entry point",
)


def python(code, **variables):
    inherited = {k: v for k, v in os.environ.items() if k != "TRITON_DEFAULT_BACKEND"}
    command = [sys.executable, "-P", "-c", code]
    return subprocess.check_output(command, env=inherited | variables, text=True, timeout=300)


@needs_entry_point
def test_importing_triton_does_not_import_loopcast():
    code = "import sys, triton; print(*triton.backends.backends, 'loopcast.codegen' in sys.modules)"
    *names, is_imported = python(code).split()
    assert "loopcast" in names
    assert is_imported == "False"


@needs_entry_point
def test_the_variable_chooses_it():
    code = "import triton; print(type(triton.runtime.driver.active).__name__)"
    assert python(code, TRITON_DEFAULT_BACKEND="loopcast") == "LoopcastDriver\n"


def test_tensors_views_and_empty_launches():
    torch = pytest.importorskip("torch")
    x, out = torch.arange(100, dtype=torch.bfloat16), torch.zeros(2, 50, dtype=torch.bfloat16)
    scale[(2,)](x[50:], out[1], 50, 2.0, 32, num_warps=8, num_stages=2)
    scale[(0,)](x, out, 100, 2.0, 32)
    scale[(1,)](x[:0].clone(), out, 0, 2.0, 32)
    assert out.tolist() == [[0] * 50, (x[50:] * 2).tolist()]
    with pytest.raises(TypeError, match="argument x of scale is on meta"):
        scale[(1,)](x.to("meta"), out, 9, 2.0, 32)


def test_a_read_only_array_is_not_written():
    with pytest.raises(ValueError, match="out of scale is written, and is read-only"):
        scale[(1,)](np.ones(4), np.broadcast_to(0.0, 4), 4, 2.0, 4)


def test_tuples_descriptors_and_scalars():
    torch = pytest.importorskip("torch")
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def shift(source, pair, flag, large, none):
        tile = source.load([tl.program_id(2) * 4, 0]) + pair[1] + large % 10
        if flag and none is None:
            at = tl.arange(0, 4)[:, None] * 16 + tl.arange(0, 16)
            tl.store(pair[0] + tl.program_id(2) * 64 + at, tile)

    x, out = torch.randn(7, 12), np.zeros((8, 16), "f4")
    shift[1, 1, 2](TensorDescriptor.from_tensor(x, [4, 16]), (out, 0.5), True, 2**64 - 1, None)
    assert_array_equal(out, np.pad(x, [(0, 1), (0, 4)]) + 0.5 + 5)


def test_the_autotuner_runs_one_configuration_once(monkeypatch):
    configs = [triton.Config({"BLOCK": 2**n}, num_warps=n - 3) for n in (4, 5, 7)]

    @triton.autotune(configs, key=["n"])
    @triton.heuristics({"SHORT": lambda args: args["n"] < 100})
    @triton.jit
    def increment(x, n, BLOCK: tl.constexpr, SHORT: tl.constexpr):
        tl.static_assert(BLOCK != 32 or not SHORT)
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + at, tl.load(x + at, at < n) + 1, at < n)

    def run(n):
        increment[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x := np.zeros(n), n)
        return set(x), increment.best_config.kwargs["BLOCK"]

    assert run(200) == ({1}, 32)
    assert run(50) == ({1}, 16)
    monkeypatch.setenv("LOOPCAST_AUTOTUNE", "1")
    [times], _ = run(60)
    assert times > 3


@pytest.mark.parametrize("times_them", ["0", "1"])
def test_the_autotuner_resets_and_restores_arrays(monkeypatch, times_them):
    monkeypatch.setenv("LOOPCAST_AUTOTUNE", times_them)
    configs = [triton.Config({}, num_warps=n) for n in (1, 2)]

    @triton.autotune(configs, key=[], reset_to_zero=["total"], restore_value=["count"])
    @triton.jit
    def tally(total, count):
        tl.atomic_add(total, 1.0)
        tl.atomic_add(count, 1.0)

    tally[(1,)](total := np.full(1, 100.0), count=(count := np.full(1, 100.0)))
    assert (total[0], count[0]) == (1, 101)


def test_do_bench():
    x, calls = np.ones(64), []
    found = triton.testing.do_bench(lambda: calls.append(scale[(2,)](x, x, 64, -1.0, 32)), 1, 2)
    assert found > 0
    assert set(x) == {(-1) ** len(calls)}


def test_printing(capsys):
    @triton.jit
    def tell(x):
        tl.static_print("compiling")
        tl.device_print('"x"', tl.load(x + tl.arange(0, 2)) * tl.program_id(0))
        if tl.program_id(0) == 1:
            tl.device_print("both", tl.program_id(0) - 2, tl.full([], 255, tl.uint8), hex=True)

    tell[(2,)](np.array([1.5, 2]))
    assert capsys.readouterr().out.splitlines() == [
        "compiling",
        'pid (0, 0, 0) idx (0) "x": 0.000000',
        'pid (0, 0, 0) idx (1) "x": 0.000000',
        'pid (1, 0, 0) idx (0) "x": 1.500000',
        'pid (1, 0, 0) idx (1) "x": 2.000000',
        "pid (1, 0, 0) idx () both: (operand 0) 0xffffffff",
        "pid (1, 0, 0) idx () both: (operand 1) 0xff",
    ]


def test_device_assert_names_its_line():
    @triton.jit(debug=True)
    def check(x):
        tl.device_assert(tl.load(x + tl.arange(0, 4)) > 0, "x is positive")

    check[(1,)](np.ones(4))
    with pytest.raises(AssertionError, match=r"x is positive\n +tl\.device_assert"):
        check[(1,)](np.arange(4.0))


@triton.jit
def unsupported(x, WHAT: tl.constexpr):
    v = tl.load(x + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32))
    if WHAT == "assembly":
        v = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [v], tl.float32, True, 1)
    elif WHAT == "float8":
        v = v.to(tl.float8e5).to(tl.float32)
    elif WHAT == "dot_scaled":
        v = tl.dot_scaled(v.to(tl.bfloat16), None, "bf16", v.to(tl.bfloat16), None, "bf16")
    else:
        v = tl.extra.libdevice.j0(v)
    tl.store(x, tl.sum(v))


@pytest.mark.parametrize("what", ["assembly", "float8", "dot_scaled", "j0"])
def test_what_is_refused_is_named_with_its_line(what):
    with pytest.raises(lc.LoopcastError, match=rf"test_launching.py:\d+: .*{what}.*\n +v = "):
        unsupported[(1,)](np.zeros(1024, "f4"), what)


@pytest.mark.parametrize(
    ("command", "expected"), [("show", "scale_kernel"), ("explain", "tl.store(out + at")]
)
def test_the_commands_take_a_kernel(command, expected):
    arguments = "f32[n], f32[n], int, float, BLOCK=128"
    result = CliRunner().invoke(app, [command, f"{__file__}:scale", "--args", arguments])
    assert expected in result.output, result.exception


tuned_scale = triton.autotune([triton.Config({"BLOCK": n}) for n in (32, 64)], key=[])(scale)


@pytest.mark.parametrize(("given", "block"), [("", 64), (", BLOCK=512", 512)])
def test_a_given_constant_overrides_the_autotuner(given, block):
    arguments = "--args", f"f32[n], f32[n], int, float{given}", "--stage", "logical"
    result = CliRunner().invoke(app, ["show", f"{__file__}:tuned_scale", *arguments])
    assert f" = {block}\n" in result.output, result.exception
