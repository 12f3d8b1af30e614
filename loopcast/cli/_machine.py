"""What this machine can run."""

from __future__ import annotations

import contextlib
import importlib.metadata
import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator

from loopcast.backends import arrays
from loopcast.backends.cpp import toolchain
from loopcast.codegen.errors import BackendError


def version_of(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def gpu_arrays() -> arrays.GpuKind | None:
    """Find the kind of the tensors on the current GPU. Triton finds one only through PyTorch."""
    # Importing it takes seconds.
    if "torch" not in sys.modules and (version_of("torch") or "+cpu").endswith("+cpu"):
        return None
    import torch

    kind = arrays.kind_of(torch.empty(0, device="cuda")) if torch.cuda.is_available() else None
    return kind if isinstance(kind, arrays.GpuKind) else None


def why_unavailable(backend: str) -> str | None:
    if backend == "cpp" and not toolchain.has_compiler():
        return "there is no C++ compiler"
    if backend.startswith("triton") and importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    if backend == "triton" and gpu_arrays() is None:
        return "there is no GPU that PyTorch can use"
    return None


def require_backends(names: Iterable[str]) -> None:
    for name in names:
        if why := why_unavailable(name):
            raise BackendError(f"the {name} back end cannot run here: {why}")


def arrays_for(backend: str) -> arrays.ArrayKind:
    return (gpu_arrays() if backend == "triton" else None) or arrays.NUMPY


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    """Have everything inside the block built anew, and keep none of it."""
    saved = {name: os.environ.get(name) for name in ("LOOPCAST_CACHE_DIR", "TRITON_CACHE_DIR")}
    with tempfile.TemporaryDirectory(prefix="loopcast-") as folder:
        os.environ.update(dict.fromkeys(saved, folder))
        try:
            yield
        finally:
            for name, value in saved.items():
                if value is None:
                    del os.environ[name]
                else:
                    os.environ[name] = value
