"""The passes that take a logical program to vector code for a CPU."""

from __future__ import annotations

from loopcast.codegen.options import CPU_HEURISTICS, CpuTuning, MathMode
from loopcast.codegen.passes.common.bound_temporaries import bound_temporaries
from loopcast.codegen.passes.common.broadcast_operands import broadcast_operands
from loopcast.codegen.passes.common.compare_indices import compare_indices
from loopcast.codegen.passes.common.confine_axes import confine_axes
from loopcast.codegen.passes.common.expand_atomics import expand_atomics
from loopcast.codegen.passes.common.expand_contractions import expand_contractions
from loopcast.codegen.passes.common.expand_operators import expand_operators
from loopcast.codegen.passes.common.flatten_addresses import flatten_addresses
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
from loopcast.codegen.passes.common.split_reductions import CPU_CHUNKING, split_reductions
from loopcast.codegen.passes.common.spread_loops import spread_loops
from loopcast.codegen.passes.common.tighten_contractions import tighten_contractions
from loopcast.codegen.passes.common.total_across_grid import total_across_grid
from loopcast.codegen.passes.common.unify_dtypes import unify_dtypes
from loopcast.codegen.passes.common.widen_halves import widen_halves
from loopcast.codegen.passes.cpu.assign_masks import assign_masks
from loopcast.codegen.passes.cpu.block_for_cpu import block_for_cpu
from loopcast.codegen.passes.cpu.collapse_shifts import collapse_shifts
from loopcast.codegen.passes.cpu.compact_stores import compact_stores
from loopcast.codegen.passes.cpu.compute_lane_indices import compute_lane_indices
from loopcast.codegen.passes.cpu.divide_by_products import divide_by_products
from loopcast.codegen.passes.cpu.expand_math import expand_math
from loopcast.codegen.passes.cpu.fuse_multiply_add import fuse_multiply_add
from loopcast.codegen.passes.cpu.grow_temporaries import grow_temporaries
from loopcast.codegen.passes.cpu.insert_polls import insert_polls
from loopcast.codegen.passes.cpu.jam_rows import jam_rows
from loopcast.codegen.passes.cpu.multiply_tiles import multiply_tiles
from loopcast.codegen.passes.cpu.narrow_sums import narrow_sums
from loopcast.codegen.passes.cpu.outline_rare_paths import outline_rare_paths
from loopcast.codegen.passes.cpu.precompute_terms import precompute_terms
from loopcast.codegen.passes.cpu.prefetch_rows import prefetch_rows
from loopcast.codegen.passes.cpu.prefetch_runs import prefetch_runs
from loopcast.codegen.passes.cpu.privatise_atomics import privatise_atomics
from loopcast.codegen.passes.cpu.reduce_in_stages import reduce_in_stages
from loopcast.codegen.passes.cpu.relax_atomics import relax_atomics
from loopcast.codegen.passes.cpu.shuffle_reductions import shuffle_reductions
from loopcast.codegen.passes.cpu.shuffle_strides import shuffle_strides
from loopcast.codegen.passes.cpu.split_lanes import split_lanes
from loopcast.codegen.passes.cpu.unroll_channels import unroll_channels
from loopcast.codegen.pipeline import Pass, step
from loopcast.codegen.targets import CpuTarget


def cpu_passes(
    target: CpuTarget, math: MathMode, is_in_python: bool = True, tuning: CpuTuning = CPU_HEURISTICS
) -> list[Pass]:
    contracts = math is MathMode.FAST and target.has_fma
    return [
        step(unify_dtypes),
        step(tighten_contractions),
        step(widen_halves, math),
        step(simplify),
        # Loops
        step(relax_atomics),
        step(collapse_shifts),
        step(compare_indices),
        step(promote_elements),
        step(confine_axes),
        step(spread_loops, for_gpu=False),
        step(compact_stores),
        step(prefetch_runs),
        step(total_across_grid),
        step(privatise_atomics),
        step(precompute_terms),
        step(flatten_addresses),
        step(share_kernels),
        step(multiply_tiles, target, tuning),
        step(expand_contractions),
        step(split_axes),
        step(merge_axes),
        step(split_reductions, CPU_CHUNKING),
        step(narrow_sums),
        step(reduce_in_stages, target),
        step(jam_rows),
        step(block_for_cpu, target, tuning),
        step(bound_temporaries, may_grow=is_in_python),
        step(hoist_scratch),
        step(grow_temporaries),
        step(plan_memory),
        # Vectors
        step(prefetch_rows),
        step(locate_extrema),
        step(expand_atomics),
        step(mask_divergence),
        step(split_lanes, target),
        step(mask_tails),
        Pass("simplify_loops", simplify),
        step(unroll_channels),
        step(shuffle_strides),
        step(shuffle_reductions),
        step(compute_lane_indices, target),
        # Instructions
        *([step(divide_by_products)] if target.has_fma else []),
        *([step(fuse_multiply_add)] if contracts else []),
        step(expand_operators),
        step(expand_math, target),
        Pass("mask_expansions", mask_divergence),
        step(broadcast_operands, elementwise=True),
        step(assign_masks, target),
        step(outline_rare_paths),
        step(remove_dead_code),
        *([step(insert_polls)] if is_in_python else []),
    ]
