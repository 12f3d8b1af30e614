"""The C++ compiler of this machine."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from loopcast.codegen.errors import BackendError
from loopcast.codegen.targets import CpuTarget

_AVX512_FLAGS = ["-march=x86-64-v4", "-mprefer-vector-width=512"]
_BF16_FLAGS = [*_AVX512_FLAGS, "-mavx512vnni", "-mavx512bf16"]
_TARGET_FLAGS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma", "-mf16c"],
    "avx512": _AVX512_FLAGS,
    "avx512_vnni": [*_AVX512_FLAGS, "-mavx512vnni"],
    "avx512_bf16": _BF16_FLAGS,
    "amx": [*_BF16_FLAGS, "-mamx-tile", "-mamx-int8", "-mamx-bf16"],
    "neon": [],
}
_COMPILERS = ("g++", "clang++", "c++")
_ADVICE = (
    "install g++ 12 or newer, or clang with OpenMP, and name it in CXX if it is not on PATH, "
    'or use backend="llvm"'
)
_OPENMP_TRIAL = """\
#ifndef _OPENMP
#error "-fopenmp is ignored"
#endif
void f(int* x) {
#pragma omp parallel
  *x = 1;
}
"""


def flags(target: CpuTarget) -> list[str]:
    """Integers wrap and every float operation rounds, as in NumPy."""
    exact = ["-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing"]
    return ["-std=c++17", "-O2", "-fopenmp", *exact, *_TARGET_FLAGS[target.name]]


def is_named() -> bool:
    return bool(os.environ.get("CXX", "").strip())


def has_compiler() -> bool:
    """One that CXX names counts even if it is missing, so that the user hears of the mistake."""
    return is_named() or any(map(shutil.which, _COMPILERS))


def find_compiler() -> tuple[str, ...]:
    """The command that starts the compiler."""
    if chosen := os.environ.get("CXX", "").strip():
        try:
            command = [chosen] if shutil.which(chosen) else shlex.split(chosen)
        except ValueError as error:
            raise BackendError(f"CXX={chosen} is not a command: {error}") from None
        if path := shutil.which(command[0]):
            return (path, *command[1:])
        raise BackendError(f"the C++ compiler CXX={chosen} was not found; {_ADVICE}")
    for name in _COMPILERS:
        if path := shutil.which(name):
            return (path,)
    raise BackendError(f"no C++ compiler was found; {_ADVICE}")


@functools.cache
def identity(compiler: tuple[str, ...]) -> str:
    """Text that changes when the compiler does."""
    return shlex.join(compiler) + _run([*compiler, "--version"]).stdout


def build_library(
    compiler: tuple[str, ...],
    target: CpuTarget,
    source: Path,
    library: Path,
    parts: Sequence[list[str]] = (),
    extra_flags: Sequence[str] = (),
) -> None:
    """Build a shared library. Each of `parts` is the flags of one object, if there are several."""
    command = [*compiler, *flags(target), "-w", "-Wno-psabi", "-fPIC", *extra_flags]
    command += _placement_flags(compiler, target)
    # Its temporary files go where there is known to be room.
    run = functools.partial(_run, TMPDIR=str(library.parent))
    objects = {f"{library}.{n}.o": part for n, part in enumerate(parts) if len(parts) > 1}
    runs = [[*command, *part, "-c", str(source), "-o", name] for name, part in objects.items()]
    inputs = objects or [str(source)]
    if not runs or not (done := run(*runs)).returncode:
        done = run([*command, *_linker_flags(compiler), "-shared", *inputs, "-o", str(library)])
    if done.returncode or not library.exists() or not library.stat().st_size:
        advice = f"The source is in {source}. If the compiler is at fault, {_ADVICE}"
        if lacks_openmp(compiler):
            advice = f"It cannot build OpenMP; {_ADVICE}"
        raise BackendError(f"{_failure(compiler, done)}\n  {advice}.")


def lacks_openmp(compiler: tuple[str, ...]) -> bool:
    """Whether it builds libraries, but none that use OpenMP, as Apple's clang does."""
    return not builds_openmp(compiler) and _builds(compiler, "int f() { return 1; }")


def builds_openmp(compiler: tuple[str, ...]) -> bool:
    return _builds(compiler, _OPENMP_TRIAL, "-fopenmp")


def _builds(compiler: tuple[str, ...], text: str, *options: str) -> bool:
    with tempfile.TemporaryDirectory(prefix="loopcast-") as folder:
        source, library = Path(folder, "trial.cpp"), Path(folder, "trial.so")
        source.write_text(text, encoding="utf-8")
        done = _run([*compiler, *options, "-shared", "-fPIC", str(source), "-o", str(library)])
        return not done.returncode and library.exists()


def _placement_flags(compiler: tuple[str, ...], target: CpuTarget) -> list[str]:
    """Skylake and its heirs run a loop a third slower if its jump crosses a 32-byte boundary."""
    if target.architecture != "x86_64" or sys.platform != "linux":
        return []
    flag = "-mbranches-within-32B-boundaries"
    version = identity(compiler).removeprefix(shlex.join(compiler))
    return [flag if "clang version" in version else f"-Wa,{flag}"]


def _linker_flags(compiler: tuple[str, ...]) -> list[str]:
    """With OpenMP, gold takes half the time of the usual linker, which is much of a small build."""
    is_beside = Path(compiler[0]).with_name("ld.gold").exists()
    return ["-fuse-ld=gold"] if is_beside and not is_named() else []


def assembly(compiler: tuple[str, ...], target: CpuTarget, source: str) -> str:
    command = [*compiler, *flags(target), "-w", "-Wno-psabi", "-fPIC", "-S", "-o", "-"]
    done = _run([*command, "-x", "c++", "-"], text=source)
    if done.returncode:
        raise BackendError(f"{_failure(compiler, done)}\n  Set CXX to one for {target.name}.")
    return done.stdout


def _failure(compiler: tuple[str, ...], done: subprocess.CompletedProcess[str]) -> str:
    lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}, no library"]
    first = next((line for line in lines if "error" in line), lines[0])
    return f"the C++ compiler {shlex.join(compiler)} failed: {first.strip()[-300:]}"


def _run(
    *commands: list[str], text: str = "", **variables: str
) -> subprocess.CompletedProcess[str]:
    """Run the commands at the same time. The result is the first failure, or else the last."""
    with contextlib.ExitStack() as stack:
        processes = []
        for command in commands:
            processes.append(stack.enter_context(_start(command, variables)))
            stack.callback(processes[-1].kill)
        for process in processes:
            out, errors = process.communicate(text)
            if process.returncode:
                break
        return subprocess.CompletedProcess(process.args, process.returncode, out, errors)


def _start(command: list[str], variables: dict[str, str]) -> subprocess.Popen[str]:
    try:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | variables,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        cause = f"the C++ compiler {command[0]} cannot be started: {error.strerror}; {_ADVICE}"
        raise BackendError(cause) from None
