"""The text of each stage of a program, which may have entered the pipeline halfway."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Callable, Iterator, Sequence

from loopcast._lowered import _announcement
from loopcast._options import one_of
from loopcast.backends.protocol import Assembler, Backend
from loopcast.cli._subject import Parts
from loopcast.codegen.errors import InvalidValueError, LoopcastError, VerifyError
from loopcast.codegen.graph.printer import print_graph
from loopcast.codegen.ir.analysis import is_scheduled
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.pipeline import Pass, run_passes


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


def passes_for(parts: Parts, backend: Backend) -> Sequence[Pass]:
    return () if any(map(is_scheduled, parts.programs)) else backend.passes


def source_of(program: Program, backend: Backend) -> tuple[Program, str]:
    """With the program that was printed."""
    if not is_scheduled(program):
        return (final := run_passes(program, backend.passes)), backend.source(final)
    advice = "give it the rest of its passes with `loopcast opt`, or choose its back end"
    with out_of_order("the back end", advice):
        return program, backend.source(program)


class Stages:
    def __init__(self, parts: Parts, backend: Backend) -> None:
        self._parts, self._backend = parts, backend
        self._passes = passes_for(parts, backend)
        self._names = [step.name for step in self._passes]

    def _each(self, text: Callable[[Program], str]) -> str:
        steps = self._parts.steps
        return "\n".join(text(s) if isinstance(s, Program) else _announcement(s) for s in steps)

    def text(self, stage: str) -> str:
        graph, backend, texts = (
            self._parts.graph,
            self._backend,
            ["logical", "ir", *self._names[1:]],
        )
        known = [
            *["graph"] * bool(graph),
            *texts,
            "source",
            *["asm"] * isinstance(backend, Assembler),
        ]
        stage = "ir" if stage in self._names[:1] else one_of("stage", stage, known)
        if stage == "graph" and graph:
            return print_graph(graph)
        if stage == "asm" and isinstance(backend, Assembler):
            return self._each(lambda program: backend.assembly(*source_of(program, backend)))
        if stage == "source":
            return self._each(lambda program: source_of(program, backend)[1])
        passes = self._passes[: texts.index(stage)]
        return self._each(lambda program: print_program(run_passes(program, passes)))

    def diff(self, name: str) -> str:
        """Empty if the pass changed nothing."""
        if not self._names:
            raise InvalidValueError("this program is already scheduled, so no pass is run on it")
        at, lines = self._names.index(one_of("pass", name, self._names)), list[str]()
        for program in self._parts.programs:
            before = run_passes(program, self._passes[:at])
            old, new = (
                print_program(each, positions=False).splitlines(keepends=True)
                for each in (before, run_passes(before, [self._passes[at]]))
            )
            lines += difflib.unified_diff(old, new, f"before {name}", f"after {name}")
        return "".join(lines)
