"""`loopcast conform`: the conformance suite for back ends."""

from __future__ import annotations

from typing import Annotated

import typer

from loopcast.cli import _parameters as p
from loopcast.cli._output import print_report
from loopcast.codegen.errors import InvalidValueError
from loopcast.plugins import conformance

EXAMPLES = ["conform llvm", "conform plain-c --only float16 --json"]


def conform(
    backend: Annotated[str, typer.Argument(metavar="BACKEND", help="One that takes NumPy arrays.")],
    only: Annotated[
        str, typer.Option(metavar="TEXT", help="The cases with this in their name.")
    ] = "",
    as_json: p.Json = False,
) -> None:
    """Hold a back end to the numerical contract.

    It exits with 1 if a case fails.
    """
    if not (faults := conformance(backend, only)):
        raise InvalidValueError(f"no case has {only!r} in its name")
    failed = [f"{name}: {fault}" for name, fault in faults.items() if fault]
    total = f"{len(faults) - len(failed)} of {len(faults)} cases pass."
    print_report({"backend": backend, "faults": faults}, as_json, [*failed, total])
    raise typer.Exit(bool(failed))
