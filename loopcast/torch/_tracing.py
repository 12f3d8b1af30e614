"""From an outline and one call's sizes to a tensor graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import fx

from loopcast._calling.patterns import integer
from loopcast._symbolic import context, scalars
from loopcast._symbolic.array import Storage, TracedArray
from loopcast._symbolic.context import Trace
from loopcast._symbolic.finishing import finish_trace
from loopcast._symbolic.formulas import Formula, Symbolic
from loopcast._symbolic.guards import Bindings, Guards
from loopcast._symbolic.run_time import python_int
from loopcast._symbolic.window import Window
from loopcast.codegen.errors import LoopcastError, VerifyError
from loopcast.codegen.graph.layout import dense_layout, dense_strides
from loopcast.codegen.graph.nodes import Graph, InPlace, Node
from loopcast.codegen.index import ONE, Index, Symbol
from loopcast.torch._lowerings import Expected, expecting
from loopcast.torch._outline import Input, Outline, Ref, Step, TensorInput
from loopcast.torch._settings import Settings

# For each input of a call: a tensor's shape and strides, or a number.
Facts = Sequence[Any]


class _Slot(NamedTuple):
    """One size, stride or int of a call, and what a trace takes it to be."""

    pattern: Index
    read: Callable[[Facts], int]


@dataclass(frozen=True)
class Traced:
    graph: Graph
    guards: Guards
    slots: list[_Slot]
    # The input that each float or bool is.
    numbers: dict[Symbol, int]
    parameters: list[Formula]
    # The input that each of the graph's is.
    sources: list[int]

    def bind(self, facts: Facts) -> Bindings | None:
        """The value of each symbol, if this trace is right for the call."""
        bindings: dict[Symbol, Any] = {symbol: facts[n] for symbol, n in self.numbers.items()}
        for pattern, read in self.slots:
            if isinstance(symbol := pattern.atom, Symbol):
                bindings[symbol] = read(facts)
                if not symbol.low <= bindings[symbol] <= symbol.high:
                    return None
        fits = all(p.evaluate(bindings.__getitem__) == read(facts) for p, read in self.slots)
        return bindings if fits and self.guards.hold(bindings) else None


class _Patterns:
    """Symbolic where PyTorch traced a symbol. Where a call contradicts PyTorch, the call wins."""

    def __init__(self, inputs: Sequence[Input], facts: Facts) -> None:
        self._facts = facts
        self.slots: list[_Slot] = []
        self.example: dict[Symbol, Any] = {}
        self._own: dict[Symbol, Index] = {}
        self._opaque: dict[tuple[Index, int], Index] = {}
        for expected, value in _integers(inputs, facts):
            if isinstance(symbol := expected.atom, Symbol) and symbol not in self._own:
                self._own[symbol] = self._new(value)

    def _new(self, value: int) -> Index:
        if value == 0:
            return Index.of(0)
        index = integer("n", [value], low=1 if value > 0 else None)
        self.example.update(dict.fromkeys(index.symbols, value))
        return index

    def pattern(self, read: Callable[[Facts], int], expected: Index, *dense: Index) -> Index:
        """For a stride, `dense` is what it would be with no gap."""
        value = read(self._facts)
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
        self.slots.append(_Slot(found, read))
        return found

    def window(self, number: int, tensor: TensorInput) -> Window:
        def reader(part: int, d: int) -> Callable[[Facts], int]:
            return lambda facts: facts[number][part][d]

        shape = [self.pattern(reader(0, d), size) for d, size in enumerate(tensor.shape)]
        strides, dense = [ONE] * len(shape), ONE
        for d in sorted(range(len(shape)), key=lambda d: (reader(1, d)(self._facts), -d)):
            # A stride that is never used may be anything.
            is_used = shape[d] != 1 and 0 not in shape
            strides[d] = self.pattern(reader(1, d), tensor.strides[d], dense) if is_used else dense
            dense = strides[d] * shape[d] if strides[d] != 0 else dense
        return Window.whole(tuple(shape), tuple(strides))


def _integers(inputs: Sequence[Input], facts: Facts) -> Iterator[tuple[Index, int]]:
    for expected, fact in zip(inputs, facts, strict=True):
        if isinstance(expected, TensorInput):
            yield from zip(expected.shape, fact[0], strict=True)
        elif expected is not None:
            yield expected, fact


def trace_outline(outline: Outline, facts: Facts, settings: Settings) -> Traced:
    patterns = _Patterns(outline.inputs, facts)
    numbers: dict[Symbol, int] = {}
    sources: dict[Node, int] = {}
    trace = Trace(settings.options.promotion, Guards(patterns.example), settings.options.plugins)
    trace.position = outline.steps[0].position
    values: list[Any] = []
    with trace.running():
        for number, given in enumerate(outline.inputs):
            if isinstance(given, TensorInput):
                window = patterns.window(number, given)
                layout = window.layout(trace.guards)
                node = trace.graph.input("x", given.dtype, window.shape, window.strides, layout)
                sources[node] = number
                trace.owned.add(node)
                values.append(TracedArray(Storage(trace, node, node), window, False))
            elif given is not None:
                values.append(python_int(patterns.pattern(operator.itemgetter(number), given)))
            else:
                numbers[symbol := Symbol("scalar")] = number
                patterns.example[symbol] = facts[number]
                values.append(scalars.Scalar(Symbolic(symbol)))
        for step in outline.steps:
            trace.position = step.position
            expected = Expected(step.dtypes, outline.device, settings.default_float)
            try:
                values.append(_lowered(step, values, expected, settings))
            except LoopcastError as error:
                error.position = step.position
                raise
        results: list[Node] = []
        for output in outline.outputs:
            results.append(_stored(values[output.ref.number], output.order, results))
    sizes = tuple(symbol for symbol in patterns.example if symbol not in numbers)
    graph = finish_trace(trace, "region", sizes, results)
    parameters = [trace.parameters[node] for node in graph.parameters]
    order = [sources[node] for node in graph.inputs]
    return Traced(graph, trace.guards, patterns.slots, numbers, parameters, order)


def _lowered(step: Step, values: Sequence[Any], expected: Expected, settings: Settings) -> Any:
    def resolved(argument: Any) -> Any:
        return values[argument.number] if isinstance(argument, Ref) else argument

    args, kwargs = fx.node.map_aggregate(step.arguments, resolved)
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


def _stored(array: TracedArray, order: Sequence[int], earlier: Sequence[Node]) -> Node:
    """A node of its own, which lies in memory in this order."""
    node, layout = array.read(), dense_layout(array.extents, order)
    is_in_place = isinstance(node, InPlace) and node.strides == dense_strides(node.shape, order)
    if is_in_place and node not in earlier:
        return node
    return context.graph().copy(node, node.dtype, layout)
