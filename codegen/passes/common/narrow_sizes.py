"""Bounds on a program's sizes."""

from __future__ import annotations

from collections.abc import Mapping

from loopcast.codegen.index import Bound, Index, Symbol
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.ir.rewriter import Rewriter


def narrow_sizes(program: ir.Program, bounds: Mapping[Symbol, tuple[Bound, Bound]]) -> ir.Program:
    """Tell later passes between which bounds some of the size parameters lie.

    Needs: a program whose sizes come before its buffers. Guarantees: the same results for the
    calls that keep to those bounds.

        program main(size n, ...)    ->    program main(size n in [257, 1024], ...)
    """
    return _Narrower(bounds).run(program)


class _Narrower(Rewriter):
    def __init__(self, bounds: Mapping[Symbol, tuple[Bound, Bound]]) -> None:
        super().__init__()
        self.bounds = bounds

    def parameter(self, param: ir.Entity) -> ir.Entity:
        if isinstance(param, ir.Buffer):
            return self.relaid(param)
        if param not in self.bounds:
            return param
        low, high = self.bounds[param]
        narrow = Symbol(param.name, max(low, param.low), min(high, param.high))
        self.symbols[param] = Index.of(narrow)
        return narrow
