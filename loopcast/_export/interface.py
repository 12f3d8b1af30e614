"""What an exported function looks like from C. All of it is promised for as long as ABI_VERSION."""

from __future__ import annotations

import enum
import re
from collections.abc import Sequence
from typing import NamedTuple

from loopcast._signature import Argument, OpenCall
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import F32, DType
from loopcast.codegen.ir.names import Names

ABI_VERSION = 1


class Status(enum.IntEnum):
    """What an entry point returns. The numbers never change."""

    OK = 0
    BAD_SIZE = 1
    BAD_VALUE = 2
    BAD_INDEX = 3
    BAD_POINTER = 4
    OVERLAP = 5
    NO_MEMORY = 6
    BAD_CPU = 7

    @property
    def in_c(self) -> str:
        return f"LOOPCAST_{self.name}"


class Result(NamedTuple):
    """One array or number of what the function returns. `path` leads to it, by keys and places."""

    path: tuple[str, ...]
    dtype: DType
    rank: int


class Parameter(NamedTuple):
    name: str
    dtype: DType
    is_pointer: bool = False
    is_written: bool = False

    def __str__(self) -> str:
        const = "const " * (self.is_pointer and not self.is_written)
        return f"{const}{c_type(self.dtype)} {'*' * self.is_pointer}{self.name}"


def c_type(dtype: DType) -> str:
    """Spell the type of an element. A complex one is two of these."""
    if dtype.is_complex:
        return c_type(dtype.part)
    if dtype.is_half:
        return "uint16_t"
    if dtype.is_float:
        return "float" if dtype is F32 else "double"
    return "bool" if dtype.is_bool else f"{dtype.kind}{dtype.bits}_t"


def c_prefix(name: str) -> str:
    """Spell the start of the library's symbols. Names that differ beyond ASCII stay different."""
    plain = re.sub(r"[^A-Za-z0-9_]", lambda c: f"u{ord(c[0]):04x}", name.replace(".", "_"))
    return plain if plain[0].isalpha() else f"lc{plain}"


class Interface:
    """The parameters of the entry points."""

    def __init__(
        self, name: str, call: OpenCall, written: set[Argument], results: Sequence[Result]
    ) -> None:
        self.name, self.prefix, names = name, c_prefix(name), Names()

        def make_name(hint: str) -> str:
            # No keyword, type or macro of C or C++ ends in one underscore, nor any of our names.
            return names.fresh(hint) + "_"

        self.sizes = {
            size: Parameter(make_name(size.name), dtypes.I64) for size in call.sizes.values()
        }
        self.arguments = {
            a: Parameter(make_name(hint), dtypes.strong(a.dtype), a.shape is not None, a in written)
            for a, hint in call.arguments.items()
        }
        symbols = self.sizes | {s: self.arguments[a] for a, s in call.scalars.items()}
        self.names = {symbol: parameter.name for symbol, parameter in symbols.items()}
        self.results = [
            Parameter(make_name("_".join(("out", *r.path))), r.dtype, True, True) for r in results
        ]
        # By the number of the result. One with no dimensions has no shape to ask for.
        self.shapes = {
            number: Parameter(make_name(f"{parameter.name}shape"), dtypes.I64, True, True)
            for number, (parameter, result) in enumerate(zip(self.results, results, strict=True))
            if result.rank
        }

    @property
    def numbers(self) -> list[Parameter]:
        return [*self.sizes.values(), *(p for p in self.arguments.values() if not p.is_pointer)]

    @property
    def of_run(self) -> list[Parameter]:
        return [*self.sizes.values(), *self.arguments.values(), *self.results]

    @property
    def of_shapes(self) -> list[Parameter]:
        return [*self.numbers, *self.shapes.values()]


def declaration(head: str, parameters: Sequence[object]) -> str:
    line = f"{head}({', '.join(map(str, parameters)) or 'void'})"
    if len(line) < 98:
        return line
    return f"{head}(\n" + ",\n".join(f"    {parameter}" for parameter in parameters) + ")"
