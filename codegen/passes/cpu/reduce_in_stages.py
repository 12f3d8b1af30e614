"""Reductions over many short runs, such as the groups of a quantised weight."""

from __future__ import annotations

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import lane_count
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter, map_kernels
from loopcast.codegen.passes.common.blocking.survey import Survey
from loopcast.codegen.targets import CpuTarget

_MOST_REGISTERS = 4


def reduce_in_stages(program: ir.Program, target: CpuTarget) -> ir.Program:
    """Combine whole runs first, and the lanes of a run last, so that lanes meet only once.

    Needs: flat addresses. Guarantees: the same results, but that sums may be regrouped.

        axis j = 32; reduce add(x) over i, j    ->    reduce add(reduce add(x) over i) over j
    """

    def split(kernel: ir.Kernel) -> ir.Kernel:
        reductions = (op for op in kernel.body.ops if isinstance(op, ir.Reduce))
        if not (wide := [op for op in reductions if len(op.axes) > 1 and len(op.results) == 1]):
            return kernel
        survey = Survey(kernel)
        runs = {op: axis for op in wide for axis in op.axes if _is_run(axis, survey, target)}

        def stage(r: Rewriter, op: ir.Reduce) -> Results:
            if op not in runs:
                return None
            others = r.surviving(axis for axis in op.axes if axis is not runs[op])
            lanes = r.builder.reduce(op.reducer, r.each(op.operands), others, [op.results[0].dtype])
            return r.builder.reduce(op.reducer, lanes, r.surviving([runs[op]]))

        return OpRewriter(ir.Reduce, stage).run_on(kernel) if runs else kernel

    return map_kernels(program, split)


def _is_run(axis: ir.Axis, survey: Survey, target: CpuTarget) -> bool:
    """Whether it is contiguous wherever it is read, and fills a few registers exactly."""
    count = lane_count(survey.kernel, axis, target.vector_bytes)
    fits = axis.extent.constant in (count, 2 * count, _MOST_REGISTERS * count)
    return fits and {stride for _, stride in survey.strides(axis)} == {1}
