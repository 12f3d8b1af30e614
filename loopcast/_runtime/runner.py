"""Runs a built program, and supplies the parameters that passes added to it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._runtime.threads import claim_threads
from loopcast.backends.arrays import NUMPY, ArrayKind, GpuKind, is_array, kind_of
from loopcast.backends.protocol import Backend, BuildCache
from loopcast.codegen.index import Symbol
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.operators import Array
from loopcast.codegen.passes.hoist_scratch import CACHE_LINE

# A workspace up to this size is kept for the thread's next call.
_KEPT_BYTES = 64 << 20
_kept = threading.local()

# Takes one argument for each of a program's own parameters, and returns its result sizes.
Run = Callable[[Sequence[Any]], tuple[int, ...]]


class Runner:
    """A `Run` for arrays of one kind. `program` has been through the back end's passes."""

    def __init__(
        self,
        backend: Backend,
        program: Program,
        cache: BuildCache,
        threads: int,
        kind: ArrayKind = NUMPY,
    ) -> None:
        self._program, self._threads, self._kind = program, threads, kind
        self._is_on_gpu = isinstance(kind, GpuKind)
        self.source = backend.source(program)
        self._executable = backend.build(program, self.source, cache)
        self._places = {param: number for number, param in enumerate(program.all_params)}

    def __call__(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        program, kind, arguments = self._program, self._kind, list(arguments)
        if kind is not NUMPY and not self._is_on_gpu:
            arguments = [kind_of(x).to_numpy(x) if is_array(x) else x for x in arguments]
        if program.threads is not None:
            arguments.append(claim_threads(self._threads))
        if program.workspace is None:
            return self._executable(arguments)

        def value_of(symbol: Symbol) -> Any:
            return arguments[self._places[symbol]]

        size = program.workspace.count.evaluate(value_of)
        if self._is_on_gpu:
            # The library's pool gives it out again only to work that is later on this stream.
            return self._executable([*arguments, kind.allocator([size], np.dtype(np.uint8))()])
        # Taken away while in use, in case a signal handler or a finaliser makes another call.
        workspace = vars(_kept).pop("workspace", None)
        if workspace is None or workspace.size < size:
            workspace = _aligned_bytes(size)
        results = self._executable([*arguments, workspace[:size]])
        if workspace.size <= _KEPT_BYTES:
            _kept.workspace = workspace
        return results


def _aligned_bytes(count: int) -> Array:
    padded = np.empty(count + CACHE_LINE, np.uint8)
    start = -padded.ctypes.data % CACHE_LINE
    return padded[start : start + count]
