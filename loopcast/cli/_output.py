"""Writes results and errors: in colour on a terminal, and as they are anywhere else."""

from __future__ import annotations

import io
import sys

from rich.console import Console
from rich.syntax import Syntax
from rich.text import Text


def print_text(text: str, language: str | None = None) -> None:
    """`language` is the name of a Pygments lexer."""
    text = text.removesuffix("\n") + "\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The user's own lines appear in comments, and the locale may lack their characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    if language and sys.stdout.isatty():
        coloured = Syntax(text, language, theme="ansi_dark").highlight(text)
        Console(soft_wrap=True).print(coloured, end="")
    else:
        # This flushes, so a closed pipe is met inside Typer, which then exits quietly.
        print(text, end="", flush=True)


def print_error(message: str) -> None:
    if sys.stderr.isatty():
        Console(stderr=True, soft_wrap=True).print(Text.assemble(("error: ", "bold red"), message))
    else:
        print(f"error: {message}", file=sys.stderr)
