"""What is said of a source line, and the words for the things that it speaks of."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

from loopcast import kernels
from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import Position
from loopcast.codegen.index import Index
from loopcast.codegen.ir.nodes import Kernel, Program

Heading = Literal[
    "cast",
    "pattern",
    "external",
    "fusion",
    "tiles",
    "vectors",
    "threads",
    "checks",
    "memory",
    "waits",
]
HEADINGS = get_args(Heading)
# The program at first, and then each pass's name with what it made.
History = Sequence[tuple[str, Program]]


class Note(NamedTuple):
    position: Position | None
    heading: Heading
    message: str
    reason: str = ""
    warning: str = ""
    # For a cast: from which dtype to which, and whether the source left it unsaid.
    dtypes: tuple[DType, DType] | None = None
    is_inserted: bool = False


def is_in_library(position: Position) -> bool:
    return os.path.dirname(position.file) == os.path.dirname(kernels.__file__)


def in_reading_order(position: Position | None) -> tuple[bool, str, int, str]:
    """Give a sort key by which the user's lines come before the library's."""
    position = position or Position("", 0)
    return is_in_library(position), *position


def home_of(kernel: Kernel) -> Position | None:
    """The line under which to speak of a kernel: one of the user's, if it has any."""
    positions = filter(None, (kernel.position, *(op.position for op in kernel.body.walk())))
    return next((at for at in positions if not is_in_library(at)), kernel.position)


def spell(dtype: DType) -> str:
    return f"Python {dtype.name}" if dtype.weak else dtype.numpy.name


def formula(index: Index) -> str:
    return index.render(lambda symbol: symbol.name or "?")


def lines(positions: Iterable[Position | None], here: Position | None) -> str:
    """Spell positions, as in "lines 3, 4". Another file than that of `here` is named."""
    files: dict[str, set[int]] = {}
    for position in filter(None, positions):
        files.setdefault(position.file, set()).add(position.line)
    return " and ".join(
        f"line{'s' * (len(numbers) > 1)} {', '.join(map(str, sorted(numbers)))}"
        + ("" if here and file == here.file else f" of {os.path.basename(file)}")
        for file, numbers in files.items()
    )
