"""Host code that picks, as the program runs, one of two versions of a kernel."""

from __future__ import annotations

from collections.abc import Sequence

from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.ir import nodes as ir


def new_verdict() -> ir.Buffer:
    return ir.Buffer.dense("is_risky", BOOL, ())


def either_version(
    verdict: ir.Buffer, test: Sequence[ir.Op], quick: Sequence[ir.Op], careful: Sequence[ir.Op]
) -> list[ir.Op]:
    """`test` stores to `verdict` whether the careful version has to run."""
    position, is_risky = test[-1].position, ir.Value(BOOL)
    return [
        ir.Alloc(verdict, position=position),
        *test,
        ir.Load(is_risky, verdict, (), position=position),
        ir.If((), is_risky, ir.Block((*careful,)), ir.Block((*quick,)), position=position),
    ]
