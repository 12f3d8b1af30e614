"""Which way round a contraction is computed, with which instruction, and in what tiles."""

from __future__ import annotations

import math
from dataclasses import dataclass

from loopcast.codegen.dtypes import BF16, I8, I16, I32, U8, DType
from loopcast.codegen.index import power_of_two_above
from loopcast.codegen.ir import matrices
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import combined_axes, is_gathered, is_of_matrices, stride_along
from loopcast.codegen.ir.nodes import Axis, Value
from loopcast.codegen.options import CpuTuning
from loopcast.codegen.passes.common.blocking.survey import Survey
from loopcast.codegen.reasons import Topic, because
from loopcast.codegen.targets import CpuTarget

# A tile's size in bytes along the vectors and along the sum. Its rows are many, because all of
# them share one packing of the other operand. An axis that is also summed over gets fewer.
_PANEL_BYTES, _DEPTH_BYTES = 256, 2048
# A register sums this many terms in a row. More would round worse than BLAS does.
_WIDE_DEPTH = 256
# In registers. A longer row loses little to its last block.
_SHORT_ROW = 16
_FEWEST_SHARED_ROWS, _MANY_TILES = 96, 16
# Panels of no more bytes than this in all stay in a core's cache, while short tiles meet them.
_CACHED_BYTES, _SHORT_ROWS = 256 << 10, 30
_ROWS, _ROWS_AND_DEPTH = 264, 132
# For each dtype of operand, best first: what to pack it in, and the dot that takes that.
_VECTOR_DOTS = {
    I8: [(I8, "dot_u8_i8"), (I16, "dot_i16")],
    U8: [(I16, "dot_i16")],
    I16: [(I16, "dot_i16")],
    BF16: [(BF16, "dot_bf16")],
}


@dataclass(frozen=True)
class ProductPlan:
    """`result[rows, lanes] += scalars[rows, depth] * vectors[depth, lanes]`, held in registers."""

    scalars: Value
    vectors: Value
    rows: Axis
    depth: Axis
    lanes: Axis
    accumulator: DType
    # The dtype that operands are packed in. Narrow ones go several to a lane, through `dot`.
    element: DType
    dot: str | None
    # The block of the result that vector registers hold. Matrices take the same lanes.
    block_rows: int
    block_lanes: int
    # Whether matrix registers do the work. They take whole squares of words.
    on_matrices: bool
    # Whether the kernel has laid the vectors in panels of whole blocks, which need no packing.
    has_panels: bool

    @property
    def side(self) -> int:
        """How many rows, and how many words of the depth, one instruction takes."""
        return matrices.SIDE if self.on_matrices else 1

    @property
    def depth_unit(self) -> int:
        """Operands are padded with zeros to a multiple of this depth."""
        return self.group * self.side

    @property
    def strip_rows(self) -> int:
        return 2 * self.side if self.on_matrices else self.block_rows

    @property
    def group(self) -> int:
        return self.accumulator.size // self.element.size

    @property
    def word(self) -> DType:
        return self.element if self.dot is None else I32


def plan_contractions(survey: Survey, target: CpuTarget) -> dict[ir.Contract, ProductPlan]:
    """Plan each contraction that is a matrix times a matrix."""
    ops = [work.op for work in survey.work]
    products = [op for op in ops if isinstance(op, ir.Contract) and _can_plan(op)]
    combined = {axis for op in ops for axis in combined_axes(op)}
    stored = {
        axis
        for axis in survey.axes
        if any(isinstance(work.op, ir.Store) and step == 1 for work, step in survey.strides(axis))
    }
    # Rows that no stride leads to, such as an image's patches, are best read as scalars.
    uneven = {
        axis
        for op in ops
        if isinstance(op, ir.Load) and not is_gathered(op.indices[0])
        if any(product.axis in op.result.axes for product in products)
        for axis in op.result.axes
        if stride_along(op, axis) is None
    }

    def merit(axis: Axis) -> tuple[int, bool, bool, bool]:
        # With one axis in all the vectors, a result is the next product's operand as it lies.
        shared = sum(axis in op.result.axes for op in products)
        return shared, axis not in combined, axis not in uneven, axis in stored

    return {
        op: _plan(op, max(reversed(ir.in_order(op.result.axes)), key=merit), survey, target)
        for op in products
    }


def _can_plan(op: ir.Contract) -> bool:
    return is_of_matrices(op) and op.result.dtype.bits >= 32


def _plan(op: ir.Contract, lanes: Axis, survey: Survey, target: CpuTarget) -> ProductPlan:
    scalars, vectors = (op.right, op.left) if lanes in op.left.axes else (op.left, op.right)
    [rows], accumulator = op.result.axes - {lanes}, op.result.dtype
    element, dot, on_matrices = _instruction(op.operand_dtype, accumulator, target)
    # Besides the block, registers hold one row of vectors, a scalar, and at times a product.
    per_register = target.vector_bytes // accumulator.size
    needed = survey.extent(lanes).bounds[1] / per_register
    across = power_of_two_above(min(2 if on_matrices else target.registers // 8, needed))
    if across == 4 and needed <= _SHORT_ROW and needed % across:
        across = registers_across(needed)
    spare = across + 1 + (dot == "dot_i16" or not target.has_fma)
    down = min((target.registers - spare) // across, 12)
    fields = (scalars, vectors, rows, op.axis, lanes, accumulator, element, dot)
    width = across * per_register
    has_panels = vectors.dtype is accumulator and _is_panel(vectors, op.axis, lanes, width, survey)
    plan = ProductPlan(*fields, down, width, on_matrices, has_panels)
    unit = "AMX's matrix registers" if on_matrices else "vector registers"
    how = f"{dot} on {element.numpy}" if dot else f"multiply-adds in {element.numpy}"
    text = f"{unit}, in blocks of {plan.strip_rows} x {plan.block_lanes}, by {how}"
    return because(plan, Topic.PRODUCT, text, op.position)


def registers_across(needed: float) -> int:
    """How wide to make the blocks of a row. Narrower ones beat a last one that is half empty."""
    return min((4, 3, 2, 1), key=lambda count: math.ceil(needed / count) * (count + 1 / 4))


def _is_panel(vectors: Value, depth: Axis, lanes: Axis, block: int, survey: Survey) -> bool:
    """Whether it is a tile of a given width that lies in one piece, as rows of whole blocks."""
    loads = (work.op for work in survey.work if isinstance(work.op, ir.Load))
    load = next((op for op in loads if op.result is vectors), None)
    if load is None or lanes.count is None or lanes not in survey.tiles:
        return False
    is_dense = stride_along(load, lanes) == 1 and stride_along(load, depth) == lanes.count
    span = survey.tiles[lanes]
    return is_dense and lanes.count % block == 0 and (span.stop - span.start) % block == 0


def is_resident(plan: ProductPlan, survey: Survey) -> bool:
    """Whether all the panels stay in the cache, and enough rows meet them to repay the fetching.

    Tiles can then be short, so that a result goes on from the nearest cache while more are made.
    """
    work = next(
        w for w in survey.work if isinstance(w.op, ir.Contract) and plan.vectors in w.op.uses
    )
    lanes, rows = survey.size([plan.lanes]), survey.size([plan.rows])
    depth = survey.points(work) // (lanes * rows)
    return depth * lanes * plan.accumulator.size <= _CACHED_BYTES and rows >= max(2 * depth, _ROWS)


def _instruction(
    operand: DType, accumulator: DType, target: CpuTarget
) -> tuple[DType, str | None, bool]:
    """The dtype to pack in, the dot that takes it, and whether that is a matrix's."""
    for dot, taken in matrices.DOTS.items():
        if target.has_matrices and taken == (operand, accumulator):
            return operand, dot, True
    for element, dot in _VECTOR_DOTS.get(operand, []):
        if accumulator.bits == 32 and dot in target.dots:
            return element, dot, False
    return accumulator, None, False


def tile_width(
    axis: Axis, plans: list[ProductPlan], survey: Survey, tuning: CpuTuning
) -> int | None:
    """The width of an axis's tiles, or None if no product has the axis."""
    length = survey.extent(axis).constant
    summing, down = [p for p in plans if p.depth is axis], [p for p in plans if p.rows is axis]
    if across := [plan for plan in plans if plan.lanes is axis]:
        # Scalars are converted anew for each tile of columns, so a long row takes wider tiles,
        # unless there would be a few that threads cannot share evenly.
        plan = across[0]
        width = _PANEL_BYTES * tuning.columns // plan.accumulator.size
        if plan.on_matrices and len(plans) == 1:
            return _matrix_tile_width(length, width, plan.block_lanes)
        width = max(width // plan.block_lanes, 1) * plan.block_lanes
        count = (length or 0) / (2 * width)
        tiles = math.ceil(count)
        is_even = count >= 8 or (tiles >= 4 and tiles % 2 == 0 and tiles - count < 1 / 4)
        is_converted = plan.scalars.dtype is not plan.accumulator and len(plans) == 1
        return 2 * width if is_converted and is_even else width
    if down:
        unit = math.lcm(down[0].strip_rows, 2)
        most = int((_ROWS_AND_DEPTH if summing else _ROWS) * tuning.rows)
        if len(plans) == 1 and down[0].has_panels and is_resident(down[0], survey):
            most = int(_SHORT_ROWS * tuning.rows)
        elif length and length >= _FEWEST_SHARED_ROWS and len(plans) == 1:
            # A few tiles, in an odd number, would leave a thread idle.
            bands = math.ceil(length / most)
            tiles = bands * _tiles_beside(axis, plans, survey, tuning)
            most = math.ceil(length / (bands + 1)) if tiles % 2 and tiles < _MANY_TILES else most
        share = _whole_share if len(plans) == 1 and not down[0].on_matrices else _even_share
        return share(length, max(most, unit), unit)
    if not summing:
        return None
    size = summing[0].element.size
    return _even_share(length, _DEPTH_BYTES // size if size < 4 else _WIDE_DEPTH, 64)


def _tiles_beside(rows: Axis, plans: list[ProductPlan], survey: Survey, tuning: CpuTuning) -> int:
    """How many points the grid has for each tile of rows. It is 0 if that is not known."""
    spans = survey.kernel.par.ranges if survey.kernel.par else ()
    count = int(any(span.axis is rows for span in spans))
    for span in (span for span in spans if span.axis is not rows):
        width = span.axis and tile_width(span.axis, plans, survey, tuning)
        count *= math.ceil(((span.stop - span.start).constant or 0) / (width or 1))
    return count


def _matrix_tile_width(length: int | None, least: int, unit: int) -> int:
    """Up to twice the least, in an even number of tiles."""
    if not length:
        return 2 * least
    tiles = max(2 * math.ceil(length / (4 * least)), 4)
    return max(math.ceil(length / tiles / unit) * unit, least)


def _whole_share(length: int | None, most: int, unit: int) -> int:
    """Like `_even_share`, but a width that divides the length if one is near. No tile is ragged."""
    if length and length > most:
        for width in range(most, 2 * most // 3, -1):
            count, rest = divmod(length, width)
            is_fair = count % 2 == 0 or count >= _MANY_TILES or count == math.ceil(length / most)
            if is_fair and not rest:
                return width
    return _even_share(length, most, unit)


def _even_share(length: int | None, most: int, unit: int) -> int:
    """A width near `most` that leaves no sliver of a tile at the end."""
    if not length:
        return most // unit * unit
    if length <= most:
        return max(length, 2)
    return math.ceil(length / math.ceil(length / most) / unit) * unit
