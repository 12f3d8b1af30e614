"""The back ends, by the names that users give them."""

from __future__ import annotations

import importlib
import pkgutil
from pathlib import Path

from loopcast._building.cache import DiskCache
from loopcast.backends.arrays import NUMPY, ArrayKind, GpuKind
from loopcast.backends.protocol import Backend
from loopcast.codegen.errors import BackendError
from loopcast.codegen.options import MathMode

ENTRY_POINT_GROUP = "loopcast.backends"
# loopcast's own entry points. Searching the installed packages takes longer than a cached call.
BUILT_IN = {
    "cpp": "loopcast.backends.cpp:CppBackend",
    "llvm": "loopcast.backends.llvm:LlvmBackend",
    "triton": "loopcast.backends.triton:TritonBackend",
    "triton-interpret": "loopcast.backends.triton:TritonInterpreterBackend",
    "reference": "loopcast.backends.reference:ReferenceBackend",
}
GPU_BACKEND_NAMES = ("auto", "triton")
# On the host's arrays these take pools, and calls of C functions.
HEAP_BACKEND_NAMES = ("auto", "cpp", "llvm", "reference")
# The suffixes of the empty files in the build cache that say what a compiler was found to do.
_HAS_OPENMP, _LACKS_OPENMP = ".openmp", ".no_openmp"


def installed_backends() -> dict[str, str]:
    """Find the class of each back end. A plug-in cannot take the name of one that is built in."""
    from importlib.metadata import entry_points

    found = sorted((entry.name, entry.value) for entry in entry_points(group=ENTRY_POINT_GROUP))
    return BUILT_IN | {name: place for name, place in found if name not in ("auto", *BUILT_IN)}


def host_backend() -> str:
    """What "auto" means for arrays on the host. The compiler is tried, unless the cache knows."""
    from loopcast.backends.cpp import toolchain

    if presumed_host_backend() == "llvm":
        return "llvm"
    try:
        compiler, cache = toolchain.find_compiler(), DiskCache()
        if cache.has(key := [toolchain.identity(compiler)], _HAS_OPENMP):
            return "cpp"
        if toolchain.builds_openmp(compiler):
            cache.file(key, _HAS_OPENMP, Path.touch)
            return "cpp"
        if toolchain.lacks_openmp(compiler):
            cache.file(key, _LACKS_OPENMP, Path.touch)
            return "llvm"
    except (BackendError, OSError):
        pass  # a build will say what is wrong
    # It builds nothing at all. If the user chose it, they should hear of that.
    return "cpp" if toolchain.is_named() else "llvm"


def presumed_host_backend() -> str:
    """`host_backend`, taking a compiler that was never tried to be good. A build will show."""
    from loopcast.backends.cpp import toolchain

    if not toolchain.has_compiler():
        return "llvm"
    try:
        key = [toolchain.identity(toolchain.find_compiler())]
    except BackendError:
        return "cpp"
    return "llvm" if DiskCache().has(key, _LACKS_OPENMP) else "cpp"


def load_backend(name: str) -> None:
    """Import ahead of time what a first call on the host would otherwise wait for."""
    if name == "auto":
        from loopcast.backends.cpp import toolchain

        name = "cpp" if toolchain.has_compiler() else "llvm"
    if name in ("cpp", "llvm"):
        importlib.import_module(f"loopcast.backends.{name}" + ".engine" * (name == "llvm"))


def make_backend(name: str, math: MathMode, arrays: ArrayKind = NUMPY, **choices: str) -> Backend:
    """Make a back end. One that has `VARIANTS` takes one of them as `variant`."""
    if isinstance(arrays, GpuKind) and name in GPU_BACKEND_NAMES:
        from loopcast.backends.triton import TritonBackend, device

        return TritonBackend(math, target=device.target_of(arrays), **choices)
    name = host_backend() if name == "auto" else name
    if (place := BUILT_IN.get(name) or installed_backends().get(name)) is None:
        raise BackendError(f"the {name} back end is not installed here")
    try:
        backend = pkgutil.resolve_name(place)(math, **choices)
    except (ImportError, AttributeError, TypeError) as error:
        raise BackendError(f"the {name} back end ({place}) cannot be loaded: {error}") from error
    if not isinstance(backend, Backend):
        raise BackendError(f"the {name} back end ({place}) must have passes, source and build")
    return backend
