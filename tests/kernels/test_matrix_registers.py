"""Products on AMX. The interpreter runs their IR on any processor."""

import os
import subprocess
import sys

import numpy as np
import pytest

import loopcast as lc
import loopcast.ir
from loopcast.backends.cpp import CppBackend
from loopcast.backends.llvm import LlvmBackend
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.pipeline import run_passes
from loopcast.codegen.targets import CPU_TARGETS
from support.pipelines import PIPELINES
from support.programs import kernel, outputs
from support.tools import sampled

from .harness import arrays, assert_close, use_target, wide
from .test_products import check_fenced, small, widening

# Whole blocks, an odd square of rows, a tail on every side, one square of lanes, and two depths.
SIZES = [(32, 128, 32), (48, 64, 64), (37, 21, 70), (20, 70, 5), (17, 2100, 17)]
CASES = [(d, *size, turned) for size in SIZES for d in ("i8", "bf16") for turned in (False, True)]
EVERY_CASE = pytest.mark.parametrize(
    ["dtype", "m", "k", "n", "turned"], sampled(CASES, lambda *case: case in CASES[::3][:4])
)


def operands(dtype, m, k, n, turned):
    a, b = small(dtype, (m, k), (k, n))
    return (a, b.T.copy().T) if turned else (a, b)


@EVERY_CASE
def test_the_lowered_program_means_the_product(dtype, m, k, n, turned):
    a, b = operands(dtype, m, k, n, turned)
    program = run_passes(parse(lc.jit(widening).lower(a, b).stage("ir")), PIPELINES["amx"])
    assert f"matrix dot_{dtype}" in print_program(program)
    expected = lc.dot(a, b)
    [actual] = outputs(program, [a, b, np.zeros_like(expected)])
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("backend", ["cpp", "llvm"])
@EVERY_CASE
def test_no_access_leaves_its_array(monkeypatch, backend, dtype, m, k, n, turned):
    use_target(monkeypatch, "amx")
    check_fenced(lc.jit(widening, backend=backend), *operands(dtype, m, k, n, turned))


def test_what_an_earlier_call_left_in_scratch_does_not_count(monkeypatch):
    use_target(monkeypatch, "amx")
    compiled = lc.jit(widening)
    for depth in (90, 91, 95, 70, 33):
        a, b = small("bf16", (40, depth), (depth, 40))
        compiled(np.full_like(a, np.nan), np.full_like(b, np.inf))
        check_fenced(compiled, a, b)


def test_a_subnormal_total_survives_the_tiles_that_follow(monkeypatch):
    use_target(monkeypatch, "amx")
    a, b = map(np.zeros_like, small("bf16", (32, 2048), (2048, 32)))
    a[:, 0] = b[0] = 2.0**-70
    np.testing.assert_array_equal(lc.jit(widening)(a, b), np.float32(2.0**-140))


def test_attention(monkeypatch):
    use_target(monkeypatch, "amx")
    q, k, v = arrays("bf16", (2, 150, 40), (2, 171, 40), (2, 171, 24))
    exact = lc.kernels.attention.__wrapped__(*map(wide, (q, k, v)))
    assert_close(lc.kernel(lc.kernels.attention)(q, k, v), exact, "bf16")


def test_a_process_that_finds_the_code_in_the_cache_gets_permission_too(monkeypatch, tmp_path):
    use_target(monkeypatch, "amx")
    script = tmp_path / "product.py"
    script.write_text(
        "import numpy as np, loopcast as lc\n"
        "a = np.ones((64, 64), np.int8)\n"
        "assert (lc.jit(lambda a: lc.dot(a, a))(a) == 64).all()\n"
    )
    for _ in range(2):
        environment = os.environ | {"LOOPCAST_CACHE_DIR": str(tmp_path / "cache")}
        subprocess.run([sys.executable, script], env=environment, check=True)


def test_text_that_uses_them_is_not_compiled_for_another_target():
    program = parse(kernel("size n", "matrices {\nmatrix zero(0)\n}"))
    with pytest.raises(lc.LoopcastError, match="scheduled already"):
        loopcast.ir.compile(program)


@pytest.mark.parametrize("backend", [CppBackend, LlvmBackend])
def test_text_that_uses_them_is_not_printed_for_another_target(backend):
    program = parse(kernel("size n", "matrices {\nmatrix zero(0)\n}", "vector"))
    with pytest.raises(lc.LoopcastError, match="avx2 has no matrix registers"):
        backend(target=CPU_TARGETS["avx2"]).source(program)
