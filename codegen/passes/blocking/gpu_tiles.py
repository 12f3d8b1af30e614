"""How wide the axes of a GPU kernel's contractions are, and its open tiles."""

from __future__ import annotations

import math
from collections.abc import Callable

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.nodes import Axis
from loopcast.codegen.options import GpuTuning
from loopcast.codegen.passes.blocking.survey import Survey, power_of_two_above, power_of_two_below
from loopcast.codegen.targets import GpuTarget

# `tl.dot` takes no less, and the widest tensor-core instructions want this many rows.
_SMALLEST_DOT, _TENSOR_CORE_ROWS = 16, 64
# An axis no longer than this, such as an attention head, is held whole.
_LONGEST_HELD = 256
_OTHER_TILE = 32
# By the size of an operand's elements: a tile's width along the result, and along the sum.
_PRODUCT_TILES = {1: (128, 128), 2: (128, 64), 4: (64, 32), 8: (64, 16)}
# The same, where one product feeds another: the tile of the grid, and that of the loop.
_CHAINED_TILES = {1: (128, 64), 2: (128, 64), 4: (32, 32), 8: (16, 16)}
# The elements of all the products that a program can keep in its registers.
_HELD_RESULTS = {1: 24 << 10, 2: 24 << 10, 4: 9 << 9, 8: 4 << 10}


def contraction_groups(kernel: ir.Kernel) -> list[list[ir.Contract]]:
    """Those of one block need registers and shared memory at the same time."""
    blocks = [kernel.body, *(block for op in kernel.body.walk() for block in op.blocks)]
    groups = ([op for op in block.ops if isinstance(op, ir.Contract)] for block in blocks)
    return [group for group in groups if group]


def contraction_widths(survey: Survey, target: GpuTarget, tuning: GpuTuning) -> dict[Axis, int]:
    """A batch axis, which both operands and the result have, gets no width here."""
    products = [work.op for work in survey.work if isinstance(work.op, ir.Contract)]
    widths = {axis: _OTHER_TILE for axis in survey.axes if axis.count is None}
    if not products:
        return widths
    size = max(op.operand_dtype.size for op in products)
    summed = {op.axis for op in products}
    is_chained = any(summed & op.result.axes for op in products)
    outer, inner = (_CHAINED_TILES if is_chained else _PRODUCT_TILES)[size]
    # The axes whose widths are free to change.
    kept: list[Axis] = []
    looped: list[Axis] = []
    for axis in ir.in_order(
        {a for op in products for a in (op.left.axes ^ op.right.axes)} | summed
    ):
        longest = survey.longest(axis)
        is_whole = axis.count is not None and longest <= _LONGEST_HELD
        wanted = longest if is_whole else min(inner if axis in summed else outer, longest)
        widths[axis] = max(power_of_two_above(wanted), _SMALLEST_DOT)
        if not is_whole:
            (looped if axis in summed else kept).append(axis)

    def elements(value: ir.Value) -> int:
        return math.prod(widths.get(axis, 1) for axis in value.axes)

    def is_too_large(together: list[ir.Contract]) -> bool:
        # Operands pass through shared memory, and a pipelined loop needs two sets at least.
        operands = {value for op in together for value in (op.left, op.right)}
        shared = sum(elements(value) * value.dtype.size for value in operands)
        held = sum(elements(op.result) for op in together)
        return 2 * shared > target.shared_bytes or held > _HELD_RESULTS[size]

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
        (looped, _SMALLEST_DOT),
        (kept, _SMALLEST_DOT),
    )
    for axes, least in steps:
        shrink(axes, least, lambda: any(map(is_too_large, groups)))
    shrink(kept, min(outer // 2, rows), leaves_processors_idle)
    for axis in kept[-1:]:
        widths[axis] = max(power_of_two_below(widths[axis] * tuning.blocks), _SMALLEST_DOT)
    return widths
