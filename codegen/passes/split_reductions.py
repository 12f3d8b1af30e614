"""Two-stage reductions."""

from __future__ import annotations

from typing import NamedTuple

from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import combined_axes, dependents
from loopcast.codegen.ir.rewriter import Rewriter, map_kernels
from loopcast.codegen.passes.blocking.chunks import Parts, each_chunk, stage
from loopcast.codegen.passes.blocking.survey import Survey, power_of_two_above

_TYPICAL_COST = 64


class Chunking(NamedTuple):
    # With so many results, a reduction along memory is parallel enough as it is.
    enough_outputs: int
    # A chunk has about this many elements, and takes at least this many steps along the axis.
    elements: int
    fewest_steps: int
    # The same, down the columns of an array.
    fewest_rows: int


# A band of long rows is read side by side, and a prefetcher follows only so many.
CPU_CHUNKING = Chunking(16, 32768, 64, 16)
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
    if not (possible and worthwhile and axis.extent.bounds[1] >= 4 * chunk):
        return [kernel]

    parts = {
        value: Parts.of(value, axis, chunk, survey, f"{value.name or 'reduction'}_parts")
        for op in reductions
        for value in op.results
    }

    def reduce_chunk(r: Rewriter, number: Index) -> None:
        for op in ops:
            is_elsewhere = op in later or (isinstance(op, ir.Store) and axis not in op.uses)
            if not (is_elsewhere or isinstance(op, ir.DefineAxis)):
                r.visit(op)
        for value, kept in parts.items():
            r.builder.store(kept.buffer, kept.at(r, number), r[value])

    def first(r: Rewriter) -> None:
        each_chunk(r, axis, chunk, lambda number: reduce_chunk(r, number))

    def second(r: Rewriter) -> None:
        part = r.builder.axis(axis.name, axis.extent.ceil_div(chunk))
        for op in ops:
            if isinstance(op, ir.Reduce) and op in reductions:
                loaded = [r.builder.load(parts[v].buffer, parts[v].at(r, part)) for v in op.results]
                r.bind(op.results, r.builder.reduce(op.reducer, loaded, [part]))
            elif not isinstance(op, ir.DefineAxis) and axis not in op.uses:
                r.visit(op)

    allocs = [ir.Alloc(kept.buffer, position=kernel.position) for kept in parts.values()]
    return [*allocs, stage(kernel, axis, "parts", first), stage(kernel, axis, "total", second)]
