"""Tells the C++ compiler which line of Python each statement comes from."""

from __future__ import annotations

from pathlib import Path

from loopcast.backends.cpu.lines import origins, quotable
from loopcast.codegen.ir.nodes import Program

# It names the file itself. Clang's __BASE_FILE__ would follow the directives.
_SELF = "_LOOPCAST_SOURCE"
_DEFAULT = [f"#ifndef {_SELF}", f"#define {_SELF} __BASE_FILE__", "#endif"]


def line_flags(file: Path) -> list[str]:
    return ["-g1", f'-D{_SELF}="{quotable(str(file))}"']


def with_line_directives(program: Program, source: str) -> str:
    heading, _, source = source.partition("\n")
    lines, is_ours = [heading, *_DEFAULT], True
    for line, origin in origins(program, source, "//"):
        if origin is None and not is_ours:
            lines.append(f"#line {len(lines) + 2} {_SELF}")
        elif origin is not None and not line.lstrip().startswith("//"):
            lines.append(f'#line {origin.line} "{origin.file}"')
        lines.append(line)
        is_ours = origin is None
    return "\n".join(lines)
