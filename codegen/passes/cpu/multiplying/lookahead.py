"""Finds the memory that follows a product, so that it arrives while the product is computed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from loopcast.codegen.index import ONE, ZERO, Index, Symbol, maximum, minimum, power_of_two_above
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import is_gathered
from loopcast.codegen.ir.builder import Builder
from loopcast.codegen.ir.nodes import Axis
from loopcast.codegen.targets import CACHE_LINE


class Upcoming(NamedTuple):
    """Runs of memory, `apart` elements from each other."""

    buffer: ir.Buffer
    start: Index
    apart: Index
    runs: int
    run_length: int

    @property
    def per_line(self) -> int:
        return CACHE_LINE // self.buffer.dtype.size

    @property
    def lines_per_run(self) -> int:
        return math.ceil(self.run_length / self.per_line)

    @property
    def lines(self) -> int:
        return self.runs * self.lines_per_run

    def fetch(self, b: Builder, number: Index, count: int) -> None:
        """One group of `count` lines in a run. Numbers past the last ask for that one again."""
        count = count if self.runs == 1 else power_of_two_above(count)
        groups = math.ceil(self.lines_per_run / count)
        group = Index.of(b.index(minimum(number, self.runs * groups - 1)))
        first = self.start + group // groups * self.apart + group % groups * count * self.per_line
        for line in range(min(count, self.lines_per_run)):
            # The last element stands for its line, as the first may share one with the tile before.
            b.prefetch(self.buffer, first + (line + 1) * self.per_line - 1, later=True)


def upcoming_tile(
    buffer: ir.Buffer,
    address: Index,
    kept: ir.Range,
    depth: ir.Range | Axis,
    steps: Sequence[ir.Range],
) -> Upcoming | None:
    """The next tile. The loops are taken to nest as: the kept axis, any other steps, the depth."""
    axes = [span.axis if isinstance(span, ir.Range) else span for span in (kept, depth)]
    tiled = [axis for axis in axes if axis is not None and axis.extent.constant]
    strides = {axis: stride for axis in tiled if (stride := address.stride(axis)) is not None}
    along = next((axis for axis, stride in strides.items() if stride == 1), None)
    if along is None or len(strides) != 2 or is_gathered(address):
        return None
    moves: dict[Symbol, Index] = dict.fromkeys(strides, ZERO)
    wraps = ONE
    for span in reversed([*steps, depth] if isinstance(depth, ir.Range) else steps):
        following = wraps * span.stride + span.variable
        wraps = minimum(maximum(following - span.stop + 1, 0), 1)
        moves[span.variable] = following - wraps * (following - span.start)
    moves[kept.variable] = wraps * kept.stride + kept.variable
    [across] = strides.keys() - {along}
    start, apart = address.substitute(moves), strides[across]
    if apart == along.width:
        return Upcoming(buffer, start, ZERO, 1, across.width * along.width)
    return Upcoming(buffer, start, apart, across.width, along.width)
