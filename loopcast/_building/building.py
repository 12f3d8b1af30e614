"""From a logical program to what runs it on one kind of array."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

from loopcast._building import progress
from loopcast._building.backends import (
    GPU_BACKEND_NAMES,
    host_backend,
    make_backend,
    presumed_host_backend,
)
from loopcast._building.cache import DiskCache
from loopcast._building.collection import without_collection
from loopcast._building.dumping import dump
from loopcast._building.printing import generate_source
from loopcast._building.runner import Run, Runner
from loopcast._building.size_classes import by_size_class
from loopcast._building.threads import default_threads
from loopcast.backends.arrays import ArrayKind, GpuKind
from loopcast.codegen.errors import BackendError, InvalidTypeError, InvalidValueError
from loopcast.codegen.graph.nodes import Graph
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.options import MathMode


class Compiler(NamedTuple):
    """Builds logical programs with one back end, for one kind of array."""

    backend: str
    math: MathMode
    threads: int | None
    kind: ArrayKind
    # What the programs came from, for LOOPCAST_DUMP.
    graph: Graph | None = None

    def build(self, program: Program) -> Run:
        with progress.doing(f"compiling {program.name}"), without_collection():
            return self.start(program)()

    def start(self, program: Program) -> Callable[[], Run]:
        """Generate the source, and return the rest of `build`, which seldom holds the GIL.

        For Triton, generating the source is part of the rest.
        """
        if isinstance(self.kind, GpuKind) or self.backend == "triton-interpret":
            return lambda: by_size_class(program, self._build_sized)
        if self.backend != "auto":
            return self._generate(program, self.backend)
        finish = self._generate(program, presumed := presumed_host_backend())

        def finish_with_either() -> Run:
            try:
                return finish()
            except BackendError:
                if (found := host_backend()) == presumed:
                    raise
            return self._generate(program, found)()

        return finish_with_either

    def _build_sized(self, program: Program) -> Run:
        with progress.doing(f"compiling {program.name}"), without_collection():
            return self._generate(program, self.backend)()

    def _generate(self, program: Program, name: str) -> Callable[[], Run]:
        _, math, threads, kind, graph = self
        if isinstance(kind, GpuKind) and name not in GPU_BACKEND_NAMES:
            raise InvalidTypeError(
                f'backend="{name}" runs on the host, so it cannot take {kind}; '
                'use backend="auto", or copy them to the host'
            )
        backend, cache = make_backend(name, math, kind), DiskCache()
        dump(graph, program, backend)
        if isinstance(kind, GpuKind) and _is_tuning_requested():
            from loopcast._building.tuning import TunedRunner

            return lambda: TunedRunner(math, program, cache, kind)
        program, source = generate_source(program, backend, cache)

        def finish() -> Run:
            with progress.doing("building machine code"):
                return Runner(backend, program, cache, threads or default_threads(), kind, source)

        return finish


def _is_tuning_requested() -> bool:
    setting = os.environ.get("LOOPCAST_AUTOTUNE", "").strip()
    if setting not in ("", "0", "1"):
        raise InvalidValueError(f"LOOPCAST_AUTOTUNE is {setting!r}; set it to 1 or 0")
    return setting == "1"
