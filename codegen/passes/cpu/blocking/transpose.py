"""Transposes a tile in registers, so that a load across the lanes becomes one along them."""

from __future__ import annotations

from collections.abc import Container, Sequence

from loopcast.codegen.index import Index, Symbol, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import stride_along, written_buffers
from loopcast.codegen.ir.builder import Builder, new_range
from loopcast.codegen.ir.nodes import Axis, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter

# Shuffles that stay within this many bytes are the cheap ones.
_SEGMENT_BYTES = 16
_MOST_ROWS = 16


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


def is_across(op: ir.Load, lanes: Axis, written: Container[ir.Buffer]) -> bool:
    """Whether it reads a matrix that is contiguous along its other axis."""
    others = op.result.axes - {lanes}
    is_plain = op.mask is None and op.buffer not in written and len(others) == 1
    strides = (stride_along(op, axis) for axis in others)
    return is_plain and stride_along(op, lanes) not in (None, 0, 1) and next(strides) == 1


def stage_load(
    r: Rewriter, op: ir.Load, lanes: Axis, lengths: tuple[Index, Index], vector_bytes: int
) -> Value:
    """Read it through scratch. `lengths` are the tile's: along its rows, and along the lanes."""
    b, dtype, (columns, rows) = r.builder, op.result.dtype, lengths
    [along], lanes = r.axis_set(op.result.axes - {lanes}), r.axis(lanes)
    count = min(vector_bytes // dtype.size, _MOST_ROWS)
    length, width = (axis.extent.ceil_div(count) * count for axis in (along, lanes))
    tile = b.alloc(f"{op.buffer.name}_tile", dtype, [length * width])
    lane, source = b.axis("lane", count, is_fixed=True), r.index(op.indices[0])
    full = columns // count * count

    def copy_square(row: Index, column: Index, is_partial: bool) -> None:
        mask = b.nonnegative(columns - column - lane - 1) if is_partial else None
        loaded = []
        for step in range(count):
            # Past the last row, that row is read again.
            at = row + step if rows % count == 0 else minimum(row + step, rows - 1)
            place: dict[Symbol, Index] = {lanes: at, along: column + lane}
            loaded.append(b.load(r.buffer(op.buffer), [source.substitute(place)], mask))
        for step, value in enumerate(transpose(b, loaded, lane)):
            b.store(tile, [(column + step) * width + row + lane], value)

    def copy_band(row: Index) -> None:
        b.repeat(new_range("column", 0, full, count), lambda at: copy_square(row, at, False))
        if full != columns:
            rest = new_range("column", full, columns, count)
            b.repeat(rest, lambda at: copy_square(row, at, True))

    b.repeat(new_range("row", 0, rows, count), copy_band)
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
