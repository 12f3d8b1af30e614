"""Asks Triton's driver about the GPU."""

from __future__ import annotations

from typing import Any

from loopcast.backends.arrays import GpuKind
from loopcast.backends.triton.loader import require_triton
from loopcast.codegen.errors import BackendError
from loopcast.codegen.targets import GpuTarget

WITHOUT_A_GPU = (
    'use backend="triton-interpret" to run the same source on host arrays, '
    'or lower(..., backend="triton").source to read it'
)


def target_of(kind: GpuKind) -> GpuTarget:
    """What to schedule for, to run on the device of these arrays."""
    driver = _driver()
    with kind.on_device():
        found = driver.get_current_target()
        limits = driver.utils.get_device_properties(driver.get_current_device())
    name = f"sm_{found.arch}" if found.backend == "cuda" else found.arch
    sizes = found.warp_size, limits["multiprocessor_count"], limits["max_shared_mem"]
    return GpuTarget(name, found.backend, *sizes)


def filter_options(options: dict[str, object]) -> dict[str, object]:
    """Those of the launch options that Triton has for this machine's make of GPU."""
    target = _driver().get_current_target()

    import triton

    known = vars(triton.compiler.make_backend(target).parse_options(dict(options)))
    return {name: value for name, value in options.items() if name in known}


def _driver() -> Any:
    require_triton()

    import triton

    try:
        return triton.runtime.driver.active
    except RuntimeError as error:
        raise BackendError(
            f"Triton found no GPU that it can use ({error}). It needs one with its driver, a C "
            f"compiler, and a GPU build of PyTorch; without them, {WITHOUT_A_GPU}"
        ) from error
