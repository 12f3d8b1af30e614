"""Compilers that are missing or broken, and what must never reach one."""

import os
import shlex

import numpy as np
import pytest

import loopcast as lc
from loopcast._building.backends import host_backend
from loopcast._building.cache import DiskCache
from loopcast._building.runner import Runner
from loopcast.backends.cpp import CppBackend, parts
from loopcast.backends.cpu import processor
from loopcast.codegen.errors import BackendError, InvalidValueError, VerifyError
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.pipeline import run_passes
from loopcast.codegen.targets import CPU_TARGETS
from support.programs import kernel
from support.tools import require_program

DEQUANTIZE = kernel(
    "size n, in x: i32[n], in scale: f32[n], out y: f64[n]",
    "axis i = n\na = load x[i]\nb = load scale[i]\nc = mul(a, b)\nstore y[i] = c",
)
# Sets $output to the argument after -o, and $source to the one before it.
FIND_PATHS = """[ "$1" = --version ] && exit 0
for word; do [ "$last" = -o ] && output=$word; [ "$word" = -o ] && source=$last; last=$word; done
"""


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Makes a shell script the compiler. Gives the file in which its calls are recorded."""

    def install(script):
        path, log = tmp_path / "my c++", tmp_path / "calls"
        path.write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(log))}\n{script}\n')
        path.chmod(0o755)
        monkeypatch.setenv("CXX", str(path))
        return log

    return install


@pytest.fixture
def dequantize(tmp_path):
    def run(without=None, target=None):
        backend = CppBackend(target=target)
        passes = [step for step in backend.passes if step.name != without]
        runner = Runner(backend, run_passes(parse(DEQUANTIZE), passes), DiskCache(tmp_path), 1)
        runner([3, np.int32([1, 2, 3]), np.float32([0.5, 2, -1]), y := np.zeros(3)])
        return y.tolist()

    return run


def test_without_unification_the_verifier_stops_mixed_dtypes(compiler, dequantize):
    log = compiler(f'exec {require_program("g++")} "$@"')
    with pytest.raises(VerifyError, match=r"mixed dtypes: an operand is i32 .* mul"):
        dequantize(without="unify_dtypes")
    assert not log.exists()
    assert dequantize() == [0.5, 4, -3]
    assert "-shared" in log.read_text()


def test_a_second_build_comes_from_the_cache(compiler, dequantize):
    log = compiler(f'exec {require_program("g++")} "$@"')
    assert dequantize() == dequantize() == [0.5, 4, -3]
    assert log.read_text().count("-shared") == 1


def test_the_compiler_may_be_given_with_arguments(monkeypatch, dequantize):
    monkeypatch.setenv("CXX", f"{require_program('g++')} -O1")
    assert dequantize() == [0.5, 4, -3]


def assert_short_error(dequantize, message):
    with pytest.raises(BackendError, match=message) as caught:
        dequantize()
    assert len(str(caught.value).splitlines()) <= 2
    assert len(str(caught.value)) < 900


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CXX", "no-such-compiler", "CXX=no-such-compiler was not found; install g"),
        ("CXX", "'unclosed", "is not a command"),
        ("PATH", "", r"no C\+\+ compiler was found; install g"),
    ],
)
def test_a_missing_compiler(monkeypatch, dequantize, variable, value, message):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv(variable, value)
    assert_short_error(dequantize, message)


BROKEN = {
    "silent": ("exit 3", "exit status 3"),
    "killed": ("kill -9 $$", "exit status -9"),
    "verbose": ("seq -f 'x.cpp:%g: error: no' 5000 >&2; exit 1", "x.cpp:1: error: no\n"),
    "not_utf8": (r"printf 'error: \377' >&2; exit 1", "failed: error: "),
    "writes_nothing": ("exit 0", "no library"),
    "writes_an_empty_file": (FIND_PATHS + ': > "$output"', "no library"),
    "writes_text": (FIND_PATHS + 'echo text > "$output"', "cannot be loaded"),
    "writes_another_library": (
        FIND_PATHS + 'g++ -shared -x c++ /dev/null -o "$output"',
        "cannot be loaded.*loopcast_call",
    ),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_compiler_leaves_nothing_in_the_cache(compiler, dequantize, fault):
    script, message = BROKEN[fault]
    working = f'exec {require_program("g++")} "$@"'
    compiler(script)
    assert_short_error(dequantize, message)
    compiler(working)
    assert dequantize() == [0.5, 4, -3]


def test_a_compiler_that_cannot_be_started(compiler, dequantize):
    (compiler("").parent / "my c++").write_bytes(b"\0")
    assert_short_error(dequantize, "cannot be started")


def test_code_for_another_processor_is_not_run(dequantize):
    other = next(t for t in CPU_TARGETS.values() if t not in processor.runnable_targets())
    with pytest.raises(BackendError, match=f"cannot run {other.name} code"):
        dequantize(target=other)


def test_the_target_can_be_chosen_in_the_environment(monkeypatch):
    monkeypatch.setenv("LOOPCAST_CPU", "neon")
    assert CppBackend().target.name == "neon"
    monkeypatch.setenv("LOOPCAST_CPU", "avx3")
    with pytest.raises(InvalidValueError, match=r"use one of baseline, avx2, avx512, .*neon"):
        CppBackend()


def without_openmp():
    refusal = "echo \"error: unsupported option '-fopenmp'\" >&2; exit 1"
    return f'case "$*" in *-fopenmp*) {refusal};; esac\nexec {require_program("g++")} "$@"'


def test_auto_takes_llvm_where_the_compiler_lacks_openmp(compiler, monkeypatch, tmp_path):
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path / "cache"))
    log, x = compiler(without_openmp()), np.arange(3)
    assert lc.jit(lambda x: x + 1)(x).tolist() == [1, 2, 3]
    # The cache remembers, so the compiler is not tried again.
    log.unlink()
    assert lc.jit(lambda x: x * 2)(x).tolist() == [0, 2, 4]
    assert host_backend() == "llvm" and not log.exists()
    with pytest.raises(BackendError, match=r'cannot build OpenMP; .* backend="llvm"'):
        lc.jit(lambda x: x + 1, backend="cpp")(x)


def test_auto_tries_a_good_compiler_only_on_the_program(compiler, monkeypatch, tmp_path):
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path / "cache"))
    log = compiler(f'exec {require_program("g++")} "$@"')
    assert lc.jit(lambda x: x + 1)(np.arange(3)).tolist() == [1, 2, 3]
    assert log.read_text().count("-shared") == 1


def test_auto_reports_a_broken_compiler_only_if_the_user_named_it(compiler, monkeypatch, tmp_path):
    compiler("exit 3")
    with pytest.raises(BackendError, match="exit status 3"):
        lc.jit(lambda x: x + 1)(np.arange(3))
    (tmp_path / "my c++").rename(tmp_path / "g++")
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert lc.jit(lambda x: x + 1)(np.arange(3)).tolist() == [1, 2, 3]


@pytest.mark.parametrize(("name", "cores"), [("g++", 1), ("g++", 3), ("clang++", 2)])
def test_a_large_program_is_built_in_a_part_for_each_core(
    compiler, monkeypatch, tmp_path, name, cores
):
    def spread(x):
        for shift in range(1, 9):
            x = np.cumsum(x * 0.5 + np.roll(x, shift, 0), axis=shift % 2) % 3
        return x

    require_program(name)
    log = compiler(f'exec {name} "$@"')
    monkeypatch.setenv("LOOPCAST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    monkeypatch.setattr(parts, "_OPS_IN_A_PART", 50)
    x = np.random.default_rng(0).integers(0, 9, (300, 301)).astype(float)
    np.testing.assert_array_equal(lc.jit(spread, backend="cpp", threads=2)(x), spread(x))
    assert log.read_text().count("-DLOOPCAST_PART=") == (cores if cores > 1 else 0)
    assert not list(tmp_path.rglob("*.o"))
