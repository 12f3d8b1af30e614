"""The passes that take a logical program to blocks for a GPU."""

from __future__ import annotations

import functools

from loopcast.codegen.dtypes import F64
from loopcast.codegen.ir.rewriter import map_kernels
from loopcast.codegen.options import GpuTuning, MathMode
from loopcast.codegen.passes.common.bound_temporaries import bound_temporaries
from loopcast.codegen.passes.common.broadcast_operands import broadcast_operands
from loopcast.codegen.passes.common.compare_indices import compare_indices
from loopcast.codegen.passes.common.confine_axes import confine_axes
from loopcast.codegen.passes.common.expand_atomics import expand_atomics
from loopcast.codegen.passes.common.expand_contractions import expand_contractions
from loopcast.codegen.passes.common.expand_operators import expand_operators
from loopcast.codegen.passes.common.flatten_addresses import flatten_addresses
from loopcast.codegen.passes.common.forward_temporaries import forward_temporaries
from loopcast.codegen.passes.common.hoist_scratch import hoist_scratch
from loopcast.codegen.passes.common.locate_extrema import locate_extrema
from loopcast.codegen.passes.common.mask_divergence import mask_divergence
from loopcast.codegen.passes.common.mask_tails import mask_tails
from loopcast.codegen.passes.common.merge_axes import merge_axes
from loopcast.codegen.passes.common.plan_memory import plan_memory
from loopcast.codegen.passes.common.promote_elements import promote_elements
from loopcast.codegen.passes.common.remove_dead_code import remove_dead_code
from loopcast.codegen.passes.common.share_kernels import share_kernels
from loopcast.codegen.passes.common.simplify import simplify
from loopcast.codegen.passes.common.split_axes import split_axes
from loopcast.codegen.passes.common.split_reductions import GPU_CHUNKING, split_reductions
from loopcast.codegen.passes.common.spread_loops import spread_loops
from loopcast.codegen.passes.common.tighten_contractions import tighten_contractions
from loopcast.codegen.passes.common.total_across_grid import total_across_grid
from loopcast.codegen.passes.common.unify_dtypes import unify_dtypes
from loopcast.codegen.passes.common.widen_halves import widen_halves
from loopcast.codegen.passes.gpu.block_for_gpu import block_for_gpu
from loopcast.codegen.passes.gpu.blocking.tiles import is_dot
from loopcast.codegen.passes.gpu.defer_checks import defer_checks
from loopcast.codegen.passes.gpu.divide_magnitudes import divide_magnitudes
from loopcast.codegen.passes.gpu.flatten_grid import flatten_grid
from loopcast.codegen.passes.gpu.fold_exponentials import fold_exponentials
from loopcast.codegen.passes.gpu.group_tiles import group_tiles
from loopcast.codegen.passes.gpu.insert_barriers import insert_barriers
from loopcast.codegen.passes.gpu.keep_loops import keep_loops
from loopcast.codegen.passes.gpu.limit_grid import limit_grid
from loopcast.codegen.passes.gpu.mask_narrowing import mask_narrowing
from loopcast.codegen.passes.gpu.overlay_pieces import overlay_pieces
from loopcast.codegen.passes.gpu.plain_arithmetic import plain_arithmetic
from loopcast.codegen.passes.gpu.plain_atomics import plain_atomics
from loopcast.codegen.passes.gpu.plain_reductions import plain_reductions
from loopcast.codegen.passes.gpu.rescale_sums import rescale_sums
from loopcast.codegen.passes.gpu.share_tiles import share_tiles
from loopcast.codegen.passes.gpu.size_launches import size_launches
from loopcast.codegen.passes.gpu.split_borders import split_borders
from loopcast.codegen.passes.gpu.split_loops import split_loops
from loopcast.codegen.passes.gpu.split_scans import split_scans
from loopcast.codegen.passes.gpu.spread_scatters import spread_scatters
from loopcast.codegen.pipeline import Pass, step
from loopcast.codegen.targets import GpuTarget


def gpu_passes(target: GpuTarget, math: MathMode, tuning: GpuTuning) -> list[Pass]:
    expand_float64 = functools.partial(
        expand_contractions, is_native=lambda op: op.operand_dtype is not F64
    )
    forward_all = functools.partial(forward_temporaries, may_scatter=True)
    # Enough programs to keep every processor busy.
    most_workers = 8 * target.processors
    return [
        step(unify_dtypes),
        step(tighten_contractions),
        step(widen_halves, math),
        step(simplify),
        # Blocks
        Pass("forward_temporaries", lambda program: map_kernels(program, forward_all)),
        step(compare_indices),
        step(promote_elements),
        step(spread_scatters, target.processors, math),
        step(confine_axes),
        step(spread_loops, for_gpu=True),
        step(share_tiles, target.processors),
        step(total_across_grid),
        step(flatten_addresses),
        step(share_kernels),
        *([] if target.has_float64_dot else [Pass("expand_float64", expand_float64)]),
        step(split_axes),
        step(overlay_pieces),
        step(merge_axes),
        step(rescale_sums),
        step(split_reductions, GPU_CHUNKING),
        step(split_scans, target.processors // 4),
        step(block_for_gpu, target, math, tuning),
        step(split_loops, target.processors),
        step(fold_exponentials),
        step(expand_contractions, is_dot),
        step(defer_checks),
        step(insert_barriers),
        step(keep_loops),
        step(bound_temporaries),
        step(hoist_scratch, most_workers),
        # Each point of a grid has scratch, and a loop around the launch may resize the grid.
        Pass("bound_scratch", bound_temporaries),
        step(plan_memory),
        # Masks
        step(locate_extrema),
        step(expand_atomics, has_integer_extrema=True),
        step(mask_divergence),
        step(mask_tails),
        step(split_borders),
        step(plain_atomics),
        step(group_tiles),
        step(flatten_grid),
        step(limit_grid, target, most_workers),
        Pass("simplify_loops", simplify),
        # Instructions
        step(plain_reductions),
        step(expand_operators, has_float_extrema=True, masks_shift_counts=True),
        step(divide_magnitudes),
        step(plain_arithmetic, math),
        step(mask_narrowing),
        Pass("mask_expansions", functools.partial(mask_divergence, axis_by_axis=True)),
        step(broadcast_operands, elementwise=False),
        step(remove_dead_code),
        step(size_launches, target, tuning),
    ]
