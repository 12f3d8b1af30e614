"""Temporaries whose size changes as the program runs."""

from __future__ import annotations

from loopcast.codegen.dtypes import I64
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.index import Index, Symbol, maximum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import plain_sizes
from loopcast.codegen.ir.extremes import Extremes
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter

NO_BOUND = (
    "the size of this array has no bound that is known before the call, which this back end "
    "needs; make a large enough one, and slice it"
)


# In elements. A bound above this may not fit in memory, where the array itself would.
_LARGE_BOUND = 1 << 28


def is_wasteful(count: Index, largest: Index) -> bool:
    """Whether to make room only once the count is known, as for pairs of what a mask selects."""
    varying = count.symbols - largest.symbols
    found = ([a for a in term if varying & Index.of(a).symbols] for term in count.terms)
    return count != largest and (largest.bounds[0] > _LARGE_BOUND or max(map(len, found)) > 1)


def bound_temporaries(program: ir.Program, may_grow: bool = False) -> ir.Program:
    """Give each temporary the largest size that it can need.

    Needs: flat addresses. Guarantees: every temporary's size depends on the program's sizes alone.
    One that has no such bound is refused, or if it `may_grow` is left to `grow_temporaries`. So is
    one on the host whose bound `is_wasteful`.

        for i in range(0, n) { temp row: f32[i + 1] }    ->    for i ... { temp row: f32[n] }
    """
    sizes = plain_sizes(program)
    counts = (op.buffer.count for op in program.body.walk() if isinstance(op, ir.Alloc))
    if all(count.symbols <= sizes for count in counts):
        return program
    loops = {span.variable: span for op in program.body.walk() for span in op.loop_ranges}
    extremes = Extremes(loops, sizes.__contains__)

    # A name hides how its number depends on the loops.
    formulas: dict[Symbol, Index] = {}
    for op in program.body.walk():
        if isinstance(op, ir.IndexValue) and op.result.dtype is I64 and op.result not in sizes:
            formulas[op.result] = op.index.substitute(formulas)

    in_kernels = {op for kernel in program.kernels for op in kernel.body.walk()}

    def bound(r: Rewriter, op: ir.Alloc) -> Results:
        old = op.buffer
        if (largest := extremes.highest(old.count)) is None and op in in_kernels:
            largest = extremes.highest(old.count.substitute(formulas))
        if may_grow and (
            largest is None or (op not in in_kernels and is_wasteful(old.count, largest))
        ):
            return None
        if largest is None:
            raise UnsupportedError(NO_BOUND, op.position)
        r.buffers[old] = r.builder.alloc(old.name, old.dtype, [maximum(largest, 0)])
        return ()

    return OpRewriter(ir.Alloc, bound).run(program)
