"""From scalar loops to axes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from loopcast.codegen.index import estimate, maximum, symbols_of
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.ir.analysis import address, cost, is_computed, is_rare, is_update
from loopcast.codegen.ir.dependence import has_own_elements
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels
from loopcast.codegen.ir.totals import exact_totals
from loopcast.codegen.passes.common.total_across_grid import grid_totals
from loopcast.codegen.reasons import Topic, because

# A loop that is surely shorter than this is left for the one around it.
_SHORTEST, _SHORTEST_TOTAL = 8, 32
# For a CPU's choice: the lanes of a vector, what one lane's own access costs in instructions, the
# longest stride that shuffles serve instead, and the trips of a `while`.
_LANES, _LANE_ACCESS, _NEAR, _WHILE_TRIPS = 8, 5, 4, 8
# A processor overlaps one loop of so many trips with the next. The latency is in instructions.
_OVERLAPPED_TRIPS, _FLOAT_LATENCY = 64, 8


def spread_loops(program: ir.Program, for_gpu: bool) -> ir.Program:
    """Run the iterations of a loop side by side, so that scalar code gets vectors.

    Needs: a unified program. Guarantees: the same results. In each nest the innermost serial loop
    is spread of those in which no iteration touches what another writes, which carry nothing but
    totals of integers or flags, and whose lanes would run the loops inside equally often. A `par`
    is spread if that has left it with no axes. A CPU leaves a nest if its lanes would do much of
    their work one by one.

        par i in range(0, n) { x = load a[i]; ... }    ->    axis i = n; x{i} = load a[i]; ...
    """

    def spread(kernel: ir.Kernel) -> ir.Kernel:
        if not any(map(is_innermost, kernel.body.walk())) and kernel.par is None:
            return kernel
        inner = _InnerLoops(for_gpu)
        kernel = inner.run_on(kernel)
        if (par := kernel.par) is not None and len(kernel.body.ops) == 1:
            totals = grid_totals(par)
            obstacle = _obstacle(par)
            if not (obstacle or for_gpu):
                obstacle = _atomic(par, totals) or _cpu_obstacle(par)
            if not obstacle:
                spreader = _Spreader(totals)
                spreader.spread(par.ranges, par.body)
                return dataclasses.replace(kernel, body=spreader.builder.outermost())
            inner.refused = {par: obstacle, **inner.refused}
        for loop, (why, culprit) in inner.refused.items():
            because(None, Topic.SCALAR, why, loop, culprit)
        return kernel

    return map_kernels(program, spread)


class _Obstacle(NamedTuple):
    """Why a loop is not spread."""

    why: str
    culprit: ir.Op | None = None


def _atomic(par: ir.Par, totals: Sequence[ir.Store]) -> _Obstacle | None:
    for op in par.body.walk():
        if is_update(op) and op not in totals:
            return _Obstacle("its atomic updates may meet at one element", op)
    return None


def _obstacle(loop: ir.For | ir.Par) -> _Obstacle | None:
    """What keeps the iterations from being lanes, even if they are independent."""
    if any(span.axis for span in loop.loop_ranges):
        return _Obstacle("it runs over tiles")
    # For each value, the loop variables that it will vary with.
    variables = frozenset(span.variable for span in loop.loop_ranges)
    varies: dict[ir.Entity, frozenset[ir.Entity]] = {v: frozenset([v]) for v in variables}

    def along(entities: Iterable[ir.Entity]) -> frozenset[ir.Entity]:
        return frozenset().union(*(varies.get(entity, ()) for entity in entities))

    for op in loop.body.walk():
        if isinstance(op, ir.Effect):
            return _Obstacle("it grows memory or calls out of the program", op)
        if isinstance(op, ir.DefineAxis | ir.Alloc) or any(isinstance(e, ir.Axis) for e in op.uses):
            return _Obstacle("each iteration makes an array", op)
        limits = (i for span in op.loop_ranges for i in (span.start, span.stop, span.stride))
        if along(symbols_of(limits)):
            return _Obstacle("the limits of an inner loop differ from lane to lane", op)
        if (
            isinstance(op, ir.Store)
            and not op.combine
            and along(symbols_of(op.indices)) != variables
        ):
            return _Obstacle("a store does not give each iteration an element of its own", op)
        carried = [param for block in op.blocks for param in block.params]
        own = variables if op.blocks or isinstance(op, ir.Atomic) else along(op.uses)
        varies.update(dict.fromkeys((*op.values, *carried), own))
    return None


def _cpu_obstacle(loop: ir.Op) -> _Obstacle | None:
    if any(span.is_scalar for span in loop.loop_ranges):
        return _Obstacle("it is written with vectorize=False")
    return _gathers(loop)


def _gathers(loop: ir.Op) -> _Obstacle | None:
    """Whether, in a loop with others inside, lanes that go to memory one by one cost too much."""
    assert isinstance(loop, ir.For | ir.Par)
    if not any(isinstance(op, ir.For | ir.While) for op in loop.body.walk()):
        return None
    work = list(_weighted(loop.body, 1))
    saved = (_LANES - 1) * sum(trips * _scalar_cost(op) for op, trips in work)
    # Lanes divide one by one, and in a `while` those that have left go on doing so.
    whiles = (op for op in loop.body.walk() if isinstance(op, ir.While))
    if division := next((op for w in whiles for op in w.body.walk() if _divides(op, loop)), None):
        return _Obstacle("its lanes would divide integers one by one", division)
    worst = None
    for span in loop.loop_ranges:
        varying: set[ir.Entity] = {span.variable}
        for op in loop.body.walk():
            if not varying.isdisjoint(op.uses):
                varying.update(op.values, *(block.params for block in op.blocks))
        scattered = {op: trips for op, trips in work if _is_scattered(op, span, varying)}
        if _LANES * _LANE_ACCESS * sum(scattered.values()) <= saved:
            return None
        worst = max(scattered, key=scattered.__getitem__)
    return _Obstacle("its lanes would spend their time on scattered elements", worst)


def _divides(op: ir.Op, loop: ir.For | ir.Par) -> bool:
    """Whether it divides wide integers, by other than a power of two."""
    if isinstance(op, ir.IndexValue):
        divisors = [term.right.constant for term in op.index.compounds if term.kind in ("//", "%")]
    elif isinstance(op, ir.Apply) and op.operator in ("floordiv", "mod", "fmod"):
        constants = {
            c.result: int(c.value)
            for c in loop.body.walk()
            if isinstance(c, ir.Const) and c.result.dtype.is_integer
        }
        divisors = [constants.get(op.operands[1])]
    else:
        return False
    is_wide = op.result.dtype.is_integer and op.result.dtype.bits == 64
    return is_wide and any(not divisor or divisor.bit_count() != 1 for divisor in divisors)


def _weighted(block: ir.Block, trips: int) -> Iterator[tuple[ir.Op, int]]:
    """Each op, with a guess at how often it runs, or for a loop its body."""
    for op in block.ops:
        each = _WHILE_TRIPS if isinstance(op, ir.While) else 1
        times = trips * (max(estimate(op.range.trips), 1) if isinstance(op, ir.For) else each)
        yield op, times
        for inner in op.blocks:
            if not (isinstance(op, ir.If) and is_rare(inner)):
                yield from _weighted(inner, times)


def _scalar_cost(op: ir.Op) -> int:
    """Without lanes, each trip of a long loop waits for the floats that the one before gives it."""
    is_long = isinstance(op, ir.For) and estimate(op.range.trips) > _OVERLAPPED_TRIPS
    if is_long and any(value.dtype.is_float for value in op.values):
        return _FLOAT_LATENCY
    return 0 if op.blocks else cost(op)


def _is_scattered(op: ir.Op, span: ir.Range, varying: set[ir.Entity]) -> bool:
    if not isinstance(op, ir.Load | ir.Store) or varying.isdisjoint((at := address(op)).symbols):
        return False
    stride = at.stride(span.variable) if varying & at.symbols == {span.variable} else None
    return stride is None or not 0 < abs((stride * span.stride).constant or 0) <= _NEAR


def is_spreadable(op: ir.Op) -> bool:
    """Whether it is a serial loop whose trips can be lanes, unlike those of any loop inside it."""
    return _is_candidate(op) and _serial_obstacle(op) is None


def is_innermost(op: ir.Op) -> bool:
    return isinstance(op, ir.For | ir.While) and not any(o.loop_ranges for o in op.body.walk())


def _is_candidate(op: ir.Op) -> bool:
    if not isinstance(op, ir.For) or is_innermost(op):
        return is_innermost(op)
    # Values may go through scratch on their way round the inner loops, so the lanes need a bound.
    if _totals(op) is None or is_computed(op.range.stop - op.range.start):
        return False
    return all(_serial_obstacle(inner) for inner in op.body.walk() if inner.loop_ranges)


def _serial_obstacle(loop: ir.Op) -> _Obstacle | None:
    if not isinstance(loop, ir.For):
        return _Obstacle("each trip decides whether there is another")
    if _totals(loop) is None:
        carried = ", ".join(filter(None, (value.name for value in loop.body.params)))
        return _Obstacle(f"it carries {carried or 'a value'} from one trip to the next")
    if obstacle := _obstacle(loop):
        return obstacle
    if loop.range.trips.bounds[1] < _SHORTEST:
        return _Obstacle("it has too few trips")
    if not has_own_elements(loop):
        return _Obstacle("one trip may touch an element that another writes")
    return None


def _totals(loop: ir.For) -> list[str] | None:
    """The reducers of what it carries, if it is long enough to repay joining their lanes."""
    if all(value.dtype.is_bool for value in loop.results):
        return exact_totals(loop)
    length = loop.range.stop - loop.range.start
    is_long = not is_computed(length) and length.bounds[1] >= _SHORTEST_TOTAL
    return exact_totals(loop) if is_long else None


class _Spreader(Rewriter):
    def __init__(self, totals: Sequence[ir.Store] = ()) -> None:
        super().__init__()
        self.totals = totals
        self.lanes: ir.Axes = ir.NO_AXES

    def spread(self, spans: Sequence[ir.Range], body: ir.Block) -> list[ir.Axis]:
        for span in spans:
            axis = self.builder.axis(span.variable.name, maximum(self.index(span.trips), 0))
            self.symbols[span.variable] = self.index(span.start) + self.index(span.stride) * axis
            self.lanes |= {axis}
        self.inline(body)
        lanes, self.lanes = self.lanes, ir.NO_AXES
        return list(ir.in_order(lanes))

    def carried(self, values: Iterable[Value]) -> list[Value]:
        return [Value(v.dtype, v.axes | self.lanes, v.name) for v in super().carried(values)]

    def rewrite(self, op: ir.Op) -> Results:
        if not (isinstance(op, ir.Store) and op.combine and self.lanes):
            return super().rewrite(op)
        b, value = self.builder, self.builder.broadcast(self[op.value], self.lanes)
        if op not in self.totals:
            return self.access(op, value=value)
        buffer, at = self.buffer(op.buffer), self.indices(op.indices)
        [total] = b.reduce(op.combine, [value], ir.in_order(self.lanes))
        b.store(buffer, at, b.apply(op.combine, b.load(buffer, at), total))
        return None


class _InnerLoops(_Spreader):
    def __init__(self, for_gpu: bool) -> None:
        super().__init__()
        self.for_gpu = for_gpu
        self.refused: dict[ir.Op, _Obstacle] = {}

    def rewrite(self, op: ir.Op) -> Results:
        if not _is_candidate(op):
            return super().rewrite(op)
        if obstacle := _serial_obstacle(op) or (None if self.for_gpu else _cpu_obstacle(op)):
            self.refused[op] = obstacle
            return super().rewrite(op)
        assert isinstance(op, ir.For)
        b, totals = self.builder, list(zip(_totals(op) or (), op.body.params, strict=True))
        for reducer, param in totals:
            self.bind([param], reducers.identity_values(b, reducer, [param]))
        lanes, results = self.spread([op.range], op.body), []
        for (reducer, _), first, part in zip(totals, op.initial, op.body.yields, strict=True):
            [rest] = b.reduce(reducer, [b.broadcast(self[part], frozenset(lanes))], lanes)
            results.append(b.apply(reducer, self[first], rest))
        return results
