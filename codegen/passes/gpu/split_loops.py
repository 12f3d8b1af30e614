"""Long loops in a grid that is too small for the device."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopcast.codegen.index import (
    ONE,
    Index,
    estimate,
    maximum,
    minimum,
    power_of_two_above,
    product,
)
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.ir.analysis import accesses, address, nested, ordered_accesses
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code
from loopcast.codegen.passes.gpu.blocking.blocks import lanes_of
from loopcast.codegen.passes.gpu.insert_barriers import follows_tile
from loopcast.codegen.passes.gpu.recurrences import Recurrences, Total

# A part reads at least so many bytes, and so many times what it hands on.
_LEAST_READ, _READ_FOR_KEPT = 32 << 10, 8
# Fewer parts do not repay another launch.
_FEWEST_PARTS = 4
# A product's tile is this large. Such parts are dear, and pay only if half the device is idle.
_HEAVY_BYTES = 8 << 10
# The elements of the parts that are joined at a time.
_JOINED = 4096
_LARGE = 1 << 24


def split_loops(program: ir.Program, processors: int) -> ir.Program:
    """Give each long loop of a small grid a kernel, in which programs share its trips.

    Needs: a blocked program. Guarantees: the same results, with sums regrouped. It takes loops over
    tiles that carry only totals, and online softmaxes. So it serves few long rows, deep products
    and attention with few queries. What stands between the loops is computed again in each kernel.

        par i { s = for k0, k in tiles(0, n) ...      par i; part { store parts[part, i] = for ... }
                store y[i] = s }                 ->   par i { store y[i] = reduce add(load parts) }
    """
    return map_kernels(program, lambda kernel: _split(kernel, processors))


def _steps(op: ir.Op) -> list[ir.Op]:
    """The ops that each program runs at most once, in order, without the branches around them."""
    if isinstance(op, ir.Kernel | ir.Par) or (isinstance(op, ir.If) and not op.condition.axes):
        return [step for block in op.blocks for inner in block.ops for step in _steps(inner)]
    return [op]


def _innermost(loop: ir.For) -> ir.For:
    """The loop that has the trips, if this one only cuts them into runs."""
    span = loop.range
    end = span.variable + span.stride
    for op in loop.body.ops:
        if isinstance(op, ir.For) and op.range.start == Index.of(span.variable):
            others = (other.uses for other in loop.body.ops if other is not op)
            is_used = span.variable in op.body.uses.union(*others)
            if not (is_used or span.axis) and op.range.stop in (end, minimum(end, span.stop)):
                return _innermost(op)
    return loop


def _bytes_read(block: ir.Block) -> int:
    count = 0
    for op in block.ops:
        trips = max(estimate(op.range.trips), 1) if isinstance(op, ir.For) else 1
        count += trips * sum(map(_bytes_read, op.blocks))
        count += lanes_of(op.result) * op.result.dtype.size if isinstance(op, ir.Load) else 0
    return count


class _Loop:
    """A loop that may be split, and what its parts hand on."""

    def __init__(self, op: ir.For, kernel: ir.Kernel, producers: dict[Value, ir.Op]) -> None:
        self.op, self.inner, self.found = op, _innermost(op), Recurrences(op, producers)
        self.totals = [total for total in self.found.totals if total]
        self.trips = maximum((op.range.stop - op.range.start).ceil_div(self.inner.range.stride), 0)
        self.kept = [self._reduced(value, kernel) for value in op.results]
        self.kept_bytes = sum(lanes_of(value) * value.dtype.size for value, _ in self.kept)
        read = max(_bytes_read(self.inner.body), 1)
        fewest_trips = math.ceil(max(_LEAST_READ, _READ_FOR_KEPT * self.kept_bytes) / read)
        self.most_parts = self.trips // fewest_trips

    def _reduced(self, value: Value, kernel: ir.Kernel) -> tuple[Value, ir.Reduce | None]:
        """What a part keeps of a result: its reduction, if that is all that is needed of it."""
        users = [op for op in kernel.body.walk() if value in op.uses]
        total = self.found.totals[self.op.results.index(value)]
        is_plain = total is not None and not any(each.top is not None for each in self.totals)
        match users:
            case [ir.Reduce(reducer=reducer) as user] if is_plain and Total(reducer) == total:
                blocks = (block for op in nested(kernel) for block in op.blocks)
                if not any(value in block.yields for block in blocks):
                    return user.results[0], user
        return value, None

    def can_split(self) -> bool:
        if len(self.totals) < len(self.op.results):
            return False
        stores = [op for op in ordered_accesses(self.op) if isinstance(op, ir.Store)]
        is_softmax = any(total.top is not None for total in self.totals)
        # A total that is written in a `range` loop keeps its order.
        if self.inner.range.axis is None and not is_softmax:
            return False
        loops = (op for op in self.inner.body.walk() if isinstance(op, ir.For | ir.While))
        branches = (op for op in nested(self.op) if isinstance(op, ir.If))
        steered = (op for op in branches if not self.found.free(op.condition))
        # These may reach one element from several tiles, or depend on earlier ones.
        deeper = {op for loop in loops for op in accesses(loop)}
        deeper.update(op for branch in steered for op in accesses(branch))
        for store in stores:
            places = {address(op) for op in accesses(self.op) if op.buffer is store.buffer}
            if len(places) > 1 or store in deeper or not follows_tile(store, self.inner):
                return False
        return all(self.found.free(*store.uses) for store in stores)


def _split(kernel: ir.Kernel, processors: int) -> Sequence[ir.Op]:
    spans, ops = kernel.par.ranges if kernel.par else (), _steps(kernel)
    programs = product(maximum(span.trips, 0) for span in spans)
    inside = list(kernel.body.walk())
    cannot_repeat = any(isinstance(op, ir.Alloc | ir.Atomic) for op in inside)
    if programs.bounds[1] >= processors or cannot_repeat:
        return [kernel]
    producers = {value: op for op in inside for value in op.values}
    every = (_Loop(op, kernel, producers) for op in ops if isinstance(op, ir.For))
    loops = [loop for loop in every if _at_most(loop.most_parts, kernel) >= _FEWEST_PARTS]
    if not loops or not all(loop.can_split() for loop in loops) or _has_hazards(ops, loops):
        return [kernel]
    is_heavy = any(loop.kept_bytes >= _HEAVY_BYTES for loop in loops)
    if is_heavy and 2 * programs.bounds[1] > processors:
        return [kernel]
    return _Stages(kernel, loops, programs, 2 * processors).ops()


def _at_most(index: Index, kernel: ir.Kernel) -> float:
    """A bound. Sizes that have none count as large, so that the few chunks of one stay few."""
    sizes = (s for s in index.symbols if s in kernel.uses and not isinstance(s, Value))
    return index.substitute({s: Index.of(_LARGE) for s in sizes if s.high == math.inf}).bounds[1]


def _has_hazards(ops: Sequence[ir.Op], loops: Sequence[_Loop]) -> bool:
    """Whether it matters that the other ops load in every kernel, and store only in the last."""
    split = [loop.op for loop in loops]
    inside = [access for op in split for access in ordered_accesses(op)]
    others = [op for op in ops if op not in split]
    outside = [access for op in others for access in ordered_accesses(op)]
    shared = {op.buffer for op in inside} & {op.buffer for op in outside}
    early = [a for op in ops[: ops.index(split[-1])] if op not in split for a in accesses(op)]
    loaded = {op.buffer for op in (*inside, *outside) if isinstance(op, ir.Load)}
    return any(
        isinstance(op, ir.Store) and op.buffer in buffers
        for touched, buffers in (([*inside, *outside], shared), (early, loaded))
        for op in touched
    )


class _Parts(NamedTuple):
    number: Index
    buffers: list[ir.Buffer]


class _Stages:
    def __init__(self, kernel: ir.Kernel, loops: list[_Loop], programs: Index, wanted: int) -> None:
        self.kernel, self.loops = kernel, loops
        self.spans = kernel.par.ranges if kernel.par else ()
        self.parts: dict[_Loop, _Parts] = {}
        for loop in loops:
            count = Index.of(wanted).ceil_div(maximum(programs, 1))
            if loop.most_parts.symbols <= kernel.uses:
                count = minimum(count, maximum(loop.most_parts, 1))
            elif isinstance(most := loop.most_parts.bounds[1], int):
                count = minimum(count, most)
            buffers = [
                ir.Buffer.dense(
                    f"{p.name or 'loop'}_parts", v.dtype, [count * programs * lanes_of(v)]
                )
                for p, (v, _) in zip(loop.op.body.params, loop.kept, strict=True)
            ]
            self.parts[loop] = _Parts(count, buffers)

    def ops(self) -> list[ir.Op]:
        position, split = self.kernel.position, [loop.op for loop in self.loops]
        buffers = (buffer for parts in self.parts.values() for buffer in parts.buffers)
        ops: list[ir.Op] = [ir.Alloc(buffer, position=position) for buffer in buffers]
        ops += map(self.stage, self.loops)
        others = (
            access for op in _steps(self.kernel) if op not in split for access in accesses(op)
        )
        body = (self.kernel.par or self.kernel).body.ops
        ahead = itertools.takewhile(lambda op: split[0] not in nested(op), body)
        noted = {access for op in ahead for access in accesses(op) if _can_repeat(access)}
        has_more = any(isinstance(access, ir.Store) and access not in noted for access in others)
        return [*ops, self.stage(None)] if has_more else ops

    def stage(self, own: _Loop | None) -> ir.Kernel:
        """The kernel that runs one loop in parts, or else the one that stores what is left."""
        r = _Stage({loop.op: loop for loop in self.loops}, self.join, keeps_stores=own is None)
        b, share = r.builder, new_range("part", 0, self.parts[own].number if own else ONE)

        def reach(block: ir.Block) -> None:
            """Copy what leads up to the loop."""
            for op in block.ops:
                if own and op is own.op:
                    return self.run_part(r, own, Index.of(share.variable))
                if own and isinstance(op, ir.If) and own.op in nested(op):
                    arms = (arm if own.op in arm.walk() else ir.Block(()) for arm in op.blocks)
                    then, otherwise = (functools.partial(reach, arm) for arm in arms)
                    b.branch(r[op.condition], then, otherwise)
                    return None
                r.visit(op)
            return None

        def body() -> None:
            r.inline(ir.Block(self.kernel.body.ops[:-1] if self.kernel.par else ()))
            b.position = self.kernel.position
            spans = [*[share] * bool(own), *map(r.range, self.spans)]
            b.par(spans, lambda: reach((self.kernel.par or self.kernel).body))

        name = f"{self.kernel.name}_{'parts' if own else 'total'}"
        return without_dead_code(dataclasses.replace(self.kernel, name=name, body=b.block(body)))

    def place(self, r: Rewriter, value: Value, part: Index) -> list[Index]:
        axes = ir.in_order(value.axes)
        at = [(Index.of(span.variable) - span.start) // span.stride for span in self.spans]
        shape = (ONE, *(span.trips for span in self.spans), *(axis.extent for axis in axes))
        return [ir.row_major_offset([part, *r.indices([*at, *map(Index.of, axes)])], shape)]

    def run_part(self, r: _Stage, loop: _Loop, part: Index) -> None:
        b, op, (count, buffers) = r.builder, loop.op, self.parts[loop]
        b.position, step = op.position, loop.inner.range.stride
        start, trips = r.indices([op.range.start, loop.trips])
        first, last = (
            b.named(n, trips * (part + k) // count) for k, n in enumerate(("first", "last"))
        )
        stop = start + last * step
        if (op.range.stop - op.range.start) % step != 0:
            stop = minimum(stop, r.index(op.range.stop))
        r.loop, r.limits = loop, (start + first * step, stop)
        initial = []
        for value, total in zip(r.each(op.initial), loop.totals, strict=True):
            # The other reducers may take a value twice.
            if total.reducer in ("add", "mul"):
                [neutral] = reducers.identity_values(b, total.reducer, [value])
                if value is not neutral:
                    value = b.apply("select", b.nonnegative(-part), value, neutral)
            initial.append(value)
        r.bind(op.results, r.copy_loop(op, initial))
        for (value, reduction), buffer in zip(loop.kept, buffers, strict=True):
            if reduction:
                r.visit(reduction)
            b.store(buffer, self.place(r, value, part), r[value])

    def join(self, r: Rewriter, loop: _Loop) -> None:
        b, (count, buffers) = r.builder, self.parts[loop]
        b.position, kept = loop.op.position, [value for value, _ in loop.kept]

        def load(number: int, part: Index) -> Expr:
            return Expr(b, b.load(buffers[number], self.place(r, kept[number], part)))

        def fold(number: int, term: Callable[[Index], Expr]) -> Value:
            like, reducer = r.carried(kept[number : number + 1]), loop.totals[number].reducer
            width = min(max(_JOINED // lanes_of(like[0]), 1), power_of_two_above(count.bounds[1]))
            axis = b.axis("parts", width) if width > 1 else None
            span = new_range("part", 0, count, axis=axis)

            def add(so_far: Value) -> list[Value]:
                terms = term(Index.of(span.variable) + (axis or 0)).value
                return [b.apply(reducer, so_far, *b.reduce(reducer, [terms], filter(None, [axis])))]

            return b.loop(span, reducers.identity_values(b, reducer, like), add, like)[0]

        def rescaled(number: int, top: int, part: Index) -> Expr:
            decay = (load(top, part) - _finite(Expr(b, r[kept[top]]))).apply("exp")
            return load(number, part) * decay

        for number, (_, top) in enumerate(loop.totals):
            if top is None:
                r.bind([kept[number]], [fold(number, functools.partial(load, number))])
        for number, (_, top) in enumerate(loop.totals):
            if top is not None:
                total = Expr(b, fold(number, functools.partial(rescaled, number, top)))
                if loop.found.unguarded:  # the source subtracts -inf from itself, if all is masked
                    has_trips = Expr(b, b.nonnegative(r.index(loop.trips) - 1))
                    total = select(Expr(b, r[kept[top]]).eq(-math.inf) & has_trips, math.nan, total)
                r.bind([kept[number]], [total.value])


def _can_repeat(op: ir.Op) -> bool:
    """Whether it is anything but a store that must wait for the last kernel."""
    return not isinstance(op, ir.Store) or op.combine == "any"


def _finite(top: Expr) -> Expr:
    return select(top.eq(-math.inf), 0, top)


class _Stage(Rewriter):
    """Copies a kernel, and joins the parts of the loops that earlier kernels have run."""

    def __init__(
        self, loops: dict[ir.Op, _Loop], join: Callable[[Rewriter, _Loop], None], keeps_stores: bool
    ) -> None:
        super().__init__()
        self.loops, self.join, self.keeps_stores = loops, join, keeps_stores
        self.joined = {reduction for loop in loops.values() for _, reduction in loop.kept}
        # Once the kernel's own loop is reached: that, and the limits of this part of it.
        self.loop: _Loop | None = None
        self.limits = ONE, ONE

    def range(self, span: ir.Range) -> ir.Range:
        if self.loop is None:
            return super().range(span)
        start, stop = self.limits
        if span is self.loop.op.range:
            return super().range(span._replace(start=start, stop=stop))
        nest = (op for op in nested(self.loop.op) if isinstance(op, ir.For))
        if any(span is op.range and _innermost(op) is self.loop.inner for op in nest):
            # A run now starts anywhere, so it may reach past the part's end.
            return super().range(span._replace(stop=minimum(span.stop, stop)))
        return super().range(span)

    def rewrite(self, op: ir.Op) -> Results:
        # A part may be all masked where the whole loop is not.
        if self.loop and isinstance(op, ir.Apply) and op in self.loop.found.unguarded:
            x, top = (Expr(self.builder, self[value]) for value in op.operands)
            return (x - _finite(top)).value
        if self.loop is None and op in self.loops:
            self.join(self, self.loops[op])
        elif self.loop or (op not in self.joined and (self.keeps_stores or _can_repeat(op))):
            return super().rewrite(op)
        return None
