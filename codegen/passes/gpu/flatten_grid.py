"""The launch grid of a GPU kernel."""

from __future__ import annotations

from loopcast.codegen.index import Index, maximum, product
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.rewriter import OpRewriter, Results, Rewriter


def flatten_grid(program: ir.Program) -> ir.Program:
    """Number the points of each grid, since only a GPU grid's first dimension may be large.

    Needs: no tails. Guarantees: every `par` is `pid in range(0, count)`.

        par i in range(0, m); j in range(0, 64, 16)    ->    par pid in range(0, 4 * m)
                                                             { i = pid // 4; j = 16 * (pid % 4) }
    """
    return OpRewriter(ir.Par, _flatten).run(program)


def _flatten(r: Rewriter, op: ir.Par) -> Results:
    # An empty range can have a negative count, and two of those would multiply to points.
    trips = [maximum(r.index(span.trips), 0) for span in op.ranges]
    grid = new_range("pid", 0, product(trips))

    def body() -> None:
        rest = Index.of(grid.variable)
        for number, span in reversed(list(enumerate(op.ranges))):
            point = rest % trips[number] if number else rest
            at = r.index(span.start) + point * r.index(span.stride)
            r.symbols[span.variable] = r.builder.named(span.variable.name, at)
            rest //= trips[number]
        r.inline(op.body)

    r.builder.par([grid], body)
    return ()
