"""Runs a graph that has external calls: its compiled regions, and Python between them."""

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
from loopcast.codegen.graph.regions import Handover, Nest, Region, Regions, Release, Step, walk
from loopcast.codegen.index import Index
from loopcast.codegen.ir.nodes import Buffer, Entity, Program
from loopcast.codegen.operators import Array


class Segments:
    """A `Run` that takes the arguments which the graph's program would, if it had one."""

    def __init__(self, graph: g.Graph, build: Callable[[Program], Run], kind: ArrayKind) -> None:
        self.graph, self.regions, self.kind = graph, Regions(graph), kind
        programs = (step.program for step in walk(self.regions.steps) if isinstance(step, Region))
        self.runs = {program: build(program) for program in programs}

    def __call__(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        frame = _Frame(self, arguments)
        frame.run(self.regions.steps)
        return frame.evaluate(self.graph.returned_sizes)


class _Frame(dict[Entity, Any]):
    """The numbers and the arrays of one call. An array is allocated when it is first needed."""

    def __init__(self, segments: Segments, arguments: Sequence[Any]) -> None:
        super().__init__(zip(segments.regions.params, arguments, strict=True))
        self._runs, self._homes, self._kind = segments.runs, segments.regions.homes, segments.kind
        # For each buffer, its last shape and what allocates that, which a loop's next trip reuses.
        self._allocators: dict[Buffer, tuple[tuple[int, ...], Callable[[], Any]]] = {}

    def __missing__(self, buffer: Buffer) -> Any:
        shape = self.evaluate((home := self._homes[buffer]).shape)
        if buffer not in self._allocators or self._allocators[buffer][0] != shape:
            self._allocators[buffer] = shape, allocator(home, self, self._kind)  # type: ignore[arg-type]
        return self.setdefault(buffer, self._allocators[buffer][1]())

    def evaluate(self, indices: Sequence[Index]) -> tuple[int, ...]:
        return tuple([index.evaluate(self.__getitem__) for index in indices])

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Region):
                self._runs[step.program]([self[entity] for entity in step.arguments])
            elif isinstance(step, Release):
                for buffer in step.buffers:
                    self.pop(buffer, None)
            elif isinstance(step, Handover):
                self._hand_over(step)
            elif isinstance(step, Nest):
                self._run_nest(*step)
            else:
                self[step.result] = self._on_host(step.buffer).item()

    def _run_nest(self, control: g.Control, bodies: Sequence[Sequence[Step]]) -> None:
        match control:
            case g.For(range=span):
                for number in range(*self.evaluate([span.start, span.stop, span.stride])):
                    self[span.variable] = number
                    self.run(bodies[0])
            case g.While():
                self[control.again] = self[control.first]
                while self[control.again]:
                    self.run(bodies[0])
            case g.If():
                self.run(bodies[0] if self[control.condition] else bodies[1])

    def _hand_over(self, step: Handover) -> None:
        call, operands, buffers = step
        given = [
            self._on_host(operands[x]) if x in operands else self._number(x) for x in call.arguments
        ]
        try:
            for buffer, result in zip(buffers, call.function(*given), strict=True):
                self._receive(buffer, result, call.name)
        except LoopcastError as error:
            error.position = error.position or call.position
            raise

    def _on_host(self, buffer: Buffer) -> Array:
        array = self[buffer]
        return array if self._kind is NUMPY else kind_of(array).to_numpy(array)

    def _number(self, node: g.Node) -> Any:
        if isinstance(node, g.Indices):
            return node.index.evaluate(self.__getitem__)
        assert isinstance(node, g.Parameter | g.Constant)
        return self[node.value] if isinstance(node, g.Parameter) else node.value

    def _receive(self, buffer: Buffer, result: Array, name: str) -> None:
        kind, node = self._kind, self._homes[buffer]
        if (result.dtype, result.shape) != (node.dtype.numpy, self.evaluate(node.shape)):
            raise UnsupportedError(
                f"the shape or dtype of what {name} gives here depends on array values; "
                "call it outside the compiled function"
            )
        order = memory_order([node.layout])
        dense = np.require(result.transpose(order), requirements=["C", "A", "W"])
        if kind is NUMPY:
            array = dense.transpose(sorted(range(dense.ndim), key=order.__getitem__))
        elif dense.size:
            vector = kind.from_numpy(dense.reshape(-1))
            array = kind.view(vector, 0, result.shape, self.evaluate(node.strides))
        else:
            return
        if self.setdefault(buffer, array) is not array:  # the caller's result
            self[buffer][...] = array
