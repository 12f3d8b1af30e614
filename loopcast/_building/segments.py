"""Runs a graph that has external calls: its compiled regions, and NumPy between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopcast._building.allocation import allocator
from loopcast._building.runner import Run
from loopcast.backends.arrays import NUMPY, ArrayKind, kind_of
from loopcast.codegen.errors import LoopcastError, UnsupportedError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import memory_order
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.graph.regions import Handover, Region, cut
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.operators import Array


class Segments:
    """A `Run` that takes the arguments which the graph's program would, if it had one."""

    def __init__(self, graph: g.Graph, build: Callable[[Program], Run], kind: ArrayKind) -> None:
        homes, steps = graph.homes(), cut(graph)
        self._graph, self._kind = graph, kind
        self._symbols = [*graph.sizes, *(node.value for node in graph.parameters)]
        self._given = [*graph.inputs, *(homes[node] for node in graph.outputs)]
        last_use = {node: step for step, each in enumerate(steps) for node in _memory_of(each)}
        # Each step, what runs it if it is a region, and the memory that is free after it.
        self._steps = [
            (
                step,
                build(lower(step.graph)) if isinstance(step, Region) else None,
                [node for node in _memory_of(step) if last_use[node] == number],
            )
            for number, step in enumerate(steps)
        ]

    def __call__(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        numbers = arguments[: len(self._symbols)]
        call = _Call(
            dict(zip(self._symbols, numbers, strict=True)),
            dict(zip(self._given, arguments[len(numbers) :], strict=True)),
            self._kind,
        )
        for step, run, finished in self._steps:
            if isinstance(step, Handover):
                call.hand_over(step)
            elif run is not None:
                run([*numbers, *map(call.array, step.memory)])
            for node in finished:
                call.arrays.pop(node, None)
        return tuple(call.evaluate(self._graph.returned_sizes))


def _memory_of(step: Region | Handover) -> Sequence[g.Node]:
    return step.memory if isinstance(step, Region) else (*step.arguments, *step.results)


class _Call:
    def __init__(
        self, numbers: dict[Symbol, Any], arrays: dict[g.Node, Any], kind: ArrayKind
    ) -> None:
        self._numbers, self.arrays, self._kind = numbers, arrays, kind

    def evaluate(self, indices: Sequence[Index]) -> list[int]:
        return [index.evaluate(self._numbers.__getitem__) for index in indices]

    def array(self, node: g.Node) -> Any:
        if node not in self.arrays:
            self.arrays[node] = allocator(node, self._numbers, self._kind)()
        return self.arrays[node]

    def hand_over(self, step: Handover) -> None:
        try:
            results = step.call.function(*map(self._on_host, step.arguments))
            for node, result in zip(step.results, results, strict=True):
                self._receive(node, result)
        except LoopcastError as error:
            error.position = error.position or step.call.position
            raise

    def _on_host(self, node: g.Node) -> Any:
        if isinstance(node, g.Parameter):
            return self._numbers[node.value]
        if isinstance(node, g.Constant):
            return node.value
        if isinstance(node, g.Indices) and node.dtype.weak:
            return self.evaluate([node.index])[0]
        array = self.array(node)
        return kind_of(array).to_numpy(array)

    def _receive(self, node: g.Received, result: Array) -> None:
        kind, shape = self._kind, self.evaluate(node.shape)
        if (result.dtype, list(result.shape)) != (node.dtype.numpy, shape):
            raise UnsupportedError(
                f"the shape or dtype of what {node.call.name} gives here depends on array values; "
                "call it outside the compiled function"
            )
        order = memory_order([node.layout])
        dense = np.require(result.transpose(order), requirements=["C", "A", "W"])
        if kind is NUMPY:
            array = dense.transpose(np.argsort(order))
        elif dense.size:
            vector = kind.from_numpy(dense.reshape(-1))
            array = kind.view(vector, 0, shape, self.evaluate(node.strides))
        else:
            return
        if self.arrays.setdefault(node, array) is not array:  # the caller's result
            self.arrays[node][...] = array
