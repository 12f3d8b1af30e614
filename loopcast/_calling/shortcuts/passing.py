"""Finds the numbers that go straight to the kernel, so that one shortcut serves all values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loopcast._calling import epilogue
from loopcast._calling.patterns import sizes_in
from loopcast._calling.record import TraceRecord
from loopcast._symbolic.formulas import Formula, Symbolic, find_symbols
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir.nodes import Program


def find_passed_numbers(
    record: TraceRecord, program: Program, leaves: Sequence[Any]
) -> dict[int, list[int]]:
    """For the place of each such leaf, the places of the parameters that take it."""
    if not epilogue.is_plain(record.fill_result):
        return {}
    fixed: list[Formula] = [x for x in record.numbers if not isinstance(x, Symbolic)]
    if program.workspace is not None:
        pairs = zip(record.numbers, program.params, strict=False)
        fixed += [formula for formula, param in pairs if param in program.workspace.count.symbols]
    indices = (index for out in record.outputs for index in (*(out.shape or ()), *out.strides))
    needed = record.guards.symbols.union(find_symbols(fixed), *(index.symbols for index in indices))
    passed, patterns = {}, list(record.patterns)
    for place, (leaf, pattern) in enumerate(zip(leaves, patterns, strict=True)):
        symbol = pattern.atom if isinstance(pattern, Index) and type(leaf) is int else pattern
        others = patterns[:place] + patterns[place + 1 :]
        if isinstance(symbol, Symbol) and symbol not in needed.union(sizes_in(others)):
            passed[place] = [n for n, x in enumerate(record.numbers) if x == Symbolic(symbol)]
    return passed
