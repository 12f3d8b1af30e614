"""`loopcast show`: prints one stage of a compilation, or writes a page with several."""

from __future__ import annotations

import difflib
import sys
from pathlib import Path
from typing import Annotated

import typer

from loopcast._explain import Journal
from loopcast._lowered import Lowered
from loopcast._options import one_of
from loopcast.backends.protocol import Backend
from loopcast.cli import _parameters as p
from loopcast.cli._output import print_text
from loopcast.cli._page import page
from loopcast.cli._subject import Parts, blame_order, open_subject
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.graph.printer import print_graph
from loopcast.codegen.ir.analysis import is_scheduled
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.pipeline import run_passes

EXAMPLES = [
    "show examples/dequantize.py:dequantize --args 'i32[n,m], f16[n,1], f16[m]'",
    "show examples/softmax.py:softmax --args 'float32[n, 512]' --backend triton",
    "show examples/softmax.py:softmax --args 'f16[n,m]' --diff widen_halves",
    "show lc.kernels.rms_norm --args 'bf16[n,768], eps=1e-5' --stage ir",
    "show lc.kernels.softmax --args 'f32[n,m]' --target neon --html softmax.html",
]


def show(
    path: p.Input,
    args: p.Args = "",
    inputs: p.Inputs = None,
    backend: p.BackendName = None,
    stage: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="graph, logical, ir (with every cast inserted), the name of a pass, "
            "source (the default) or asm.",
        ),
    ] = None,
    diff: Annotated[
        str | None, typer.Option(metavar="PASS", help="Print what this pass changed.")
    ] = None,
    html: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Write a page with the Python, IR, C++ and Triton side by side."
        ),
    ] = None,
    target: p.TargetName = None,
    promotion: p.Promotion = None,
    math: p.Math = None,
) -> None:
    """Print generated source, an earlier stage, or assembly."""
    given = [
        n for n, v in (("--stage", stage), ("--diff", diff), ("--html", html)) if v is not None
    ]
    if html is not None and backend is not None:
        given.append("--backend")
    if len(given) > 1:
        raise InvalidValueError(f"{' and '.join(given)} do not go together; choose one")
    with (
        open_subject(path, args, inputs, promotion, math, takes_triton=True) as subject,
        (journal := Journal()).keep(),
    ):
        backend, compiler = subject.backend(backend, target if html is None else None)
        parts = subject.trace(backend if html is None else "cpp")
    if html is not None:
        _write(
            html, page(parts, subject.options, target, journal, f"{path} {inputs or args}"), path
        )
    elif diff is not None:
        if changes := _diff_pass(parts, compiler, diff):
            print_text(changes, "diff")
        else:
            print(f"{diff} changed nothing", file=sys.stderr)
    else:
        stage = "source" if stage is None else stage
        # Triton is Python, and the graph and the IR read like it.
        language = backend if stage == "source" and backend in ("cpp", "llvm") else "python"
        print_text(_print_stage(parts, compiler, stage), "gas" if stage == "asm" else language)


def _print_stage(parts: Parts, backend: Backend, stage: str) -> str:
    lowered = Lowered(parts.graph or parts.programs[0], backend)
    if not any(map(is_scheduled, parts.programs)):
        return lowered.stage(stage)
    advice = "give it the rest of its passes with `loopcast opt`, or choose its back end"
    with blame_order("the back end", advice):
        return lowered.stage(stage)


def _diff_pass(parts: Parts, backend: Backend, name: str) -> str:
    """What one pass changes, as a unified diff."""
    if any(map(is_scheduled, parts.programs)):
        raise InvalidValueError("this program is already scheduled, so no pass is run on it")
    names = [step.name for step in backend.passes]
    graphs = parts.graph.stages if parts.graph else {}
    if one_of("pass", name, [*names, *list(graphs)[1:]]) in graphs:
        at = list(graphs).index(name)
        return _diff(name, *map(print_graph, list(graphs.values())[at - 1 : at + 1]))
    at, diffs = names.index(name), []
    for program in parts.programs:
        before = run_passes(program, backend.passes[:at])
        after = run_passes(before, [backend.passes[at]])
        diffs.append(_diff(name, *(print_program(x, positions=False) for x in (before, after))))
    return "".join(diffs)


def _diff(name: str, old: str, new: str) -> str:
    lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    return "".join(difflib.unified_diff(*lines, f"before {name}", f"after {name}"))


def _write(file: str, text: str, source: str) -> None:
    if file.lower().endswith((".py", ".lcir")) or file == source.rpartition(":")[0]:
        raise InvalidValueError(f"--html would overwrite {file}; give the page a name of its own")
    try:
        Path(file).write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InvalidValueError(f"cannot write {file}: {error.strerror}") from None
