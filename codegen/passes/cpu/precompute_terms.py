"""Takes out of a recurrence the costly work that does not wait for it."""

from __future__ import annotations

from collections.abc import Sequence

from loopcast.codegen.index import ZERO, Index, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, address, cost, is_plain, recipe_of
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.nodes import Value
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter, map_kernels
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code
from loopcast.codegen.passes.common.spread_loops import is_innermost

_STRIP, _FEWEST_TRIPS = 128, 16
# In instructions: the least that an operation costs to be worth vectors, and that all of them do.
_COSTLY, _LEAST_SAVED = 6, 12


def precompute_terms(program: ir.Program) -> ir.Program:
    """Compute in vectors, a strip at a time, what the trips of a scalar loop do not hand on.

    Needs: a unified program whose loops have been spread. Guarantees: the same bits.

        for i carry(s) {                  for first in range(0, n, 128) {
          e = exp(load x[i])        ->      store terms[k] = exp(load x[first + k])
          yield mul(s, e) }                 for k carry(s) { yield mul(s, load terms[k]) } }
    """

    def split(kernel: ir.Kernel) -> ir.Kernel:
        loops = (op for op in kernel.body.walk() if isinstance(op, ir.For))
        if not (found := {loop: terms for loop in loops if (terms := _find_terms(loop))}):
            return kernel
        rewriter = OpRewriter(
            ir.For, lambda r, op: _split(r, op, found[op]) if op in found else None
        )
        return without_dead_code(rewriter.run_on(kernel))

    return map_kernels(program, split)


def _find_terms(loop: ir.For) -> dict[Value, list[ir.Compute]]:
    """The costly values that later work needs, each with the ops that compute it."""
    span, body = loop.range, loop.body
    if (
        span.is_scalar
        or span.axis
        or span.trips.bounds[1] < _FEWEST_TRIPS
        or not is_innermost(loop)
    ):
        return {}
    if not any(map(_is_costly, body.ops)) or not all(map(is_plain, body.walk())):
        return {}
    if any(isinstance(entity, ir.Axis) for op in (loop, *body.walk()) for entity in op.uses):
        return {}
    early: dict[Value, ir.Op] = {}
    costly: set[Value] = set()
    for op in body.ops:
        inner = op.uses - loop.uses - {span.variable}
        if isinstance(op, ir.Compute) and inner <= early.keys() and _may_be_early(op, loop):
            early[op.result] = op
            costly.update([op.result] * (_is_costly(op) or not costly.isdisjoint(inner)))
    late = (op for op in body.ops if not (isinstance(op, ir.Compute) and op.result in early))
    needed = costly & {*body.yields, *(entity for op in late for entity in op.uses)}
    recipes = {x: recipe_of(x, early, set(), early.__contains__) for x in early if x in needed}
    terms = {x: ops for x, ops in recipes.items() if any(span.variable in op.uses for op in ops)}
    # Cheap operations hide behind a carried value's latency. In a scatter they all take time.
    moved = {op for ops in terms.values() for op in ops if isinstance(op, ir.Apply)}
    saved = sum(cost(op) for op in moved if _is_costly(op) or not loop.initial)
    return terms if saved >= max(_LEAST_SAVED, 2 * len(terms)) else {}


def _is_costly(op: ir.Op) -> bool:
    return isinstance(op, ir.Apply) and op.result.dtype.is_float and cost(op) >= _COSTLY


def _may_be_early(op: ir.Compute, loop: ir.For) -> bool:
    """A load has to run along its array, and to stay clear of what the loop stores."""
    if not isinstance(op, ir.Load):
        return not isinstance(op, ir.Apply) or op.result.dtype.is_float or cost(op) < _COSTLY
    variable, at = loop.range.variable, address(op)
    stride = at.stride(variable) if at.symbols - {variable} <= loop.uses else None
    if stride is None or stride * loop.range.stride not in (-1, 0, 1):
        return False
    stores = (x for x in accesses(loop) if isinstance(x, ir.Store) and x.buffer is op.buffer)
    pairs = (zip(op.indices, store.indices, strict=True) for store in stores)
    return all(any((i - j).constant and i.symbols <= loop.uses for i, j in each) for each in pairs)


def _split(r: Rewriter, loop: ir.For, terms: dict[Value, list[ir.Compute]]) -> Results:
    b, span, like = r.builder, loop.range, r.carried(loop.body.params)
    start, stride, trips = r.indices((span.start, span.stride, span.trips))
    recipes = {op for ops in terms.values() for op in ops}
    strips = {x: b.alloc(x.name or "terms", x.dtype, [Index.of(_STRIP)]) for x in terms}

    def strip(first: Index, *before: Value) -> Sequence[Value]:
        lanes = b.axis(span.variable.name, count := minimum(trips - first, _STRIP))
        r.symbols[span.variable] = start + (first + lanes) * stride
        r.inline(ir.Block(tuple(op for op in loop.body.ops if op in recipes)))
        for value, buffer in strips.items():
            b.store(buffer, [Index.of(lanes)], r[value])
        inner = new_range(span.variable.name, ZERO, count)._replace(is_scalar=True)

        def trip(*now: Value) -> Sequence[Value]:
            r.symbols[span.variable] = start + (first + inner.variable) * stride
            r.bind(loop.body.params, now)
            for op in loop.body.ops:
                if isinstance(op, ir.Compute) and op.result in strips:
                    r.bind([op.result], [b.load(strips[op.result], [Index.of(inner.variable)])])
                else:
                    r.visit(op)
            return r.each(loop.body.yields)

        return b.loop(inner, before, trip, like)

    outer = new_range("first", 0, trips, _STRIP)
    return b.loop(
        outer, r.each(loop.initial), lambda *now: strip(Index.of(outer.variable), *now), like
    )
