"""`loopcast doctor`: tries what loopcast needs of this machine."""

from __future__ import annotations

import platform
import shlex
from collections.abc import Callable

import numpy as np
import typer
from rich.text import Text

from loopcast._building import folders
from loopcast._building.backends import host_backend
from loopcast._building.cache import DiskCache
from loopcast._building.threads import default_threads
from loopcast._jit import jit
from loopcast.backends.arrays import kind_of
from loopcast.backends.cpp import toolchain
from loopcast.backends.cpu import processor
from loopcast.backends.triton.device import target_of
from loopcast.cli import _cache
from loopcast.cli import _parameters as p
from loopcast.cli._machine import arrays_for, empty_cache, gpu_arrays, version_of, why_unavailable
from loopcast.cli._output import Report, print_report, table
from loopcast.cli._running import copy_arguments
from loopcast.codegen.errors import BackendError, LoopcastError

EXAMPLES = ["doctor", "doctor --json"]
_COLOURS = {"ok": "green", "absent": "yellow", "broken": "bold red"}


class _AbsentError(Exception):
    """Something that loopcast can do without."""


def doctor(as_json: p.Json = False) -> None:
    """Try the compiler, OpenMP, LLVM, Triton, the GPU and the cache.

    It exits with 1 if one of them is there but broken.
    """
    probes = {
        "loopcast": _versions,
        "processor": _processor,
        "threads": lambda: str(default_threads()),
        "compiler": _compiler,
        "openmp": _openmp,
        "llvm": lambda: f"llvmlite {version_of('llvmlite')}; {_trial('llvm')}",
        "triton": _triton,
        "torch": _torch,
        "gpu": _gpu,
        "cache": _cache_folder,
    }
    findings = {name: _finding(probe) for name, probe in probes.items()}
    is_healthy = all(finding["status"] != "broken" for finding in findings.values())
    report = {"is_healthy": is_healthy, "default_backend": host_backend(), "checks": findings}
    rows: list[list[str | Text]] = [
        [name, Text(finding["status"], _COLOURS[finding["status"]]), finding["detail"]]
        for name, finding in findings.items()
    ]
    default = f"NumPy arrays go to the {report['default_backend']} back end."
    print_report(report, as_json, [table(rows), "", default])
    if not is_healthy:
        raise typer.Exit(1)


def _finding(probe: Callable[[], str]) -> Report:
    try:
        status, detail = "ok", probe()
    except _AbsentError as error:
        status, detail = "absent", str(error)
    except LoopcastError as error:
        status, detail = "broken", error.cause
    except Exception as error:  # a broken installation fails in its own way, which is the finding
        status, detail = "broken", repr(error)
    return {"status": status, "detail": detail.partition("\n")[0]}


def _require(backend: str) -> None:
    if why := why_unavailable(backend):
        raise _AbsentError(why)


def _trial(backend: str, size: int = 1 << 20) -> str:
    """Build and run a test kernel, by default one that is large enough for threads."""
    x = np.arange(size, dtype=np.float32)
    with empty_cache():
        result = jit(lambda x: x * 2 + 1, backend=backend, threads=2)(
            *copy_arguments([x], arrays_for(backend))
        )
    if not np.array_equal(kind_of(result).to_numpy(result), x * 2 + 1):
        raise BackendError(f"a test kernel gave a wrong result on the {backend} back end")
    return "built and ran a test kernel"


def _versions() -> str:
    python = f"Python {platform.python_version()} on {platform.system()}"
    return f"{version_of('loopcast')}, with NumPy {np.__version__} and {python}"


def _processor() -> str:
    processor.require_runnable(target := processor.default_target())
    runnable = ", ".join(other.name for other in processor.runnable_targets())
    return f"{target.name}, with {8 * target.vector_bytes}-bit vectors; it can run {runnable}"


def _compiler() -> str:
    _require("cpp")
    compiler = toolchain.find_compiler()
    command = shlex.join(compiler)
    return f"{command}: {toolchain.identity(compiler).removeprefix(command)}"


def _openmp() -> str:
    _require("cpp")
    return f"{_trial('cpp')} on 2 threads"


def _triton() -> str:
    _require("triton-interpret")
    return f"{version_of('triton')}; in its interpreter, {_trial('triton-interpret', 64)}"


def _torch() -> str:
    if (version := version_of("torch")) is None:
        raise _AbsentError("only torch.compile and a GPU need it")
    return version


def _gpu() -> str:
    _require("triton")
    kind = gpu_arrays()
    assert kind is not None
    return f"{kind.device_name} ({target_of(kind).name}); {_trial('triton')}"


def _cache_folder() -> str:
    folder = DiskCache().folder
    if problem := folders.why_unsafe(folder) or folders.why_unwritable(folder):
        raise BackendError(f"builds cannot be kept in {folder} ({problem}); set LOOPCAST_CACHE_DIR")
    return _cache.summary(_cache.listing(folder))
