"""From a local array to the formula for its elements."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from loopcast.codegen.index import Index, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import (
    cost,
    counted_axis,
    effects_in,
    is_gathered,
    recipe_of,
)
from loopcast.codegen.ir.nodes import Axis, Buffer, Value
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code

# In instructions: what all the loads of an array may cost together, and one that is a gather.
_MOST_REPEATED, _MOST_GATHERED = 128, 8


def forward_temporaries(kernel: ir.Kernel, may_scatter: bool = False) -> ir.Kernel:
    """Compute an element where it is read, if its array is filled once and by a short formula.

    Needs: addresses that are not flat. Guarantees: the same bits. Nothing moves into a loop. An
    array that is read through a reshape stays, since its sources would be read out of order, unless
    the target `may_scatter` its loads.

        store wide[j] = mul(load x[j], two)
        a = load wide[i + 2]                    ->    a = mul(load x[i + 2], two)
    """
    # An array that is made from another has its turn once that is gone.
    while forwards := _Finder(kernel, may_scatter).forwards():
        kernel = without_dead_code(_Forwarder(forwards).run_on(kernel))
    return kernel


class _Forward(NamedTuple):
    """A load gives `value`, as `recipe` makes it again with these indices for the store's axes."""

    value: Value
    moves: dict[Axis, Index]
    recipe: list[ir.Compute]


class _Finder:
    def __init__(self, kernel: ir.Kernel, may_scatter: bool) -> None:
        self.kernel, self.may_scatter = kernel, may_scatter
        self.ops = list(kernel.body.walk())
        self.allocs = [op for op in self.ops if isinstance(op, ir.Alloc)]

    def forwards(self) -> dict[ir.Op, _Forward]:
        if not self.allocs or effects_in(self.kernel):
            return {}
        self.times = {op: time for time, op in enumerate(self.ops)}
        self.producers = {value: op for op in self.ops for value in op.values}
        self.tiles = {span.axis: span for op in self.ops for span in op.loop_ranges}
        self.stores: dict[Buffer, list[ir.Store]] = defaultdict(list)
        self.loads: dict[Buffer, list[ir.Load]] = defaultdict(list)
        for op in self.ops:
            if isinstance(op, ir.Store):
                self.stores[op.buffer].append(op)
            elif isinstance(op, ir.Load):
                self.loads[op.buffer].append(op)
        found: dict[ir.Op, _Forward] = {}
        for block in (self.kernel.body, *(block for op in self.ops for block in op.blocks)):
            for op in block.ops:
                if isinstance(op, ir.Alloc) and (own := self.of(op.buffer, block)):
                    is_ready = found.keys().isdisjoint(o for f in own.values() for o in f.recipe)
                    found |= own if is_ready else {}
        return found

    def of(self, buffer: Buffer, block: ir.Block) -> dict[ir.Op, _Forward] | None:
        stores, loads = self.stores[buffer], self.loads[buffer]
        if len(stores) != 1 or (store := stores[0]) not in block.ops or not self.fills(store):
            return None
        following = block.ops[block.ops.index(store) + 1 :]
        if not set(_outside_loops(following)).issuperset(loads):
            return None
        forwards: dict[ir.Op, _Forward] = {
            load: forward for load in loads if (forward := self.plan(store, load))
        }
        work = sum(cost(op) for forward in forwards.values() for op in forward.recipe)
        return forwards if len(forwards) == len(loads) and work <= _MOST_REPEATED else None

    def fills(self, store: ir.Store) -> bool:
        def covers(index: Index, size: Index) -> bool:
            if not isinstance(axis := index.atom, Axis):
                return size == 1
            if size == axis.count or (span := self.tiles.get(axis)) is None:
                return size == axis.count
            made = (self.producers.get(s) for s in size.symbols if isinstance(s, Value))
            counts = (
                op.values[0] for op in made if op and counted_axis(op, self.producers) is axis
            )
            lengths = {minimum(count, span.stop - span.variable) for count in counts}
            # A front end may have bounded the length by that of the whole range.
            is_bounded = any(t.kind == "min" and t.left in lengths for t in size.compounds)
            return size in lengths or (is_bounded and size.atom is not None)

        is_plain = store.mask is None and store.combine is None
        moving = [index for index in store.indices if index != 0]
        pairs = zip(store.indices, store.buffer.shape or (), strict=True)
        return is_plain and len(set(moving)) == len(moving) and all(covers(*p) for p in pairs)

    def plan(self, store: ir.Store, load: ir.Load) -> _Forward | None:
        pairs = zip(store.indices, load.indices, strict=True)
        moves = {old.atom: new for old, new in pairs if isinstance(old.atom, Axis) and old != new}
        if store.value.axes.isdisjoint(moves):
            return _Forward(store.value, moves, [])
        recipe = recipe_of(store.value, self.producers, set(), lambda v: bool(v.axes & {*moves}))
        is_overwritten = any(
            self.times[op] < self.times[other] < self.times[load] or self.repeats(op, store)
            for op in recipe
            if isinstance(op, ir.Load)
            for other in self.stores[op.buffer]
        )
        is_dear = any(map(is_gathered, moves.values())) and sum(map(cost, recipe)) > _MOST_GATHERED
        is_scattered = any(
            term.kind in ("//", "%") and ir.axes_of(term.left)
            for index in moves.values()
            for term in index.compounds
        )
        if not recipe or is_overwritten or is_dear or (is_scattered and not self.may_scatter):
            return None
        return _Forward(store.value, moves, recipe)

    def repeats(self, source: ir.Load, store: ir.Store) -> bool:
        """Whether a loop that began after the source was read holds the store."""
        return any(
            self.times[source] < self.times[op] < self.times[store] and store in op.body.walk()
            for op in self.ops[self.times[source] : self.times[store]]
            if isinstance(op, ir.For | ir.While)
        )


def _outside_loops(ops: tuple[ir.Op, ...]) -> Iterator[ir.Op]:
    for op in ops:
        yield op
        for block in op.blocks if isinstance(op, ir.If) else ():
            yield from _outside_loops(block.ops)


class _Forwarder(Rewriter):
    def __init__(self, forwards: dict[ir.Op, _Forward]) -> None:
        super().__init__()
        self.forwards = forwards
        self.gone = {op.buffer for op in forwards if isinstance(op, ir.Load)}

    def rewrite(self, op: ir.Op) -> Results:
        if not (isinstance(op, ir.Load | ir.Store) and op.buffer in self.gone):
            return super().rewrite(op)
        if isinstance(op, ir.Store):
            return None
        b, mask, (value, moves, recipe) = self.builder, self[op.mask], self.forwards[op]
        copier = self.fork(
            OpRewriter(ir.Load, lambda r, load: r.load(load, mask=b.both(mask, r[load.mask])))
        )
        for axis, index in moves.items():
            copier.bind_axis(axis, None, self.index(index))
        copier.inline(ir.Block(tuple(recipe)))
        element = b.cast(copier[value], op.result.dtype)
        return b.apply("select", mask, element, b.const(0, element.dtype)) if mask else element
