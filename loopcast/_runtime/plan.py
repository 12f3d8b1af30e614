"""A built trace, with all worked out that calls of the same shapes and scalars have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._runtime.runner import Runner
from loopcast._trace.guards import Bindings
from loopcast._trace.results import Outcome
from loopcast._trace.tracing import Traced
from loopcast.codegen.graph.layout import memory_order
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.operators import Array


class Plan:
    """`runner` builds the trace's program when it is first called."""

    def __init__(self, traced: Traced, bindings: Bindings, runner: Callable[[], Runner]) -> None:
        self.traced, self._bindings, self._runner = traced, bindings, runner
        graph, homes = traced.graph, traced.graph.homes()
        self._numbers = [bindings[size] for size in graph.sizes]
        self._numbers += [evaluate(bindings) for evaluate in traced.parameters]
        self._allocators = [_allocator(homes[node], bindings) for node in graph.outputs]

    def run(self, leaves: Sequence[Any], given: Sequence[Any]) -> Any:
        """`given` are the leaves as the caller has them, which the result may be or show."""
        traced = self.traced
        inputs = [leaves[source] if type(source) is int else source for source in traced.sources]
        outputs = [allocate() for allocate in self._allocators]
        sizes = self._runner()([*self._numbers, *inputs, *outputs])
        return traced.fill_result(Outcome(leaves, given, self._bindings, outputs, sizes))


def _allocator(node: Node, bindings: Bindings) -> Callable[[], Array]:
    order = memory_order([node.layout])
    shape = [node.shape[d].evaluate(bindings.__getitem__) for d in order]
    dense = functools.partial(np.empty, shape, node.dtype.numpy)
    if order == sorted(order):
        return dense
    back = np.argsort(order).tolist()
    return lambda: dense().transpose(back)
