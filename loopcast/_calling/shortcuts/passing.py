"""Finds the numbers that go straight to the kernel, so that one shortcut serves all values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from loopcast._calling import results
from loopcast._calling.plan import Plan
from loopcast._symbolic.guards import Bindings
from loopcast._symbolic.scalars import Symbolic
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir.nodes import Program


def passed_numbers(plan: Plan, program: Program, leaves: Sequence[Any]) -> dict[int, list[int]]:
    """For the number of each such leaf, the places of the parameters that take it."""
    traced, graph = plan.traced, plan.traced.graph
    if not results.is_plain(traced.fill_result):
        return {}
    places = {size: [place] for place, size in enumerate(graph.sizes)}
    needed = _read_by(traced.guards.hold, plan.bindings)
    for place, evaluate in enumerate(traced.parameters, len(graph.sizes)):
        if isinstance(evaluate, Symbolic):
            places.setdefault(evaluate.symbol, []).append(place)
        else:
            needed |= _read_by(evaluate, plan.bindings)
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


class _Watched(Bindings):
    def __init__(self, bindings: Bindings) -> None:
        self._bindings = bindings
        self.read: set[Symbol] = set()

    def __getitem__(self, symbol: Symbol) -> Any:
        self.read.add(symbol)
        return self._bindings[symbol]

    def __iter__(self) -> Iterator[Symbol]:
        return iter(self._bindings)

    def __len__(self) -> int:
        return len(self._bindings)


def _read_by(function: Callable[[Bindings], object], bindings: Bindings) -> set[Symbol]:
    """What it did not read cannot change what it gives."""
    function(watched := _Watched(bindings))
    return watched.read
