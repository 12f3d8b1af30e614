"""A later row, for kernels that sweep each row several times or multiply it by a vector."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from loopcast.codegen.index import ZERO, Index, estimate
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import cost, is_computed, stride_along
from loopcast.codegen.ir.rewriter import Rewriter, map_kernels
from loopcast.codegen.targets import CACHE_LINE

# In bytes. A shorter row is over too soon for the processor's own prefetcher to stop. A longer
# one goes to the second cache, and one that is longer still would not stay even there.
_SHORTEST_ROW, _NEAR_ROW, _LONGEST_ROW = 1 << 10, 8 << 10, 256 << 10
# A smaller array is likely to be in the cache already.
_DISTANT_BYTES = 1 << 20
# A model has many matrices, so even a small one is far away. It is asked for this far ahead.
_SMALLEST_MATRIX, _AHEAD = 64 << 10, 8 << 10

Hints = dict[ir.Block, list[ir.Prefetch]]


def prefetch_rows(program: ir.Program) -> ir.Program:
    """Where loops follow one another over a row, let the costliest ask for the next row.

    Needs: the output of `block_for_cpu`. Guarantees: the same results. Memory would otherwise be
    idle in every sweep but the first. A single sweep gets hints only if it reduces the rows of a
    matrix against a vector, since the processor's own prefetcher starts anew on each page.

        for j1, j in tiles(0, n) { load x[n * i + j1 + j] ... }
        for j1, j in tiles(0, n) { ... }    ->    for ... { prefetch x[n * i + n + j1]; ... }
    """

    def prefetch(kernel: ir.Kernel) -> ir.Kernel:
        hints = dict(_hints(kernel.body, []))
        return _Fetcher(hints).run_on(kernel) if any(hints.values()) else kernel

    return map_kernels(program, prefetch)


def _hints(block: ir.Block, around: list[ir.Range]) -> Iterator[tuple[ir.Block, list[ir.Prefetch]]]:
    sweeps: dict[tuple[ir.Axis, Index], list[ir.For]] = defaultdict(list)
    is_alone = sum(isinstance(op, ir.For) for op in block.ops) == 1
    for op in block.ops:
        if is_alone and isinstance(op, ir.For) and op.initial:
            yield from _hints_for_matrices(op, around)
        if isinstance(op, ir.For) and op.range.axis and op.range.start == 0:
            sweeps[op.range.axis, op.range.stop].append(op)
        else:
            for inner in op.blocks:
                yield from _hints(inner, [*around, *op.loop_ranges])
    for loops in sweeps.values():
        if len(loops) > 1:
            costliest = max(loops, key=cost)
            rows = dict.fromkeys(row for loop in loops for row in _rows(loop))
            yield costliest.body, [h for row in rows for h in _next(*row, costliest.range, around)]


def _hints_for_matrices(
    loop: ir.For, around: list[ir.Range]
) -> Iterator[tuple[ir.Block, list[ir.Prefetch]]]:
    """In the innermost loop of a reduction, ask for the same place in a later row."""
    if (lanes := loop.range.axis) is None:
        return
    # Short runs are summed in a loop inside that of their lanes.
    body = next((op.body for op in loop.body.ops if isinstance(op, ir.For)), loop.body)
    loads = [op for op in body.ops if isinstance(op, ir.Load) and stride_along(op, lanes) == 1]
    for span in reversed(around):
        matrices = [op for op in loads if span.variable in op.indices[0].symbols]
        # Rows that `jam_rows` has put side by side are faster without.
        if 0 < len(matrices) < len(loads) and len({x.buffer for x in matrices}) == len(matrices):
            yield body, [hint for op in matrices for hint in _later_row(op, span, lanes)]
            return


def _later_row(load: ir.Load, rows: ir.Range, lanes: ir.Axis) -> list[ir.Prefetch]:
    start, size = load.indices[0].substitute({lanes: ZERO}), load.buffer.dtype.size
    stride = start.stride(rows.variable)
    step = 0 if stride is None else (stride * rows.stride).constant or 0
    is_large = step * size * estimate(rows.trips) >= _SMALLEST_MATRIX
    if is_computed(start) or not (is_large and step * size <= 2 * _AHEAD):
        return []
    later = start + step * math.ceil(_AHEAD / (step * size))
    return [ir.Prefetch(load.buffer, later + n) for n in range(0, lanes.width, CACHE_LINE // size)]


def _rows(loop: ir.For) -> Iterator[tuple[ir.Buffer, Index]]:
    """Where each contiguous access begins, if any loop beside this one could tell."""
    axis, variable = loop.range.axis, loop.range.variable
    assert axis is not None
    for op in loop.body.ops:
        if isinstance(op, ir.Load | ir.Store) and stride_along(op, axis) == 1:
            start = op.indices[0].substitute({axis: ZERO, variable: ZERO})
            is_run = op.indices[0].stride(variable) == 1 and op.buffer in loop.uses
            if is_run and not is_computed(start):
                yield op.buffer, start


def _next(
    buffer: ir.Buffer, start: Index, sweep: ir.Range, around: list[ir.Range]
) -> list[ir.Prefetch]:
    """The hints for one trip of the sweep."""

    def typical(index: Index) -> int:
        return estimate(index.substitute({span.variable: span.start for span in around}))

    moving = [span for span in around if span.variable in start.symbols]
    row_bytes = typical(sweep.stop) * buffer.dtype.size
    is_distant = row_bytes * math.prod(typical(span.trips) for span in moving) >= _DISTANT_BYTES
    if not (is_distant and _SHORTEST_ROW <= row_bytes <= _LONGEST_ROW):
        return []
    assert sweep.axis is not None
    following = start.substitute({moving[-1].variable: moving[-1].stride + moving[-1].variable})
    return [
        ir.Prefetch(buffer, following + sweep.variable + offset, later=row_bytes > _NEAR_ROW)
        for offset in range(0, sweep.axis.width, CACHE_LINE // buffer.dtype.size)
    ]


class _Fetcher(Rewriter):
    def __init__(self, hints: Hints) -> None:
        super().__init__()
        self.hints = hints

    def inline(self, block: ir.Block) -> Sequence[ir.Value]:
        for hint in self.hints.get(block, ()):
            self.rewrite(hint)
        return super().inline(block)
