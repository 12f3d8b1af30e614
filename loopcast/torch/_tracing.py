"""From an outline and one call's sizes to a tensor graph."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from torch import fx

from loopcast._calling.epilogue import Output, Tuple
from loopcast._calling.history import Pins
from loopcast._calling.patterns import ArrayPattern, Pattern, element_strides, integer, sizes_in
from loopcast._calling.record import TraceRecord
from loopcast._symbolic import context, scalars
from loopcast._symbolic.array import Storage, TracedArray
from loopcast._symbolic.context import Trace
from loopcast._symbolic.finishing import finish_trace
from loopcast._symbolic.formulas import Symbolic
from loopcast._symbolic.guards import Guards
from loopcast._symbolic.run_time import python_int
from loopcast._symbolic.scope import Scope
from loopcast._symbolic.window import Window
from loopcast.backends.arrays import Layout
from loopcast.codegen.dtypes import BOOL
from loopcast.codegen.errors import LoopcastError, VerifyError
from loopcast.codegen.graph.constants import is_constant_input
from loopcast.codegen.graph.layout import dense_layout, dense_strides
from loopcast.codegen.graph.nodes import Call, Graph, InPlace, Node
from loopcast.codegen.graph.rewriter import with_shared
from loopcast.codegen.index import ONE, Index, Symbol
from loopcast.codegen.ir.nodes import Buffer, Role
from loopcast.torch._lowerings import Expected, expecting
from loopcast.torch._outline import Input, Outline, Ref, Result, Step, TensorInput
from loopcast.torch._routes import UPDATE
from loopcast.torch._settings import Settings


class _Patterns:
    """Chooses indices: symbolic where PyTorch traced a symbol, unless the call contradicts it."""

    def __init__(self, inputs: Sequence[Input], leaves: Sequence[Any], pins: Pins) -> None:
        self._pins = pins
        self.example: dict[Symbol, Any] = {}
        self._own: dict[Symbol, Index] = {}
        self._opaque: dict[tuple[Index, int], Index] = {}
        # PyTorch gives each layer's cache a symbol of its own, which would keep the layers apart.
        new = functools.cache(lambda _role, value: self._new(value))
        for expected, value, role in sorted(_integers(inputs, leaves), key=lambda x: not x[2]):
            if isinstance(symbol := expected.atom, Symbol) and symbol not in self._own:
                self._own[symbol] = new(role or symbol, value)

    def _new(self, value: int) -> Index:
        if value == 0 or value in self._pins:
            return Index.of(value)
        index = integer("n", [value], low=1 if value > 0 else None)
        self.example.update(dict.fromkeys(index.symbols, value))
        return index

    def pattern(self, value: int, expected: Index, *dense: Index) -> Index:
        """Find the index for one size, stride or int. For a stride, `dense` is it with no gap."""
        if expected.constant is not None or value == 0:
            guesses = [Index.of(value)]
        elif self._own.keys() >= expected.symbols:
            guesses = [expected.substitute(self._own), *dense]
        else:
            guesses = list(dense)
        right = (guess for guess in guesses if guess.evaluate(self.example.__getitem__) == value)
        if (found := next(right, None)) is None:
            if (expected, value) not in self._opaque:
                self._opaque[expected, value] = self._new(value)
            found = self._opaque[expected, value]
        return found

    def tensor(self, layout: Layout, tensor: TensorInput) -> ArrayPattern:
        shape, found = list(map(self.pattern, layout.shape, tensor.shape)), element_strides(layout)
        strides, dense = [ONE] * len(shape), ONE
        for d in sorted(range(len(shape)), key=lambda d: (layout.strides[d], -d)):
            # A stride that is never used may be anything.
            stride = found[d]
            strides[d] = dense if stride is None else self.pattern(stride, tensor.strides[d], dense)
            dense = strides[d] * shape[d] if strides[d] != 0 else dense
        return ArrayPattern(tuple(shape), tuple(strides))


def _integers(inputs: Sequence[Input], leaves: Sequence[Any]) -> Iterator[tuple[Index, int, Any]]:
    """Each size and int, with its value. Sizes have one role if their tensors are alike."""
    for expected, leaf in zip(inputs, leaves, strict=True):
        if isinstance(expected, TensorInput):
            kind = expected.dtype, leaf.shape, *(size.constant for size in expected.shape)
            for d, (size, value) in enumerate(zip(expected.shape, leaf.shape, strict=True)):
                yield size, value, (kind, d)
        elif expected is not None:
            yield expected, leaf, None


def trace_outline(
    outline: Outline, leaves: Sequence[Any], threads: int, settings: Settings, pins: Pins
) -> TraceRecord:
    """Trace for these layouts and numbers. The number of threads is one more leaf, a constant."""
    guesser = _Patterns(outline.inputs, leaves, pins)
    trace = Trace(settings.options.promotion, Guards(guesser.example), settings.options.plugins)
    trace.position = outline.steps[0].position
    patterns: list[Pattern] = []
    values: list[Any] = []
    with trace.running():
        for number, (given, leaf) in enumerate(zip(outline.inputs, leaves, strict=True)):
            if isinstance(given, TensorInput):
                patterns.append(array := guesser.tensor(leaf, given))
                window = Window.whole(*array)
                node = trace.graph.input("x", given.dtype, *array, window.layout(trace.guards))
                node.is_constant = given.is_constant
                values.append(TracedArray(Storage(trace, node, number), window, False))
            elif given is not None:
                patterns.append(index := guesser.pattern(leaf, given))
                values.append(python_int(index))
            else:
                patterns.append(symbol := Symbol("scalar"))
                guesser.example[symbol] = leaf
                values.append(scalars.Scalar(Symbolic(symbol)))
        results = _Steps(settings).run(outline, values)
    graph = finish_trace(trace, "region", sizes_in(patterns), results)
    return TraceRecord(
        graph,
        [*patterns, Index.of(threads)],
        trace.guards,
        [trace.parameters[node] for node in graph.parameters],
        [trace.sources[node] for node in graph.inputs],
        (),
        Tuple([*map(Output, range(len(results)))]),
        declared_outputs=[*map(_declare, graph.outputs, outline.outputs)],
    )


def trace_steps(outline: Outline, inputs: Sequence[Any], settings: Settings) -> list[TracedArray]:
    """Add an outline to a trace that is running. Each array has to be all of its storage."""
    return [*map(_array_of, _Steps(settings).run(outline, inputs))]


def _declare(node: Node, output: Result) -> Buffer:
    strides = tuple(map(Index.of, output.strides or node.strides))
    return Buffer("out", node.dtype, node.shape, strides, Role.OUT)


class _Steps:
    """Traces outlines. A region that meets the same shapes again is not traced again."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._bodies: dict[Hashable, Graph] = {}

    def run(self, outline: Outline, inputs: Sequence[Any]) -> list[Node]:
        values, trace = list(inputs), context.current()
        updates: list[tuple[TracedArray, Node]] = []
        for step in outline.steps:
            trace.position = step.position
            if isinstance(step.target, Outline):
                given = [values[ref.number] for ref in step.arguments[0]]
                values.append(self._call(step.target, given))
                continue
            if step.target is UPDATE:
                values.append(array := values[step.arguments[0][0].number])
                updates.append((array, values[step.arguments[0][1].number].read()))
                continue
            expected = Expected(step.dtypes, outline.device, self._settings.default_float)
            try:
                values.append(lower_step(step, values, expected, self._settings))
            except LoopcastError as error:
                error.position = step.position
                raise
        results: list[Node] = []
        for output in outline.outputs:
            results.append(_store(values[output.ref.number], output.order, results))
        # Last, since a value may be a view of an input. The call path is told of no write to one:
        # `OverlapGuard` keeps the inputs apart, and AOTAutograd counts their versions.
        for array, node in updates:
            array.storage.write(array.window, node)
        return results

    def _call(self, region: Outline, given: Sequence[Any]) -> list[TracedArray]:
        graph = context.graph()
        operands = [x.storage.node if isinstance(x, TracedArray) else x for x in given]
        if (key := (region, *map(_signature, operands))) not in self._bodies:
            self._bodies[key] = self._body(region, operands)
        body = self._bodies[key]
        results = {_buffer("out", x): graph.empty(x.dtype, x.shape, x.layout) for x in body.outputs}
        taken = (x.buffer for x in body.inputs if x.buffer)
        arrays = dict(zip(taken, (x for x in given if isinstance(x, TracedArray)), strict=True))
        arguments = ((buffer, x.storage.node) for buffer, x in arrays.items())
        call = Call(BOOL, (), (), (*arguments, *results.items()), (body,), (*results,))
        written = graph.run(call)
        for buffer in filter(written.__contains__, arrays):
            context.scope().replace(arrays[buffer].storage, written[buffer])
        return [_array_of(written[buffer]) for buffer in results]

    def _body(self, region: Outline, operands: Sequence[Any]) -> Graph:
        trace = context.current()
        with trace.within(Scope(graph := trace.new_graph(), trace.guards, trace.scope)):
            inputs = [
                _array_of(graph.memory(_buffer("x", x), x.layout, is_constant_input(x)))
                if isinstance(x, Node)
                else x
                for x in operands
            ]
            outputs = self.run(region, inputs)
        return Graph("region", (), with_shared(graph.nodes), tuple(outputs))


def _signature(operand: Any) -> Hashable:
    if isinstance(operand, Node):
        return operand.shape, operand.strides, is_constant_input(operand)
    return operand.evaluate if isinstance(operand, scalars.Scalar) else operand


def _buffer(name: str, node: Node) -> Buffer:
    return Buffer(name, node.dtype, node.shape, node.strides, Role.INOUT)


def _array_of(node: Node) -> TracedArray:
    """A read-only array of all of a node that lies in memory."""
    window = Window.whole(node.shape, node.strides)
    return TracedArray(Storage(context.current(), node), window, False)


def lower_step(step: Step, values: Sequence[Any], expected: Expected, settings: Settings) -> Any:
    def resolve(argument: Any) -> Any:
        return values[argument.number] if isinstance(argument, Ref) else argument

    args, kwargs = fx.node.map_aggregate(step.arguments, resolve)
    if step.target is operator.getitem:
        return args[0][args[1]]
    lowering = settings.lowering(step.target)
    assert lowering is not None
    with expecting(expected):
        result = context.without_lowerings(lowering.lower, *args, **kwargs)
    parts = [x for x in (result if isinstance(result, tuple) else [result]) if x is not None]
    if not all(isinstance(x, TracedArray) for x in parts):
        raise VerifyError(f"the lowering of {step.target} must return arrays")
    found = tuple(x.element for x in parts), tuple(x.ndim for x in parts)
    if found != (step.dtypes, step.ranks):
        raise VerifyError(
            f"{step.target} was lowered to the dtypes and ranks {found}, "
            f"but PyTorch traced {step.dtypes, step.ranks}"
        )
    return result


def _store(array: TracedArray, order: Sequence[int], earlier: Sequence[Node]) -> Node:
    """Give an array a node of its own, which lies in memory in this order."""
    node, layout = array.read(), dense_layout(array.extents, order)
    is_in_place = isinstance(node, InPlace) and node.strides == dense_strides(node.shape, order)
    if is_in_place and node not in earlier:
        return node
    return context.graph().copy(node, node.dtype, layout)
