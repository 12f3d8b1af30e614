"""`loopcast opt`: IR text in, passes, IR text out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from loopcast._options import one_of
from loopcast.cli import _parameters as p
from loopcast.cli._output import print_text
from loopcast.cli._subject import STANDARD_INPUT, blame_order, open_subject
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.ir.nodes import Program, Stage
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.pipeline import Pass, run_passes

EXAMPLES = [
    "opt tests/programs/softmax.lcir",
    "opt tests/programs/softmax.lcir --passes unify_dtypes,simplify",
    "opt tests/programs/matmul.lcir --passes ..block_for_gpu --target sm_90 --no-positions",
]


def opt(
    path: Annotated[
        str,
        typer.Argument(
            metavar="INPUT", help="FILE.lcir, - for standard input, or a function as for show."
        ),
    ] = STANDARD_INPUT,
    passes: Annotated[
        list[str] | None,
        typer.Option(
            "--passes",
            "-p",
            metavar="NAMES",
            help="Passes, between commas, in the order in which to run them. FIRST..LAST is a "
            "stretch of the back end's pipeline, and either end may be left out. By default none.",
        ),
    ] = None,
    args: p.Args = "",
    backend: p.BackendName = None,
    target: p.TargetName = None,
    promotion: p.Promotion = None,
    math: p.Math = None,
    positions: Annotated[bool, typer.Option(help="Say which source line each op is from.")] = True,
) -> None:
    """Read IR text, verify it, run the named passes and print it."""
    with open_subject(path, args, None, promotion, math) as subject:
        backend, compiler = subject.backend(backend, target)
        pipeline = compiler.passes
        chosen = list(_choose_passes(",".join(passes or ()), pipeline))
        _, graph, steps, _ = subject.trace(backend)
    program = steps[0] if steps else None
    if len(steps) > 1 or not isinstance(program, Program):
        calls = ", ".join(graph.external_calls if graph else ())
        raise InvalidValueError(f"it calls {calls} in NumPy, so it is not one program; use show")
    if program.stage is Stage.LOGICAL and chosen == list(pipeline[: len(chosen)]):
        # This is how the compiler runs them, so a failure would not be the user's mistake.
        program, chosen = run_passes(program, chosen), []
    for step in chosen:
        advice = f"run the passes before it too, as with --passes ..{step.name}"
        with blame_order(step.name, advice):
            program = run_passes(program, [step])
    print_text(print_program(program, positions), "python")


def _choose_passes(text: str, pipeline: Sequence[Pass]) -> Iterator[Pass]:
    names = [step.name for step in pipeline]
    for item in text.replace(",", " ").split():
        first, dots, last = item.partition("..")
        ends = (first or names[0], last or names[-1]) if dots else (item, item)
        start, stop = (names.index(one_of("pass", name, names)) for name in ends)
        if start > stop:
            raise InvalidValueError(f"{last} comes before {first}; write {last}..{first}")
        yield from pipeline[start : stop + 1]
