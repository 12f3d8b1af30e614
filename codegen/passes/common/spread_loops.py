"""From scalar loops to axes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from loopcast.codegen.index import maximum, symbols_of
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.dependence import has_own_elements
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels
from loopcast.codegen.passes.common.total_across_grid import grid_totals
from loopcast.codegen.reasons import Topic, because

# A loop that is surely shorter than this is left for the one around it.
_SHORTEST = 8


def spread_loops(program: ir.Program, with_atomics: bool) -> ir.Program:
    """Run the iterations of a loop side by side, so that scalar code gets vectors.

    Needs: a unified program. Guarantees: the same results. Innermost serial loops are spread if no
    iteration touches what another writes, and they carry
    nothing but flags that they raise. A `par` is spread if that has left it with no axes, and
    every lane would run the loops inside equally often.

        par i in range(0, n) { x = load a[i]; ... }    ->    axis i = n; x{i} = load a[i]; ...
    """

    def spread(kernel: ir.Kernel) -> ir.Kernel:
        if not any(map(_is_innermost, kernel.body.walk())) and kernel.par is None:
            return kernel
        inner = _InnerLoops()
        kernel = inner.run_on(kernel)
        if (par := kernel.par) is not None and len(kernel.body.ops) == 1:
            totals = grid_totals(par)
            if not (obstacle := _obstacle(par) or (None if with_atomics else _atomic(par, totals))):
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
        if isinstance(op, ir.Store) and op.combine not in (None, "any") and op not in totals:
            return _Obstacle("its atomic additions may meet at one element", op)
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
        varies.update(
            dict.fromkeys((*op.values, *carried), variables if op.blocks else along(op.uses))
        )
    return None


def is_spreadable(op: ir.Op) -> bool:
    """Whether it is an innermost serial loop whose trips can be the lanes of an axis."""
    return _is_innermost(op) and _serial_obstacle(op) is None


def _is_innermost(op: ir.Op) -> bool:
    return isinstance(op, ir.For | ir.While) and not any(o.loop_ranges for o in op.body.walk())


def _serial_obstacle(loop: ir.Op) -> _Obstacle | None:
    if not isinstance(loop, ir.For):
        return _Obstacle("each trip decides whether there is another")
    if _flags_raised(loop) is None:
        carried = ", ".join(filter(None, (value.name for value in loop.body.params)))
        return _Obstacle(f"it carries {carried or 'a value'} from one trip to the next")
    if obstacle := _obstacle(loop):
        return obstacle
    if loop.range.trips.bounds[1] < _SHORTEST:
        return _Obstacle("it has too few trips")
    if not has_own_elements(loop):
        return _Obstacle("one trip may touch an element that another writes")
    return None


def _flags_raised(loop: ir.For) -> list[ir.Apply] | None:
    """The op that raises each carried flag, if the loop does nothing else with what it carries."""
    found = []
    for flag, following in zip(loop.body.params, loop.body.yields, strict=True):
        match [op for op in loop.body.ops if flag in op.uses]:
            case [ir.Apply(result, "or", [first, second]) as op] if (
                flag.dtype.is_bool and (result, first) == (following, flag) and second is not flag
            ):
                found.append(op)
            case _:
                return None
    used = (value for op in loop.body.ops for value in op.uses)
    return found if set(loop.body.yields).isdisjoint(used) else None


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
    def __init__(self) -> None:
        super().__init__()
        self.refused: dict[ir.Op, _Obstacle] = {}

    def rewrite(self, op: ir.Op) -> Results:
        if (is_innermost := _is_innermost(op)) and (obstacle := _serial_obstacle(op)):
            self.refused[op] = obstacle
        if not (is_innermost and isinstance(op, ir.For)) or op in self.refused:
            return super().rewrite(op)
        b, raising = self.builder, _flags_raised(op) or []
        lanes = self.spread([op.range], ir.Block(tuple(o for o in op.body.ops if o not in raising)))
        raised = (b.reduce("or", [self[o.operands[1]]], lanes)[0] for o in raising)
        return [b.apply("or", *pair) for pair in zip(self.each(op.initial), raised, strict=True)]
