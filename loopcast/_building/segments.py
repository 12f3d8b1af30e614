"""Runs a graph that has external calls: its compiled regions, and Python between them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

import numpy as np

from loopcast._building.allocation import allocator
from loopcast._building.runner import Run
from loopcast._numpy.external import ExternalCall, UndoneError, UnforeseenError
from loopcast.backends.arrays import NUMPY, ArrayKind, kind_of
from loopcast.codegen.errors import LoopcastError
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.layout import memory_order
from loopcast.codegen.graph.regions import Handover, Nest, Region, Regions, Release, Step, walk
from loopcast.codegen.index import Index, symbols_of
from loopcast.codegen.ir.nodes import Buffer, Entity, Program, Role
from loopcast.codegen.operators import Array


class FinishedError(UndoneError):
    """Ends a rehearsal, which has no result."""


class Segments:
    """A `Run` that takes the arguments which the graph's program would, if it had one.

    If it raises `UnforeseenError`, the arguments are as they were. So it keeps copies of those that
    it writes, until each doubtful call has given what was expected for these sizes and numbers.
    """

    def __init__(self, graph: g.Graph, build: Callable[[Program], Run], kind: ArrayKind) -> None:
        self.graph, self.regions, self.kind = graph, Regions(graph), kind
        steps, params = list(walk(self.regions.steps)), self.regions.params
        self.runs = {
            step.program: build(step.program) for step in steps if isinstance(step, Region)
        }
        homes = self.regions.homes.items()
        # The shapes that stay the same throughout a call, and the order of each array's dimensions.
        self.fixed = {x: home.shape for x, home in homes if symbols_of(home.shape) <= {*params}}
        self.orders = {x: memory_order([home.layout]) for x, home in homes}
        calls = [step.call for step in steps if isinstance(step, Handover)]
        doubtful = [call for call in calls if not cast(ExternalCall, call.function).is_sure]
        read = {x for call in doubtful for node in call.arguments for x in _numbers_in(node)}
        self._deciding = [place for place, param in enumerate(params) if param in read]
        self._unconfirmed = functools.lru_cache(1024)(lambda *_: set(doubtful))
        roles = (isinstance(param, Buffer) and param.role for param in params)
        self._written = [place for place, role in enumerate(roles) if role is Role.INOUT]

    def __call__(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        unconfirmed = self._unconfirmed(*(arguments[place] for place in self._deciding))
        saved = self._save(arguments) if unconfirmed else []
        try:
            return _Frame(self, arguments, unconfirmed).finish()
        except UnforeseenError as error:
            if self._written and not saved:
                raise error.as_refusal() from None
            _restore(saved)
            raise

    def rehearse(self, arguments: Sequence[Any]) -> NoReturn:
        """Run only for what the external calls may teach."""
        saved = self._save(arguments)
        try:
            _Frame(self, arguments, set()).finish()
        finally:
            _restore(saved)
        raise FinishedError

    def _save(self, arguments: Sequence[Any]) -> list[tuple[Any, Any]]:
        return [(x, kind_of(x).copy(x)) for x in map(arguments.__getitem__, self._written)]


def _restore(saved: Sequence[tuple[Any, Any]]) -> None:
    for array, old in saved:
        array[...] = old


def _numbers_in(node: g.Node) -> set[Entity]:
    if isinstance(node, g.Parameter):
        return {node.value}
    return {*symbols_of([*node.shape, *([node.index] if isinstance(node, g.Indices) else [])])}


class _Frame(dict[Entity, Any]):
    """The numbers and the arrays of one call. An array is allocated when it is first needed."""

    def __init__(
        self, segments: Segments, arguments: Sequence[Any], unconfirmed: set[g.External]
    ) -> None:
        super().__init__(zip(segments.regions.params, arguments, strict=True))
        self._runs, self._homes, self._kind = segments.runs, segments.regions.homes, segments.kind
        self._segments, self._unconfirmed = segments, unconfirmed
        self._shapes = {buffer: self.evaluate(shape) for buffer, shape in segments.fixed.items()}
        # For each buffer, its last shape and what allocates that, which a loop's next trip reuses.
        self._allocators: dict[Buffer, tuple[tuple[int, ...], Callable[[], Any]]] = {}

    def finish(self) -> tuple[int, ...]:
        with np.errstate(all="ignore"):
            self.run(self._segments.regions.steps)
        return self.evaluate(self._segments.graph.returned_sizes)

    def __missing__(self, buffer: Buffer) -> Any:
        shape, allocate = self._shape(buffer), self._allocators.get(buffer)
        if allocate is None or allocate[0] != shape:
            allocate = shape, allocator(self._homes[buffer], self, self._kind)  # type: ignore[arg-type]
            self._allocators[buffer] = allocate
        return self.setdefault(buffer, allocate[1]())

    def _shape(self, buffer: Buffer) -> tuple[int, ...]:
        return self._shapes.get(buffer) or self.evaluate(self._homes[buffer].shape)

    def evaluate(self, indices: Sequence[Index]) -> tuple[int, ...]:
        return tuple([index.evaluate(self.__getitem__) for index in indices])

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Region):
                self._runs[step.program]([*map(self.__getitem__, step.arguments)])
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
        shapes = [*map(self._shape, buffers)]
        try:
            results = call.function(given, shapes)
        except (LoopcastError, UnforeseenError) as error:
            error.position = error.position or call.position
            raise
        self._unconfirmed.discard(call)
        for buffer, result in zip(buffers, results, strict=True):
            self._receive(buffer, result)

    def _on_host(self, buffer: Buffer) -> Array:
        array = self[buffer]
        return array if self._kind is NUMPY else kind_of(array).to_numpy(array)

    def _number(self, node: g.Node) -> Any:
        if isinstance(node, g.Indices):
            return node.index.evaluate(self.__getitem__)
        assert isinstance(node, g.Parameter | g.Constant)
        return self[node.value] if isinstance(node, g.Parameter) else node.value

    def _receive(self, buffer: Buffer, result: Array) -> None:
        kind, order = self._kind, self._segments.orders[buffer]
        dense = result.transpose(order)
        if kind is NUMPY and dense.flags.carray:
            array = result
        elif kind is NUMPY:
            array = dense.copy().transpose(np.argsort(order))
        elif dense.size:
            vector = kind.from_numpy(dense.flatten())
            array = kind.view(vector, 0, result.shape, self.evaluate(self._homes[buffer].strides))
        else:
            return
        if self.setdefault(buffer, array) is not array:  # the caller's result
            self[buffer][...] = array
