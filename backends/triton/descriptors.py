"""Which operands of products are boxes of a matrix, which a tensor descriptor can fetch."""

from __future__ import annotations

from typing import NamedTuple

from loopcast.codegen.index import ONE, ZERO, Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import written_buffers
from loopcast.codegen.ir.nodes import Axis, Value
from loopcast.codegen.passes.gpu.blocking.tiles import streamed_product
from loopcast.codegen.targets import GpuTarget

# The hardware's limits: the bytes to which addresses are aligned, and the side of a box.
ALIGNMENT, _LONGEST_SIDE = 16, 256
# Coordinates have 32 bits, and a box may reach past the end.
_LARGEST = 1 << 30


class Matrix(NamedTuple):
    """What the host knows of it, in elements. It tests their alignment at each launch."""

    buffer: ir.Buffer
    offset: Index
    rows: Index
    columns: Index
    stride: Index


class Box(NamedTuple):
    """A load, as a part of a matrix. What lies outside the matrix reads as zero."""

    matrix: Matrix
    axes: tuple[Axis, Axis]
    corner: tuple[Index, Index]


def is_describable(
    address: int, size: int, offset: int, rows: int, columns: int, stride: int
) -> bool:
    """The test at a launch, for a buffer at this address whose elements have this size."""
    is_aligned = (address + offset * size) % ALIGNMENT == stride * size % ALIGNMENT == 0
    return is_aligned and 0 < rows < _LARGEST and 0 < columns <= stride < _LARGEST


def find_boxes(kernel: ir.Kernel, target: GpuTarget) -> dict[ir.Op, Box]:
    """The loads of each streamed product, if both are boxes."""
    found: dict[ir.Op, Box] = {}
    for loop in kernel.body.walk() if target.has_descriptors else ():
        if product := streamed_product(loop):
            finder = _Finder(kernel)
            loads = [
                op for op in loop.blocks[0].ops if {product.left, product.right} & {*op.values}
            ]
            boxes = {op: box for op in loads if (box := finder.box(op))}
            found |= boxes if len(boxes) == 2 else {}
    return found


class _Finder:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.known, self.written, ops = kernel.uses, written_buffers(kernel), [*kernel.body.walk()]
        self.producers = {value: op for op in ops for value in op.values}
        self.spans = {span.variable: span for op in ops for span in op.loop_ranges}

    def box(self, op: ir.Op) -> Box | None:
        if not isinstance(op, ir.Load) or op.buffer in self.written or len(op.result.axes) != 2:
            return None
        [rest], rooms = op.indices, self.rooms(op.mask)
        row, column = sorted(ir.in_order(op.result.axes), key=lambda a: rest.stride(a) == 1)
        stride, unit = rest.stride(row), ALIGNMENT // op.buffer.dtype.size
        if rooms is None or stride is None or rest.stride(column) != 1:
            return None
        if max(row.width, column.width) > _LONGEST_SIDE or (stride.constant or 0) % unit:
            return None
        corner, limits = [], []
        for axis, step in ((row, stride), (column, ONE)):
            # With no mask to tell, the start is the one variable that moves as the lanes do.
            moving = (s for s in rest.symbols - self.known if not isinstance(s, Axis))
            starts = [s for s in moving if rest.stride(s) == step]
            if len(starts) > 1 or ir.axes_of(start := Index.of(starts[0]) if starts else ZERO):
                return None
            limit = rooms[axis] + start + axis + 1 if axis in rooms else self.end(start, axis)
            if limit is None or not (limit.symbols <= self.known and start.is_nonnegative()):
                return None
            rest -= step * (start + axis)
            corner.append(start)
            limits.append(limit)
        if not ((rest + stride).symbols <= self.known and self.is_multiple(corner[1], unit)):
            return None
        matrix = Matrix(op.buffer, rest, limits[0], limits[1], stride)
        return Box(matrix, (row, column), (corner[0], corner[1]))

    def rooms(self, mask: Value | None) -> dict[Axis, Index] | None:
        """For each axis, an index that is nonnegative in its lanes. None for any other mask."""
        match op := mask and self.producers.get(mask):
            case ir.NonNegative() if len(op.result.axes) == 1:
                return dict.fromkeys(op.result.axes, op.index)
            case ir.Apply(operator="and"):
                first, second = map(self.rooms, op.operands)
                if first and second and first.keys().isdisjoint(second):
                    return first | second
        return None if mask else {}

    def end(self, start: Index, axis: Axis) -> Index | None:
        """How far the tiles go, if none is masked."""
        high = start.bounds[1]
        return Index.of(high + axis.width) if isinstance(high, int) else None

    def is_multiple(self, index: Index, unit: int) -> bool:
        if not isinstance(symbol := index.atom, Symbol):
            return index % unit == 0
        if span := self.spans.get(symbol):
            return self.is_multiple(span.start, unit) and span.stride % unit == 0
        op = self.producers.get(symbol) if isinstance(symbol, Value) else None
        return isinstance(op, ir.IndexValue) and self.is_multiple(op.index, unit)
