"""Merging of contiguous axes."""

from __future__ import annotations

import itertools

from loopcast.codegen.index import ZERO, Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import combined_axes
from loopcast.codegen.ir.nodes import Axis
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels


def merge_axes(program: ir.Program) -> ir.Program:
    """Make one long axis of two that every op walks as one.

    Needs: flat addresses. Guarantees: no two of a kernel's outermost axes could be one, so a
    contiguous array is one loop whatever its shape.

        axis i = m; axis j = n; load x[n * i + j]    ->    axis j = m * n; load x[j]
    """
    return map_kernels(program, _merge)


def _merge(kernel: ir.Kernel) -> ir.Kernel:
    while True:
        axes = [op.axis for op in kernel.body.ops if isinstance(op, ir.DefineAxis)]
        ops = list(kernel.body.walk())
        for outer, inner in itertools.permutations(axes, 2):
            if all(_walks_as_one(op, outer, inner) for op in ops):
                kernel = _Merger(outer, inner).run_on(kernel)
                break
        else:
            return kernel


def _walks_as_one(op: ir.Op, outer: Axis, inner: Axis) -> bool:
    if outer.count is None or inner.count is None:
        return False
    singled_out = {*combined_axes(op), *(span.axis for span in op.loop_ranges)} & {outer, inner}
    if singled_out and not (isinstance(op, ir.Reduce) and len(singled_out) == 2):
        return False
    if any((outer in value.axes) != (inner in value.axes) for value in op.values):
        return False
    if isinstance(op, ir.Load | ir.Store | ir.IndexValue | ir.NonNegative):
        [index] = op.indices if isinstance(op, ir.Load | ir.Store) else [op.index]
        stride = index.stride(inner)
        if stride is None or stride.symbols & {outer, inner}:
            return False
        return index.stride(outer) == stride * inner.extent
    return True


class _Merger(Rewriter):
    def __init__(self, outer: Axis, inner: Axis) -> None:
        super().__init__()
        self.outer, self.inner = outer, inner
        self.bind_axis(outer, None, ZERO)

    def rewrite(self, op: ir.Op) -> Results:
        if not (isinstance(op, ir.DefineAxis) and op.axis in (self.outer, self.inner)):
            return super().rewrite(op)
        if op.axis is self.inner:
            merged = self.builder.axis(self.inner.name, self.outer.extent * self.inner.extent)
            self.bind_axis(self.inner, merged, Index.of(merged))
        return None
