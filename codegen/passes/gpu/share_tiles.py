"""Ragged loops in a grid that is too small for the device."""

import dataclasses

from loopcast.codegen.index import Index, estimate, maximum, minimum, product
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import accesses, ordered_accesses, written_buffers
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.dependence import Dependences
from loopcast.codegen.ir.rewriter import Rewriter, map_kernels, map_ops

# A share is whole tiles of any width up to this.
_UNIT = 128


def share_tiles(program: ir.Program, processors: int) -> ir.Program:
    """Give each of several programs a share of a tile loop whose limits differ from point to point.

    Needs: a unified program whose addresses are not flat. Guarantees: the same results. It takes a
    loop of independent trips that makes all of a point's stores.

        par e { for m0, m in tiles(a, b) }    ->    par e; share in range(0, 33) {
                                                      for m0, m in tiles(a + share * length, ...) }
    """

    def share(kernel: ir.Kernel) -> ir.Kernel:
        if (par := kernel.par) is None or any(span.axis for span in par.ranges):
            return kernel
        count = -(-2 * processors // max(estimate(product(span.trips for span in par.ranges)), 1))
        if count < 2 or (loop := _sole_loop(par)) is None:
            return kernel
        shares, span = new_range("share", 0, count), loop.range
        unit = span.step or Index.of(_UNIT)
        length = maximum(span.stop - span.start, 0).ceil_div(unit * count) * unit
        # From a negative start, slices count from the end and may meet. Then one share has all.
        length = maximum(length, (span.start - span.stop) * maximum(minimum(span.start, 0), -1))
        start = span.start + length * shares.variable
        own = span._replace(start=start, stop=minimum(start + length, span.stop))
        shared = dataclasses.replace(loop, range=own)
        body = map_ops(par.body, ir.For, lambda op: shared if op is loop else op)
        wider = dataclasses.replace(par, ranges=(*par.ranges, shares), body=body)
        return dataclasses.replace(kernel, body=ir.Block((*kernel.body.ops[:-1], wider)))

    return map_kernels(program, share)


def _sole_loop(par: ir.Par) -> ir.For | None:
    loops = (op for op in par.body.walk() if isinstance(op, ir.For | ir.While))
    loop = next(loops, None)
    if not isinstance(loop, ir.For) or loop.range.axis is None or loop.results:
        return None
    if (loop.range.stop - loop.range.start).symbols <= par.uses:
        return None
    inside, written = set(accesses(loop)), written_buffers(par)
    if any(op not in inside and op.buffer in written for op in ordered_accesses(par)):
        return None
    from_zero = loop.range._replace(start=maximum(loop.range.start, 0))
    alone = ir.Kernel("", ir.Block((dataclasses.replace(loop, range=from_zero),)))
    [simplified] = Rewriter().run_on(alone).body.ops
    assert isinstance(simplified, ir.For)
    analysis = Dependences(simplified)
    return None if any(next(analysis.on(buffer), None) for buffer in analysis.buffers) else loop
