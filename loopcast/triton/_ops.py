"""Triton IR as typed ops in nested regions, with no calls and no jumps."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from loopcast.codegen.dtypes import DType, Number
from loopcast.codegen.errors import Position

VIEWS = frozenset({"expand_dims", "broadcast", "trans", "reshape", "splat", "unsplat", "split"})
WRITES = frozenset({"store", "atomic_rmw", "atomic_cas", "atomic_store"})
ACCESSES = WRITES | {"load", "atomic_load"}
CONTROL = frozenset({"for", "while", "if"})


class Type(NamedTuple):
    """Integers are signed, since each op says how it reads them. A pointer is an int64."""

    shape: tuple[int, ...]
    dtype: DType
    pointee: DType | None = None


@dataclass(eq=False)
class Node:
    """A scalar or a tensor. A parameter has no op."""

    type: Type
    name: str = ""
    op: Op | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype


@dataclass(eq=False)
class Region:
    params: list[Node] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    yields: list[Node] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@dataclass(eq=False)
class Op:
    """An op, named without its dialect.

    The last operands of a loop, and the last parameters of its region, go with its results.
    A `while` goes on for as long as the first value that it carries is true.
    """

    name: str
    operands: list[Node]
    results: list[Node]
    position: Position | None
    text: str = ""
    strings: Sequence[str] = ()
    regions: list[Region] = field(default_factory=list)
    number: Number = 0  # of a constant

    def __post_init__(self) -> None:
        for result in self.results:
            result.op = self

    @property
    def result(self) -> Node:
        return self.results[0]

    @property
    def word(self) -> str:
        """Its first word, such as a comparison's predicate."""
        return self.text.split()[0].rstrip(",")

    def attribute(self, name: str) -> str:
        found = re.search(rf"\b{name} = (?:array<i32: ([^>]*)|([\w-]+))", self.text)
        return found[1] or found[2] if found else ""

    def numbers(self, name: str) -> list[int]:
        return [int(number) for number in self.attribute(name).split(",") if number]

    def slots(self) -> Iterator[tuple[Node, ...]]:
        """For each result of a loop or a branch, the nodes that pass their values to each other."""
        for back in range(-len(self.results), 0):
            ends = [region.yields[back] for region in self.regions]
            starts = [] if self.name == "if" else [self.regions[0].params, self.operands]
            yield self.results[back], *(nodes[back] for nodes in starts), *ends


def operands_of_access(op: Op) -> tuple[Node, list[Node], Node | None]:
    """The pointer of an access, its other values, and its mask."""
    pointer, *rest = op.operands
    if op.name == "atomic_cas":
        return pointer, rest, None
    place = int(op.name in WRITES)
    return pointer, rest[:place] + rest[place + 1 :], rest[place] if rest[place:] else None
