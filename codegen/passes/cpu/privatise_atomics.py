"""Atomic updates of a small array, on a CPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from loopcast.codegen.index import ZERO, Index, maximum, minimum, total
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir import reducers
from loopcast.codegen.ir.analysis import accesses, has_own_lanes, work_of
from loopcast.codegen.ir.builder import Builder, new_range
from loopcast.codegen.ir.nodes import Buffer
from loopcast.codegen.ir.rewriter import Results, Rewriter, map_kernels
from loopcast.codegen.targets import CACHE_LINE, MOST_PRIVATE_ELEMENTS

_MOST_PARTS = 64
# A part does this many instructions for each element that it has to clear and to merge.
_WORK_FOR_AN_ELEMENT = 64


def privatise_atomics(program: ir.Program) -> ir.Program:
    """Cut a grid into parts that each update a copy of their own, and merge the copies afterwards.

    Needs: a unified program whose buffers have shapes. Guarantees: the same totals, regrouped. The
    parts depend on sizes alone, so the bits do not depend on the number of threads. It applies to
    a small array that a kernel only combines into. If its size varies, both versions are kept.

        par i { store c[k] add= w }   ->   par part { for i in its share { copies[part, k] += w } }
                                           for part { c[j] += copies[part, j] }
    """
    return map_kernels(program, _privatise)


def _privatise(kernel: ir.Kernel) -> Sequence[ir.Op]:
    uses: dict[Buffer, set[str | None]] = {}
    for op in accesses(kernel):
        uses.setdefault(op.buffer, set()).add(op.combine if type(op) is ir.Store else None)
    chosen = {
        buffer: reducer
        for buffer, (reducer, *others) in uses.items()
        if reducer in reducers.SIMPLE and not others and buffer in kernel.uses
        if buffer.shape is not None and buffer.count.bounds[0] <= MOST_PRIVATE_ELEMENTS
    }
    return _versions(kernel, chosen) if kernel.par else [kernel]


def _versions(kernel: ir.Kernel, chosen: dict[Buffer, str]) -> Sequence[ir.Op]:
    """A kernel with all the copies, one without the first that may be too large, and so on."""
    if not chosen:
        return [kernel]
    risky = [buffer for buffer in chosen if buffer.count.bounds[1] > MOST_PRIVATE_ELEMENTS]
    if not risky:
        return _with_copies(kernel, chosen)
    # Floats have the most to lose by atomics, so they go last.
    first = min(risky, key=lambda buffer: buffer.dtype.is_float)
    excess = total(maximum(buffer.count - MOST_PRIVATE_ELEMENTS, 0) for buffer in risky)
    rest = {buffer: reducer for buffer, reducer in chosen.items() if buffer is not first}
    # The host cannot compare sizes, but it can run a loop once or not at all.
    return [
        ir.For((), new_range("once", 0, runs), (), ir.Block((*ops,)), position=kernel.position)
        for runs, ops in (
            (1 - minimum(excess, 1), _with_copies(kernel, chosen)),
            (minimum(excess, 1), _versions(kernel, rest)),
        )
    ]


def _with_copies(kernel: ir.Kernel, chosen: dict[Buffer, str]) -> Sequence[ir.Op]:
    par, r = kernel.par, _Privatiser()
    assert par is not None
    b, outer = r.builder, par.ranges[0]
    # A tile that has no width yet may begin anywhere.
    count = maximum(outer.trips if outer.step else outer.stop - outer.start, 0)
    elements = maximum(total(buffer.count for buffer in chosen), 1)
    affordable = work_of(par, kernel.uses) // (elements * _WORK_FOR_AN_ELEMENT)
    parts = maximum(minimum(minimum(affordable, count), _MOST_PARTS), 1)

    def part(number: Index) -> None:
        r.part = number
        for buffer, reducer in chosen.items():
            at = Index.of(b.axis("i", buffer.count))
            b.store(
                r.copies[buffer], [number, at], reducers.scan_identity(b, reducer, buffer.dtype)
            )
        share = count.ceil_div(parts) * (outer.step or 1)
        start = outer.start + number * b.named("share", share)
        own = outer._replace(start=start, stop=minimum(start + b.named("share", share), outer.stop))
        r.copy_in_order([own, *par.ranges[1:]], par.body)

    def all_parts() -> None:
        r.inline(ir.Block(kernel.body.ops[:-1]))
        span = new_range("part", 0, parts)
        b.par([span], lambda: part(Index.of(span.variable)))

    b.position = kernel.position
    for buffer in chosen:
        # A cache line between copies keeps threads from sharing one.
        shape = parts, buffer.count + CACHE_LINE // buffer.dtype.size
        r.copies[buffer] = b.alloc(f"{buffer.name}_copies", buffer.dtype, shape)
    b.kernel(kernel.name, all_parts)
    for buffer, reducer in chosen.items():
        b.position = kernel.position
        b.kernel(f"{buffer.name}_merge", lambda: _merge(b, buffer, r.copies[buffer], reducer))  # noqa: B023
    return b.outermost().ops


def _merge(b: Builder, buffer: Buffer, copies: Buffer, reducer: str) -> None:
    at = tuple(Index.of(b.axis("i", size)) for size in buffer.shape or ())
    place = ir.row_major_offset(at, buffer.shape or ())

    def add(part: Index, so_far: ir.Value) -> list[ir.Value]:
        return [b.apply(reducer, so_far, b.load(copies, [part, place]))]

    [merged] = b.repeat(new_range("part", ZERO, (copies.shape or ())[0]), add, b.load(buffer, at))
    b.store(buffer, at, merged)


class _Privatiser(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.copies: dict[Buffer, Buffer] = {}
        self.part = ZERO

    def rewrite(self, op: ir.Op) -> Results:
        if not (isinstance(op, ir.Store) and op.buffer in self.copies):
            return super().rewrite(op)
        indices = self.part, ir.row_major_offset(op.indices, op.buffer.shape or ())
        private = dataclasses.replace(op, buffer=self.copies[op.buffer], indices=indices)
        if has_own_lanes(op):
            self.update_plainly(private)
        else:
            self.access(private)
        return None
