"""Simplification."""

from __future__ import annotations

import math

from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.passes.common.remove_dead_code import remove_dead_code


def simplify(program: ir.Program) -> ir.Program:
    """Fold constants, share repeated work, and drop what is dead or trivially decided.

    Needs: a unified program. Guarantees: the same bits in every result. No serial loop is known
    to run less than twice, unless it is over tiles; no branch has a constant condition.

        for j in range(0, 8, 8) { store y[j] = a }    ->    store y[0] = a
        x / 4.0                                       ->    x * 0.25
    """
    return remove_dead_code(_Simplifier().run(program))


class _Simplifier(Rewriter):
    def range(self, span: ir.Range) -> ir.Range:
        new = super().range(span)
        if new.step is not None and new.trips == 1:
            self.symbols[span.variable] = new.start
        return new

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        match op:
            case ir.For(range=span) if span.step is not None:
                trips = self.index(span.trips)
                if trips.bounds[1] <= 0:
                    return self.each(op.initial)
                if trips == 1 and span.axis is None:
                    self.symbols[span.variable] = self.index(span.start)
                    return self.enter(op.body, self.each(op.initial))
            case ir.If() if (known := b.constant_of(self[op.condition])) is not None:
                return self.inline(op.then if known else op.otherwise)
            case ir.Apply(operator="div", operands=(x, divisor)):
                number, dtype = b.constant_of(self[divisor]), divisor.dtype
                # Only a power of two has an exact reciprocal.
                if (
                    number
                    and abs(math.frexp(number)[0]) == 0.5
                    and dtype.round(1 / number) * number == 1
                ):
                    return b.apply("mul", self[x], b.const(1 / number, dtype))
        return super().rewrite(op)
