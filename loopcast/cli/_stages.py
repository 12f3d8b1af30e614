"""The text of each stage of a program, which may have entered the pipeline halfway."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Iterator, Sequence

from loopcast._options import one_of
from loopcast.backends.protocol import Assembler, Backend
from loopcast.codegen.errors import InvalidValueError, LoopcastError, VerifyError
from loopcast.codegen.graph.nodes import Graph
from loopcast.codegen.graph.printer import print_graph
from loopcast.codegen.ir.nodes import Program, Stage
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.pipeline import Pass, run_passes


def is_scheduled(program: Program) -> bool:
    """Whether it is past the point from which a whole pipeline can take it."""
    return program.stage > Stage.UNIFIED


@contextlib.contextmanager
def out_of_order(what: str, advice: str) -> Iterator[None]:
    """For a step that the user has chosen to give a program which it may not be meant for."""
    try:
        yield
    except Exception as error:
        if isinstance(error, LoopcastError) and not isinstance(error, VerifyError):
            raise
        cause = (
            error.cause if isinstance(error, VerifyError) else f"{type(error).__name__}: {error}"
        )
        cause = " ".join(cause.split()).rstrip(":")
        raise InvalidValueError(f"{what} cannot take this program ({cause}); {advice}") from None


class Stages:
    def __init__(self, graph: Graph | None, program: Program, backend: Backend) -> None:
        self._graph, self.first, self._backend = graph, program, backend
        self.passes: Sequence[Pass] = () if is_scheduled(program) else backend.passes

    def after(self, count: int) -> Program:
        return run_passes(self.first, self.passes[:count])

    def text(self, stage: str) -> str:
        names = [step.name for step in self.passes]
        known = [*["graph"] * bool(self._graph), "logical", "ir", *names[1:], "source"]
        known += ["asm"] * isinstance(self._backend, Assembler)
        stage = "ir" if stage in names[:1] else one_of("stage", stage, known)
        if stage == "graph":
            assert self._graph is not None
            return print_graph(self._graph)
        if stage not in ("source", "asm"):
            return print_program(self.after(["logical", "ir", *names[1:]].index(stage)))
        program = self.after(len(names))
        with contextlib.ExitStack() as stack:
            if not names:
                advice = (
                    "give it the rest of its passes with `loopcast opt`, or choose its back end"
                )
                stack.enter_context(out_of_order("the back end", advice))
            source = self._backend.source(program)
        if stage == "asm" and isinstance(self._backend, Assembler):
            return self._backend.assembly(program, source)
        return source

    def diff(self, name: str) -> str:
        """Empty if the pass changed nothing."""
        if not (names := [step.name for step in self.passes]):
            raise InvalidValueError("this program is already scheduled, so no pass is run on it")
        before = self.after(at := names.index(one_of("pass", name, names)))
        old, new = (
            print_program(program, positions=False).splitlines(keepends=True)
            for program in (before, run_passes(before, [self.passes[at]]))
        )
        return "".join(difflib.unified_diff(old, new, f"before {name}", f"after {name}"))
