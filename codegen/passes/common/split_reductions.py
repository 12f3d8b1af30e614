"""Two-stage reductions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from loopcast.codegen.index import Index, power_of_two_above, power_of_two_below
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.ir.analysis import combined_axes, dependents
from loopcast.codegen.ir.rewriter import Rewriter, map_kernels
from loopcast.codegen.passes.common.blocking.chunks import Parts, each_band, each_chunk, stage
from loopcast.codegen.passes.common.blocking.survey import Survey

_TYPICAL_COST = 64
_FEWEST_CHUNKS = 4
# Rows of this many elements are read in bands, and a chunk of them has up to so many rows.
_LONG_ROW, _MOST_BANDED_ROWS = 256, 64
# Rows of a multiple of this length share a set of the cache, so a band has half as many.
_ALIASED_ROW = 512


class Chunking(NamedTuple):
    # With so many results, a reduction along memory is parallel enough as it is.
    enough_outputs: int
    # A chunk has about this many elements, and takes at least this many steps along the axis.
    elements: int
    fewest_steps: int
    # The same, down the columns of an array.
    fewest_rows: int
    # If given, a chunk reads only so many long rows side by side, and keeps its results in memory.
    band_rows: int | None = None


# A prefetcher follows only so many rows.
CPU_CHUNKING = Chunking(16, 32768, 64, 16, band_rows=8)
# Each chunk's results go through memory, which must stay a small part of what it reads.
GPU_CHUNKING = Chunking(128, 8192, 4096, 64)


def split_reductions(program: ir.Program, chunking: Chunking) -> ir.Program:
    """Reduce chunks in parallel, then reduce their results in a second kernel.

    Needs: flat addresses. Guarantees: a long reduction is parallel even if it has few results, and
    one down the columns of an array reads it in bands of rows. Chunks depend on sizes alone, so
    the bits do not depend on the number of threads.

        s = reduce add(x) over j    ->    par j0, j in tiles(0, n) { store part[j0 // 32768] = ... }
        store y[] = sqrt(s)               s = reduce add(load part[j]) over j; store y[] = sqrt(s)
    """
    return map_kernels(program, lambda kernel: _split(kernel, chunking))


def _split(kernel: ir.Kernel, chunking: Chunking) -> list[ir.Op]:
    ops = kernel.body.ops
    reduced = {axis for op in ops if isinstance(op, ir.Reduce) for axis in op.axes}
    if not reduced or kernel.par:
        return [kernel]
    survey = Survey(kernel)
    axis = max(survey.nesting(reduced), key=lambda a: survey.size([a]))
    reductions = [op for op in ops if isinstance(op, ir.Reduce) and axis in op.axes]
    across = max(survey.size(work.axes - {axis}) for work in survey.work if axis in work.axes)
    # Loops inside make an element count for more.
    across = max(across, survey.total_cost // (_TYPICAL_COST * survey.size([axis])))
    down_columns = survey.reduces_down_columns
    fewest = chunking.fewest_rows if down_columns else chunking.fewest_steps
    chunk = power_of_two_above(max(chunking.elements / across, fewest))
    worthwhile = down_columns or survey.size(survey.parallel) < chunking.enough_outputs
    later = dependents(ops, reductions)
    possible = not any(axis in op.uses for op in later) and all(
        op in reductions or (axis not in combined_axes(op) and (axis in op.uses or not op.blocks))
        for op in ops
    )
    if not (possible and worthwhile and axis.extent.bounds[1] >= _FEWEST_CHUNKS * chunk):
        return [kernel]
    band = chunking.band_rows if _gains_from_bands(survey, reductions) else None
    if band:
        if survey.extent(survey.parallel[-1]) % _ALIASED_ROW == 0:
            band //= 2
        chunk = max(chunk, _banded_chunk(survey, axis, chunking))
    return _Stages(kernel, survey, axis, reductions, chunk, band).ops()


def _gains_from_bands(survey: Survey, reductions: list[ir.Reduce]) -> bool:
    """Whether short bands pay. Integer sums and positions are widened after each band."""
    are_floats = all(value.dtype.is_float for op in reductions for value in op.results)
    has_long_rows = survey.size(survey.parallel[-1:]) >= _LONG_ROW
    return are_floats and has_long_rows and survey.reduces_down_columns


def _banded_chunk(survey: Survey, axis: ir.Axis, chunking: Chunking) -> int:
    """The rows in a chunk. More leave fewer results to add up, but threads need enough chunks."""
    rows = survey.size([axis])
    shared = rows * survey.size(survey.parallel[:-1]) / chunking.enough_outputs
    longest = min(_MOST_BANDED_ROWS, power_of_two_below(rows / _FEWEST_CHUNKS))
    return min(longest, power_of_two_above(shared))


@dataclass
class _Stages:
    kernel: ir.Kernel
    survey: Survey
    axis: ir.Axis
    reductions: list[ir.Reduce]
    chunk: int
    band: int | None

    def __post_init__(self) -> None:
        self.later = dependents(self.kernel.body.ops, self.reductions)
        self.parts = {
            v: Parts.of(v, self.axis, self.chunk, self.survey, f"{v.name or 'reduction'}_parts")
            for op in self.reductions
            for v in op.results
        }

    def ops(self) -> list[ir.Op]:
        kernel, axis = self.kernel, self.axis
        return [
            *(ir.Alloc(kept.buffer, position=kernel.position) for kept in self.parts.values()),
            stage(kernel, axis, "parts", self.first),
            stage(kernel, axis, "total", self.second),
        ]

    def first(self, r: Rewriter) -> None:
        if self.band:
            steps = partial(self.begin, r), partial(self.add_band, r)
            each_band(r, self.axis, self.chunk, self.band, *steps)
        else:
            each_chunk(r, self.axis, self.chunk, partial(self.reduce_chunk, r))

    def second(self, r: Rewriter) -> None:
        part = r.builder.axis(self.axis.name, self.axis.extent.ceil_div(self.chunk))
        for op in self.kernel.body.ops:
            if isinstance(op, ir.Reduce) and op in self.reductions:
                r.bind(op.results, r.builder.reduce(op.reducer, self.load(r, part, op), [part]))
            elif not isinstance(op, ir.DefineAxis) and self.axis not in op.uses:
                r.visit(op)

    def reduce_chunk(self, r: Rewriter, number: Index) -> None:
        self.reduce_tile(r)
        for op in self.reductions:
            self.store(r, number, op, r.each(op.results))

    def begin(self, r: Rewriter, number: Index) -> None:
        for op in self.reductions:
            self.store(r, number, op, reducers.identity_values(r.builder, op.reducer, op.results))

    def add_band(self, r: Rewriter, number: Index) -> None:
        self.reduce_tile(r)
        for op in self.reductions:
            so_far, new = self.load(r, number, op), r.each(op.results)
            self.store(r, number, op, reducers.combine(r.builder, op.reducer, so_far, new))

    def reduce_tile(self, r: Rewriter) -> None:
        for op in self.kernel.body.ops:
            is_second = op in self.later or (isinstance(op, ir.Store) and self.axis not in op.uses)
            if not (is_second or isinstance(op, ir.DefineAxis)):
                r.visit(op)

    def load(self, r: Rewriter, number: Index | ir.Axis, op: ir.Reduce) -> list[ir.Value]:
        kept = (self.parts[result] for result in op.results)
        return [r.builder.load(each.buffer, each.at(r, number)) for each in kept]

    def store(self, r: Rewriter, number: Index, op: ir.Reduce, values: Sequence[ir.Value]) -> None:
        for result, value in zip(op.results, values, strict=True):
            r.builder.store(self.parts[result].buffer, self.parts[result].at(r, number), value)
