"""The table of commands, and the one place where an error becomes a message."""

from __future__ import annotations

import re
import sys
from importlib.metadata import version
from traceback import walk_tb
from typing import Annotated

import typer

from loopcast._building.backends import installed_backends
from loopcast._symbolic.plugin import plugin_error
from loopcast.cli import (
    _bench,
    _cache,
    _check,
    _conform,
    _doctor,
    _explain,
    _export,
    _opt,
    _output,
    _show,
)
from loopcast.codegen.errors import LoopcastError

# Without markup, `f32[n]` in the help or in a message stays as it is written.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _examples(commands: list[str]) -> str:
    # A paragraph that starts with \b is not rewrapped.
    return "\n  loopcast ".join(["\b\nExamples:", *commands])


app.command(epilog=_examples(_show.EXAMPLES))(_show.show)
app.command(epilog=_examples(_explain.EXAMPLES))(_explain.explain)
app.command(epilog=_examples(_check.EXAMPLES))(_check.check)
app.command(epilog=_examples(_bench.EXAMPLES))(_bench.bench)
app.command(epilog=_examples(_opt.EXAMPLES))(_opt.opt)
app.command(epilog=_examples(_export.EXAMPLES))(_export.export)
app.command(epilog=_examples(_conform.EXAMPLES))(_conform.conform)
app.command(epilog=_examples(_doctor.EXAMPLES))(_doctor.doctor)
app.command(epilog=_examples(_cache.EXAMPLES))(_cache.cache)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        _output.print_text(f"loopcast {version('loopcast')}")
        raise typer.Exit


@app.callback(epilog=_examples([m.EXAMPLES[0] for m in (_show, _explain, _check, _bench, _doctor)]))
def _root(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """See what loopcast makes of a function, and why. A signature stands in for its data."""


def main() -> None:
    try:
        app(prog_name="loopcast")
    except LoopcastError as error:
        _output.print_error(str(error))
        sys.exit(1)
    except Exception as error:
        if (name := _plugin_behind(error)) is None:
            raise
        _output.print_error(str(plugin_error(f"the {name} back end", error)))
        sys.exit(1)


def _plugin_behind(error: Exception) -> str | None:
    """Name the installed back end through whose package an exception has come."""
    modules = (frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__))
    packages = {str(module).partition(".")[0] for module in modules} - {"loopcast"}
    places = installed_backends().items()
    return next((name for name, place in places if re.split("[.:]", place)[0] in packages), None)
