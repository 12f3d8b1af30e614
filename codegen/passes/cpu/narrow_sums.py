"""Counts, and sums of small integers."""

from __future__ import annotations

import math

from loopcast.codegen.dtypes import F64, DType, signed, unsigned
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter, map_kernels
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code


def narrow_sums(program: ir.Program) -> ir.Program:
    """Add widened integers in the narrowest dtype that holds any total, so that more lanes fit.

    Needs: a unified program, with long reductions split into chunks. Guarantees: no bit changes.

        wide: i64{j} = cast(flag)            few: u16{j} = cast(flag)
        n = reduce add(wide) over j    ->    n: i64 = cast(reduce add(few) over j)
    """
    return map_kernels(program, _narrow)


def _narrow(kernel: ir.Kernel) -> ir.Kernel:
    if not (narrowed := _find_sums(kernel)):
        return kernel

    def add(r: Rewriter, op: ir.Reduce) -> Results:
        if op not in narrowed:
            return None
        b, (source, dtype) = r.builder, narrowed[op]
        [total] = b.reduce("add", [b.cast(r[source], dtype)], r.surviving(op.axes))
        return b.cast(total, op.results[0].dtype)

    return without_dead_code(OpRewriter(ir.Reduce, add).run_on(kernel))


def _find_sums(kernel: ir.Kernel) -> dict[ir.Op, tuple[ir.Value, DType]]:
    """For each sum that changes, what was widened and the dtype in which to add it."""
    ops = list(kernel.body.walk())
    widened = {op.result: op.operand for op in ops if isinstance(op, ir.Cast) and _is_exact(op)}
    sums = {
        op: op.operands[0]
        for op in ops
        if isinstance(op, ir.Reduce) and op.reducer == "add" and op.operands[0] in widened
    }
    others = {value for op in ops for value in op.values} - set(sums.values())
    found: dict[ir.Op, tuple[ir.Value, DType]] = {}
    for op, wide in sums.items():
        source = widened[wide]
        terms = math.prod(math.inf if a.count is None else a.extent.bounds[1] for a in op.axes)
        # The widest value along an axis sets the number of lanes, so narrower is no better.
        least = max((v.dtype.bits for v in others if not v.axes.isdisjoint(op.axes)), default=8)
        family = signed if source.dtype.is_signed else unsigned
        for dtype in (family(bits) for bits in (8, 16, 32) if least <= bits < wide.dtype.bits):
            low, high = terms * source.dtype.lowest, terms * source.dtype.highest
            if dtype.lowest <= low and high <= dtype.highest:
                found.setdefault(op, (source, dtype))
    return found


def _is_exact(op: ir.Cast) -> bool:
    """Whether it widens integers. Float64 counts, since a sum that fits 32 bits is exact there."""
    old, new = op.operand.dtype, op.result.dtype
    return (
        op.kind != "bitcast" and (old.is_bool or old.is_integer) and (new.is_integer or new is F64)
    )
