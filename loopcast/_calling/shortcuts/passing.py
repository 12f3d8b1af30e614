"""Finds the numbers that go straight to the kernel, so that one shortcut serves all values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from loopcast._calling import results
from loopcast._calling.compiled import Plan
from loopcast._symbolic.formulas import Symbolic, find_symbols
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir.nodes import Program


def passed_numbers(plan: Plan, program: Program, leaves: Sequence[Any]) -> dict[int, list[int]]:
    """For the number of each such leaf, the places of the parameters that take it."""
    traced, graph = plan.trace.record, plan.trace.record.graph
    if not results.is_plain(traced.fill_result):
        return {}
    places = {size: [place] for place, size in enumerate(graph.sizes)}
    computed = (formula for formula in traced.parameters if not isinstance(formula, Symbolic))
    needed = set(traced.guards.symbols | find_symbols(computed))
    for place, formula in enumerate(traced.parameters, len(graph.sizes)):
        if isinstance(formula, Symbolic):
            places.setdefault(formula.symbol, []).append(place)
    homes = graph.homes()
    needed.update(s for node in graph.outputs for size in homes[node].shape for s in size.symbols)
    if program.workspace is not None:
        pairs = zip(graph.sizes, program.params, strict=False)
        needed.update(size for size, param in pairs if param in program.workspace.count.symbols)
    passed = {}
    for number, (leaf, pattern) in enumerate(zip(leaves, traced.patterns, strict=True)):
        symbol = pattern.atom if isinstance(pattern, Index) and type(leaf) is int else pattern
        if isinstance(symbol, Symbol) and symbol not in needed:
            passed[number] = places.get(symbol, [])
    return passed
