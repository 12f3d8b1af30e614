"""The passes for a plug-in back end that prints plain scalar code."""

from __future__ import annotations

from loopcast.codegen.options import MathMode
from loopcast.codegen.passes.common.bound_temporaries import bound_temporaries
from loopcast.codegen.passes.common.confine_axes import confine_axes
from loopcast.codegen.passes.common.expand_contractions import expand_contractions
from loopcast.codegen.passes.common.expand_operators import expand_operators
from loopcast.codegen.passes.common.flatten_addresses import flatten_addresses
from loopcast.codegen.passes.common.hoist_scratch import hoist_scratch
from loopcast.codegen.passes.common.locate_extrema import locate_extrema
from loopcast.codegen.passes.common.plan_memory import plan_memory
from loopcast.codegen.passes.common.simplify import simplify
from loopcast.codegen.passes.common.split_reductions import Chunking, split_reductions
from loopcast.codegen.passes.common.unify_dtypes import unify_dtypes
from loopcast.codegen.passes.common.widen_halves import widen_halves
from loopcast.codegen.passes.cpu.block_scalar import block_scalar
from loopcast.codegen.passes.cpu.expand_math import expand_math
from loopcast.codegen.pipeline import Pass, step
from loopcast.codegen.targets import CPU_TARGETS

# With one accumulator, short chunks are what keeps a long sum accurate.
_CHUNKING = Chunking(enough_outputs=1 << 62, elements=1024, fewest_steps=1024, fewest_rows=1024)


def scalar_passes(math: str = "exact") -> list[Pass]:
    """Passes that leave serial loops over scalars, and C's operators: docs/guide/backends.md."""
    return [
        step(unify_dtypes),
        step(widen_halves, MathMode(math)),
        step(simplify),
        step(confine_axes),
        step(flatten_addresses),
        step(expand_contractions),
        step(split_reductions, _CHUNKING),
        step(block_scalar),
        step(bound_temporaries),
        step(hoist_scratch),
        step(plan_memory),
        step(locate_extrema),
        step(expand_operators),
        step(expand_math, CPU_TARGETS["baseline"]),
        Pass("simplify_loops", simplify),
    ]
