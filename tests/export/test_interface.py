"""What docs/guide/export.md promises a C program."""

import platform
import re
import shutil

import numpy as np
import pytest

from export.harness import (
    BAD_CPU,
    HERE,
    NO_MEMORY,
    OK,
    STRICT,
    Library,
    build,
    documented_flags,
    export,
    exported,
    run,
)
from support.tools import require_program

LOOKUP = f"{HERE / 'abi_1/model.py'}:lookup", "f32[n,m], i32[k], u8[n], float, int, f32"
ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")


def written(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def declarations(header):
    return re.sub(r"//.*|\s", "", header.read_text())


def test_a_program_written_for_version_1_still_works(tmp_path):
    """It is built with the header that was stored then, and under the sanitizers."""
    files = exported(*LOOKUP, tmp_path)
    assert declarations(files[0]) == declarations(HERE / "abi_1/lookup.h")
    files[0].unlink()
    run(build(HERE / "abi_1/caller.c", [files], sanitized=True))
    run(build(HERE / "abi_1/caller.c", [files]))
    needed = re.findall(rb"NEEDED.*\[lib([\w+]+)", run("readelf", "-d", files[2]))
    assert set(needed) <= {b"gomp", b"omp", b"gcc_s", b"m", b"c"}


def test_the_example_in_the_docs(tmp_path):
    page = (HERE.parents[1] / "docs/guide/export.md").read_text()
    example = f"{HERE.parents[1] / 'examples/softmax.py'}:softmax"
    files = exported(example, "f32[n,m]", tmp_path, "--target", "native")
    caller = written(tmp_path / "main.c", re.search(r"```c\n(#include.*?)```", page, re.S)[1])
    assert run(build(caller, [files])) == b"0.090 0.245 0.665\n"
    flags = [flag for flag in documented_flags(files[1]) if not flag.startswith("-m")]
    assert " ".join(flags) in page


HOSTILE = """
def int(register, errno, EOF, int64_t, größe, out, message):
    return register + errno + EOF + int64_t + größe + out + message  # */ "\\n??/ \\

def σ(x):
    return {'"; */ %s': x * 2}

def μ(x):
    return x * 3
"""  # noqa: RUF001

TOGETHER = """
#include <errno.h>
#include <stdio.h>
#include "int.h"
#include "σ.h"
#include "μ.h"
#include "free.h"

int main(void) {
  int32_t x = 5, a, b, c;
  double y = 1.5, d;
  if (int_run(1, &x, &x, &x, &x, &x, &x, 7, &a) || u03c3_run(&x, &b) || u03bc_run(&x, &c)) return 1;
  if (free_run(&y, &d) || u03bc_run(NULL, &c) != LOOPCAST_BAD_POINTER) return 1;
  printf("%d %d %d %g [%s] [%s]", a, b, c, d, u03bc_error(), u03c3_error());
  return 0;
}
"""  # noqa: RUF001


def test_libraries_with_any_names_link_into_one_program(tmp_path):
    file = written(tmp_path / "names.py", HOSTILE)
    folder = tmp_path / "a folder, with $(odd) 'names'"
    files = [
        exported(f"{file}:int", "i32[double], " * 6 + "i32", folder),
        exported(f"{file}:σ", "i32[]", folder),  # noqa: RUF001
        exported(f"{file}:μ", "i32[]", folder),
        exported(f"{file}:μ", "f64[]", folder, "--name", "free"),
    ]
    caller, program = written(tmp_path / "main.c", TOGETHER), tmp_path / "main"
    libraries = [*(library for *_, library in files), "-Xlinker", f"-rpath={folder}"]
    for compiler, *language in (("gcc", "-std=c99"), ("g++", "-std=c++11", "-xc++")):
        run(compiler, *language, *STRICT, "-I", folder, caller, "-xnone", *libraries, "-o", program)
        assert run(program) == b"37 10 15 4.5 [x_ is null] []"


THREADED = """
#include <stdio.h>
#include <stdlib.h>
#include "total.h"

int main(void) {
  enum { N = 1 << 20 };
  float *x = calloc(N, sizeof *x), alone, sums[4];
  int failed = total_run(N, x, &alone);
#pragma omp parallel for num_threads(4) reduction(| : failed)
  for (int i = 0; i < 4; i++) failed |= total_run(i % 2 ? N : 1000 + i, x, &sums[i]);
  printf("%d %.0f %.0f %.0f %.0f %.0f", failed, alone, sums[0], sums[1], sums[2], sums[3]);
  free(x);
  return 0;
}
"""


def test_calls_from_the_callers_own_threads_and_a_build_without_openmp(tmp_path):
    files = exported("total", "f32[n]", tmp_path)
    caller, expected = (
        written(tmp_path / "main.c", THREADED),
        b"0 1048576 1000 1048576 1002 1048576",
    )
    assert run(build(caller, [files], "-fopenmp")) == expected
    # The source needs neither its header nor anything else.
    alone = tmp_path / "alone"
    alone.mkdir()
    flags = [flag for flag in documented_flags(files[1]) if flag != "-fopenmp"]
    run("g++", *flags, "-c", shutil.copy(files[1], alone), "-o", alone / "total.o")
    run("gcc", caller, alone / "total.o", "-o", alone / "main")
    assert run(alone / "main") == expected


@pytest.mark.parametrize("sanitized", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_a_failed_allocation(tmp_path, sanitized):
    x = np.zeros((), np.int64)
    library = Library("scratch", "i64[], int", tmp_path, sanitized=sanitized)
    small, huge, overflowing = library((x, 4), (x, 1 << 56), (x, (1 << 63) - 1))
    assert (small.status, small.results) == (OK, [10])
    assert (huge.status, overflowing.status) == (NO_MEMORY, NO_MEMORY)


PROCESSOR = """
#include <stdio.h>
#include "inner.h"

int main(void) {
  float x[5] = {0, 0, 4, 0, 0}, y = 0;
  int64_t length;
  int status = inner_run(5, x, &y);
  printf("%d %d %g %s", status, inner_shapes(5, &length), y, inner_error());
  return 0;
}
"""


@ON_X86
@pytest.mark.parametrize(
    ("target", "compiler", "older"),
    [
        (None, "g++", "SandyBridge"),
        pytest.param(None, "clang++", "qemu64", marks=pytest.mark.exhaustive),
        pytest.param("avx512_bf16", "g++", "qemu64", marks=pytest.mark.exhaustive),
        pytest.param("amx", "g++", "Haswell", marks=pytest.mark.exhaustive),
        pytest.param("avx512", "clang++", "Haswell", marks=pytest.mark.exhaustive),
    ],
)
def test_an_older_processor_gets_an_error_code(tmp_path, monkeypatch, target, compiler, older):
    qemu = require_program("qemu-x86_64")
    monkeypatch.setenv("CXX", require_program(compiler))
    assert not export("inner", "f32[n]", tmp_path, *["--target", target] * bool(target)).status
    files = [tmp_path / name for name in ("inner.h", "inner.cpp", "libinner.so")]
    program = build(written(tmp_path / "main.c", PROCESSOR), [files])
    refusal = f"{BAD_CPU} {BAD_CPU} 0 this processor cannot run {target or 'avx2'} code"
    assert run(qemu, "-cpu", older, program).decode() == refusal
    if target is None:
        assert run(qemu, "-cpu", "Haswell", program) == b"0 0 8 "


@ON_X86
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("target", "tools", "emulator"),
    [
        ("baseline", "", "qemu-x86_64 -cpu qemu64"),
        ("neon", "aarch64-linux-gnu-", "qemu-aarch64 -L /usr/aarch64-linux-gnu"),
    ],
)
def test_the_targets_that_need_no_check(tmp_path, monkeypatch, target, tools, emulator):
    qemu, *options = emulator.split()
    monkeypatch.setenv("CXX", require_program(f"{tools}g++"))
    files = exported("inner", "f32[n]", tmp_path, "--target", target)
    caller = written(tmp_path / "main.c", PROCESSOR)
    program = build(caller, [files], compilers=(f"{tools}gcc", f"{tools}g++"))
    assert run(require_program(qemu), *options, program) == b"0 0 8 "
