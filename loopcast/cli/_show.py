"""`loopcast show`: prints one stage of a function's compilation."""

from __future__ import annotations

from typing import Annotated

import typer

from loopcast._lowered import Lowered
from loopcast._options import one_of
from loopcast._runtime.backends import BACKEND_NAMES, make_backend
from loopcast.cli._loading import loaded
from loopcast.cli._output import print_text
from loopcast.cli._signature import parse_signature
from loopcast.cli._symbolic import trace_signature

# A paragraph that starts with \b is not rewrapped.
EXAMPLES = """\b
Examples:
  loopcast show examples/dequantize.py:dequantize --args 'i32[n,m], f16[n,1], f16[m]'
  loopcast show examples/softmax.py:softmax --args 'float32[n, 512]' --backend triton
  loopcast show model.py:norm --args 'bf16[n,d], float, axis=-1' --stage ir
"""


def show(
    target: Annotated[
        str,
        typer.Argument(metavar="FILE.py:FUNC", help="A function, with or without @lc.jit."),
    ],
    args: Annotated[
        str,
        typer.Option(
            metavar="SIGNATURE",
            show_default=False,
            help="The arguments, between commas: arrays (f32[n,4], bfloat16[]), scalars that vary "
            "(float, int, f32), literals (2.5, True, None) and keywords (axis=-1).",
        ),
    ] = "",
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"One of {', '.join(BACKEND_NAMES)}. By default the decorator's, or else cpp.",
        ),
    ] = None,
    stage: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="graph, ir (with every cast inserted), the name of a later pass, or source.",
        ),
    ] = "source",
) -> None:
    """Print a function's generated source, or an earlier stage."""
    signature = parse_signature(args)
    if backend is not None:
        one_of("backend", backend, BACKEND_NAMES)
    with loaded(target) as (function, options):
        graph = trace_signature(function, signature, options.promotion)
    backend = backend or options.backend
    text = Lowered(graph, make_backend(backend, options.math)).stage(stage)
    # Triton is Python, and the graph and the IR read like it.
    print_text(text, "cpp" if stage == "source" and backend in ("auto", "cpp") else "python")
