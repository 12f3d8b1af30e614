"""A traced function, or a program from IR text, on its way through one back end."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from loopcast._options import one_of
from loopcast.backends.protocol import Assembler, Backend
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.graph.nodes import External, Graph
from loopcast.codegen.graph.printer import print_graph
from loopcast.codegen.graph.regions import Handover, cut
from loopcast.codegen.ir.analysis import is_scheduled
from loopcast.codegen.ir.names import comment, source_note
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.pipeline import Pass, run_passes


class Lowered:
    """What `lower` gives: the generated source, and the text of each stage before it."""

    def __init__(self, start: Graph | Program, backend: Backend) -> None:
        self._start, self._backend = start, backend
        self._graph = start if isinstance(start, Graph) else None
        self._passes = backend.passes if isinstance(start, Graph) else passes_for(start, backend)

    @property
    def external_calls(self) -> tuple[str, ...]:
        """The functions that are called in NumPy, such as "np.sort", in the order of the calls."""
        return self._graph.external_calls if self._graph else ()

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
            for step in (cut(self._graph) if self._graph else ())
        ]

    def _each_region(self, stage: str) -> str:
        """Their texts in turn, with a line for each call between them."""
        return "\n".join(
            step.stage(stage) if isinstance(step, Lowered) else _announcement(step.call)
            for step in self._steps
        )

    @functools.cached_property
    def _logical(self) -> Program:
        return lower(self._start) if isinstance(self._start, Graph) else self._start

    @functools.cached_property
    def _program(self) -> Program:
        return run_passes(self._logical, self._passes)

    @functools.cached_property
    def source(self) -> str:
        if self.external_calls:
            return self._each_region("source")
        return self._backend.source(self._program)

    @property
    def stages(self) -> tuple[str, ...]:
        """In order: "graph", "ir" (after dtype unification), each later pass, and "source"."""
        later = (step.name for step in self._passes[1:])
        return (*["graph"] * bool(self._graph), "ir", *later, "source")

    def stage(self, name: str) -> str:
        """One of `stages`, or "logical" (before any pass), or "asm" (the source, compiled)."""
        backend, known = self._backend, list(self.stages)
        known.insert(known.index("ir"), "logical")
        if name == backend.passes[0].name:
            name = "ir"
        one_of("stage", name, known + ["asm"] * isinstance(backend, Assembler))
        if name == "graph" and self._graph:
            return print_graph(self._graph)
        if name == "source":
            return self.source
        if self.external_calls:
            return self._each_region(name)
        if name == "asm" and isinstance(backend, Assembler):
            return backend.assembly(self._program, self.source)
        count = known.index(name) - known.index("logical")
        return print_program(run_passes(self._logical, self._passes[:count]))


def passes_for(program: Program, backend: Backend) -> Sequence[Pass]:
    """The back end's passes, or none for IR text that has been scheduled already."""
    return () if is_scheduled(program) else backend.passes


def _announcement(call: External) -> str:
    where = f" ({source_note(call.position)})" if call.position else ""
    return f"==== {comment(call.name)} is called in NumPy{where}\n"
