"""Two-stage reductions."""

from __future__ import annotations

from collections.abc import Callable

from loopcast.codegen.index import Index, product, total
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import combined_axes
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.nodes import Axis, Value
from loopcast.codegen.ir.rewriter import Rewriter, map_kernels
from loopcast.codegen.passes.blocking.survey import Survey, power_of_two_above
from loopcast.codegen.passes.remove_dead_code import without_dead_code

# A chunk has about this many elements, and takes at least this many steps along the axis.
_CHUNK_ELEMENTS = 32768
_FEWEST_STEPS = 64
# A band of long rows is read side by side, and a prefetcher follows only so many.
_FEWEST_ROWS = 16
_TYPICAL_COST = 64


def split_reductions(program: ir.Program, enough_outputs: int) -> ir.Program:
    """Reduce chunks in parallel, then reduce their results in a second kernel.

    Needs: flat addresses. Guarantees: a long reduction is parallel even if it has fewer than
    `enough_outputs` results, and one down the columns of an array reads it in bands of rows.
    Chunks depend on sizes alone, so the bits do not depend on the number of threads.

        s = reduce add(x) over j    ->    par j0, j in tiles(0, n) { store part[j0 // 32768] = ... }
        store y[] = sqrt(s)               s = reduce add(load part[j]) over j; store y[] = sqrt(s)
    """
    return map_kernels(program, lambda kernel: _split(kernel, enough_outputs))


def _split(kernel: ir.Kernel, enough_outputs: int) -> list[ir.Op]:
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
    down_columns = survey.outermost_first(survey.axes)[-1] in survey.parallel
    fewest = _FEWEST_ROWS if down_columns else _FEWEST_STEPS
    chunk = power_of_two_above(max(_CHUNK_ELEMENTS / across, fewest))
    worthwhile = down_columns or survey.size(survey.parallel) < enough_outputs
    later = _dependents(ops, reductions)
    possible = not any(axis in op.uses for op in later) and all(
        op in reductions or (axis not in combined_axes(op) and (axis in op.uses or not op.blocks))
        for op in ops
    )
    if not (possible and worthwhile and axis.extent.bounds[1] >= 4 * chunk):
        return [kernel]

    chunks = axis.extent.ceil_div(chunk)
    parts: dict[Value, tuple[ir.Buffer, Index, Index]] = {}
    for value in (value for op in reductions for value in op.results):
        kept = survey.outermost_first(value.axes)
        extents = tuple(a.extent for a in kept)
        offset = total(s * a for a, s in zip(kept, ir.row_major_strides(extents), strict=True))
        name = f"{value.name or 'reduction'}_parts"
        buffer = ir.Buffer.dense(name, value.dtype, [chunks * product(extents)])
        parts[value] = buffer, product(extents), offset

    def first(r: Rewriter) -> None:
        tile = r.builder.axis(axis.name, chunk)
        span = new_range(f"{axis.name}0", 0, axis.extent, axis=tile)
        r.bind_axis(axis, tile, Index.of(span.variable) + tile)

        def body() -> None:
            for op in ops:
                is_elsewhere = op in later or (isinstance(op, ir.Store) and axis not in op.uses)
                if not (is_elsewhere or isinstance(op, ir.DefineAxis)):
                    r.visit(op)
            for value, (buffer, size, offset) in parts.items():
                at = Index.of(span.variable) // chunk * size + r.index(offset)
                r.builder.store(buffer, [at], r[value])

        r.builder.par([span], body)

    def second(r: Rewriter) -> None:
        part = r.builder.axis(axis.name, chunks)
        for op in ops:
            if isinstance(op, ir.Reduce) and op in reductions:
                places = (parts[value] for value in op.results)
                loaded = [r.builder.load(b, [s * part + r.index(o)]) for b, s, o in places]
                r.bind(op.results, r.builder.reduce(op.reducer, loaded, [part]))
            elif not isinstance(op, ir.DefineAxis) and axis not in op.uses:
                r.visit(op)

    allocs = [ir.Alloc(buffer, position=kernel.position) for buffer, _, _ in parts.values()]
    return [*allocs, _stage(kernel, axis, "parts", first), _stage(kernel, axis, "total", second)]


def _dependents(ops: tuple[ir.Op, ...], sources: list[ir.Reduce]) -> set[ir.Op]:
    tainted: set[ir.Entity] = {value for op in sources for value in op.results}
    found = set()
    for op in ops:
        if not tainted.isdisjoint(op.uses):
            found.add(op)
            tainted.update(op.defines)
    return found


def _stage(
    kernel: ir.Kernel, axis: Axis, suffix: str, fill: Callable[[Rewriter], None]
) -> ir.Kernel:
    rewriter = Rewriter()

    def body() -> None:
        for op in kernel.body.ops:
            if isinstance(op, ir.DefineAxis) and op.axis is not axis:
                rewriter.visit(op)
        fill(rewriter)

    block = rewriter.builder.block(body)
    return without_dead_code(ir.Kernel(f"{kernel.name}_{suffix}", block, position=kernel.position))
