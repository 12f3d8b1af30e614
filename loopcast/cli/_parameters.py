"""The arguments and options that several commands take."""

from __future__ import annotations

from typing import Annotated

import typer

from loopcast._building.backends import BUILT_IN
from loopcast.codegen.targets import CPU_TARGETS, GPU_TARGETS

Input = Annotated[
    str,
    typer.Argument(
        metavar="INPUT",
        show_default=False,
        help="FILE.py:FUNC or MODULE:FUNC, with or without a decorator; a library kernel such as "
        "lc.kernels.softmax; IR text in FILE.lcir; or, for show and explain, a model in FILE.pt2.",
    ),
]
Args = Annotated[
    str,
    typer.Option(
        "--args",
        metavar="SIGNATURE",
        show_default=False,
        help="The arguments, between commas: arrays (f32[n,4], bfloat16[]), scalars that vary "
        "(float, int, f32), literals (2.5, True, None) and keywords (axis=-1).",
    ),
]
Inputs = Annotated[
    str | None,
    typer.Option(
        "--inputs",
        metavar="SOURCE",
        help="Real arguments, in place of --args: FILE.npz, or a function that returns them, "
        "as FILE.py:FUNC or as a name beside the input.",
    ),
]
BackendName = Annotated[
    str | None,
    typer.Option(
        "--backend",
        metavar="NAME",
        help=f"One of {', '.join(BUILT_IN)}, or a plug-in. By default the decorator's, or cpp.",
    ),
]
TargetName = Annotated[
    str | None,
    typer.Option(
        "--target",
        metavar="NAME",
        help=f"A CPU ({', '.join(CPU_TARGETS)}) or a GPU ({', '.join(GPU_TARGETS)}). "
        "By default this processor, or sm_90.",
    ),
]
Promotion = Annotated[
    str | None,
    typer.Option(
        "--promotion", metavar="NAME", help="numpy, torch or strict, in place of the decorator's."
    ),
]
Math = Annotated[
    str | None,
    typer.Option("--math", metavar="NAME", help="exact or fast, in place of the decorator's."),
]
Autotune = Annotated[
    bool | None,
    typer.Option(
        "--autotune/--no-autotune",
        show_default=False,
        help="Whether to time a few schedules first, in place of the decorator's choice.",
    ),
]
Sizes = Annotated[
    str,
    typer.Option(
        "--sizes",
        metavar="NAME=N,...",
        show_default=False,
        help="Numbers for the named sizes, as in n=1000,m=3.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
