"""Runs a built program, and supplies the parameters that passes added to it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from loopcast._building.threads import claim_threads
from loopcast.backends.arrays import NUMPY, ArrayKind, GpuKind, is_array, kind_of
from loopcast.backends.cpu.entry import Entry
from loopcast.backends.cpu.pools import Pool
from loopcast.backends.protocol import Backend, BuildCache
from loopcast.codegen.index import ZERO
from loopcast.codegen.ir.nodes import Buffer, Program
from loopcast.codegen.operators import Array
from loopcast.codegen.targets import CACHE_LINE

if TYPE_CHECKING:
    from loopcast.backends.triton.launcher import GpuProgram

# A workspace up to this size is kept for the thread's next call.
KEPT_BYTES = 64 << 20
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
        source: str | None = None,
    ) -> None:
        self.program, self.threads, self._kind = program, threads, kind
        self._is_on_gpu = isinstance(kind, GpuKind)
        self.source = source or backend.source(program)
        self.executable = backend.build(program, self.source, cache)
        if isinstance(kind, GpuKind):  # which only Triton's back end takes
            self.executable = functools.partial(cast("GpuProgram", self.executable).run, kind)
        # Native code needs only an array's address, whichever library it is of.
        is_native = self._is_on_gpu or isinstance(self.executable, Entry)
        self._needs_numpy = kind is not NUMPY and not is_native
        # Any other takes a complex array as pairs of floats: see `split_complex`.
        floats = (n for n, p in enumerate(program.params) if isinstance(p, Buffer))
        self._paired = [] if is_native else list(floats)
        count = program.workspace.count if program.workspace else ZERO
        places = {p: place for place, p in enumerate(program.all_params) if p in count.symbols}
        self._places = list(places.values())
        self._count_bytes = functools.lru_cache(1024)(
            lambda *sizes: count.evaluate(dict(zip(places, sizes, strict=True)).__getitem__)
        )

    def workspace_bytes(self, arguments: Sequence[Any]) -> int:
        """Size the workspace. `arguments` has to include the number of threads."""
        return int(self._count_bytes(*map(arguments.__getitem__, self._places)))

    def __call__(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        program, arguments = self.program, list(arguments)
        if self._needs_numpy:
            arguments = [kind_of(x).to_numpy(x) if is_array(x) else x for x in arguments]
        for place in self._paired:
            if isinstance(array := arguments[place], np.ndarray) and array.dtype.kind == "c":
                arguments[place] = array[..., None].view(array.real.dtype)
        if program.threads is not None:
            arguments.append(claim_threads(self.threads))
        pools = [Pool() for _ in program.pools]
        try:
            return self._run_with_workspace([*arguments, *pools])
        finally:
            for pool in pools:  # or a traceback would keep them
                pool.release()

    def _run_with_workspace(self, arguments: list[Any]) -> tuple[int, ...]:
        program, kind = self.program, self._kind
        if program.workspace is None:
            return self.executable(arguments)
        size = self.workspace_bytes(arguments)
        if self._is_on_gpu:
            # The library's pool gives it out again only to work that is later on this stream.
            return self.executable([*arguments, kind.allocator([size], np.dtype(np.uint8))()])
        # Taken away while in use, in case a signal handler or a finaliser makes another call.
        workspace = vars(_kept).pop("workspace", None)
        if workspace is None or workspace.size < size:
            workspace = aligned_bytes(size)
        results = self.executable([*arguments, workspace[:size]])
        if workspace.size <= KEPT_BYTES:
            _kept.workspace = workspace
        return results


def aligned_bytes(count: int) -> Array:
    padded = np.empty(count + CACHE_LINE, np.uint8)
    start = -padded.ctypes.data % CACHE_LINE
    return padded[start : start + count]
