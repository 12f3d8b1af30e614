"""Writes results and errors: in colour on a terminal, and as they are anywhere else."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.syntax import Syntax
from rich.text import Text

Report = dict[str, Any]


def print_text(text: str | Text, language: str | None = None) -> None:
    """Print a result. `language` is the name of a Pygments lexer."""
    plain = str(text).removesuffix("\n") + "\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The user's own lines appear in comments, and the locale may lack their characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.stdout.isatty() and isinstance(text, Text):
        Console(soft_wrap=True).print(text)
    elif sys.stdout.isatty() and language:
        Console(soft_wrap=True).print(highlight(plain, language), end="")
    else:
        # This flushes, so a closed pipe is met inside Typer, which then exits quietly.
        print(plain, end="", flush=True)


def highlight(text: str, language: str) -> Text:
    return Syntax(text, language, theme="ansi_dark").highlight(text)


def print_report(report: Report, as_json: bool, lines: Iterable[str | Text]) -> None:
    """Print a command's findings as JSON, or else the lines that say the same."""
    if as_json:
        print_text(json.dumps(report, indent=2, allow_nan=False))
    else:
        print_text(Text("\n").join(map(Text.assemble, lines)))


def table(rows: Iterable[Sequence[str | Text]]) -> Text:
    """Lay rows out in columns that do not depend on the terminal's width."""
    cells = [[Text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = (cell + " " * (n - cell.cell_len) for cell, n in zip(row, widths, strict=True))
        lines.append(Text("  ").join(padded))
        lines[-1].rstrip()
    return Text("\n").join(lines)


def pluralise(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def print_error(message: str) -> None:
    if sys.stderr.isatty():
        Console(stderr=True, soft_wrap=True).print(Text.assemble(("error: ", "bold red"), message))
    else:
        print(f"error: {message}", file=sys.stderr)
