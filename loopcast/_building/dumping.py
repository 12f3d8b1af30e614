"""`LOOPCAST_DUMP`: writes every stage of each program that a process builds."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from loopcast.backends.protocol import Backend
from loopcast.codegen.graph.nodes import Graph
from loopcast.codegen.graph.printer import print_graph
from loopcast.codegen.ir.names import identifier
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.ir.printer import print_program
from loopcast.codegen.pipeline import stages


def dump(graph: Graph | None, logical: Program, backend: Backend) -> None:
    """Write each stage before the next pass runs, so that a failure leaves what led to it."""
    if not (root := os.environ.get("LOOPCAST_DUMP")):
        return
    try:
        folder = _new_folder(Path(root), identifier(logical.name) or "program")
        for number, (name, text) in enumerate(_files(graph, logical, backend), int(graph is None)):
            (folder / f"{number:02}-{name}").write_text(text, encoding="utf-8")
    except OSError as error:
        cause = f"loopcast cannot write to LOOPCAST_DUMP={root}: {error.strerror}"
        warnings.warn(cause, RuntimeWarning, stacklevel=1)


def _new_folder(root: Path, name: str) -> Path:
    root.mkdir(parents=True, exist_ok=True)
    numbers = itertools.count(len(os.listdir(root)) + 1)
    while True:
        try:
            (folder := root / f"{next(numbers):03}-{name}").mkdir()
        except FileExistsError:
            continue
        return folder


def _files(graph: Graph | None, program: Program, backend: Backend) -> Iterator[tuple[str, str]]:
    for name, stage in graph.stages.items() if graph else ():
        yield f"{name}.txt", print_graph(stage)
    yield "logical.lcir", print_program(program)
    last = program
    for name, last in stages(program, backend.passes):
        yield f"{identifier(name)}.lcir", print_program(last)
    yield f"source{getattr(backend, 'suffix', '.txt')}", backend.source(last)
