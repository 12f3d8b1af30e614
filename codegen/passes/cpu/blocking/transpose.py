"""Transposes a tile in registers, so that a load across the lanes becomes one along them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Container, Iterable, Sequence

from loopcast.codegen.index import ZERO, Index, Symbol, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import is_gathered, stride_along, written_buffers
from loopcast.codegen.ir.builder import Builder, new_range
from loopcast.codegen.ir.nodes import Axis, Value
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter

# Shuffles that stay within this many bytes are the cheap ones.
_SEGMENT_BYTES = 16
_MOST_ROWS = 16
# Of a block whose copy stays in the cache.
_LONGEST_SIDE = 256


def stage_transposes(kernel: ir.Kernel, along: str, lanes: str, vector_bytes: int) -> ir.Kernel:
    """Copy each tile that is contiguous `along` one axis to scratch that is contiguous in `lanes`.

    Both axes are tiles of the kernel's `par`. The copy is built in single registers, on an axis
    of its own.
    """
    return _Stager(kernel, along, lanes, vector_bytes).run_on(kernel)


class _Stager(Rewriter):
    def __init__(self, kernel: ir.Kernel, along: str, lanes: str, vector_bytes: int) -> None:
        super().__init__()
        assert kernel.par is not None
        tiles = {span.axis.name: span for span in kernel.par.ranges if span.axis}
        self.spans, self.vector_bytes = (tiles[along], tiles[lanes]), vector_bytes
        self.outermost, self.written = set(kernel.par.body.ops), written_buffers(kernel)

    def rewrite(self, op: ir.Op) -> Results:
        along, lanes = (span.axis for span in self.spans)
        assert along is not None and lanes is not None
        is_tile = op in self.outermost and along in op.uses
        if is_tile and isinstance(op, ir.Load) and is_across(op, lanes, self.written):
            columns, rows = (self.index(span.tile_length) for span in self.spans)
            return stage_load(self, op, lanes, (columns, rows), self.vector_bytes)
        return super().rewrite(op)


def stage_blocks(kernel: ir.Kernel, lanes: str, vector_bytes: int) -> ir.Kernel:
    """Likewise for the small blocks, masked or not, whose axes one point of the grid defines."""
    ops, written = list(kernel.body.walk()), written_buffers(kernel)
    producers = {op.result: op for op in ops if isinstance(op, ir.Compute)}
    own = {op.axis for op in ops if isinstance(op, ir.DefineAxis) and op not in kernel.body.ops}
    own -= {span.axis for op in ops for span in op.loop_ranges}
    own = {axis for axis in own if _MOST_ROWS <= (axis.extent.constant or 0) <= _LONGEST_SIDE}
    if (across := next((axis for axis in own if axis.name == lanes), None)) is None:
        return kernel

    def limits_of(mask: Value | None) -> list[Index] | None:
        """The indices that a mask needs to be nonnegative, if they are linear and all it needs."""
        match producers.get(mask) if mask else None:
            case ir.Apply(operator="and", operands=operands):
                first, second = map(limits_of, operands)
                return None if first is None or second is None else first + second
            case ir.NonNegative(index=index) if not is_gathered(index):
                strides = (index.stride(axis) for axis in ir.axes_of(index))
                return [index] if all(s is not None and s.constant for s in strides) else None
        return None if mask else []

    staged = {
        op: limits
        for op in ops
        if isinstance(op, ir.Load) and across in op.result.axes <= own
        if _lies_across(op, across, written) and (limits := limits_of(op.mask)) is not None
    }

    def stage(r: Rewriter, op: ir.Load) -> Results:
        if op not in staged:
            return None
        [along] = op.result.axes - {across}
        return stage_load(r, op, across, (along.extent, across.extent), vector_bytes, staged[op])

    return OpRewriter(ir.Load, stage).run_on(kernel) if staged else kernel


def is_across(op: ir.Load, lanes: Axis, written: Container[ir.Buffer]) -> bool:
    """Whether it reads a matrix that is contiguous along its other axis, with no mask."""
    return op.mask is None and _lies_across(op, lanes, written)


def _lies_across(op: ir.Load, lanes: Axis, written: Container[ir.Buffer]) -> bool:
    others = op.result.axes - {lanes}
    is_plain = op.buffer not in written and len(others) == 1
    strides = (stride_along(op, axis) for axis in others)
    return is_plain and stride_along(op, lanes) not in (None, 0, 1) and next(strides) == 1


def stage_load(
    r: Rewriter,
    op: ir.Load,
    lanes: Axis,
    lengths: tuple[Index, Index],
    vector_bytes: int,
    limits: Sequence[Index] = (),
) -> Value:
    """Read it through scratch. `lengths` are the tile's: along its rows, and along the lanes.

    `limits` are the linear indices that its mask needs to be nonnegative.
    """
    b, dtype, (columns, rows) = r.builder, op.result.dtype, lengths
    [along], lanes = r.axis_set(op.result.axes - {lanes}), r.axis(lanes)
    count = min(vector_bytes // dtype.size, _MOST_ROWS)
    length, width = (axis.extent.ceil_div(count) * count for axis in (along, lanes))
    tile = b.alloc(f"{op.buffer.name}_tile", dtype, [length * width])
    lane, source = b.axis("lane", count, is_fixed=True), r.index(op.indices[0])
    full = columns // count * count

    def copy_square(row: Index, column: Index, needed: Sequence[Index]) -> None:
        loaded = []
        for step in range(count):
            # Past the last row, that row is read again.
            at = row + step if rows % count == 0 else minimum(row + step, rows - 1)
            place: dict[Symbol, Index] = {lanes: at, along: column + lane}
            mask = all_hold(each.substitute(place) for each in needed)
            loaded.append(b.load(r.buffer(op.buffer), [source.substitute(place)], mask))
        for step, value in enumerate(transpose(b, loaded, lane)):
            b.store(tile, [(column + step) * width + row + lane], value)

    def all_hold(indices: Iterable[Index]) -> Value | None:
        return functools.reduce(b.both, map(b.nonnegative, indices), None)

    def copy_band(needed: Sequence[Index], row: Index) -> None:
        b.repeat(new_range("column", 0, full, count), lambda at: copy_square(row, at, needed))
        if full != columns:
            rest = new_range("column", full, columns, count)
            b.repeat(rest, lambda at: copy_square(row, at, [*needed, columns - along - 1]))

    def copy(needed: Sequence[Index] = ()) -> None:
        if full != columns or not (rows.constant and columns.constant):
            b.repeat(new_range("row", 0, rows, count), functools.partial(copy_band, needed))
            return

        # In two loops, a C++ compiler gives each row a pointer of its own, and spills them.
        def copy_one(number: Index) -> None:
            row = b.named("row", number // across * count)
            copy_square(row, b.named("column", number % across * count), needed)

        across = columns // count
        b.repeat(new_range("square", 0, rows.ceil_div(count) * across), copy_one)

    limits = r.indices(limits)
    corners = itertools.product((ZERO, rows - 1), (ZERO, columns - 1))
    is_whole = all_hold(
        each.substitute({lanes: i, along: j}) for i, j in corners for each in limits
    )
    if is_whole is None:
        copy()
    else:
        b.branch(is_whole, copy, lambda: copy(limits))
    return b.load(tile, [width * along + lanes])


def transpose(b: Builder, rows: Sequence[Value], lane: Axis) -> list[Value]:
    """A square of vectors, transposed in log2(width) rounds."""
    rows, count = list(rows), lane.width
    segment = min(_SEGMENT_BYTES // rows[0].dtype.size, count)
    half = segment // 2
    # Interleaving the upper half of the rows with the lower, again and again, transposes each
    # square of one segment.
    for _ in range(half.bit_length()):
        rows = [
            b.shuffle(
                rows[first],
                rows[first + half],
                lane,
                (k - k % segment + k % segment // 2 + skip + k % 2 * count for k in range(count)),
            )
            for first in range(count)
            if first % segment < half
            for skip in (0, half)
        ]
    # Then the squares that lie off the diagonal change places.
    size = segment
    while size < count:
        low = [k + (count - size if k & size else 0) for k in range(count)]
        for first in (k for k in range(count) if not k & size):
            pair = rows[first], rows[first + size]
            rows[first] = b.shuffle(*pair, lane, low)
            rows[first + size] = b.shuffle(*pair, lane, (k + size for k in low))
        size *= 2
    return rows
