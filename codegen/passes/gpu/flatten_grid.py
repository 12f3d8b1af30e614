"""The launch grid of a GPU kernel."""

from __future__ import annotations

from loopcast.codegen.index import Index, maximum, product
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.builder import new_range
from loopcast.codegen.ir.rewriter import Results, Rewriter


def flatten_grid(program: ir.Program) -> ir.Program:
    """Number the points of each grid, since only a GPU grid's first dimension may be large.

    Needs: no tails. Guarantees: every `par` is `pid in range(0, count)`.

        par i in range(0, m); j in range(0, 64, 16)    ->    par pid in range(0, 4 * m)
                                                             { i = pid // 4; j = 16 * (pid % 4) }
    """
    return _Flattener().run(program)


class _Flattener(Rewriter):
    def rewrite(self, op: ir.Op) -> Results:
        if not isinstance(op, ir.Par):
            return super().rewrite(op)
        # An empty range can have a negative count, and two of those would multiply to points.
        trips = [maximum(self.index(span.trips), 0) for span in op.ranges]
        grid = new_range("pid", 0, product(trips))

        def body() -> None:
            rest = Index.of(grid.variable)
            for number, span in reversed(list(enumerate(op.ranges))):
                point = rest % trips[number] if number else rest
                at = self.index(span.start) + point * self.index(span.stride)
                self.symbols[span.variable] = self.builder.named(span.variable.name, at)
                rest //= trips[number]
            self.inline(op.body)

        self.builder.par([grid], body)
        return None
