"""From an element that a loop keeps returning to, to a value."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.index import ZERO, Index, minimum, symbols_of
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, is_plain
from loopcast.codegen.ir.counters import Counters
from loopcast.codegen.ir.dependence import Access
from loopcast.codegen.ir.nodes import Buffer, Value
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels
from loopcast.codegen.passes.common.promote_temporaries import promote_temporaries

# The loops and branches around an op, outermost first.
Path = tuple[ir.Op, ...]
Place = tuple[Index, ...]


def promote_elements(program: ir.Program) -> ir.Program:
    """Load an element before a scalar loop that does not move along it, and store it afterwards.

    Needs: a unified program whose addresses are not flat. Guarantees: the same bits. An element
    is stored only if the loop would have stored it. Lanes then gather it once, not on each trip.

        for k { store y[i] = add(load y[i], x) }   ->   s = for k carry(so_far = load y[i]) { ... }
                                                        store y[i] = s
    """

    def promote(kernel: ir.Kernel) -> ir.Kernel:
        ops = list(kernel.body.walk())
        if any(isinstance(op, ir.If | ir.While) and op.condition.axes for op in ops):
            return kernel
        known, loops = Counters(kernel), (op for op in ops if isinstance(op, ir.For))
        found = {loop: elements for loop in loops if (elements := _elements(loop, known))}
        return promote_temporaries(_Promoter(found).run_on(kernel)) if found else kernel

    return map_kernels(program, promote)


class _Element:
    """The accesses of one loop to one element."""

    def __init__(self, loop: ir.For, paths: dict[Access, Path], known: Counters) -> None:
        self.accesses = list(paths)
        self.buffer, self.place = self.accesses[0].buffer, self.accesses[0].indices
        stores: dict[Access, Path] = {a: p for a, p in paths.items() if isinstance(a, ir.Store)}
        self.is_stored = bool(stores)
        # Indices that are all nonnegative just when the loop touches it, and when it stores it.
        self.when_touched, self.when_stored = (_when(loop, each) for each in (paths, stores))
        if known.is_inside(self.buffer, self.place):
            self.when_touched = []


def _when(loop: ir.For, paths: dict[Access, Path]) -> list[Index] | None:
    """What decides whether any of the accesses happens, if that is known before the loop."""
    shortest = min((path for op, path in paths.items() if op.mask is None), key=len, default=())
    if not shortest or any(path[: len(shortest)] != shortest for path in paths.values()):
        return None
    margins = [op.range.stop - op.range.start - 1 for op in shortest if isinstance(op, ir.For)]
    return margins if len(margins) == len(shortest) and symbols_of(margins) <= loop.uses else None


def _paths(op: ir.Op, path: Path = ()) -> Iterator[tuple[Access, Path]]:
    if isinstance(op, ir.Load | ir.Store):
        yield op, path
    for block in op.blocks:
        for inner in block.ops:
            yield from _paths(inner, (*path, op))


def _elements(loop: ir.For, known: Counters) -> list[_Element]:
    if any(isinstance(op, ir.DefineAxis) or not is_plain(op) for op in loop.body.walk()):
        return []
    if any(isinstance(entity, ir.Axis) for entity in loop.uses):
        return []
    places: dict[Buffer, dict[Place, dict[Access, Path]]] = defaultdict(lambda: defaultdict(dict))
    for op, path in _paths(loop):
        if op.buffer in loop.uses:
            places[op.buffer][op.indices][op] = path
    found = []
    for buffer, own in places.items():
        touches = [op for op in accesses(loop) if op.buffer is buffer]
        if any(op.combine if isinstance(op, ir.Store) else _is_wide(op) for op in touches):
            continue
        fixed = [place for place in own if symbols_of(place) <= loop.uses]
        if not any(isinstance(op, ir.Store) for op in touches):
            # Any compiler moves a load that is the same in every lane.
            fixed = [place for place in fixed if not symbols_of(place).isdisjoint(known.ranges)]
        elif len(fixed) < len(own) or not all(_differ(*p) for p in itertools.combinations(own, 2)):
            continue
        found += [_Element(loop, own[place], known) for place in fixed]
    return [element for element in found if element.when_touched is not None]


def _is_wide(op: ir.Load) -> bool:
    return op.result.dtype is not op.buffer.dtype


def _differ(first: Place, second: Place) -> bool:
    return any((a - b).constant for a, b in zip(first, second, strict=True))


class _Promoter(Rewriter):
    """Moves each element to a temporary of its own, which `promote_temporaries` makes a value."""

    def __init__(self, elements: dict[ir.For, list[_Element]]) -> None:
        super().__init__()
        self.elements = elements
        # For each access: where its element is kept, and where it says that it has stored it.
        self.homes: dict[ir.Op, tuple[Buffer, Buffer]] = {}

    def rewrite(self, op: ir.Op) -> Results:
        if isinstance(op, ir.For) and op in self.elements:
            return self.loop(op)
        if not (isinstance(op, ir.Load | ir.Store) and op in self.homes):
            return super().rewrite(op)
        b, (home, is_stored) = self.builder, self.homes[op]
        mask, now = self[op.mask] or b.const(True, BOOL), b.load(home, [])
        if isinstance(op, ir.Load):
            return b.apply("select", mask, now, b.const(0, home.dtype))
        b.store(home, [], b.apply("select", mask, self[op.value], now))
        b.store(is_stored, [], b.apply("or", b.load(is_stored, []), mask))
        return None

    def holds(self, margins: Sequence[Index]) -> Value:
        return self.builder.nonnegative(functools.reduce(minimum, self.indices(margins), ZERO))

    def loop(self, op: ir.For) -> Sequence[Value]:
        b = self.builder
        elements = [each for each in self.elements[op] if each.accesses[0] not in self.homes]
        for each in elements:
            home = b.alloc(f"{each.buffer.name}_element", each.buffer.dtype, ())
            is_stored = b.alloc("", BOOL, ())
            mask = self.holds(each.when_touched or ())
            b.store(home, [], b.load(self.buffer(each.buffer), self.indices(each.place), mask))
            self.homes.update(dict.fromkeys(each.accesses, (home, is_stored)))
        results = self.copy_loop(op, self.each(op.initial))
        for each in (each for each in elements if each.is_stored):
            home, is_stored = self.homes[each.accesses[0]]
            when = each.when_stored
            mask = b.load(is_stored, []) if when is None else self.holds(when)
            b.store(self.buffer(each.buffer), self.indices(each.place), b.load(home, []), mask)
        return results
