"""The product of two packed matrices, one block of registers at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loopcast.codegen.dtypes import F32, I32
from loopcast.codegen.index import ONE, ZERO, Index, estimate, minimum, power_of_two_below
from loopcast.codegen.ir.builder import Builder, new_range
from loopcast.codegen.ir.expr import Expr
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.passes.cpu.multiplying.lookahead import Upcoming
from loopcast.codegen.passes.cpu.multiplying.matrix_kernel import MatrixProduct
from loopcast.codegen.passes.cpu.multiplying.packing import Extent, Matrix, panel_stride
from loopcast.codegen.passes.cpu.multiplying.plan import ProductPlan
from loopcast.codegen.targets import CACHE_LINE

# Takes a scalar that has been broadcast, a vector and the sum so far.
Step = Callable[[Expr, Expr, Expr], Expr]
# Takes the steps along the depth: from which word, how many, and the sums so far.
Walk = Callable[[Index, Index, Sequence[Value]], Sequence[Value]]
# Every so many steps along the depth, some lines are fetched ahead: about two, and at most four.
_QUICKEST_PACE, _SLOWEST_PACE, _LINES, _MOST_LINES = 2, 64, 2, 4
# Rows of scalars that span more bytes than this leave the core's own caches between two uses.
_LONG_SPAN = 1 << 19
# A processor does not foresee loads this many bytes apart, so each is asked for some steps ahead.
_LONG_STRIDE, _STEPS_AHEAD = 2048, 8


class Strip(NamedTuple):
    """The rows of one block."""

    number: Index
    first: Index
    height: int
    # Whether it may reach past the last row.
    is_ragged: bool = False


def result_matrix(b: Builder, plan: ProductPlan, rows: Extent, lanes: Extent) -> Matrix:
    """Allocate a result. Its `kept` axis is the lanes, and its `depth` is the rows."""
    stride = panel_stride(plan, lanes)
    size = stride * (rows.room + max(plan.block_rows, plan.side) - 1)
    return Matrix(b.alloc("product", plan.accumulator, [size]), ZERO, ONE, stride)


def running_total(b: Builder, plan: ProductPlan, rows: Extent, lanes: Extent) -> Matrix:
    """A result that starts at zero, for products to add to."""
    result = result_matrix(b, plan, rows, lanes)
    element = b.axis("element", result.buffer.count)
    b.store(result.buffer, [Index.of(element)], b.const(0, plan.accumulator))
    return result


@dataclass
class Product:
    b: Builder
    plan: ProductPlan
    scalars: Matrix
    vectors: Matrix
    result: Matrix
    adds_to_result: bool
    # The next tile of the vectors.
    upcoming: Upcoming | None
    has_fma: bool

    def build(self, rows: Extent, lanes: Extent, depth: Extent) -> None:
        b, plan = self.b, self.plan
        self.rows, self.words = rows.length, depth.length.ceil_div(plan.group)
        self.lane = b.axis("lane", plan.block_lanes, is_fixed=True)
        scalars, size = self.scalars, self.scalars.buffer.dtype.size
        self.are_steps_far = estimate(scalars.depth_stride) * size >= _LONG_STRIDE
        # A narrow block does too little with a strip of scalars to repay fetching it. So the strip
        # stays in the nearest cache for a sweep of all the blocks, and the vectors stream past it.
        is_narrow = plan.block_lanes * plan.word.size <= CACHE_LINE
        blocks = lanes.room.ceil_div(plan.block_lanes)
        self.sweep = estimate(blocks) if is_narrow and not self.are_steps_far else 1
        span = estimate(scalars.kept_stride * rows.room) * size
        self.are_rows_far = self.sweep == 1 and scalars.depth_stride == 1 and span > _LONG_SPAN
        self.strips = rows.room.ceil_div(plan.block_rows)
        self.most_words = depth.room.ceil_div(plan.group)
        self.steps = max(estimate(blocks * self.strips * self.most_words), 1)

        def multiply(step: Step) -> None:
            def each_column(body: Callable[[Index], None]) -> None:
                b.repeat(new_range("column", 0, lanes.length, plan.block_lanes), body)

            def panel(column: Index) -> None:
                start = self.start(step, column)
                self.each_strip(functools.partial(self.block, step, start, column))

            def sweep(strip: Strip) -> None:
                each_column(lambda at: self.block(step, self.start(step, at), at, strip))

            if self.sweep > 1:
                self.each_strip(sweep)
            else:
                each_column(panel)

        def quickly() -> None:
            if plan.on_matrices:
                self.on_matrices(rows, lanes, depth)
            else:
                multiply(self.dot if plan.dot else self.multiply_add)

        if plan.dot == "dot_bf16":
            is_safe = b.both(self.scalars.is_safe, self.vectors.is_safe)
            assert is_safe is not None
            b.branch(is_safe, quickly, lambda: multiply(self.widened_pairs))
        else:
            quickly()

    def on_matrices(self, rows: Extent, lanes: Extent, depth: Extent) -> None:
        """Multiply on matrices. They would flush a total and sum serially, so vectors add to it."""
        b, plan, total = self.b, self.plan, self.result
        part = result_matrix(b, plan, rows, lanes) if self.adds_to_result else total
        MatrixProduct(b, plan, self.scalars, self.vectors, part, rows, lanes, depth).build()
        if self.adds_to_result:
            at = [Index.of(b.axis("element", total.depth_stride * rows.length))]
            added = b.apply("add", b.load(total.buffer, at), b.load(part.buffer, at))
            b.store(total.buffer, at, added)

    def multiply_add(self, x: Expr, y: Expr, total: Expr) -> Expr:
        return x.apply("fma", y, total) if self.has_fma and x.dtype.is_float else x * y + total

    def dot(self, x: Expr, y: Expr, total: Expr) -> Expr:
        return x.bitcast(total.dtype).apply(str(self.plan.dot), y.bitcast(total.dtype), total)

    def widened_pairs(self, x: Expr, y: Expr, total: Expr) -> Expr:
        total = self.multiply_add((x << 16).bitcast(F32), (y << 16).bitcast(F32), total)
        return self.multiply_add((x & -65536).bitcast(F32), (y & -65536).bitcast(F32), total)

    def vector(self, column: Index, word: Index) -> Expr:
        at = self.vectors.row(column, self.lane, word)
        return Expr(self.b, self.b.load(self.vectors.buffer, at))

    def spread(self, scalar: Value) -> Expr:
        return Expr(self.b, self.b.broadcast(scalar, frozenset([self.lane])))

    def start(self, step: Step, column: Index) -> Expr:
        """What each sum begins with: zero, less what the offset of unsigned scalars will add."""
        b, plan = self.b, self.plan
        zero = self.spread(b.const(0, plan.accumulator))
        if plan.dot != "dot_u8_i8":
            return zero
        offsets = self.spread(b.const(0x80808080, I32))

        def offset(word: Index, total: Value) -> list[Value]:
            return [step(offsets, self.vector(column, word), Expr(b, total)).value]

        return -Expr(b, b.repeat(new_range("k", 0, self.words), offset, zero.value)[0])

    def each_strip(self, body: Callable[[Strip], None]) -> None:
        """Loop over strips. Known rows are shared evenly, as a thin strip would wait for its sums.

        Otherwise a last strip repeats the last row.
        """

        def repeat(start: int, stop: Index | int, first: int, height: int) -> None:
            if start != stop:
                span = new_range("strip", start, stop)
                self.b.repeat(span, lambda n: body(Strip(n, (n - start) * height + first, height)))

        full = self.plan.block_rows
        strips, whole = self.rows.ceil_div(full), self.rows // full
        if self.rows.constant and strips.constant:
            height, taller = divmod(self.rows.constant, strips.constant)
            repeat(0, taller, 0, height + 1)
            repeat(taller, strips, taller * (height + 1), height)
        else:
            repeat(0, whole, 0, full)
            if self.rows % full != 0:
                last = new_range("strip", whole, strips)
                self.b.repeat(last, lambda n: body(Strip(n, n * full, full, is_ragged=True)))

    def block(self, step: Step, start: Expr, column: Index, strip: Strip) -> None:
        b, plan, scalars = self.b, self.plan, self.scalars
        _, first, count, is_ragged = strip
        read = rows = [first + k for k in range(count)]
        if is_ragged:
            read = [Index.of(b.index(minimum(row, self.rows - 1))) for row in rows]

        def advance(word: Index, *totals: Value) -> list[Value]:
            vector, following = self.vector(column, word), []
            if self.are_steps_far:
                [at] = scalars.at(first + count - 1, (word + _STEPS_AHEAD) * plan.group)
                b.prefetch(scalars.buffer, at)
            for row, total in zip(read, totals, strict=True):
                scalar = b.load(scalars.buffer, scalars.at(row, word * plan.group), dtype=plan.word)
                following.append(step(self.spread(scalar), vector, Expr(b, total)).value)
            return following

        sums = [Value(plan.accumulator, start.value.axes, f"sum{k}") for k in range(count)]

        def plainly(begin: Index, length: Index, totals: Sequence[Value]) -> Sequence[Value]:
            span = new_range("k", 0, length)
            return b.loop(span, totals, functools.partial(advance, begin + span.variable), sums)

        def fetch_rows(word: Index) -> None:
            for row in read:
                [at] = scalars.at(row + count, word * plan.group)
                b.prefetch(scalars.buffer, at, later=True)

        walk: Walk = plainly
        if self.upcoming:
            longest = CACHE_LINE // plan.word.size if self.are_rows_far else _SLOWEST_PACE
            walk = self.fetching(walk, self.upcoming, column, strip, longest)
            walk = self.paced(walk, longest, fetch_rows) if self.are_rows_far else walk
        totals = walk(ZERO, self.words, [start.value] * count)
        for row, total in zip(rows, totals, strict=True):
            at = self.result.at(column + self.lane, row)
            if self.adds_to_result:
                total = b.apply("add", b.load(self.result.buffer, at), total)
            b.store(self.result.buffer, at, total)

    def fetching(
        self, walk: Walk, upcoming: Upcoming, column: Index, strip: Strip, longest: int
    ) -> Walk:
        """Fetch the next tile evenly over all of this one's steps. A burst would stall them."""
        pace = power_of_two_below(_LINES * self.steps / upcoming.lines)
        pace = min(max(pace, _QUICKEST_PACE * min(self.sweep, 2)), longest)
        lines = min(math.ceil(upcoming.lines * pace / self.steps), _MOST_LINES)
        across, down = column // self.plan.block_lanes, strip.number
        done = down * self.sweep + across if self.sweep > 1 else across * self.strips + down
        fetched = self.b.named("fetched", done * self.most_words.ceil_div(pace))
        return self.paced(
            walk, pace, lambda at: upcoming.fetch(self.b, fetched + at // pace, lines)
        )

    def paced(self, walk: Walk, pace: int, fetch: Callable[[Index], None]) -> Walk:
        """The same walk in stretches, each of which first fetches something."""

        def stretches(begin: Index, length: Index, totals: Sequence[Value]) -> Sequence[Value]:
            def stretch(number: Index, *now: Value) -> Sequence[Value]:
                fetch(first := begin + number * pace)
                left = length - number * pace
                return walk(
                    first, Index.of(pace) if length % pace == 0 else minimum(left, pace), now
                )

            return self.b.repeat(new_range("line", 0, length.ceil_div(pace)), stretch, *totals)

        return stretches
