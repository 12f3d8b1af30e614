"""`loopcast show`: prints one stage of a function's compilation."""

from __future__ import annotations

from typing import Annotated

import typer

from loopcast._lowered import Lowered
from loopcast._options import one_of
from loopcast._runtime.backends import BACKEND_NAMES, make_backend
from loopcast.backends.cpp import CppBackend
from loopcast.backends.llvm import LlvmBackend
from loopcast.backends.protocol import Backend
from loopcast.backends.triton import TritonBackend
from loopcast.cli._loading import loaded
from loopcast.cli._output import print_text
from loopcast.cli._signature import parse_signature
from loopcast.cli._symbolic import trace_signature
from loopcast.codegen.errors import InvalidValueError
from loopcast.codegen.options import MathMode
from loopcast.codegen.targets import CPU_TARGETS, GPU_TARGETS

# A paragraph that starts with \b is not rewrapped.
EXAMPLES = """\b
Examples:
  loopcast show examples/dequantize.py:dequantize --args 'i32[n,m], f16[n,1], f16[m]'
  loopcast show examples/softmax.py:softmax --args 'float32[n, 512]' --backend triton
  loopcast show model.py:norm --args 'bf16[n,d], float, axis=-1' --stage ir
  loopcast show model.py:norm --args 'f16[n,768]' --backend triton --stage asm --target sm_90
"""


def show(
    path: Annotated[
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
            help="graph, ir (with every cast inserted), the name of a later pass, source or asm.",
        ),
    ] = "source",
    target: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"A CPU ({', '.join(CPU_TARGETS)}) or a GPU ({', '.join(GPU_TARGETS)}). "
            "By default this processor, or sm_90.",
        ),
    ] = None,
) -> None:
    """Print a function's generated source, an earlier stage, or its assembly."""
    signature = parse_signature(args)
    if backend is not None:
        one_of("backend", backend, BACKEND_NAMES)
    if target is not None:
        one_of("target", target, [*CPU_TARGETS, *GPU_TARGETS])
    with loaded(path) as (function, options):
        graph = trace_signature(function, signature, options.promotion)
    backend = backend or options.backend
    if backend == "auto":
        backend = "triton" if target in GPU_TARGETS else "cpp"
    text = Lowered(graph, _backend_for(backend, target, options.math)).stage(stage)
    # Triton is Python, and the graph and the IR read like it.
    language = backend if stage == "source" and backend in ("cpp", "llvm") else "python"
    print_text(text, "gas" if stage == "asm" else language)


def _backend_for(name: str, target: str | None, math: MathMode) -> Backend:
    if target is None:
        return make_backend(name, math)
    if name in ("cpp", "llvm"):
        cpu = CPU_TARGETS[one_of("CPU target", target, CPU_TARGETS)]
        return CppBackend(math, cpu) if name == "cpp" else LlvmBackend(math, cpu)
    if name.startswith("triton"):
        return TritonBackend(math, target=GPU_TARGETS[one_of("GPU target", target, GPU_TARGETS)])
    raise InvalidValueError(f"the {name} back end has no targets; leave out --target")
