"""Tells LLVM which line of Python each instruction comes from."""

from __future__ import annotations

import itertools
import re

from loopcast.backends.cpu.lines import Origin, origins
from loopcast.codegen.ir.nodes import Program

_HEAD = re.compile(r"define .*?@([\w.]+)\(")


def with_debug_info(program: Program, source: str) -> str:
    """Add line tables. A function with none, such as a math routine, gets its caller's line."""
    nodes: dict[str, str] = {}

    def node(text: str) -> str:
        return nodes.setdefault(text, f"!{len(nodes)}")

    def file_of(origin: Origin) -> str:
        return node(f'!DIFile(filename: "{origin.file}", directory: "")')

    pairs = list(origins(program, source, ";"))
    if (first := next((origin for _, origin in pairs if origin), None)) is None:
        return source
    language = f"language: DW_LANG_C, file: {file_of(first)}, isOptimized: true"
    unit = node(f"distinct !DICompileUnit({language}, emissionKind: FullDebug)")
    kind, lines, function = node("!DISubroutineType(types: !{})"), [], None
    for number, (line, origin) in enumerate(pairs):
        if head := _HEAD.match(line):
            body = itertools.takewhile(
                lambda pair: pair[0] != "}", itertools.islice(pairs, number, None)
            )
            function = None
            if start := next((at for _, at in body if at), None):
                first, place = start, f"file: {file_of(start)}, line: {start.line}, type: {kind}"
                flags = f"spFlags: DISPFlagDefinition, unit: {unit}"
                function = node(f'distinct !DISubprogram(name: "{head[1]}", {place}, {flags})')
                line = f"{line.removesuffix('{')}!dbg {function} {{"
        elif function and line.startswith("  ") and not line.startswith("  ;"):
            at = origin or first
            scope = f"!DILexicalBlockFile(scope: {function}, file: {file_of(at)}, discriminator: 0)"
            line += f", !dbg {node(f'!DILocation(line: {at.line}, scope: {node(scope)})')}"
        lines.append(line)
    version = node('!{i32 2, !"Debug Info Version", i32 3}')
    lines += [f"!llvm.dbg.cu = !{{{unit}}}", f"!llvm.module.flags = !{{{version}}}"]
    return "\n".join([*lines, *(f"{name} = {text}" for text, name in nodes.items()), ""])
