"""Cuts a range where conditions on it flip, as those of a concatenation or a padding do."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.index import ZERO, Index, Symbol, estimate, maximum, minimum
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.analysis import flip_along
from loopcast.codegen.ir.rewriter import Results, Rewriter
from loopcast.codegen.passes.common.remove_dead_code import without_dead_code

_MOST_SEGMENTS = 9


class Segment(NamedTuple):
    start: Index
    stop: Index
    # The value that each condition has all through it.
    decided: dict[ir.Op, bool]


def segments(flips: Mapping[ir.Op, tuple[Index, bool]], length: Index) -> list[Segment]:
    """Cut a range at its flips, in their likely order. Any other order empties some segments."""
    cuts = sorted(dict.fromkeys(cut for cut, _ in flips.values()), key=estimate)
    if len(cuts) >= _MOST_SEGMENTS:
        return [Segment(ZERO, length, {})]
    reached = itertools.accumulate(cuts, maximum)
    limits = [ZERO, *(minimum(maximum(cut, 0), length) for cut in reached), length]

    def decided(number: int) -> dict[ir.Op, bool]:
        return {
            op: (cut in cuts[:number]) == rises
            for op, (cut, rises) in flips.items()
            if cut in cuts[:number] or (cut - cuts[number]).is_nonnegative()
        }

    return [Segment(*ends, decided(n)) for n, ends in enumerate(itertools.pairwise(limits))]


def branch_on_segments(kernel: ir.Kernel) -> ir.Kernel:
    """Give each segment of the grid code of its own, which computes no other segment's values.

    Only one variable of the grid is cut, since each would multiply the code.
    """
    for span in kernel.par.ranges if kernel.par else ():
        flips = {
            op: flip
            for op in kernel.body.walk()
            if (flip := flip_along(op, span.variable)) and flip[0].symbols <= kernel.uses
        }
        if span.start.is_nonnegative() and len(parts := segments(flips, span.stop)) > 1:
            return without_dead_code(_Brancher(span.variable, parts).run_on(kernel))
    return kernel


class _Brancher(Rewriter):
    def __init__(self, variable: Symbol, parts: list[Segment]) -> None:
        super().__init__()
        self.variable, self.parts = variable, parts
        self.decided: dict[ir.Op, bool] = {}

    def rewrite(self, op: ir.Op) -> Results:
        b = self.builder
        if op in self.decided:
            return b.const(self.decided[op], BOOL)
        if not isinstance(op, ir.Par):
            return super().rewrite(op)
        b.par([self.range(span) for span in op.ranges], lambda: self.choose(op.body, self.parts))
        return None

    def choose(self, body: ir.Block, parts: list[Segment]) -> None:
        first, *rest = parts
        if not rest:
            self.decided = first.decided
            self.inline(body)
            return
        is_first = self.builder.nonnegative(self.index(first.stop - self.variable - 1))
        self.builder.branch(
            is_first, lambda: self.choose(body, [first]), lambda: self.choose(body, rest)
        )
