"""Finds the user's line behind each line of generated source, for debuggers and profilers.

The source that people read has those lines as comments. Only the text that is built gets more.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from loopcast.codegen.ir.names import source_note
from loopcast.codegen.ir.nodes import Program

_LAST_LINE = 2**31 - 1


class Origin(NamedTuple):
    # It can stand between double quotes, in C++, LLVM and assembly.
    file: str
    line: int


def origins(program: Program, source: str, marker: str) -> Iterator[tuple[str, Origin | None]]:
    """Each line, with what the last comment in its function has named. `marker` starts one."""
    positions = {op.position for op in program.body.walk() if op.position}
    notes = {
        f"{marker} {source_note(at)}": Origin(quotable(at.file), min(max(at.line, 1), _LAST_LINE))
        for at in sorted(positions)
    }
    origin = None
    for line in source.split("\n"):
        origin = notes.get(line.lstrip(), origin)
        yield line, origin
        origin = None if line == "}" else origin


def quotable(file: str) -> str:
    """The whole path, less what could end a string. Not all of a compiler's stages escape it."""
    path = os.path.abspath(file) if os.path.isfile(file) else file
    return re.sub(r'["\\]|\?(?=\?)', "_", "".join(c if c.isprintable() else "_" for c in path))
