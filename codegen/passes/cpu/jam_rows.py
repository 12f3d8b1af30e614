"""Several rows at once, for a reduction that waits for memory."""

from __future__ import annotations

import dataclasses

from loopcast.codegen.index import Index, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import combined_axes, cost, dependents, stride_along
from loopcast.codegen.ir.rewriter import Rewriter, map_kernels
from loopcast.codegen.passes.common.blocking.survey import Survey

# A processor fetches this many rows side by side nearly twice as fast as one after another.
_STREAMS = 8
# In bytes: an array that the nearer caches do not hold, and a row that a prefetcher follows.
_DISTANT, _LONG_ROW = 4 << 20, 2 << 10
# The most instructions for each element, and the fewest rows that leave enough for the threads.
_LIGHT, _MANY_ROWS = 6, 128


def jam_rows(program: ir.Program) -> ir.Program:
    """Reduce neighbouring rows of a large matrix in one loop, as for a matrix times a vector.

    Needs: flat addresses. Guarantees: the same results, but that sums may be regrouped.

        axis i = n; store y[i] = reduce add(load a[m * i + j]) over j
            ->    axis i = (n + 7) // 8; store y[8 * i] = ...; store y[8 * i + 1] = ... if it exists
    """
    return map_kernels(program, _jam)


def _jam(kernel: ir.Kernel) -> ir.Kernel:
    ops = kernel.body.ops
    reductions = [op for op in ops if combined_axes(op)]
    if not reductions or any(op.blocks or isinstance(op, ir.Alloc) for op in ops):
        return kernel
    survey = Survey(kernel)
    if len(survey.axes) != 2 or len(survey.parallel) != 1:
        return kernel
    [row], [column] = survey.parallel, set(survey.axes) - set(survey.parallel)
    along = [op for op in ops if column in op.uses]
    streams = [op for op in along if isinstance(op, ir.Load) and row in op.uses]
    is_one_sweep = (
        all(isinstance(op, ir.Reduce) and len(op.results) == 1 for op in reductions)
        and not any(isinstance(op, ir.Store) or op in dependents(ops, reductions) for op in along)
        and not any(isinstance(op, ir.Store) and op.combine for op in ops)
        and all(
            op.axis.extent.symbols <= kernel.uses for op in ops if isinstance(op, ir.DefineAxis)
        )
        and all(stride_along(op, column) == 1 for op in streams)
        # Weights of 16 bits were measured to do better with `prefetch_rows`.
        and not any(op.buffer.dtype.is_half for op in streams)
    )
    size = survey.size([column]) * sum(op.buffer.dtype.size for op in streams)
    rows = survey.size([row])
    is_large = size >= _LONG_ROW and size * rows >= _DISTANT and rows >= _MANY_ROWS
    if not (is_one_sweep and is_large and sum(map(cost, along)) <= _LIGHT):
        return kernel
    # A number of rows that is not known may be small, and the last are then read again in vain.
    count = _STREAMS // max(len(streams), 1 if row.extent.constant else 2)
    r = Rewriter()
    b = r.builder
    for op in ops:
        if isinstance(op, ir.DefineAxis) and op.axis is not row:
            r.visit(op)
    axis = b.axis(row.name, row.extent.ceil_div(count))
    for at in (Index.of(axis) * count + number for number in range(count)):
        r.bind_axis(row, axis, minimum(at, row.extent - 1))
        for op in ops:
            if isinstance(op, ir.Store):
                b.position = op.position
                own = [index.substitute({row: at}) for index in op.indices]
                mask = b.both(r[op.mask], b.nonnegative(row.extent - 1 - at))
                r.access(op, r.indices(own), mask)
            elif not isinstance(op, ir.DefineAxis):
                r.visit(op)
    return dataclasses.replace(kernel, body=b.outermost())
