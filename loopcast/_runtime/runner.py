"""Runs a built program, and supplies the parameters that passes added to it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopcast._runtime.threads import claim_threads
from loopcast.backends.protocol import Backend, BuildCache
from loopcast.codegen.index import Symbol
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.operators import Array
from loopcast.codegen.passes.hoist_scratch import CACHE_LINE

# A workspace up to this size is kept for the thread's next call.
_KEPT_BYTES = 64 << 20
_kept = threading.local()


class Runner:
    """`program` has been through the back end's passes."""

    def __init__(self, backend: Backend, program: Program, cache: BuildCache, threads: int) -> None:
        self._program, self._threads = program, threads
        self._executable = backend.build(program, backend.source(program), cache)
        self._places = {param: number for number, param in enumerate(program.all_params)}

    def __call__(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        """Takes one argument for each of the program's own parameters."""
        program, arguments = self._program, list(arguments)
        if program.threads is not None:
            arguments.append(claim_threads(self._threads))
        if program.workspace is None:
            return self._executable(arguments)

        def value_of(symbol: Symbol) -> Any:
            return arguments[self._places[symbol]]

        size = program.workspace.count.evaluate(value_of)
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
