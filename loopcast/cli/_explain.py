"""`loopcast explain`: says what the compiler decided about each line, and why."""

from __future__ import annotations

import itertools
import operator
import os
from collections.abc import Iterator

from rich.text import Text

from loopcast import _explain
from loopcast._explain.memory import Memory, amount
from loopcast._explain.notes import formula
from loopcast._explain.sizes import roughly
from loopcast._lowered import passes_for
from loopcast.cli import _parameters as p
from loopcast.cli._output import Report, pluralise, print_report, table
from loopcast.cli._subject import open_subject, target_name
from loopcast.codegen.errors import Position
from loopcast.codegen.ir.names import Names, comment

EXAMPLES = [
    "explain examples/dequantize.py:dequantize --args 'i32[n,m], f64[n,1], f16[m]'",
    "explain examples/sparse.py:sparse_product --args 'i32[r], i32[k], f32[k], f32[n]'",
    "explain lc.kernels.matmul --args 'f16[512,64], f16[64,512]' --target sm_90 --json",
]


def explain(
    path: p.Input,
    args: p.Args = "",
    inputs: p.Inputs = None,
    backend: p.BackendName = None,
    target: p.TargetName = None,
    promotion: p.Promotion = None,
    math: p.Math = None,
    as_json: p.Json = False,
) -> None:
    """Say what was cast, fused, vectorised and threaded, and why."""
    with (
        open_subject(path, args, inputs, promotion, math, takes_triton=True) as subject,
        (journal := _explain.Journal()).keep(),
    ):
        backend, compiler = subject.backend(backend, target)
        parts, options = subject.trace(backend), subject.options
    passes = compiler.passes if parts.graph else passes_for(parts.programs[0], compiler)
    found = _explain.explain(parts.steps, passes, options.promotion, journal)
    report = {
        "name": parts.name,
        "backend": backend,
        "target": target_name(compiler),
        "promotion": options.promotion,
        "math": options.math,
        "warnings": len({(n.position, n.reason, n.warning) for n in found.notes if n.warning})
        + sum(bool(memory.warning) for memory in found.memory),
        "guards": list(map(str, parts.conditions)),
        "lines": list(_lines(found.notes)),
        "kernels": list(_kernels(found)),
        "external_calls": parts.graph.external_calls if parts.graph else (),
        "memory": list(map(_memory, found.memory)),
    }
    print_report(report, as_json, _text(report, found.memory))


def _place(position: Position | None) -> Report:
    return {"file": position and position.file, "line": position and position.line}


def _lines(notes: list[_explain.Note]) -> Iterator[Report]:
    for position, group in itertools.groupby(notes, lambda note: note.position):
        text = position.text if position else ""
        yield {**_place(position), "text": text, "notes": list(map(_note, group))}


def _note(note: _explain.Note) -> Report:
    report: Report = {"kind": note.heading, "message": note.message}
    report |= {"reason": note.reason or None, "warning": note.warning or None}
    if note.dtypes:
        source, target = note.dtypes
        report |= {"from": source.name, "to": target.name, "inserted": note.is_inserted}
    return report


def _kernels(found: _explain.Explanation) -> Iterator[Report]:
    for name, position, widths, grid, threaded, launch, _ in found.kernels:
        yield {
            "name": name,
            **_place(position),
            "widths": widths,
            "grid": int(grid) if grid and grid.isdecimal() else grid,
            "threaded": threaded,
            "warps": launch and launch.warps,
        }


def _memory(memory: Memory) -> Report:
    names = Names()
    arrays = [
        {
            "name": names(buffer),
            "role": buffer.role,
            "type": f"{buffer.dtype}*"
            if buffer.shape is None
            else f"{buffer.dtype}[{', '.join(map(formula, buffer.shape))}]",
            **_place(position),
            "read": amount(read),
            "written": amount(written),
        }
        for buffer, position, read, written in memory.arrays
    ]
    return {
        "arrays": arrays,
        "moved": amount(memory.moved),
        "workspace": amount(memory.workspace),
        "warning": memory.warning,
        "has_open_loop": memory.has_open_loop,
    }


def _text(report: Report, memories: list[Memory]) -> Iterator[Text]:
    where = " ".join(filter(None, (report["backend"], report["target"])))
    summary = (
        f"{pluralise(len(report['kernels']), 'kernel')}, {pluralise(report['warnings'], 'warning')}"
    )
    options = f"promotion {report['promotion']}, math {report['math']}"
    yield Text(f"{report['name']} for {where} ({options}): {summary}", "bold")
    yield from (Text.assemble((f"  {'guard':9}", "green"), guard) for guard in report["guards"])
    for line in report["lines"]:
        yield Text()
        yield Text.assemble((f"{_where(line)}: ", "cyan"), comment(line["text"]))
        runs = itertools.groupby(line["notes"], operator.itemgetter("kind", "reason", "warning"))
        for (kind, reason, warning), notes in runs:
            yield from (Text.assemble((f"  {kind:9}", "green"), n["message"]) for n in notes)
            if reason:
                yield Text.assemble((f"{'':11}why: ", "dim"), reason)
            if warning:
                yield Text(f"{'':11}warning: {warning}", "yellow")
    for number, memory in enumerate(memories, 1):
        yield Text()
        if report["external_calls"]:
            yield Text(f"region {number}", "bold")
        yield from _memory_text(memory)


def _memory_text(memory: Memory) -> Iterator[Text]:
    rows = [[Text(title, "bold") for title in ("array", "role", "type", "read", "written")]]
    for array, traffic in zip(_memory(memory)["arrays"], memory.arrays, strict=True):
        role = array["role"] + (f", {_where(array)}" if array["file"] else "")
        cells = array["name"], role, array["type"], roughly(traffic.read), roughly(traffic.written)
        rows.append(list(map(Text, cells)))
    yield from (table(rows), Text())
    once = ", counting one trip of each open loop on the host" * memory.has_open_loop
    yield Text(f"moved: {roughly(memory.moved)}{once}")
    yield Text(f"workspace: {roughly(memory.workspace)}")
    if memory.warning:
        yield Text(f"warning: {memory.warning}", "yellow")


def _where(place: Report) -> str:
    return comment(f"{os.path.basename(place['file'])}:{place['line']}") if place["file"] else "?"
