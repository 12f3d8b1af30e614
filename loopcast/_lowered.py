"""A traced function on its way through one back end."""

from __future__ import annotations

import functools

from loopcast._options import one_of
from loopcast.backends.protocol import Assembler, Backend
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.graph.nodes import Graph
from loopcast.codegen.graph.printer import print_graph
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.pipeline import run_passes, stages


class Lowered:
    """What `lower` gives: the generated source, and the text of each stage before it."""

    def __init__(self, graph: Graph, backend: Backend) -> None:
        self._graph, self._backend = graph, backend

    @functools.cached_property
    def _program(self) -> Program:
        return run_passes(lower(self._graph), self._backend.passes)

    @functools.cached_property
    def source(self) -> str:
        return self._backend.source(self._program)

    @property
    def stages(self) -> tuple[str, ...]:
        """In order: "graph", "ir" (after dtype unification), each later pass, and "source"."""
        return ("graph", "ir", *(step.name for step in self._backend.passes[1:]), "source")

    def stage(self, name: str) -> str:
        """One of `stages`, or "asm": what the back end's own compiler makes of the source."""
        backend, passes = self._backend, self._backend.passes
        if name == "asm" and isinstance(backend, Assembler):
            return backend.assembly(self._program, self.source)
        known = (*self.stages, "asm") if isinstance(backend, Assembler) else self.stages
        name = passes[0].name if name in ("ir", passes[0].name) else one_of("stage", name, known)
        if name in ("graph", "source"):
            return print_graph(self._graph) if name == "graph" else self.source
        return print_program(next(p for n, p in stages(lower(self._graph), passes) if n == name))
