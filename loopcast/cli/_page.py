"""One offline page with the source, the IR, the C++ and the Triton side by side.

Each op carries its source line through every pass, and the printers show it in comments. Lines
with the same key light up together.
"""

from __future__ import annotations

import linecache
import re
from collections.abc import Callable, Container, Iterable, Iterator
from html import escape
from importlib import resources
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from loopcast._building.backends import HEAP_BACKEND_NAMES
from loopcast._explain import Casts, Journal, Note
from loopcast._explain.notes import in_reading_order
from loopcast._lowered import Lowered
from loopcast._options import Options, one_of
from loopcast.cli._output import highlight
from loopcast.cli._subject import Parts, backend_for, target_name
from loopcast.codegen.errors import InvalidValueError, Position
from loopcast.codegen.graph.nodes import External
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import is_scheduled
from loopcast.codegen.ir.names import source_note
from loopcast.codegen.ir.printer import print_with_ops
from loopcast.codegen.passes.common.remove_dead_code import remove_dead_code
from loopcast.codegen.targets import CPU_TARGETS, GPU_TARGETS

# A gap in the source up to this long is shown, and a longer one is left out.
_LONGEST_GAP = 4
# What only gives a function its structure belongs to no line.
_STRUCTURE = re.compile(r"\s*($|[})]|for |#pragma omp for|return\b)")
# How each language spells a conversion.
_CONVERSIONS = {
    "cpp": r"\b(convert|widen\w*|narrow\w*|f32|f64)(?=[<(])",
    "triton": r"(?<!program_id\(0\))\.to\(tl\.\w+\)",
}

Keys = dict[Position, int]


class _Line(NamedTuple):
    text: Text
    key: int | None = None
    number: int | None = None
    # The casts that it is, or that were inserted for it.
    casts: tuple[Note, ...] = ()


def page(parts: Parts, options: Options, target: str | None, journal: Journal, title: str) -> str:
    if any(map(is_scheduled, parts.programs)):
        raise InvalidValueError("this program is already scheduled for one back end; use --stage")
    if target is not None:
        one_of("target", target, [*CPU_TARGETS, *GPU_TARGETS])
    casts = {p: Casts(remove_dead_code(p), options.promotion, journal) for p in parts.programs}
    found = [op.position for program in parts.programs for op in program.body.walk()]
    found += [step.position for step in parts.steps if isinstance(step, External)]
    positions = sorted(set(filter(None, found)), key=in_reading_order)
    keys = {position: number for number, position in enumerate(positions)}

    def each(lines: Callable[[ir.Program], Iterable[_Line]]) -> Iterator[_Line]:
        for step in parts.steps:
            if isinstance(step, ir.Program):
                yield from lines(step)
            else:
                text = Text(f"==== {step.name} is called in NumPy", "bright_black")
                yield _Line(text, keys.get(step.position) if step.position else None)

    def generate(name: str, heading: str, targets: Container[str]) -> str:
        if parts.has_heap and name not in HEAP_BACKEND_NAMES:
            note = Text("# This program needs a heap, which only the CPU has.", "bright_black")
            return _pane(name, heading, iter([_Line(note)]))
        backend = backend_for(name, target if target and target in targets else None, options.math)
        lines = each(lambda program: _generated_lines(Lowered(program, backend).source, name, keys))
        return _pane(name, f"{heading} for {target_name(backend)}", lines)

    notes = [note for listed in casts.values() for note in listed.notes if note.is_inserted]
    is_text = bool(keys) and all(position.file.endswith(".lcir") for position in keys)
    panes = [
        _pane("source", "Input" if is_text else "Python", _source_lines(keys, notes)),
        _pane("ir", "IR", each(lambda program: _ir_lines(keys, casts[program]))),
        generate("cpp", "C++", CPU_TARGETS),
        generate("triton", "Triton", GPU_TARGETS),
    ]
    template = resources.files(__package__).joinpath("_page.html").read_text("utf-8")
    holes = {"name": escape(parts.name), "title": escape(title), "panes": "\n".join(panes)}
    return re.sub(r"\{\{(\w+)\}\}", lambda hole: holes[hole[1]], template)


def _colour(lines: list[str], language: str) -> list[Text]:
    texts = highlight("\n".join(lines), language).split("\n", allow_blank=True)
    # A lexer may drop blank lines at the end, or take an odd character for the end of one.
    return [
        texts[n] if n < len(texts) and texts[n].plain == line else Text(line)
        for n, line in enumerate(lines)
    ]


def _source_lines(keys: Keys, casts: list[Note]) -> Iterator[_Line]:
    for file in dict.fromkeys(position.file for position in keys):
        own = {position.line: position for position in keys if position.file == file}
        written = [line.rstrip("\r\n") for line in linecache.getlines(file)]
        if any("".join(written[n - 1 : n]).strip() != at.text for n, at in own.items()):
            # IR text has the lines of a file that is gone or has changed, or that it only claims.
            lines = {number: position.text for number, position in own.items()}
        else:
            lines = {number: written[number - 1] for number in _with_context(own, written)}
        yield _Line(Text(f"# {file}", "bright_black"))
        last = None
        for number, text in zip(lines, _colour(list(lines.values()), "python"), strict=True):
            if last not in (None, number - 1):
                yield _Line(Text("...", "bright_black"))
            last, position = number, own.get(number)
            inserted = (note for note in casts if position and note.position == position)
            yield _Line(text, position and keys[position], number, tuple(dict.fromkeys(inserted)))


def _with_context(numbers: Iterable[int], written: list[str]) -> list[int]:
    """Those lines, the rest of each function up to them, and the short gaps between."""
    shown: set[int] = set()
    for number in sorted(numbers):
        start = number
        while start > 1 and start not in shown:
            if re.match(r"\s*def |program |[^\s)#]", written[start - 1]):
                break
            start -= 1
        while start > 1 and written[start - 2].lstrip().startswith("@"):
            start -= 1
        if shown and start - max(shown) <= _LONGEST_GAP:
            start = min(start, max(shown))
        shown.update(range(start, number + 1))
    return sorted(shown)


def _ir_lines(keys: Keys, casts: Casts) -> Iterator[_Line]:
    texts, ops = zip(*print_with_ops(casts.unified), strict=True)
    for number, (text, op) in enumerate(zip(_colour(list(texts), "python"), ops, strict=True), 1):
        note = casts.of.get(op.result) if isinstance(op, ir.Cast) else None
        key = keys.get(op.position) if op else None
        yield _Line(text, key, number, (note,) if note and note.is_inserted else ())


def _generated_lines(source: str, backend: str, keys: Keys) -> Iterator[_Line]:
    mark, language = ("// ", "cpp") if backend == "cpp" else ("# ", "python")
    comments = {mark + source_note(position): key for position, key in keys.items()}
    key = None
    for number, text in enumerate(_colour(source.splitlines(), language), 1):
        line = text.plain
        if line.lstrip().startswith(mark):
            key = comments.get(line.strip().rstrip(":"))
        elif line and not line.startswith((" ", "#")):
            key = None
        elif key is not None:
            text.highlight_regex(_CONVERSIONS[backend], "reverse")
        yield _Line(text, None if _STRUCTURE.match(line) else key, number)


def _pane(name: str, heading: str, lines: Iterable[_Line]) -> str:
    console = Console(color_system="standard")
    body = "".join(_line(line, console, name == "source") for line in lines)
    return (
        f'<section id="{name}"><h2>{escape(heading)}</h2><div class="code">{body}</div></section>'
    )


def _line(line: _Line, console: Console, has_badges: bool) -> str:
    attributes = "".join(
        f' data-{name}="{value}"'
        for name, value in (("k", line.key), ("n", line.number))
        if value is not None
    )
    html = ""
    for text, style, _ in line.text.render(console):
        colour = style and style.color and style.color.number
        if style and style.reverse:
            html += f"<mark>{escape(text)}</mark>"
        elif colour and text.strip():
            html += f'<i class="c{colour}">{escape(text)}</i>'
        else:
            html += escape(text)
    if not has_badges:
        attributes += "".join(map(_cast_attributes, line.casts))
        return f"<p{attributes}>{html}</p>\n"
    badges = "".join(
        f"<b{_cast_attributes(note)}>{escape(note.message)}</b>" for note in line.casts
    )
    return f"<p{attributes}>{html}{badges and f'<span>{badges}</span>'}</p>\n"


def _cast_attributes(note: Note) -> str:
    title = "\n".join(filter(None, (note.message, note.reason, note.warning)))
    return f' class="cast{" warning" * bool(note.warning)}" title="{escape(title)}"'
