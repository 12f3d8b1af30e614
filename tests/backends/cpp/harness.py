"""Builds IR text for each target with each compiler, and runs it beside the interpreter."""

import contextlib
import ctypes
import functools
import itertools
import os
import platform
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from loopcast._building.cache import DiskCache
from loopcast._calling.heap import Word
from loopcast.backends.cpp import CppBackend, toolchain
from loopcast.backends.cpu import processor
from loopcast.backends.llvm import LlvmBackend, engine, pool
from loopcast.backends.protocol import index_error
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.parser import parse
from loopcast.codegen.options import MathMode
from loopcast.codegen.pipeline import run_passes
from loopcast.codegen.targets import CPU_TARGETS
from support.programs import outputs
from support.tools import require_program, sampled
from support.values import assert_same_bits

SANITIZERS = [
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
    # Without these, g++ takes eight times as long over attention.
    "-Og",
    "-fno-sanitize-address-use-after-scope",
    "--param=asan-instrumentation-with-call-threshold=0",
]
# As in driver.cpp.
_NUMBER, _READ, _WRITTEN, _POOL, _POOL_WITH_CALLBACK = range(5)
_ASKING = -(2**63)
_OUTCOME, _WORD = struct.Struct("2q32q"), struct.Struct("q")
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
_POOL_TYPE = "template <class T> struct Pool"
# For C++ and LLVM: what makes a pool grow by no more than it is asked to, and between guard pages.
_EXACT_GROWTH = {
    False: {
        "2 * pool->bytes": "0",
        "__builtin_realloc": "guarded_realloc",
        _POOL_TYPE: f'extern "C" void* guarded_realloc(void*, unsigned long);\n{_POOL_TYPE}',
    },
    True: {"%twice = shl i64 %bytes, 1": "%twice = add i64 0, 0", "@realloc": "@guarded_realloc"},
}


class Machine(NamedTuple):
    target_name: str
    compiler_name: str

    def __str__(self):
        return f"{self.target_name}-{self.compiler_name}"

    @property
    def target(self):
        return CPU_TARGETS[self.target_name]

    @property
    def is_foreign(self):
        return self.target.architecture != platform.machine().replace("arm64", "aarch64")

    @property
    def is_native(self):
        return self.target in processor.runnable_targets()

    @property
    def is_llvm(self):
        return self.compiler_name == "llvm"

    @property
    def compiler(self):
        """For LLVM, it only links and builds the driver."""
        if not self.is_foreign:
            return require_program("g++" if self.is_llvm else self.compiler_name)
        if self.target_name != "neon":
            pytest.skip(f"needs an {self.target.architecture} processor")
        return require_program("aarch64-linux-gnu-g++")

    @property
    def emulator(self):
        if not self.is_foreign:
            return []
        libc = Path(output_of(self.compiler, "-print-file-name=libc.so.6").decode().strip())
        return [require_program("qemu-aarch64"), "-L", libc.resolve().parents[1]]

    def backend(self, math):
        return (LlvmBackend if self.is_llvm else CppBackend)(math, self.target)


NEON = Machine("neon", "g++")
X86 = [Machine(t, c) for c in ("g++", "clang++") for t in ("avx512", "avx2", "baseline")]
LLVM = [Machine(t, "llvm") for t in ("avx512", "avx2", "baseline", "neon")]
MACHINES = [*X86, NEON, *LLVM]
EVERY_MACHINE = pytest.mark.parametrize(
    ["machine"], sampled(zip(MACHINES), lambda m: m in (X86[0], X86[1], NEON, LLVM[1]))
)
MAINLY_AVX2 = pytest.mark.parametrize(["machine"], sampled(zip(MACHINES), lambda m: m == X86[1]))
# The targets with most code of their own come first.
_ROTA = [X86[0], X86[1], LLVM[0], NEON, LLVM[1], X86[2], X86[4], X86[3], X86[5], *LLVM[2:]]


def across_machines(name, cases, default=None, each=None):
    """Each case on `each` machines, or on all. The default cases take turns on one apiece."""
    first = [case for case in cases if default is None or case in default]
    ordered = first + [case for case in cases if case not in first]
    matrix = [
        (_ROTA[(number + turn) % len(_ROTA)], case)
        for number, case in enumerate(ordered)
        for turn in range(each or len(_ROTA))
    ]
    chosen = set(zip(itertools.cycle(_ROTA), first))
    return pytest.mark.parametrize(("machine", name), sampled(matrix, lambda *case: case in chosen))


def native():
    """The fastest target that this processor runs."""
    return Machine(processor.runnable_targets()[0].name, "g++")


def output_of(*command, given=b""):
    done = subprocess.run(command, input=given, capture_output=True, timeout=300)
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr.decode()[:2000]}"
    return done.stdout


class Driven:
    """An `Executable` that runs in driver.cpp, where each buffer touches an inaccessible page."""

    def __init__(self, machine, program, source, sanitized=False):
        self.machine, self.program, self.threads_used = machine, program, 0
        extra = SANITIZERS if sanitized else []
        if any(isinstance(op, ir.Grow) for op in program.body.walk()):
            for old, new in _EXACT_GROWTH[machine.is_llvm].items():
                assert old in source
                source = source.replace(old, new)
        self.library = library(machine, source, [*toolchain.flags(machine.target), *extra])
        if not (machine.is_native or machine.is_foreign):
            pytest.skip(f"compiles, but needs a processor with {machine.target_name} to run")
        text = Path(__file__).with_name("driver.cpp").read_text()
        self.driver = _compiled(machine.compiler, text, "-std=c++17", "-rdynamic", *extra)

    def __call__(self, arguments, edge="end"):
        given, spans, pools, callback = [], [], [], None
        # Those that each call of Python may move. A call of C takes the state alone.
        calls = (op for op in self.program.body.walk() if isinstance(op, ir.Foreign))
        lent = [call.pools for call in calls if len(call.pools) > 1]
        for param, argument in zip(self.program.all_params, arguments, strict=True):
            if isinstance(param, ir.Buffer) and param.role is ir.Role.POOL:
                is_state = param.name == "state" and param in self.program.params
                kind = _POOL_WITH_CALLBACK if is_state else _POOL
                given.append(struct.pack("3Q", 0, kind, all(param in x for x in lent)))
                pools.append(argument)
                if is_state:
                    callback = _CALLBACK(int(argument.view(np.dtype(np.int64))[Word.CALLBACK]))
            elif isinstance(param, ir.Buffer):
                low, high = byte_bounds(argument) if argument.size else [argument.ctypes.data] * 2
                kind = _READ if param.role is ir.Role.IN else _WRITTEN
                given.append(struct.pack("3Q", argument.ctypes.data - low, kind, high - low))
                given.append(ctypes.string_at(low, high - low))
                spans += [(low, high - low)] * (kind == _WRITTEN)
            else:
                dtype = param.dtype.numpy if isinstance(param, ir.Value) else np.int64
                given.append(struct.pack("8s2Q", np.array(argument, dtype).tobytes(), _NUMBER, 0))
        command = *self.machine.emulator, self.driver, self.library, edge, str(len(arguments))
        with _Conversation(command, pools) as driver:
            driver.send(b"".join(given))
            while (outcome := _OUTCOME.unpack(driver.read(_OUTCOME.size)))[0] == _ASKING:
                driver.read_pools()
                driver.send(_WORD.pack(callback(outcome[2])))
            for address, size in spans:
                ctypes.memmove(address, driver.read(size), size)
            driver.read_pools()
        status, self.threads_used, *results = outcome
        if status:
            raise index_error(self.program.checks[status - 1], *results[:2])
        return tuple(results[: len(self.program.results)])


class _Conversation(subprocess.Popen):
    """The driver's process. The pools go to and fro with each message."""

    def __init__(self, command, pools):
        self.pools, self.complaints = pools, tempfile.TemporaryFile()  # noqa: SIM115
        pipe = subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, stderr=self.complaints)

    def __exit__(self, *error):
        with self.complaints, contextlib.suppress(BrokenPipeError):
            super().__exit__(*error)

    def send(self, message):
        contents = [each.view(np.dtype(np.uint8)).tobytes() for each in self.pools]
        with contextlib.suppress(BrokenPipeError):  # the next read says why
            self.stdin.writelines([message, *(_WORD.pack(len(c)) + c for c in contents)])
            self.stdin.flush()

    def read(self, size):
        if len(found := self.stdout.read(size)) < size:
            status, _ = self.wait(), self.complaints.seek(0)
            raise AssertionError(f"status {status}: {self.complaints.read().decode()[:2000]}")
        return found

    def read_pools(self):
        for each in self.pools:
            [size] = _WORD.unpack(self.read(_WORD.size))
            assert each.grow(size, np.dtype(np.uint8))
            ctypes.memmove(each.data, self.read(size), size)


class Built:
    """A `guarded` program runs in the driver, where an access past a buffer's end is fatal."""

    def __init__(self, program, machine, math=MathMode.EXACT, guarded=False):
        self.machine, self.guarded = machine, guarded
        self.backend = machine.backend(math)
        self.logical = parse(program) if isinstance(program, str) else program
        self.program = run_passes(self.logical, self.backend.passes)
        self.source = self.backend.source(self.program)

    def library(self, flags=None):
        return library(self.machine, self.source, flags)

    def assembly(self):
        if self.machine.is_llvm:
            return self.backend.assembly(self.program, self.source)
        flags = toolchain.flags(self.machine.target)
        return _compiled(self.machine.compiler, self.source, *flags, "-S").read_text()

    @functools.cached_property
    def executable(self):
        if self.guarded or not self.machine.is_native:
            return Driven(self.machine, self.program, self.source)
        with mock.patch.dict(os.environ, CXX=self.machine.compiler):
            return self.backend.build(self.program, self.source, DiskCache())

    def run(self, arguments, threads=2):
        return outputs(self.program, arguments, self.executable, threads)

    def both(self, *arguments):
        """For each written buffer: what C++ leaves in it, and what the interpreter does."""
        return list(zip(self.run(arguments), outputs(self.logical, arguments), strict=True))

    def check(self, *arguments):
        names = [p.name for p in self.logical.params if getattr(p, "role", "in") != "in"]
        for name, (actual, expected) in zip(names, self.both(*arguments), strict=True):
            assert_same_bits(actual, expected, name)


def library(machine, source, flags=None):
    if machine.is_llvm:
        return _linked(machine, source)
    flags = toolchain.flags(machine.target) if flags is None else flags
    return _compiled(machine.compiler, source, *flags, "-shared", "-fPIC")


def _linked(machine, source):
    def objects():
        for text in (source, pool.source(machine.target)):
            code = engine.object_code(text, machine.target)
            yield DiskCache().file(
                [repr(code)], ".o", lambda path, code=code: path.write_bytes(code)
            )

    def link(path):
        output_of(machine.compiler, "-shared", "-pthread", *objects(), "-o", path)

    return DiskCache().file([str(machine), source], ".built", link)


def _compiled(compiler, source, *flags):
    def build(path):
        output_of(compiler, *flags, "-w", "-x", "c++", "-", "-o", path, given=source.encode())

    return DiskCache().file([compiler, source, *flags], ".built", build)
