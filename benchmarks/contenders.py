"""Prepares a workload for each contender. A library is imported only when its turn comes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import bfloat16

import loopcast as lc
from benchmarks import loop_kernels
from benchmarks.workloads import Array, Workload


class Entry(NamedTuple):
    # One whole call, on arguments of its own, which returns when the result is ready.
    call: Callable[[], Array]
    to_numpy: Callable[[Array], Array] = np.asarray


# Gives None for a workload that the library cannot express.
Contender = Callable[[Workload, Sequence[Array]], Entry | None]


def compiled(workload: Workload, backend: str = "auto") -> Any:
    if workload.group == "loops":
        return lc.jit(getattr(loop_kernels, workload.name), backend=backend)
    return lc.jit(workload.function, backend=backend)


def _loopcast(workload: Workload, args: Sequence[Array]) -> Entry:
    return Entry(functools.partial(compiled(workload), *map(np.copy, args)))


def _numpy(workload: Workload, args: Sequence[Array]) -> Entry | None:
    if workload.group == "loops":
        return None
    return Entry(functools.partial(workload.function, *map(np.copy, args)))


def _torch(workload: Workload, args: Sequence[Array], *, is_compiled: bool) -> Entry | None:
    if workload.group == "loops":
        return None
    import torch

    from benchmarks import torch_versions

    # NumPy and PyTorch cannot exchange bfloat16, so it crosses as its bits.
    def to_tensor(array: Array) -> torch.Tensor:
        if array.dtype == bfloat16:
            return torch.tensor(array.view(np.int16)).view(torch.bfloat16)
        return torch.tensor(array)

    def to_numpy(tensor: torch.Tensor) -> Array:
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(bfloat16)
        return tensor.numpy()

    function = getattr(torch_versions, workload.name)
    if is_compiled:
        function = torch.compile(function, fullgraph=True, dynamic=False)
    return Entry(functools.partial(function, *map(to_tensor, args)), to_numpy)


def _jax(workload: Workload, args: Sequence[Array]) -> Entry | None:
    if workload.is_in_place or workload.group == "loops":
        return None
    import jax

    jax.config.update("jax_enable_x64", True)
    function = jax.jit(functools.partial(workload.function, xp=jax.numpy))
    arrays = jax.device_put(list(args), jax.devices("cpu")[0])
    return Entry(lambda: function(*arrays).block_until_ready())


def _numba(workload: Workload, args: Sequence[Array]) -> Entry | None:
    from benchmarks import numba_versions

    function = getattr(numba_versions, workload.name, None)
    return None if function is None else Entry(functools.partial(function, *map(np.copy, args)))


OURS = "loopcast"
CONTENDERS: dict[str, Contender] = {
    OURS: _loopcast,
    "numpy": _numpy,
    "eager": functools.partial(_torch, is_compiled=False),
    "inductor": functools.partial(_torch, is_compiled=True),
    "jax": _jax,
    "numba": _numba,
}
# The package that each needs.
PACKAGES = {name: "torch" if name in ("eager", "inductor") else name for name in CONTENDERS}
