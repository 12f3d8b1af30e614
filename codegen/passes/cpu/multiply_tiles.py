"""Matrix products on a CPU."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict

from loopcast.codegen.index import ONE, ZERO, Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import is_gathered, recipe_of, stride_along, written_buffers
from loopcast.codegen.ir.nodes import Axis, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels
from loopcast.codegen.options import CpuTuning
from loopcast.codegen.passes.common.blocking.survey import Survey
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code
from loopcast.codegen.passes.cpu.blocking.transpose import is_across, stage_load
from loopcast.codegen.passes.cpu.multiplying.lookahead import Upcoming, upcoming_tile
from loopcast.codegen.passes.cpu.multiplying.microkernel import (
    Product,
    result_matrix,
    running_total,
)
from loopcast.codegen.passes.cpu.multiplying.packing import (
    Extent,
    Matrix,
    Operand,
    RowReader,
    pack_scalars,
    pack_vectors,
)
from loopcast.codegen.passes.cpu.multiplying.plan import (
    ProductPlan,
    is_resident,
    plan_contractions,
    tile_width,
)
from loopcast.codegen.targets import THREADED_WORK, CpuTarget

# For an open tile that no product has.
_OTHER_TILE_WIDTH = 64
# A smaller operand is likely to be in the cache already.
_LARGE_OPERAND_BYTES = 128 << 10
# In ops. It is written out for each row of a square that is transposed.
_SHORT_RECIPE = 4


def multiply_tiles(program: ir.Program, target: CpuTarget, tuning: CpuTuning) -> ir.Program:
    """Pack the operands of each product of matrices, and multiply them in registers.

    Needs: a unified program with flat addresses. Guarantees: no contraction of two matrices is
    left. An operand is packed where it is defined, so once for all the loops that follow, and
    whatever computes it runs as part of the packing.

        c = contract(a, cast(b), acc) over k    ->    store panel[64 * k + n] = cast(b)
                                                      for column, row, k { fma ... }
                                                      c = add(acc, load product[64 * m + n])
    """

    def multiply(kernel: ir.Kernel) -> ir.Kernel:
        if not any(isinstance(op, ir.Contract) for op in kernel.body.walk()):
            return kernel
        survey = Survey(kernel)
        if not (plans := plan_contractions(survey, target)):
            return kernel
        multiplied = without_dead_code(_Multiplier(survey, plans, target, tuning).run_on(kernel))
        # Judged now, while the work is still plain to see. A lane does a product and a sum at once.
        threaded = kernel.threaded or survey.cost_beyond(int(2 * THREADED_WORK * tuning.threshold))
        return dataclasses.replace(multiplied, threaded=threaded)

    return map_kernels(program, multiply)


class _Multiplier(Rewriter):
    def __init__(
        self,
        survey: Survey,
        plans: dict[ir.Contract, ProductPlan],
        target: CpuTarget,
        tuning: CpuTuning,
    ) -> None:
        super().__init__()
        self.survey, self.plans, self.target, self.tuning = survey, plans, target, tuning
        ops = list(survey.kernel.body.walk())
        self.producers = {op.result: op for op in ops if isinstance(op, ir.Compute)}
        self.written = written_buffers(survey.kernel)
        self.extents: dict[Axis, Extent] = {}
        # The tiles that cover their whole range, and so need no loop.
        self.whole: set[Axis] = set()
        # For each operand, the plans that take it and whether they take it as vectors.
        self.takers: dict[Value, list[tuple[ProductPlan, bool]]] = defaultdict(list)
        for plan in plans.values():
            self.takers[plan.scalars].append((plan, False))
            self.takers[plan.vectors].append((plan, True))
        self.packed: dict[tuple[ProductPlan, bool], Matrix] = {}
        # The products that a loop adds up in memory.
        self.totals: dict[ir.Contract, Matrix] = {}
        self.spans: dict[Axis, ir.Range] = {}
        # The plain loops that the product at hand is summed over, such as a window's taps.
        self.steps: list[ir.Range] = []

    def range(self, span: ir.Range) -> ir.Range:
        new = super().range(span)
        if span.axis is not None:
            self.spans[span.axis] = new
            self.extents[span.axis] = Extent(new.tile_length, new.stride, new.stop - new.start)
        return new

    def visit(self, op: ir.Op) -> None:
        super().visit(op)
        for value in op.values:
            for plan, as_vectors in self.takers.get(value, ()):
                # A tile loop further in may yet shorten its axes.
                if all(a in self.extents for a in value.axes):
                    self.packed[plan, as_vectors] = self.pack(plan, as_vectors)

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        if isinstance(op, ir.DefineAxis):
            old = op.axis
            plans = list(self.plans.values())
            width = tile_width(old, plans, self.survey, self.tuning) or _OTHER_TILE_WIDTH
            span = self.survey.tiles.get(old)
            if span and old.count is None and (span.stop - span.start).constant == width:
                self.whole.add(old)
            new = b.axis(old.name, width if old.count is None else self.index(old.count))
            self.bind_axis(old, new, Index.of(new))
            if span is None or old in self.whole:
                self.extents[old] = Extent(new.extent, new.extent, new.extent)
            return None
        if isinstance(op, ir.For) and not self.totals.keys().isdisjoint(op.body.walk()):
            self.add_up(op)
            return None
        if isinstance(op, ir.For) and op.range.axis in self.whole:
            self.symbols[op.range.variable] = self.index(op.range.start)
            return self.enter(op.body, self.each(op.initial))
        if isinstance(op, ir.For) and (summed := self.summed_by(op)):
            return self.sum_in_memory(op, summed)
        if isinstance(op, ir.Load) and (across := self.lanes_across(op)):
            [along] = op.result.axes - {across}
            lengths = self.extents[along].length, self.extents[across].length
            return stage_load(self, op, across, lengths, self.target.vector_bytes)
        if not isinstance(op, ir.Contract) or (plan := self.plans.get(op)) is None:
            return super().rewrite(op)
        scalars, vectors = (self.packed.get((plan, v)) or self.pack(plan, v) for v in (False, True))
        b.position = op.position
        rows, lanes, depth = (self.extents[axis] for axis in (plan.rows, plan.lanes, plan.depth))
        is_summed = op in self.totals
        result = self.totals[op] if is_summed else result_matrix(b, plan, rows, lanes)
        ahead = self.upcoming(plan)
        product = Product(b, plan, scalars, vectors, result, is_summed, ahead, self.target.has_fma)
        product.build(rows, lanes, depth)
        return None if is_summed else self.add_product(self[op.initial], plan, result)

    def lanes_across(self, op: ir.Load) -> Axis | None:
        """The lanes of a product that it meets, if it lies the other way, as a mask may."""
        is_operand = any(op in self.recipe(operand) for operand in self.takers)
        for product, plan in () if is_operand else self.plans.items():
            meets = op.result.axes == product.result.axes <= self.extents.keys()
            if meets and is_across(op, plan.lanes, self.written):
                return plan.lanes
        return None

    def add_product(self, initial: Value, plan: ProductPlan, result: Matrix) -> Value:
        b = self.builder
        product = b.load(result.buffer, result.at(self.axis(plan.lanes), self.axis(plan.rows)))
        return product if b.constant_of(initial) == 0 else b.apply("add", initial, product)

    def summed_by(self, loop: ir.For) -> list[ir.Contract]:
        """The products that make what the loop carries, if it does nothing else with that."""
        found = []
        for carried, following in zip(loop.body.params, loop.body.yields, strict=True):
            users = [op for op in loop.body.ops if not op.uses.isdisjoint((carried, following))]
            match users:
                case [ir.Contract() as op] if op in self.plans and op.result is following:
                    is_only_added = op.initial is carried and carried not in (op.left, op.right)
                    if not is_only_added or loop.range.axis in carried.axes:
                        return []
                    found.append(op)
                case [ir.For() as inner] if inner.results == (following,):
                    is_only_added = inner.initial == (carried,) and not any(
                        carried in op.uses for op in inner.body.walk()
                    )
                    if not (is_only_added and (summed := self.summed_by(inner))):
                        return []
                    found += summed
                case _:
                    return []
        return found if all(a in self.extents for op in found for a in op.result.axes) else []

    def sum_in_memory(self, loop: ir.For, summed: list[ir.Contract]) -> list[Value]:
        """The micro-kernel adds its registers to the total, which spares a pass for each trip."""
        b = self.builder
        for op in summed:
            plan = self.plans[op]
            self.totals[op] = running_total(
                b, plan, self.extents[plan.rows], self.extents[plan.lanes]
            )
        self.add_up(loop)
        pairs = zip(self.each(loop.initial), summed, strict=True)
        return [self.add_product(initial, self.plans[op], self.totals[op]) for initial, op in pairs]

    def add_up(self, loop: ir.For) -> None:
        """Copy a loop whose totals are in memory, so that it carries nothing."""
        body = ir.Block(loop.body.ops)
        if loop.range.axis in self.whole:
            self.symbols[loop.range.variable] = self.index(loop.range.start)
            self.inline(body)
            return
        span, outer = self.range(loop.range), self.steps
        self.steps = outer if span.axis else [*outer, span]
        self.builder.loop(span, [], lambda: self.inline(body))
        self.steps = outer

    def upcoming(self, plan: ProductPlan) -> Upcoming | None:
        """The tile to fetch ahead. With several products, each is in use long enough without."""
        loads = _whole_loads(self.recipe(plan.vectors), plan.vectors)
        if len(self.plans) > 1 or not loads or plan.lanes not in self.spans:
            return None
        load = loads[0]
        size = self.survey.size(plan.vectors.axes) * load.buffer.dtype.size
        if is_resident(plan, self.survey) if plan.has_panels else size < _LARGE_OPERAND_BYTES:
            return None
        depth = self.spans.get(plan.depth) or self.axis(plan.depth)
        at = self.index(load.indices[0])
        return upcoming_tile(
            self.buffer(load.buffer), at, self.spans[plan.lanes], depth, self.steps
        )

    def pack(self, plan: ProductPlan, as_vectors: bool) -> Matrix:
        value, kept = (plan.vectors, plan.lanes) if as_vectors else (plan.scalars, plan.rows)
        recipe = self.recipe(value)
        if loads := _whole_loads(recipe, value):
            in_depth = stride_along(loads[0], kept) != 1
        else:  # it is computed here, along the kernel's vectors
            in_depth = all(other.lanes is not kept for other in self.plans.values())

        def build() -> tuple[Value, Axis, Axis]:
            if recipe:
                return self.recompute(value, recipe, kept, plan.depth)
            return self[value], self.axis(kept), self.axis(plan.depth)

        name = value.name or (loads[0].buffer.name if loads else "operand")
        extents = self.extents[kept], self.extents[plan.depth]
        sources = self.row_reader(plan, recipe, kept), self.in_place(plan, recipe, kept)
        operand = Operand(name, *extents, in_depth, build, *sources)
        if as_vectors:
            return pack_vectors(self.builder, plan, operand, self.target.vector_bytes)
        return pack_scalars(self.builder, plan, operand)

    def recipe(self, value: Value) -> list[ir.Compute]:
        return recipe_of(value, self.producers, self.written, lambda v: bool(v.axes))

    def row_reader(
        self, plan: ProductPlan, recipe: list[ir.Compute], kept: Axis
    ) -> RowReader | None:
        """For a short recipe that gives a stretch of the depth in one register."""
        loads = [op for op in recipe if isinstance(op, ir.Load)]
        if (
            not 0 < len(recipe) <= _SHORT_RECIPE
            or any(op.result.dtype.size > plan.word.size for op in recipe)
            or any(stride_along(op, plan.depth) not in (0, 1) for op in loads)
        ):
            return None

        def read(row: Index, start: Index, lane: Axis) -> Value:
            copier = self.fork()
            copier.bind_axis(kept, None, row)
            copier.bind_axis(plan.depth, lane, start + lane)
            copier.inline(ir.Block(tuple(recipe)))
            return copier[recipe[-1].result]

        return read

    def in_place(self, plan: ProductPlan, recipe: list[ir.Compute], kept: Axis) -> Matrix | None:
        match recipe:
            case [ir.Load(mask=None) as load] if load.result.dtype is plan.element:
                along, down = stride_along(load, kept), stride_along(load, plan.depth)
                if along is not None and down is not None and 1 in (along, down):
                    start = load.indices[0].substitute({kept: ZERO, plan.depth: ZERO})
                    start, along, down = self.indices((start, along, down))
                    return Matrix(self.buffer(load.buffer), start, along, down)
                # Matrix registers load their rows at one stride.
                if down == 1 and not (plan.on_matrices or is_gathered(load.indices[0])):
                    row_start = functools.partial(self.row_start, load, kept, plan.depth)
                    return Matrix(self.buffer(load.buffer), ZERO, ZERO, ONE, row_start=row_start)
        return None

    def row_start(self, load: ir.Load, kept: Axis, depth: Axis, row: Index) -> Index:
        copier = self.fork()
        copier.bind_axis(kept, None, row)
        copier.bind_axis(depth, None, ZERO)
        return copier.index(load.indices[0])

    def recompute(
        self, value: Value, recipe: list[ir.Compute], kept: Axis, depth: Axis
    ) -> tuple[Value, Axis, Axis]:
        """Compute an operand on new axes, so that its packing gets its own loops and lanes."""
        copier = self.fork()
        for old in (kept, depth):
            new = self.builder.axis(old.name, self.extents[old].length)
            copier.bind_axis(old, new, Index.of(new))
        copier.inline(ir.Block(tuple(recipe)))
        return copier[value], copier.axis(kept), copier.axis(depth)


def _whole_loads(recipe: list[ir.Compute], value: Value) -> list[ir.Load]:
    return [op for op in recipe if isinstance(op, ir.Load) and op.result.axes == value.axes]
