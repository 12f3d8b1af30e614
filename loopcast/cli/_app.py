"""The table of commands, and the one place where an error becomes a message."""

from __future__ import annotations

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from loopcast.cli import _export, _output, _show
from loopcast.codegen.errors import LoopcastError

# Without markup, `f32[n]` in the help or in a message stays as it is written.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(epilog=_show.EXAMPLES)(_show.show)
app.command(epilog=_export.EXAMPLES)(_export.export)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        _output.print_text(f"loopcast {version('loopcast')}")
        raise typer.Exit


@app.callback(epilog=_show.EXAMPLES)
def _root(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """See what loopcast makes of a NumPy function. It needs no data, compiler or GPU."""


def main() -> None:
    try:
        app(prog_name="loopcast")
    except LoopcastError as error:
        _output.print_error(str(error))
        sys.exit(1)
