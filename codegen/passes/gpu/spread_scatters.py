"""Scatters that use the whole device."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from loopcast.codegen.dtypes import F32, F64, I32, I64, DType
from loopcast.codegen.index import ZERO, Index, estimate, maximum, product, total
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, dependents, is_whole
from loopcast.codegen.ir.builder import Builder, narrowest_index_dtype, new_range
from loopcast.codegen.ir.expr import Expr, select
from loopcast.codegen.ir.nodes import Buffer, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels
from loopcast.codegen.options import MathMode
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code

# So few updates are done before another kernel would have started.
_FEWEST_TRIPS = 16
# The indices that an owner looks through at a time.
_SEARCHED = 1024


def spread_scatters(program: ir.Program, processors: int, math: MathMode) -> ir.Program:
    """Run side by side the trips of a loop that only writes to places which it has loaded.

    Needs: a unified program whose buffers have shapes. Guarantees: the results of running them in
    order, but that combining stores are regrouped. There are three forms:

        for i { store y[k] add= x }    ->    axis i; store y[k] add= x
        for i { store y[k] = x }       ->    axis i; store last[k] max= i
                                             axis i; store y[k] = x if eq(load last[k], i)
        for i { store y[k] = f(load y[k]) }    ->    par owner { for each i with k % P == owner }
    """

    def spread(kernel: ir.Kernel) -> Sequence[ir.Op]:
        if (loop := _find_loop(kernel)) is None:
            return [kernel]
        scatter, [store, *others] = _Scatter(kernel, loop), _touches(loop)
        if others or not isinstance(store, ir.Store):
            return scatter.by_owners(2 * processors)
        if store.combine is None:
            return scatter.keep_last(store)
        if store.combine == "add" and store.buffer.dtype is F32 and math is MathMode.EXACT:
            return scatter.add_widely(store)
        return scatter.combine(store)

    return map_kernels(program, spread)


def _touches(loop: ir.For) -> list[ir.Load | ir.Store]:
    """The accesses to what it writes."""
    written = {op.buffer for op in accesses(loop) if isinstance(op, ir.Store)}
    return [op for op in accesses(loop) if op.buffer in written]


def _find_loop(kernel: ir.Kernel) -> ir.For | None:
    """The kernel's one loop, if it works lane by lane, and writes one array through indices."""
    ops = [op for op in kernel.body.walk() if op is not kernel.par]
    loop = next((op for op in (kernel.par or kernel).body.ops if isinstance(op, ir.For)), None)
    if (
        loop is None
        or loop.results
        or loop.range.axis
        or loop.range.trips.bounds[1] < _FEWEST_TRIPS
    ):
        return None
    touches, spans = _touches(loop), (loop.range, *(kernel.par.ranges if kernel.par else ()))
    if len({op.buffer for op in touches}) != 1 or not is_whole(buffer := touches[0].buffer):
        return None
    lengths = [span.stop - span.start for span in spans]
    if any(span.axis and span.step is not None for span in spans):
        return None
    lengths += [span.step for span in spans if span.step is not None]

    def is_plain(op: ir.Op) -> bool:
        if isinstance(op, ir.If):
            return not (op.results or op.otherwise.ops)
        if isinstance(op, ir.Load | ir.Store) and op.buffer is buffer:
            return op in touches and not isinstance(op, ir.Atomic)
        if isinstance(op, ir.DefineAxis):
            lengths.append(op.axis.count or ZERO)
        kinds = ir.Const, ir.IndexValue, ir.NonNegative, ir.Apply, ir.Cast, ir.Broadcast, ir.Load
        return op is loop or isinstance(op, (*kinds, ir.DefineAxis))

    if not all(map(is_plain, ops)) or not all(n.symbols <= kernel.uses for n in lengths):
        return None
    loads = [op for op in accesses(loop) if isinstance(op, ir.Load)]
    moving = [op for op in loads if loop.range.variable in op.uses]
    found = {v for op in (*moving, *dependents(loop.body.walk(), moving)) for v in op.values}
    return loop if any(not found.isdisjoint(i.symbols) for i in touches[0].indices) else None


class _Copier(Rewriter):
    """Copies the loop's body once, and has masks stand for its branches."""

    def __init__(self, keeps_stores: bool = False) -> None:
        super().__init__()
        self.keeps_stores = keeps_stores
        self.active: Value | None = None
        # The axes that were trips or points.
        self.lanes = ir.NO_AXES
        self.innermost: ir.Axis
        self.masks: dict[ir.Op, Value | None] = {}

    def mask(self, op: ir.Load | ir.Store) -> Value | None:
        return self.builder.both(self.masks[op], self[op.mask])

    def spread(self, span: ir.Range) -> None:
        """Make a range into an axis. A tile becomes the whole range."""
        length = span.stop - span.start if span.axis else span.trips
        axis = self.builder.axis((span.axis or span.variable).name, maximum(length, 0))
        if span.axis:
            self.bind_axis(span.axis, axis, Index.of(axis))
        self.symbols[span.variable] = self.index(span.start) + (
            0 if span.axis else span.stride * axis
        )
        self.innermost = axis
        self.lanes |= set() if span.axis or length == 1 else {axis}

    def rewrite(self, op: ir.Op) -> Results:
        self.masks[op] = outer = self.active
        match op:
            case ir.If():
                self.active = self.builder.both(outer, self[op.condition])
                self.inline(op.then)
                self.active = outer
            case ir.Load():
                return self.load(op, mask=self.mask(op))
            case ir.For():
                self.inline(op.body)
            case ir.Store():
                return self.access(op, mask=self.mask(op)) if self.keeps_stores else None
            case _ if not (isinstance(op, ir.DefineAxis) and op.axis.count is None):
                return super().rewrite(op)
        return None


class _Places:
    """Where a spread store writes, as a key that says which updates meet, and the rest of a row."""

    def __init__(self, r: _Copier, store: ir.Store) -> None:
        self.b, self.at, self.mask = r.builder, r.indices(store.indices), r.mask(store)
        self.axes = ir.axes_of(*self.at, r[store.value], self.mask)
        if store.combine:  # every update counts, even if it is just like another
            self.axes |= r.lanes | r.axis_set(store.axes)
        self.value = self.b.broadcast(r[store.value], self.axes)
        trips = r.innermost
        along = ir.axes_of(self.mask) | {trips}
        for index in self.at * len(self.at):
            along |= ir.axes_of(index) if along & ir.axes_of(index) else set()
        keyed = [d for d, index in enumerate(self.at) if along & ir.axes_of(index)]
        self.key = [self.at[d] for d in keyed]
        self.key_shape = [(store.buffer.shape or ())[d] for d in keyed]
        # Later trips get higher numbers.
        order = [trips, *ir.in_order(along - {trips})]
        self.count = product(axis.extent for axis in order)
        self.dtype = narrowest_index_dtype(self.count)
        number = ir.row_major_offset(order, tuple(axis.extent for axis in order))
        self.number = self.b.index(number, self.dtype)
        self.row = [Index.of(axis) for axis in ir.in_order(self.axes - along)]
        self.row_shape = [axis.extent for axis in ir.in_order(self.axes - along)]
        self.own = [number, *self.row]
        # Whether the lanes of a row are sure to have an element each.
        self.has_plain_rows = ir.axes_of(*self.at) == self.axes and all(
            any(ir.axes_of(index) == {axis} and index.stride(axis) == 1 for index in self.at)
            for axis in self.axes - along
        )

    def is_chosen(self, chosen: Buffer) -> Value | None:
        found = self.b.load(chosen, self.key, self.mask)
        return self.b.both(self.mask, self.b.apply("eq", found, self.number))


class _Scatter:
    def __init__(self, kernel: ir.Kernel, loop: ir.For) -> None:
        self.kernel, self.loop = kernel, loop
        self.spans = kernel.par.ranges if kernel.par else ()
        self.head = ir.Block(kernel.body.ops[:-1] if kernel.par else ())
        self.body = (kernel.par or kernel).body
        self.ops: list[ir.Op] = []

    def alloc(self, name: str, dtype: DType, shape: Sequence[Index]) -> Buffer:
        buffer = Buffer.dense(name, dtype, shape)
        self.ops.append(ir.Alloc(buffer, position=self.kernel.position))
        return buffer

    def launch(self, suffix: str, b: Builder) -> None:
        kernel = ir.Kernel(self.kernel.name + suffix, b.outermost(), position=self.kernel.position)
        self.ops.append(without_dead_code(kernel))

    def spread(self) -> _Copier:
        r = _Copier()
        r.inline(self.head)
        for span in (*self.spans, self.loop.range):
            r.spread(span)
        r.inline(self.body)
        return r

    def each_update(self, suffix: str, write: Callable[[_Copier], object]) -> None:
        write(r := self.spread())
        self.launch(suffix, r.builder)

    def each_element(
        self, suffix: str, buffer: Buffer, value: Callable[[Builder, list[Index]], Value]
    ) -> None:
        b = Builder()
        b.position = self.kernel.position
        at = [Index.of(b.axis("i", size)) for size in buffer.shape or ()]
        b.store(buffer, at, value(b, at))
        self.launch(suffix, b)

    def combine(self, store: ir.Store) -> list[ir.Op]:
        p = _Places(self.spread(), store)
        p.b.store(store.buffer, p.at, p.value, p.mask, store.combine)
        self.launch("", p.b)
        return self.ops

    def keep_last(self, store: ir.Store) -> list[ir.Op]:
        """Find the last update of each place, and then let only that one write."""
        like = _Places(self.spread(), store)
        if ir.axes_of(*like.at) != like.axes:
            return [self.kernel]
        last = self.alloc("last", like.dtype, like.key_shape)

        def clear(r: _Copier) -> None:
            p = _Places(r, store)
            p.b.store(last, p.key, p.b.const(0, p.dtype), p.mask, "any")

        def claim(r: _Copier) -> None:
            p = _Places(r, store)
            p.b.store(last, p.key, p.number, p.mask, "max")

        if estimate(last.count) <= estimate(like.count):
            self.each_element("_clear", last, lambda b, _: b.const(0, last.dtype))
        else:
            self.each_update("_clear", clear)
        self.each_update("_claim", claim)
        self.each_update("", lambda r: r.access(store, mask=_Places(r, store).is_chosen(last)))
        return self.ops

    def add_widely(self, store: ir.Store) -> list[ir.Op]:
        """Total in float64. The float32 instruction flushes subnormals, and long sums drift."""
        like, out = _Places(self.spread(), store), store.buffer
        # Where the array is the larger, one update of each place keeps its total.
        shape = [like.count, *like.row_shape]
        is_sparse = like.has_plain_rows and estimate(product(shape)) < estimate(out.count)
        totals = self.alloc("totals", F64, shape if is_sparse else out.shape or ())
        keepers = self.alloc("keepers", like.dtype, like.key_shape) if is_sparse else None

        def finished(
            b: Builder, at: Sequence[Index], own: list[Index], mask: Value | None
        ) -> Value:
            before = Expr(b, b.load(out, at, mask)).cast(F64)
            return (before + Expr(b, b.load(totals, own, mask))).cast(F32).value

        def add(r: _Copier) -> None:
            p = _Places(r, store)
            at: Sequence[Index] = p.at
            if keepers:
                at = [Index.of(p.b.cast(p.b.load(keepers, p.key, p.mask), I64)), *p.row]
            p.b.store(totals, at, p.b.cast(p.value, F64), p.mask, "add")

        if keepers is None:
            self.each_element("_clear", totals, lambda b, _: b.const(-0.0, F64))
            self.each_update("", add)
            self.each_element("_total", out, lambda b, at: finished(b, at, at, None))
            return self.ops

        def clear(r: _Copier) -> None:
            p = _Places(r, store)
            p.b.store(keepers, p.key, p.number, p.mask, "any")
            p.b.store(totals, p.own, p.b.const(-0.0, F64))

        def finish(r: _Copier) -> None:
            p = _Places(r, store)
            mask = p.is_chosen(keepers)
            p.b.store(out, p.at, finished(p.b, p.at, p.own, mask), mask)

        for suffix, write in (("_clear", clear), ("", add), ("_total", finish)):
            self.each_update(suffix, write)
        return self.ops

    def by_owners(self, wanted: int) -> list[ir.Op]:
        """Have each program look through all the indices, and do in order those that it owns."""
        loop, touches, r = self.loop, _touches(self.loop), _Copier(keeps_stores=True)
        ops = list(loop.body.walk())
        steered = {v for op in (*touches, *dependents(ops, touches)) for v in op.values}
        tests = [op.condition for op in ops if isinstance(op, ir.If)]
        tests += [op.mask for op in accesses(loop) if op.mask]
        key = [
            index
            for index, *others in zip(*(op.indices for op in touches), strict=True)
            if set(others) <= {index} and not ir.axes_of(index)
            if steered.isdisjoint(index.symbols) and not index.symbols <= loop.uses
        ]
        points = [span for span in self.spans if not span.axis]
        fewest = wanted // max(estimate(product(span.trips for span in points)), 1)
        fewest = int(min(fewest, (loop.range.trips // _FEWEST_TRIPS).bounds[1]))
        if not key or fewest < 2 or ir.axes_of(*tests) or not steered.isdisjoint(tests):
            return [self.kernel]
        # A prime number of owners shares out indices of any stride.
        count = next(n for n in itertools.count(fewest) if all(n % k for k in range(2, n)))
        b, owners = r.builder, new_range("owner", 0, count)

        def search(span: ir.Range, lanes: ir.Axis) -> None:
            finder = _Copier()
            r.fork(finder)
            first = r.index(loop.range.start) + loop.range.stride * span.variable
            finder.symbols[loop.range.variable] = first + loop.range.stride * lanes
            finder.inline(loop.body)
            owner = Expr(b, b.index(total(finder.indices(key)) % count))
            lane = Expr(b, b.index(lanes, I32))
            is_own = owner.eq(Expr(b, b.index(owners.variable)))
            # Trips that touch nothing need no owner.
            mask, *others = {finder.mask(op) for op in touches}
            own = select(is_own & Expr(b, mask) if mask and not others else is_own, lane, _SEARCHED)

            def following(after: Expr) -> list[Value]:
                later = select(own > after, own, _SEARCHED).value
                at = Expr(b, b.reduce("min", [later], [lanes])[0])
                return [(at < _SEARCHED).value, at.value]

            def update(_: Value, at: Value) -> list[Value]:
                r.symbols[loop.range.variable] = first + loop.range.stride * b.cast(at, I64)
                r.inline(loop.body)
                return following(Expr(b, at))

            b.while_loop(following(lane.like(-1)), update)

        def point() -> None:
            for span in self.spans:
                if span.axis:
                    r.spread(span)
            r.inline(ir.Block(tuple(op for op in self.body.ops if op is not loop)))
            b.position = loop.position
            lanes = b.axis("lane", _SEARCHED, is_fixed=True)
            span = new_range("searched", 0, loop.range.trips, axis=lanes)
            b.loop(span, [], lambda: search(span, lanes))

        r.inline(self.head)
        b.position = self.kernel.position
        b.par([*map(r.range, points), owners], point)
        self.launch("", b)
        return self.ops
