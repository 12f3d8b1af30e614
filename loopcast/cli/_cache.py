"""`loopcast cache`: lists and clears the builds on disk."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from loopcast._building import cache as disk
from loopcast._explain.sizes import in_bytes
from loopcast._options import one_of
from loopcast.cli import _parameters as p
from loopcast.cli._output import Report, pluralise, print_report, table
from loopcast.codegen.errors import BackendError

EXAMPLES = ["cache", "cache list --json", "cache clear"]


def cache(
    action: Annotated[str, typer.Argument(metavar="[ACTION]", help="list or clear.")] = "list",
    as_json: p.Json = False,
) -> None:
    """List the builds on disk, or clear them."""
    is_clearing = one_of("action", action, ("list", "clear")) == "clear"
    report = listing(folder := disk.DiskCache().folder)
    if is_clearing:
        with _report_errors(folder):
            disk.trim(folder, -1)  # a build that is under way is left to finish
    rows = [[f["name"], in_bytes(f["bytes"]), f["last_used"], f["what"]] for f in report["files"]]
    listed = [table([["file", "size", "last used", "what"], *rows])] if rows else []
    lines: list[Any] = [f"removed {summary(report)}"] if is_clearing else [*listed, summary(report)]
    print_report(report | {"cleared": is_clearing}, as_json, lines)


def listing(folder: Path) -> Report:
    with _report_errors(folder):
        found = sorted(disk.entries(folder).items(), key=lambda f: (-f[1].st_mtime, f[0]))
    files = [
        {
            "name": path.name,
            "bytes": status.st_size,
            "last_used": datetime.fromtimestamp(int(status.st_mtime), UTC).isoformat(),
            "what": _describe(path),
        }
        for path, status in found
    ]
    size = sum(status.st_size for _, status in found)
    return {"folder": str(folder), "bytes": size, "most_bytes": disk.MOST_BYTES, "files": files}


def summary(report: Report) -> str:
    files = pluralise(len(report["files"]), "file")
    return f"{files}, {in_bytes(report['bytes'])}, in {report['folder']}"


def _describe(path: Path) -> str:
    if path.suffix == ".cpp":
        with contextlib.suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
            return "C++ of " + file.readline(200).strip("/. \n").replace(
                ", compiled by loopcast", ""
            )
    return {
        ".so": "library",
        ".o": "object code",
        ".pickle": "result of the passes",
        ".openmp": "note that a compiler builds OpenMP",
        ".no_openmp": "note that a compiler cannot build OpenMP",
        ".variant": "tuned schedule",
    }.get(path.suffix, "")


@contextlib.contextmanager
def _report_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BackendError(f"cannot use the cache in {folder}: {error.strerror}") from None
