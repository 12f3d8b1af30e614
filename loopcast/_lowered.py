"""A traced function on its way through one back end."""

from __future__ import annotations

import functools

from loopcast._options import one_of
from loopcast.backends.protocol import Assembler, Backend
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.graph.nodes import External, Graph
from loopcast.codegen.graph.printer import print_graph
from loopcast.codegen.graph.regions import Handover, cut
from loopcast.codegen.ir.names import comment, source_note
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.pipeline import run_passes, stages


class Lowered:
    """What `lower` gives: the generated source, and the text of each stage before it."""

    def __init__(self, graph: Graph, backend: Backend) -> None:
        self._graph, self._backend = graph, backend

    @property
    def external_calls(self) -> tuple[str, ...]:
        """The functions that are called in NumPy, such as "np.sort", in the order of the calls."""
        return self._graph.external_calls

    @property
    def regions(self) -> tuple[Lowered, ...]:
        """The programs around the external calls. With no such call, this is the only one."""
        if not self.external_calls:
            return (self,)
        return tuple(step for step in self._steps if isinstance(step, Lowered))

    @functools.cached_property
    def _steps(self) -> list[Lowered | Handover]:
        return [
            step if isinstance(step, Handover) else Lowered(step.graph, self._backend)
            for step in cut(self._graph)
        ]

    def _each_region(self, stage: str) -> str:
        """Their texts in turn, with a line for each call between them."""
        return "\n".join(
            step.stage(stage) if isinstance(step, Lowered) else _announcement(step.call)
            for step in self._steps
        )

    @functools.cached_property
    def _program(self) -> Program:
        return run_passes(lower(self._graph), self._backend.passes)

    @functools.cached_property
    def source(self) -> str:
        if self.external_calls:
            return self._each_region("source")
        return self._backend.source(self._program)

    @property
    def stages(self) -> tuple[str, ...]:
        """In order: "graph", "ir" (after dtype unification), each later pass, and "source"."""
        return ("graph", "ir", *(step.name for step in self._backend.passes[1:]), "source")

    def stage(self, name: str) -> str:
        """One of `stages`, or "logical" (before any pass), or "asm" (the source, compiled)."""
        backend, passes = self._backend, self._backend.passes
        if name == "asm" and isinstance(backend, Assembler):
            if self.external_calls:
                return self._each_region(name)
            return backend.assembly(self._program, self.source)
        known = (*self.stages, "logical", *["asm"] * isinstance(backend, Assembler))
        name = passes[0].name if name in ("ir", passes[0].name) else one_of("stage", name, known)
        if name in ("graph", "source"):
            return print_graph(self._graph) if name == "graph" else self.source
        if self.external_calls:
            return self._each_region(name)
        if name == "logical":
            return print_program(lower(self._graph))
        return print_program(next(p for n, p in stages(lower(self._graph), passes) if n == name))


def _announcement(call: External) -> str:
    where = f" ({source_note(call.position)})" if call.position else ""
    return f"==== {comment(call.name)} is called in NumPy{where}\n"
