"""How wide the axes of a GPU kernel's contractions are, and its open tiles."""

from __future__ import annotations

import math
from collections.abc import Callable

from loopcast.codegen.dtypes import BF16, F16, F32, F64, I8, I32
from loopcast.codegen.index import power_of_two_above, power_of_two_below
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import combined_axes, is_of_matrices
from loopcast.codegen.ir.nodes import Axis
from loopcast.codegen.options import GpuTuning, MathMode
from loopcast.codegen.passes.common.blocking.survey import Survey
from loopcast.codegen.targets import GpuTarget

# `tl.dot` takes no less, and the widest tensor-core instructions want this many rows.
_SMALLEST_DOT, _TENSOR_CORE_ROWS = 16, 64
# An axis no longer than this, such as an attention head, is held whole.
_LONGEST_HELD = 256
_OTHER_TILE = 32
# A product that `tl.dot` does not take holds all its terms at once, so it goes few steps deep.
_EXPANDED_DEPTH = 4
_DOT_DTYPES = {(F16, F32), (BF16, F32), (F32, F32), (F64, F64), (I8, I32)}
# By the size of an operand's elements: a tile's width along the result, and along the sum.
_PRODUCT_TILES = {1: (128, 128), 2: (128, 64), 4: (128, 32), 8: (64, 16)}
# The same, where one product feeds another: the tile of the grid, and that of the loop.
_CHAINED_TILES = {1: (128, 64), 2: (128, 64), 4: (32, 32), 8: (16, 16)}
# The elements of all the products that a program can keep in its registers.
_HELD_RESULTS = {1: 24 << 10, 2: 24 << 10, 4: 9 << 9, 8: 4 << 10}
# The same for one product of float32s as they are loaded. TF32 leaves those in shared memory.
_LONE_RESULTS = {MathMode.EXACT: 8 << 10, MathMode.FAST: 16 << 10}
_STREAMED_TRIPS = 16


def is_dot(op: ir.Contract) -> bool:
    """Whether `tl.dot` takes it: a matrix times a matrix, deep enough for the tensor cores."""
    return is_of_matrices(op) and _has_dot_dtypes(op) and op.axis.width >= _shallowest_dot(op)


def streamed_product(op: ir.Op) -> ir.Contract | None:
    """The one product of narrow numbers in a loop that is long enough to repay descriptors."""
    if not isinstance(op, ir.For) or op.range.trips.bounds[1] < _STREAMED_TRIPS:
        return None
    match [inner for inner in op.body.walk() if isinstance(inner, ir.Contract)]:
        case [only] if only in op.body.ops and is_dot(only) and only.operand_dtype.size <= 2:
            return only
    return None


def _has_dot_dtypes(op: ir.Contract) -> bool:
    return (op.operand_dtype, op.result.dtype) in _DOT_DTYPES


def _shallowest_dot(op: ir.Contract) -> int:
    return 2 * _SMALLEST_DOT if op.operand_dtype.bits == 8 else _SMALLEST_DOT


def contraction_groups(kernel: ir.Kernel) -> list[list[ir.Contract]]:
    """The contractions of each block, which need registers and shared memory at the same time."""
    blocks = [kernel.body, *(block for op in kernel.body.walk() for block in op.blocks)]
    groups = ([op for op in block.ops if isinstance(op, ir.Contract)] for block in blocks)
    return [group for group in groups if group]


def contraction_widths(
    survey: Survey, target: GpuTarget, mode: MathMode, tuning: GpuTuning
) -> dict[Axis, int]:
    """Choose widths, but not for a batch axis, which both operands and the result have."""
    products = [work.op for work in survey.work if isinstance(work.op, ir.Contract)]
    widths = {axis: _OTHER_TILE for axis in survey.axes if axis.count is None}
    if not products:
        return widths
    size = max(op.operand_dtype.size for op in products)
    summed = {op.axis for op in products}
    is_chained = any(summed & op.result.axes for op in products)
    outer, inner = (_CHAINED_TILES if is_chained else _PRODUCT_TILES)[size]
    shallowest = max(map(_shallowest_dot, products))
    if is_expanded := not all(map(_has_dot_dtypes, products)):
        outer, inner, shallowest = _OTHER_TILE, _EXPANDED_DEPTH, _EXPANDED_DEPTH
    loops = (op for op in survey.kernel.body.walk() if isinstance(op, ir.For | ir.While))
    carried = ir.axes_of(*(value for loop in loops for value in loop.results))

    whole: list[Axis] = []
    kept: list[Axis] = []
    looped: list[Axis] = []
    unshared = {axis for op in products for axis in op.left.axes ^ op.right.axes}
    for axis in ir.in_order(unshared | summed):
        longest = survey.longest(axis)
        # In pieces, what a loop carries would go through memory, and a chain would repeat work.
        may_be_whole = axis.count is not None and longest <= _LONGEST_HELD
        is_whole = may_be_whole and (is_chained or axis in carried)
        wanted = longest if is_whole else min(inner if axis in summed else outer, longest)
        widths[axis] = max(
            power_of_two_above(wanted), shallowest if axis in summed else _SMALLEST_DOT
        )
        (whole if is_whole else looped if axis in summed else kept).append(axis)
    values = [value for work in survey.work for value in work.op.values]

    loaded = {work.op.result for work in survey.work if isinstance(work.op, ir.Load)}
    combining = [work.op for work in survey.work if combined_axes(work.op)]
    is_plain = len(combining) == 1 and {products[0].left, products[0].right} <= loaded
    is_alone = size == 4 and is_plain and not is_expanded

    def elements(value: ir.Value) -> int:
        return math.prod(widths.get(axis, 1) for axis in value.axes)

    def is_too_large(together: list[ir.Contract]) -> bool:
        # Operands pass through shared memory, and a pipelined loop needs two sets at least.
        operands = {value for op in together for value in (op.left, op.right)}
        shared = sum(elements(value) * value.dtype.size for value in operands)
        held = sum(elements(op.result) for op in together)
        if is_expanded:
            held = sum(elements(op.result) * widths[op.axis] for op in together)
        # A value whose layout changes, as in a transposed store, goes through it whole.
        largest = max(elements(value) * value.dtype.size for value in values)
        most = _LONE_RESULTS[mode] if is_alone else _HELD_RESULTS[8 if is_expanded else size]
        return max(2 * shared, largest) > target.shared_bytes or held > most

    def leaves_processors_idle() -> bool:
        return survey.most_programs(widths) < target.processors // 2

    def shrink(axes: list[Axis], least: int, is_needed: Callable[[], bool]) -> None:
        while is_needed() and (wide := [axis for axis in axes if widths[axis] > least]):
            widths[max(reversed(wide), key=widths.__getitem__)] //= 2

    # The loop's tile gives way first, because the grid's holds the tensor cores' rows.
    groups, rows = contraction_groups(survey.kernel), min(outer, _TENSOR_CORE_ROWS)
    steps = (
        (looped, 2 * _SMALLEST_DOT),
        (kept, rows),
        (looped, shallowest),
        (kept, _SMALLEST_DOT),
        (whole, max(shallowest, _SMALLEST_DOT)),
    )
    for axes, least in steps:
        shrink(axes, least, lambda: any(map(is_too_large, groups)))
    shrink(kept, min(outer // 2, rows if size <= 2 else _OTHER_TILE), leaves_processors_idle)
    if is_alone and mode is MathMode.EXACT:  # a large tile's operands must fit beside it
        shrink(looped, shallowest, lambda: elements(products[0].result) > _HELD_RESULTS[size])
    for axis in kept[-1:]:
        widths[axis] = max(power_of_two_below(widths[axis] * tuning.blocks), _SMALLEST_DOT)
    return widths
