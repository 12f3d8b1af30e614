"""Tells the C++ compiler which line of Python each statement comes from."""

from __future__ import annotations

from loopcast.backends.cpu.lines import origins
from loopcast.codegen.ir.nodes import Program


def with_line_directives(program: Program, source: str) -> str:
    lines: list[str] = []
    is_ours = True
    for line, origin in origins(program, source, "//"):
        if origin is None and not is_ours:
            lines.append(f"#line {len(lines) + 2} __BASE_FILE__")
        elif origin is not None and not line.lstrip().startswith("//"):
            lines.append(f'#line {origin.line} "{origin.file}"')
        lines.append(line)
        is_ours = origin is None
    return "\n".join(lines)
