"""From a logical program to what runs it on one kind of array."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple, cast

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
from loopcast._building.printing import Printed, generate_source
from loopcast._building.runner import Run, Runner
from loopcast._building.size_classes import by_size_class
from loopcast._building.threads import default_threads
from loopcast._building.tuning import TunedRunner, can_be_tried
from loopcast.backends.arrays import ArrayKind, GpuKind
from loopcast.backends.protocol import Backend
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
    autotune: bool = False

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
        _, math, threads, kind, graph, autotune = self
        if isinstance(kind, GpuKind) and name not in GPU_BACKEND_NAMES:
            raise InvalidTypeError(
                f'backend="{name}" runs on the host, so it cannot take {kind}; '
                'use backend="auto", or copy them to the host'
            )
        backend, cache = make_backend(name, math, kind), DiskCache()
        dump(graph, program, backend)
        is_timed = isinstance(kind, GpuKind) or name in ("cpp", "llvm")
        is_tuned = is_timed and (_is_tuning_requested() or autotune) and can_be_tried(program)
        printed, count = generate_source(program, backend, cache), threads or default_threads()

        def build(backend: Backend, printed: Printed) -> Runner:
            with progress.doing("building machine code"):
                return Runner(backend, printed.program, cache, count, kind, printed.source)

        def build_variant(variant: str) -> Runner:
            other = make_backend(name, math, kind, variant=variant)
            with without_collection():
                return build(other, generate_source(program, other, cache))

        def finish() -> Run:
            default = build(backend, printed)
            if not is_tuned:
                return default
            variants = cast(Any, backend).VARIANTS
            return TunedRunner(program, variants, default, build_variant, cache, kind)

        return finish


def _is_tuning_requested() -> bool:
    setting = os.environ.get("LOOPCAST_AUTOTUNE", "").strip()
    if setting not in ("", "0", "1"):
        raise InvalidValueError(f"LOOPCAST_AUTOTUNE is {setting!r}; set it to 1 or 0")
    return setting == "1"
