"""The `loopcast` command."""

from loopcast.cli._app import main

__all__ = ["main"]
