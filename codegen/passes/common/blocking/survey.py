"""The facts about a kernel's axes that schedules are chosen from."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from loopcast.codegen.index import ONE, Index, estimate, product
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import combined_axes, cost, stride_along
from loopcast.codegen.ir.nodes import Axis
from loopcast.codegen.reasons import Topic, because


class Work(NamedTuple):
    """An op, the axes along which it works, and how often loops repeat it besides."""

    op: ir.Op
    axes: ir.Axes
    repeats: Index


class Survey:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel = kernel
        ops = list(kernel.body.walk())
        self.axes = [op.axis for op in ops if isinstance(op, ir.DefineAxis) and not op.is_fixed]
        self.tiles = {span.axis: span for op in ops for span in op.loop_ranges if span.axis}
        self.work: list[Work] = []
        self._collect(kernel.body, ONE)
        self._spread = {axis: self._typical_stride(axis) for axis in self.axes}
        # The axes that can be spread over threads with no work done twice.
        spanning = [op for op in ops if _must_span(op)]
        self.parallel = self.outermost_first(
            op.axis
            for op in kernel.body.ops
            if isinstance(op, ir.DefineAxis) and op.axis in self.axes and op.axis not in self.tiles
            if all(_spans(other, op.axis) for other in spanning)
        )

    @property
    def reduces_down_columns(self) -> bool:
        """Whether the innermost axis is one that is kept."""
        return self.outermost_first(self.axes)[-1] in self.parallel

    def _collect(self, block: ir.Block, repeats: Index) -> None:
        for op in block.ops:
            if not op.blocks and cost(op):
                axes = frozenset(entity for entity in op.uses if isinstance(entity, Axis))
                self.work.append(Work(op, axes, repeats))
            trips = [self._known(span.trips) for span in op.loop_ranges if span.axis is None]
            unknown = 16 if isinstance(op, ir.While) else 1
            for inner in op.blocks:
                self._collect(inner, repeats * product(trips) * unknown)

    def _known(self, index: Index) -> Index:
        """The index if the host can evaluate it, and otherwise a guess."""
        return index if index.symbols <= self.kernel.uses else Index.of(max(estimate(index), 1))

    def extent(self, axis: Axis) -> Index:
        """All that the axis covers: for a tile, the whole range of its loop."""
        if span := self.tiles.get(axis):
            return self._known(span.stop - span.start)
        return ONE if axis.count is None else self._known(axis.count)

    def longest(self, axis: Axis) -> float:
        """The most lanes that a block of the axis can use."""
        span = self.tiles.get(axis)
        covered = (span.stop - span.start).bounds[1] if span else math.inf
        return min(covered, math.inf if axis.count is None else axis.count.bounds[1])

    def most_programs(self, widths: Mapping[Axis, int]) -> float:
        """How many points the grid can have, with blocks of these widths."""
        counts = [(self.longest(axis), widths.get(axis, 1)) for axis in self.parallel]
        for span in self.kernel.par.ranges if self.kernel.par else ():
            is_open = span.axis is not None and span.step is None
            length = span.stop - span.start if is_open else span.trips
            counts.append((length.bounds[1], widths[span.axis] if span.axis and is_open else 1))
        return math.prod(max(length / width, 1) for length, width in counts)

    def size(self, axes: Iterable[Axis]) -> int:
        return math.prod(max(estimate(self.extent(axis)), 1) for axis in axes)

    def points(self, work: Work) -> int:
        return self.size(work.axes) * max(estimate(work.repeats), 1)

    @cached_property
    def total_cost(self) -> int:
        return sum(self.points(work) * cost(work.op) for work in self.work)

    def cost_beyond(self, limit: int) -> Index | None:
        """Nonnegative for the sizes at which the kernel costs at least this much."""
        if not self.work:
            return None
        largest = max(self.work, key=lambda work: self.points(work) * cost(work.op))
        elements = product(map(self.extent, largest.axes)) * largest.repeats
        return elements - math.ceil(limit * self.points(largest) / self.total_cost)

    def connected_axes(self) -> list[list[Axis]]:
        """The axes in groups, such that no op works along axes of two groups."""
        groups = [{axis} for axis in self.axes]
        for work in self.work:
            if joined := set().union(*(group for group in groups if group & work.axes)):
                groups = [*(group for group in groups if not group & joined), joined]
        return sorted((list(ir.in_order(group)) for group in groups), key=lambda g: g[0].key)

    def strides(self, axis: Axis) -> list[tuple[Work, float]]:
        """Each access that moves along the axis, and how far. A gather counts as far."""
        found = []
        for work in self.work:
            if isinstance(work.op, ir.Load | ir.Store) and axis in work.axes:
                stride = stride_along(work.op, axis)
                found.append((work, 1024.0 if stride is None else abs(estimate(stride))))
        return [(work, stride) for work, stride in found if stride]

    def _typical_stride(self, axis: Axis) -> float:
        weighted = [
            (self.points(work) * (2 if isinstance(work.op, ir.Store) else 1), math.log2(stride))
            for work, stride in self.strides(axis)
        ]
        return sum(w * s for w, s in weighted) / sum(w for w, _ in weighted) if weighted else 64

    def outermost_first(self, axes: Iterable[Axis]) -> list[Axis]:
        return sorted(axes, key=lambda axis: (-self._spread[axis], axis.key))

    def nesting(self, axes: Iterable[Axis]) -> list[Axis]:
        """A loop order: by stride, except that a reduction runs inside the axes that it keeps."""
        encloses = {
            (outer, inner)
            for work in self.work
            if isinstance(work.op, ir.Reduce | ir.Contract)
            for inner in combined_axes(work.op)
            for outer in work.op.values[0].axes
        }
        left, order = self.outermost_first(axes), []
        while left:
            free = [a for a in left if not any((other, a) in encloses for other in left)]
            order.append((free or left)[0])
            left.remove(order[-1])
        return order

    def crossed_axis(self, inner: Axis) -> Axis | None:
        """A parallel axis along which a large access is contiguous that strides along `inner`."""
        largest = max(map(self.points, self.work), default=0)
        strided = {work.op for work, stride in self.strides(inner) if stride >= 16}
        for axis in self.parallel:
            for work, stride in self.strides(axis):
                if stride == 1 and work.op in strided and self.points(work) == largest:
                    return axis
        return None

    def is_shared_out(self, grid: ir.Par | None, has_work: bool = True) -> bool:
        """Whether several threads or programs run the kernel, given the grid that it has got."""
        loops = (op for op in self.kernel.body.walk() if isinstance(op, ir.For | ir.While))
        loop = None
        if grid is not None:
            if has_work and product(span.trips for span in grid.ranges) != 1:
                return True
            why = "there is too little work to share"
        elif loop := next(loops, None):
            why = "its outermost loop is serial"
        elif self.axes:
            why = "no axis is kept by all of its reductions, scans and stores"
        else:
            why = "it has no loop"
        return because(False, Topic.SERIAL, why, self.kernel, loop)


def _must_span(op: ir.Op) -> bool:
    return isinstance(op, ir.Store) or bool(op.values and (op.blocks or combined_axes(op)))


def _spans(op: ir.Op, axis: Axis) -> bool:
    if isinstance(op, ir.Store):
        return op.combine == "any" or axis in (op.axes if op.combine else ir.axes_of(*op.indices))
    return axis not in combined_axes(op) and all(axis in value.axes for value in op.values)
