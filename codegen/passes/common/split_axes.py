"""Axes that a reshape has made of several."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import combined_axes, divisions_in
from loopcast.codegen.ir.nodes import Axis
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels


def split_axes(program: ir.Program) -> ir.Program:
    """Make two axes of one that is divided by a factor of its extent.

    Needs: flat addresses. Guarantees: the same results, with no such division left in an index, so
    that the accesses have strides again.

        axis j = m * n; load x[j] + load b[j % n]    ->    axis i = m; axis j = n
                                                           load x[n * i + j] + load b[j]
    """

    def split(kernel: ir.Kernel) -> ir.Kernel:
        while found := next(_divisions(kernel), None):
            kernel = _Splitter(*found).run_on(kernel)
        return kernel

    return map_kernels(program, split)


def _divisions(kernel: ir.Kernel) -> Iterator[tuple[Axis, Index]]:
    ops = list(kernel.body.walk())
    whole = {span.axis for op in ops for span in op.loop_ranges}
    whole.update(a for op in ops if not isinstance(op, ir.Reduce) for a in combined_axes(op))
    free = {op.axis for op in kernel.body.ops if isinstance(op, ir.DefineAxis)} - whole
    for op in ops:
        indices = op.indices if isinstance(op, ir.Load | ir.Store) else ()
        for term in divisions_in([op.index] if isinstance(op, ir.NonNegative) else indices):
            axis, factor = term.left.atom, term.right
            is_known = factor.symbols <= kernel.uses
            if is_known and isinstance(axis, Axis) and axis in free and factor.bounds[0] > 0:
                quotient = axis.extent // factor
                if quotient * factor == axis.extent and not quotient.compounds:
                    yield axis, factor


class _Splitter(Rewriter):
    def __init__(self, axis: Axis, factor: Index) -> None:
        super().__init__()
        self.old, self.factor = axis, factor
        self.halves: list[Axis] = []

    def surviving(self, axes: Iterable[Axis]) -> list[Axis]:
        parts = (self.halves if axis is self.old else [self.axis(axis)] for axis in axes)
        return [axis for part in parts for axis in part]

    def rewrite(self, op: ir.Op) -> Results:
        if not (isinstance(op, ir.DefineAxis) and op.axis is self.old):
            return super().rewrite(op)
        extents = self.old.extent // self.factor, self.factor
        self.halves = outer, inner = [self.builder.axis(self.old.name, n) for n in extents]
        self.symbols[self.old] = self.factor * outer + inner
        return None
