"""Lays operands in scratch memory, in the order in which the micro-kernel reads them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import I32, U16, DType
from loopcast.codegen.index import ONE, ZERO, Index, minimum
from loopcast.codegen.ir.builder import Builder, new_range
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.nodes import Axis, Buffer, Value
from loopcast.codegen.passes.cpu.blocking.transpose import transpose
from loopcast.codegen.passes.cpu.multiplying.plan import ProductPlan
from loopcast.codegen.targets import CACHE_LINE

# Products of bfloat16 numbers no smaller than this, and their sums, are never subnormal.
_SMALLEST_SAFE_BF16 = (127 - 55) << 7
# Rows a multiple of this many bytes apart fall in at most two sets of the nearest cache.
_COLLIDING_BYTES = 2048

# Gives one row's elements along an axis, from a place in the depth.
RowReader = Callable[[Index, Index, Axis], Value]


class Extent(NamedTuple):
    length: Index
    # No less than the length, and where possible a constant.
    room: Index
    # All that the tiles cover.
    whole: Index

    def is_multiple_of(self, count: int) -> bool:
        return self.room % count == 0 and self.whole % count == 0


class Matrix(NamedTuple):
    """A matrix in memory. Strides count elements."""

    buffer: Buffer
    start: Index
    kept_stride: Index
    depth_stride: Index
    # Whether `dot_bf16` loses nothing of it.
    is_safe: Value | None = None
    # If it is in blocks of columns: how wide each is, and how far apart they lie.
    blocks: tuple[int, Index] | None = None
    # If no stride leads along the kept axis, as with an image's patches: where each row starts.
    row_start: Callable[[Index], Index] | None = None

    def row(self, column: Index, lane: Axis | int, depth: Index) -> list[Index]:
        """A vector of the kept axis, which lies within one block."""
        width, apart = self.blocks or (1, ONE)
        return self.at(column // width * apart + column % width + lane, depth)

    def at(self, kept: Index | Axis, depth: Index | Axis) -> list[Index]:
        along = self.row_start(Index.of(kept)) if self.row_start else self.kept_stride * kept
        return [self.start + along + self.depth_stride * depth]


class Operand(NamedTuple):
    """One side of a product: a matrix of a kept axis and the depth."""

    name: str
    kept: Extent
    depth: Extent
    is_contiguous_in_depth: bool
    # Gives its value, and the two axes that the value has.
    build: Callable[[], tuple[Value, Axis, Axis]]
    read_row: RowReader | None
    # Where it lies, if it is in memory and needs no converting.
    in_place: Matrix | None

    def whole_words(self, length: int) -> Matrix | None:
        """Where it lies, if its rows can be read in runs of this many elements."""
        found = self.in_place
        has_runs = found and found.depth_stride == 1 and self.depth.is_multiple_of(length)
        return found if has_runs else None


def _round_up(size: Index, unit: int) -> Index:
    return size.ceil_div(unit) * unit


def panel_stride(plan: ProductPlan, lanes: Extent) -> Index:
    """A panel's stride. With several blocks to a row, a gap spreads them over the cache's sets."""
    whole = _round_up(lanes.room, plan.block_lanes)
    return whole if whole == plan.block_lanes else _round_up(whole, 16) + 16


def _steps_collide(matrix: Matrix) -> bool:
    """Whether its steps along the depth fall in so few sets of a cache that none stays there."""
    stride = matrix.depth_stride.constant
    return bool(stride and stride * matrix.buffer.dtype.size % _COLLIDING_BYTES == 0)


def pack_scalars(b: Builder, plan: ProductPlan, operand: Operand) -> Matrix:
    """Pack the scalars. They are read a word at a time, so unconverted ones can stay in place."""
    direct = operand.in_place if plan.group == 1 else operand.whole_words(plan.depth_unit)
    # Matrices load more quickly from aligned rows, and the check of bfloat16 reads them anyway.
    is_copied = plan.dot == "dot_u8_i8" or (plan.on_matrices and plan.dot == "dot_bf16")
    has_whole_rows = operand.kept.is_multiple_of(plan.side)
    if direct and has_whole_rows and not is_copied and not _steps_collide(direct):
        return _check_safety(b, plan, operand, direct)
    if operand.is_contiguous_in_depth or plan.dot:
        return _by_rows(b, plan, operand, plan.side, is_unsigned=plan.dot == "dot_u8_i8")
    return _by_depth(b, plan, operand, _round_up(operand.kept.room, 16))


def pack_vectors(b: Builder, plan: ProductPlan, operand: Operand, vector_bytes: int) -> Matrix:
    """Pack the vectors in words, contiguous along the lanes, each `plan.group` steps deep."""
    stride, group = panel_stride(plan, operand.kept), plan.group
    if plan.has_panels and operand.in_place:
        return operand.in_place
    if not operand.is_contiguous_in_depth and group == 1:
        return _by_depth(b, plan, operand, stride)
    count = vector_bytes // plan.word.size
    words = _round_up(operand.depth.length.ceil_div(group), plan.side)
    width = plan.block_lanes
    block = _round_up(operand.depth.room.ceil_div(group), count) * width
    buffer = b.alloc(
        f"{operand.name}_panel", plan.word, [block * operand.kept.room.ceil_div(width)]
    )
    panel = Matrix(buffer, ZERO, ONE, Index.of(width), blocks=(width, block))
    lane = b.axis("lane", count, is_fixed=True)

    def turn(read: RowReader, column: Index, word: Index) -> None:
        square = [read(column + k, word, lane) for k in range(count)]
        for k, row in enumerate(transpose(b, square, lane)):
            b.store(panel.buffer, panel.row(column, lane, word + k), row)

    def interleave(source: Matrix, column: Index, word: Index) -> None:
        bits, joined = plan.element.bits, Expr(b, b.const(0, I32))
        for k in range(group):
            part = Expr(b, b.load(source.buffer, source.at(column + lane, word * group + k)))
            joined |= part.bitcast(dtypes.unsigned(bits)).cast(I32) << k * bits
        b.store(panel.buffer, panel.row(column, lane, word), joined.value)

    def within(row: Index) -> Index:
        """Clamp a row's number, so that past the last row that one is read again."""
        rows = operand.kept.length
        return row if rows % count == 0 else minimum(row, rows - 1)

    def read_operand(row: Index, word: Index, lane: Axis) -> Value:
        assert operand.read_row is not None
        value = operand.read_row(within(row), word, lane)
        return b.broadcast(b.cast(value, plan.element), frozenset([lane]))

    def read_words(row: Index, word: Index, lane: Axis) -> Value:
        assert source is not None
        at = source.at(within(row) if direct else row, (word + lane) * group)
        return b.load(source.buffer, at, dtype=plan.word)

    source, direct = None, operand.whole_words(count * group)
    if not operand.is_contiguous_in_depth:
        source = _by_depth(b, plan, operand, stride)
        fill, step = functools.partial(interleave, source), 1
    elif operand.read_row and group == 1 and operand.depth.is_multiple_of(count):
        fill, step = functools.partial(turn, read_operand), count
    else:
        source = (
            _check_safety(b, plan, operand, direct) if direct else _by_rows(b, plan, operand, count)
        )
        fill, step = functools.partial(turn, read_words), count

    def band(column: Index) -> None:
        b.repeat(new_range("word", 0, words, step), functools.partial(fill, column))

    b.repeat(new_range("column", 0, operand.kept.length, count), band)
    return panel._replace(is_safe=source.is_safe if source else None)


def _by_rows(
    b: Builder, plan: ProductPlan, operand: Operand, row_unit: int, is_unsigned: bool = False
) -> Matrix:
    line = CACHE_LINE // plan.element.size
    stride = _round_up(operand.depth.room, line) + line
    size = stride * _round_up(operand.kept.room, row_unit)
    buffer = b.alloc(f"{operand.name}_rows", plan.element, [size])
    return _fill(b, plan, operand, Matrix(buffer, ZERO, stride, ONE), is_unsigned)


def _by_depth(b: Builder, plan: ProductPlan, operand: Operand, stride: Index) -> Matrix:
    size = stride * (operand.depth.room + plan.depth_unit - 1)
    buffer = b.alloc(f"{operand.name}_columns", plan.element, [size])
    return _fill(b, plan, operand, Matrix(buffer, ZERO, ONE, stride), False)


def _fill(b: Builder, plan: ProductPlan, operand: Operand, to: Matrix, is_unsigned: bool) -> Matrix:
    value, kept, depth = operand.build()
    element = Expr(b, value).cast(plan.element)
    # Flipping the sign bit adds 128, which the micro-kernel takes off again.
    b.store(to.buffer, to.at(kept, depth), (element ^ -128 if is_unsigned else element).value)
    if operand.depth.length % plan.depth_unit != 0:
        _pad(b, plan.element, to, operand, plan.depth_unit - 1)
    return to._replace(is_safe=_is_safe(element, kept, depth)) if plan.dot == "dot_bf16" else to


def _check_safety(b: Builder, plan: ProductPlan, operand: Operand, in_place: Matrix) -> Matrix:
    if plan.dot != "dot_bf16":
        return in_place
    value, kept, depth = operand.build()
    return in_place._replace(is_safe=_is_safe(Expr(b, value), kept, depth))


def _is_safe(element: Expr, kept: Axis, depth: Axis) -> Value:
    b = element.builder
    # Zero wraps round to the largest number.
    [least] = b.reduce("min", [((element.bitcast(U16) & 0x7FFF) - 1).value], [kept, depth])
    return (Expr(b, least) >= _SMALLEST_SAFE_BF16 - 1).value


def _pad(b: Builder, dtype: DType, to: Matrix, operand: Operand, count: int) -> None:
    """Fill the last word, or the last square of words, with zeros."""
    kept, extra = b.axis("row", operand.kept.length), b.axis("pad", count)
    b.store(to.buffer, to.at(kept, operand.depth.length + extra), b.const(0, dtype))
