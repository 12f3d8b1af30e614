"""`loopcast export`: writes a function as a C library."""

from __future__ import annotations

import contextlib
import platform
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from loopcast._export import files
from loopcast._export.cases import Tracer
from loopcast._export.generate import generate
from loopcast._export.search import Findings, find_cases
from loopcast._options import one_of
from loopcast._symbolic.naming import name_of
from loopcast.backends.cpp import toolchain
from loopcast.backends.cpu import processor
from loopcast.cli._loading import is_model, load_model, load_target, users_code
from loopcast.cli._output import print_text
from loopcast.cli._signature import parse_signature
from loopcast.cli._symbolic import trace_signature
from loopcast.codegen.errors import InvalidValueError, LoopcastError
from loopcast.codegen.targets import CPU_TARGETS, CpuTarget

EXAMPLES = [
    "export examples/dequantize.py:dequantize --args 'i32[n,m], f16[n,1], f16[m]' -o build",
    "export model.py:norm --args 'f32[n,768], float' -o build --name norm32 --target avx512",
    "export model.pt2 -o build",
]


def export(
    path: Annotated[
        str,
        typer.Argument(
            metavar="INPUT",
            help="FILE.py:FUNC, with or without a decorator, or a torch.export model in FILE.pt2.",
        ),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="DIR", help="The folder for FUNC.h, FUNC.cpp and libFUNC.so."
        ),
    ],
    args: Annotated[
        str,
        typer.Option(
            metavar="SIGNATURE",
            show_default=False,
            help="The arguments, as for show. Named sizes and open scalars become C parameters.",
        ),
    ] = "",
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="Takes the place of FUNC in files and symbols."
        ),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"One of {', '.join(CPU_TARGETS)}, or native for this processor. "
            "By default avx2, or neon on AArch64.",
        ),
    ] = None,
) -> None:
    """Write a function or a model as a C header, a C++ source and a shared library."""
    signature, cpu = parse_signature(args), _target(target)
    if name is not None and not name.isidentifier():
        raise InvalidValueError(f"the name {name!r} is not an identifier")
    toolchain.find_compiler()
    with contextlib.ExitStack() as loaded:
        if has_weights := is_model(path):
            function, signature, options = load_model(path, args)
            name = name or re.sub(r"\W", "_", Path(path).stem)
        else:
            function, options = loaded.enter_context(load_target(path))
            name = name or path.rpartition(":")[2]
        paths = files.paths_in(output, name, has_weights)
        tracer = Tracer(function, signature, options)
        try:
            with users_code(name_of(function)):
                findings = find_cases(tracer)
        except LoopcastError:
            # This says the same, with the signature's names in place of the numbers behind them.
            trace_signature(function, signature, options, has_heap=False)
            raise
    files.write(generate(name, tracer.call, findings, options, cpu, has_weights), paths, cpu)
    _warn_of_gaps(findings)
    print_text("\n".join(map(str, paths)))


def _target(name: str | None) -> CpuTarget:
    if name is None:
        return CPU_TARGETS["neon" if platform.machine() in ("aarch64", "arm64") else "avx2"]
    if one_of("target", name, [*CPU_TARGETS, "native"]) == "native":
        return processor.default_target()
    return CPU_TARGETS[name]


def _warn_of_gaps(findings: Findings) -> None:
    """Warn of the calls that Python takes and C will not, with one example for each cause."""
    for cause, point in {cause: point for point, cause in reversed(findings.gaps)}.items():
        example = ", ".join(f"{symbol.name}={value}" for symbol, value in point.items())
        print(f"warning: calls such as {example} give an error code: {cause}", file=sys.stderr)
