"""A traced function, or a program from IR text, on its way through one back end."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from loopcast._options import one_of
from loopcast.backends.protocol import Assembler, Backend
from loopcast.codegen.graph.nodes import External, Graph
from loopcast.codegen.graph.printer import print_graph
from loopcast.codegen.graph.regions import programs_and_calls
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

    @functools.cached_property
    def _steps(self) -> Sequence[Program | External]:
        return programs_and_calls(self._start) if isinstance(self._start, Graph) else [self._start]

    @property
    def external_calls(self) -> tuple[str, ...]:
        """The functions that are called in NumPy, such as "np.sort", in the order of the calls."""
        return self._graph.external_calls if self._graph else ()

    @property
    def regions(self) -> tuple[Lowered, ...]:
        """The programs around the external calls. With no such call, this is the only one."""
        if not self.external_calls:
            return (self,)
        return tuple(Lowered(x, self._backend) for x in self._steps if isinstance(x, Program))

    def _texts(self, passes: Sequence[Pass], text: Callable[[Program], str]) -> str:
        """The text of each program after some passes, with a line for each call between them."""
        return "\n".join(
            text(run_passes(step, passes)) if isinstance(step, Program) else _announcement(step)
            for step in self._steps
        )

    @functools.cached_property
    def source(self) -> str:
        return self._texts(self._passes, self._backend.source)

    @property
    def stages(self) -> tuple[str, ...]:
        """In order: "graph", each graph pass, "logical", "ir", each later pass, and "source"."""
        graphs, later = self._graph.stages if self._graph else (), self._passes[1:]
        return (*graphs, "logical", "ir", *(step.name for step in later), "source")

    def stage(self, name: str) -> str:
        """One of `stages`, or "asm" (the source, compiled)."""
        backend, stages = self._backend, self.stages
        if name == "asm" and isinstance(backend, Assembler):
            return self._texts(self._passes, lambda x: backend.assembly(x, backend.source(x)))
        if name == backend.passes[0].name:
            name = "ir"
        one_of("stage", name, (*stages, *["asm"] * isinstance(backend, Assembler)))
        if self._graph and name in self._graph.stages:
            return print_graph(self._graph.stages[name])
        if name == "source":
            return self.source
        count = stages.index(name) - stages.index("logical")
        return self._texts(self._passes[:count], print_program)


def passes_for(program: Program, backend: Backend) -> Sequence[Pass]:
    """The back end's passes, or none for IR text that has been scheduled already."""
    return () if is_scheduled(program) else backend.passes


def _announcement(call: External) -> str:
    where = f" ({source_note(call.position)})" if call.position else ""
    return f"==== {comment(call.name)} is called in NumPy{where}\n"
