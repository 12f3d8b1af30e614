"""From text to a program, and from a program to text, source or a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopcast._building.backends import HEAP_BACKEND_NAMES, make_backend
from loopcast._options import Options, one_of
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.ir import parser
from loopcast.codegen.ir.analysis import is_scheduled
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.ir.verifier import verify
from loopcast.codegen.pipeline import run_passes
from loopcast.codegen.promotion import Policy
from loopcast.ir._calling import Compiled
from loopcast.ir._checks import of_type, refuse_heap


def parse(text: str, *, promotion: str = "numpy") -> Program:
    """Read and verify IR text. `promotion` resolves each operator that has no signature."""
    policy = Policy(one_of("promotion", promotion, Policy))
    verify(program := parser.parse(of_type(text, str, "text").replace("\r\n", "\n"), policy=policy))
    return program


def text(program: Program) -> str:
    """What `parse` reads back, in this and every later version."""
    return print_program(of_type(program, Program, "a program"))


def source(program: Program, *, backend: str = "auto", math: str = "exact") -> str:
    """What a back end generates for it. Nothing is built."""
    options = Options.checked(backend, "numpy", math, None)
    made = make_backend(options.backend, options.math)
    _check_unscheduled(program)
    if options.backend not in HEAP_BACKEND_NAMES:
        refuse_heap(program)
    return made.source(run_passes(program, made.passes))


def compile(
    program: Program,
    *,
    backend: str = "auto",
    math: str = "exact",
    threads: int | None = None,
    autotune: bool = False,
) -> Callable[..., Any]:
    """A function that takes the scalars and the "in" and "inout" arrays, and returns the others.

    It finds each size in the arrays' shapes, or else in a keyword of the size's name.
    """
    options = Options.checked(backend, "numpy", math, threads, autotune=autotune)
    return Compiled(_check_unscheduled(program), options)


def _check_unscheduled(program: Program) -> Program:
    verify(of_type(program, Program, "a program"))
    if is_scheduled(program):
        raise InvalidValueError(f"{program.name} is scheduled already; give its logical form")
    return program
