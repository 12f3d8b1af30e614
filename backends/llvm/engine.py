"""Compiles LLVM IR and loads it, through llvmlite."""

from __future__ import annotations

import functools
import threading
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from loopcast.backends.cpu import processor
from loopcast.backends.cpu.forking import no_fork
from loopcast.backends.llvm import pool
from loopcast.backends.protocol import BuildCache
from loopcast.codegen.errors import BackendError
from loopcast.codegen.targets import CpuTarget

# LLVM's name for the processor, and the features besides.
_PROCESSORS = {
    "baseline": ("x86-64", ""),
    "avx2": ("x86-64-v3", ""),
    "avx512": ("x86-64-v4", ""),
    "avx512_vnni": ("x86-64-v4", "+avx512vnni"),
    "avx512_bf16": ("x86-64-v4", "+avx512vnni,+avx512bf16"),
    "amx": ("x86-64-v4", "+avx512vnni,+avx512bf16,+amx-tile,+amx-int8,+amx-bf16"),
    "neon": ("generic", "+neon"),
}
_pool_is_linked = threading.Event()


@no_fork()
def assembly(source: str, target: CpuTarget) -> str:
    machine = _machine(target)
    text: str = machine.emit_assembly(_optimise(source, machine))
    return text


@no_fork()
def object_code(source: str, target: CpuTarget) -> bytes:
    machine = _machine(target)
    code: bytes = machine.emit_object(_optimise(source, machine))
    return code


@no_fork()
def load_plain(source: str) -> Any:
    """Like `load`, for a small helper. It raises OSError where memory may not be executed."""
    llvm.check_jit_execution()
    target = processor.plainest_target()
    # It is written as it should run. Optimising it would take longer than all the rest.
    machine = _machine(target, level=0)
    return _engine(machine.emit_object(_parse(source, machine)), target)


@no_fork()
def load(source: str, target: CpuTarget, cache: BuildCache) -> Any:
    """An execution engine that holds the code for as long as it lives."""

    def build(path: Path) -> None:
        path.write_bytes(object_code(source, target))

    key = [source, target.name, llvmlite.__version__, str(llvm.llvm_version_info)]
    return _engine(cache.file(key, ".o", build).read_bytes(), target)


def _engine(code: bytes, target: CpuTarget) -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def link_pool() -> None:
    """Make the process's one thread pool known to the code that is loaded from now on."""
    with no_fork():
        if not _pool_is_linked.is_set():
            engine = load_plain(pool.source(processor.plainest_target()))
            llvm.add_symbol(pool.RUN, engine.get_function_address(pool.RUN))
            # Never freed, not even at exit: the workers run this code for as long as the process.
            engine.detach()
            _pool_is_linked.set()


@functools.cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


def _machine(target: CpuTarget, level: int = 2) -> Any:
    """Make a target machine. An engine takes its machine for its own, so none is shared."""
    _initialise()
    triple = llvm.get_process_triple()
    if not triple.replace("arm64", "aarch64").startswith(target.architecture):
        triple = f"{target.architecture}-unknown-linux-gnu"
    cpu, features = _PROCESSORS[target.name]
    # On x86 the loader maps code and constants apart, and aborts if a 32-bit distance falls short.
    reloc, model = ("static", "large") if target.architecture == "x86_64" else ("pic", "small")
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=level, reloc=reloc, codemodel=model
    )


def _parse(source: str, machine: Any) -> Any:
    try:
        module = llvm.parse_assembly(source, llvm.create_context())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        raise BackendError(f"LLVM refused the generated code: {error}") from None
    return module


def _optimise(source: str, machine: Any) -> Any:
    module = _parse(source, machine)
    # The passes have already chosen the vectors.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module
