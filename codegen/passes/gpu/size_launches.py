"""Warps and pipeline stages."""

from __future__ import annotations

import dataclasses
import math

from loopcast.codegen.index import power_of_two_below
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import map_kernels
from loopcast.codegen.options import GpuTuning
from loopcast.codegen.passes.common.blocking.survey import Survey
from loopcast.codegen.passes.gpu.blocking.blocks import lanes_of, lanes_per_thread
from loopcast.codegen.passes.gpu.blocking.tiles import contraction_groups
from loopcast.codegen.targets import GpuTarget

# With more, each thread would get fewer than 128 registers.
_MOST_THREADS = 512
# The results of contractions that one thread holds: on tensor cores, and without them.
_NARROW_RESULTS, _WIDE_RESULTS = 64, 8
_MOST_STAGES = {"cuda": 4, "hip": 2}


def size_launches(program: ir.Program, target: GpuTarget, tuning: GpuTuning) -> ir.Program:
    """Choose how many warps run each program, and how far ahead its loops load.

    Needs: a blocked program. Guarantees: every kernel has a launch. Only a loop with a contraction
    has several stages, and the heuristics take no more of them than fit in shared memory.

        kernel k { ... }    ->    kernel k warps 8 stages 3 { ... }
    """

    def size(kernel: ir.Kernel) -> ir.Kernel:
        threads = min(_threads(kernel) * tuning.warps, _MOST_THREADS)
        warps = power_of_two_below(threads / target.warp_size)
        return dataclasses.replace(kernel, launch=ir.Launch(warps, _stages(kernel, target, tuning)))

    return map_kernels(program, size)


def _threads(kernel: ir.Kernel) -> int:
    if groups := contraction_groups(kernel):
        # Tensor cores work in groups of 128 threads.
        return min(max(128, *map(_multiplying_threads, groups)), 256)
    survey = Survey(kernel)
    stored = (work.axes for work in survey.work if isinstance(work.op, ir.Store))
    blocks = (*stored, *(value.axes for op in kernel.body.walk() for value in op.values))
    lanes = max((math.prod(axis.width for axis in axes) for axes in blocks), default=1)
    each = lanes_per_thread(survey)
    # More than 256 threads leave room for few programs on a processor, so they take more each.
    return max(min(lanes // each, 256), lanes // (2 * each))


def _multiplying_threads(group: list[ir.Contract]) -> int:
    held = sum(lanes_of(op.result) for op in group)
    if any(op.operand_dtype.size > 2 for op in group):
        return held // _WIDE_RESULTS
    # Where one product feeds another, each warp keeps 16 whole rows, and more warps repeat work.
    rows = frozenset.intersection(*(op.result.axes for op in group))
    if any(op.axis in other.result.axes for op in group for other in group):
        return 2 * max((axis.width for axis in rows), default=1)
    return held // _NARROW_RESULTS


def _stages(kernel: ir.Kernel, target: GpuTarget, tuning: GpuTuning) -> int:
    loops = (op for op in kernel.body.walk() if isinstance(op, ir.For))
    multiplying = [loop for loop in loops if any(isinstance(o, ir.Contract) for o in loop.body.ops)]
    if not multiplying:
        return 1
    return max(min(_fitting_stages(loop, target) for loop in multiplying) + tuning.stages, 1)


def _fitting_stages(loop: ir.For, target: GpuTarget) -> int:
    ops = loop.body.ops
    loads = [op for op in ops if isinstance(op, ir.Load)]
    loaded = {op.result for op in loads if loop.range.variable in op.uses}
    operands = {v for op in ops if isinstance(op, ir.Contract) for v in (op.left, op.right)}
    stage, besides = (
        sum(lanes_of(v) * v.dtype.size for v in s) for s in (loaded, operands - loaded)
    )
    # Where two programs fit on a processor, one computes while the other starts or ends.
    fitting = (target.shared_bytes // 2 - besides) // max(stage, 1)
    least = 2 if 2 * stage + besides <= target.shared_bytes else 1
    return min(max(fitting, least), _MOST_STAGES[target.platform])
