"""The driver: runs a list of passes, and verifies what they make."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Concatenate, NamedTuple, ParamSpec

from loopcast.codegen.errors import VerifyError
from loopcast.codegen.ir.nodes import Program, Stage
from loopcast.codegen.ir.verifier import verify

P = ParamSpec("P")
# It makes the passes take half as long again, so only the tests set it.
verifies_every_pass = False


class Pass(NamedTuple):
    name: str
    run: Callable[[Program], Program]


def step(
    function: Callable[Concatenate[Program, P], Program], *args: P.args, **kwargs: P.kwargs
) -> Pass:
    """A pass, with the arguments that follow the program already given."""
    return Pass(function.__name__, lambda program: function(program, *args, **kwargs))


def stages(program: Program, passes: Sequence[Pass]) -> Iterator[tuple[str, Program]]:
    """Yield each pass's name and what it made. A pass runs only when it is asked for."""
    verify(program)
    for name, run in passes:
        before, program = program, run(program)
        if program is not before:
            try:
                verify(program)
            except VerifyError as error:
                raise VerifyError(f"after {name}: {error.cause}", error.position) from None
        yield name, program


def run_passes(program: Program, passes: Sequence[Pass]) -> Program:
    """Run passes, verifying where a stage ends. If that fails, start again to find the pass."""
    if not verifies_every_pass:
        with contextlib.suppress(VerifyError):
            return _run_quickly(program, passes)
    return functools.reduce(lambda _, stage: stage[1], stages(program, passes), program)


def _run_quickly(program: Program, passes: Sequence[Pass]) -> Program:
    verify(program)
    for number, (_, run) in enumerate(passes, 1):
        before, program = program, run(program)
        # The last stage has few passes, so it is verified only once.
        if before.stage < program.stage < Stage.VECTOR or number == len(passes):
            verify(program)
    return program
