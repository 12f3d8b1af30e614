"""Reductions across the points of a `par`."""

from __future__ import annotations

from collections.abc import Sequence

from loopcast.codegen.index import ONE, Index, maximum, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.ir.analysis import accesses
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.nodes import Buffer, Value
from loopcast.codegen.ir.rewriter import Rewriter, map_kernels

_MOST_PARTS = 4096


def total_across_grid(program: ir.Program) -> ir.Program:
    """Give each chunk of a grid a total of its own, and combine those in a second kernel.

    Needs: a unified program. Guarantees: no `par` combines every point's value into one element.
    Chunks depend on sizes alone, so the bits do not depend on the number of threads.

        par i { store s[] add= x }    ->    par c { store parts[c] = the total of chunk c }
                                            store s[] = add(load s[], reduce add(load parts[c]))
    """
    return map_kernels(program, _split)


def grid_totals(par: ir.Par) -> list[ir.Store]:
    """The stores by which every point, once, adds to one element that nothing else touches."""
    touched = accesses(par)
    return [
        op
        for op in par.body.ops
        if isinstance(op, ir.Store) and op.combine in reducers.SIMPLE and op.buffer in par.uses
        if not (op.mask or op.axes or op.values) and all(i.symbols <= par.uses for i in op.indices)
        if sum(access.buffer is op.buffer for access in touched) == 1
    ]


def _split(kernel: ir.Kernel) -> list[ir.Op]:
    par = kernel.par
    if par is None or not (totals := grid_totals(par)):
        return [kernel]
    r, outer = Rewriter(), par.ranges[0]
    b = r.builder
    # Tiles have no width yet, so each element has a part, and a tile uses that of its first.
    count = maximum(outer.stop - outer.start if outer.axis else outer.trips, 0)
    chunk = ONE if outer.axis else maximum(count.ceil_div(_MOST_PARTS), 1)
    used = count if outer.axis else minimum(count, _MOST_PARTS)

    def neutral() -> list[Value]:
        return [reducers.identity_values(b, str(op.combine), [op.value])[0] for op in totals]

    def nest(spans: Sequence[ir.Range], so_far: Sequence[Value]) -> Sequence[Value]:
        if spans:
            return b.loop(r.range(spans[0]), so_far, lambda *now: nest(spans[1:], now))
        r.inline(ir.Block(tuple(op for op in par.body.ops if op not in totals)))
        pairs = zip(totals, so_far, strict=True)
        return [b.apply(str(op.combine), total, r[op.value]) for op, total in pairs]

    def put(parts: Sequence[Buffer], at: Index, values: Sequence[Value]) -> None:
        for buffer, value in zip(parts, values, strict=True):
            b.store(buffer, [at], value)

    def first(parts: Sequence[Buffer]) -> None:
        r.inline(ir.Block(kernel.body.ops[:-1]))
        span = r.range(outer) if outer.axis else new_range("part", 0, used)
        at, inner = Index.of(span.variable) - span.start, list(par.ranges[1:])
        if not outer.axis:
            start = outer.start + at * chunk * outer.stride
            stop = minimum(start + chunk * outer.stride, outer.stop)
            inner.insert(0, outer._replace(start=start, stop=stop))
        b.par([span], lambda: put(parts, at, nest(inner, neutral())))

    def second(parts: Sequence[Buffer]) -> None:
        axis = b.axis("part", used)
        for op, buffer in zip(totals, parts, strict=True):
            [total] = b.reduce(str(op.combine), [b.load(buffer, [Index.of(axis)])], [axis])
            before = b.load(op.buffer, op.indices)
            b.store(op.buffer, op.indices, b.apply(str(op.combine), before, total))

    def host() -> None:
        b.position = kernel.position
        parts = [b.alloc(f"{op.buffer.name}_parts", op.buffer.dtype, [used]) for op in totals]
        if outer.axis:
            b.kernel(
                f"{kernel.name}_clear",
                lambda: put(parts, Index.of(b.axis("part", used)), neutral()),
            )
        b.kernel(kernel.name, lambda: first(parts))
        b.kernel(f"{kernel.name}_total", lambda: second(parts))

    return list(b.block(host).ops)
