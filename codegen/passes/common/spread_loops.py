"""From scalar loops to axes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from loopcast.codegen.index import maximum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.dependence import has_own_elements
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels
from loopcast.codegen.passes.common.total_across_grid import grid_totals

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
        if not any(op.loop_ranges for op in kernel.body.walk()):
            return kernel
        kernel = _InnerLoops().run_on(kernel)
        par = kernel.par
        if par is None or len(kernel.body.ops) > 1 or not _can_spread(par):
            return kernel
        totals = grid_totals(par)
        if not with_atomics and any(_adds(op) and op not in totals for op in par.body.walk()):
            return kernel
        spreader = _Spreader(totals)
        spreader.spread(par.ranges, par.body)
        return dataclasses.replace(kernel, body=spreader.builder.outermost())

    return map_kernels(program, spread)


def _adds(op: ir.Op) -> bool:
    return isinstance(op, ir.Store) and op.combine not in (None, "any")


def _can_spread(loop: ir.For | ir.Par) -> bool:
    # For each value, the loop variables that it will vary with.
    variables = frozenset(span.variable for span in loop.loop_ranges)
    varies: dict[ir.Entity, frozenset[ir.Entity]] = {v: frozenset([v]) for v in variables}

    def along(entities: Iterable[ir.Entity]) -> frozenset[ir.Entity]:
        return frozenset().union(*(varies.get(entity, ()) for entity in entities))

    for op in loop.body.walk():
        if isinstance(op, ir.DefineAxis | ir.Alloc) or any(isinstance(e, ir.Axis) for e in op.uses):
            return False
        limits = (i for span in op.loop_ranges for i in (span.start, span.stop, span.stride))
        if along(symbol for limit in limits for symbol in limit.symbols):
            return False
        is_plain_store = isinstance(op, ir.Store) and op.combine is None
        if is_plain_store and along(s for i in op.indices for s in i.symbols) != variables:  # type: ignore[attr-defined]
            return False
        carried = [param for block in op.blocks for param in block.params]
        varies.update(
            dict.fromkeys((*op.values, *carried), variables if op.blocks else along(op.uses))
        )
    return all(span.axis is None for span in loop.loop_ranges)


def is_spreadable(op: ir.Op) -> bool:
    """Whether it is an innermost serial loop whose trips can be the lanes of an axis."""
    return (
        isinstance(op, ir.For)
        and _flags_raised(op) is not None
        and not any(inner.loop_ranges for inner in op.body.walk())
        and op.range.axis is None
        and op.range.trips.bounds[1] >= _SHORTEST
        and _can_spread(op)
        and has_own_elements(op)
    )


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
    def rewrite(self, op: ir.Op) -> Results:
        if not (isinstance(op, ir.For) and is_spreadable(op)):
            return super().rewrite(op)
        b, raising = self.builder, _flags_raised(op) or []
        lanes = self.spread([op.range], ir.Block(tuple(o for o in op.body.ops if o not in raising)))
        raised = (b.reduce("or", [self[o.operands[1]]], lanes)[0] for o in raising)
        return [b.apply("or", *pair) for pair in zip(self.each(op.initial), raised, strict=True)]
