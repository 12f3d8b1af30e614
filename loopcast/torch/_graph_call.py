"""Traces a call of an `lc.jit` function for the fake tensors of a graph, and then stands for it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

import numpy as np
import torch
from torch import Tensor

from loopcast._calling.epilogue import Epilogue, Filler, Outcome
from loopcast._calling.patterns import ArrayPattern, integer
from loopcast._calling.prologue import FUNCTION, Invocation, Prologue
from loopcast._options import Options
from loopcast._python.inputs import Declared
from loopcast._python.results import Results
from loopcast._python.state import State
from loopcast._python.tracing import Traced, trace_call
from loopcast._symbolic import context
from loopcast._symbolic.formulas import Computed, Condition, HasType, Relation, list_parts
from loopcast._symbolic.naming import name_of
from loopcast.backends import arrays
from loopcast.codegen.graph import nodes as g
from loopcast.codegen.graph.roots import has_effect
from loopcast.codegen.index import ONE, Index, Symbol
from loopcast.torch import _pure_operator
from loopcast.torch._pure import keep
from loopcast.torch._tensors import DTYPES, hint, is_alias, why_unaddressable

_RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


class NotANode(BaseException):
    """Says why a call has to be made outside the graph. No handler of the function's sees it."""


class Argument(Declared):
    """A tensor or an int of the graph, with its place among those of the call."""

    def __init__(self, example: Any, pattern: Any, place: int) -> None:
        super().__init__(example, pattern)
        self.place = place


class Arguments:
    """Declares the graph's values. Each of PyTorch's symbolic ints gets a symbol."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        # How each symbol's value is read from the values.
        self.readers: dict[Symbol, Callable[[Sequence[Any]], Any]] = {}
        self._indices: dict[Any, Index] = {}

    def declare(self, value: Any) -> Argument:
        place = len(self.values)
        self.values.append(value)
        if not isinstance(value, Tensor):
            return Argument(hint(value), self._index(value, lambda xs: xs[place], None), place)
        is_subclass = type(value) is not torch._subclasses.FakeTensor
        if why_unaddressable(value) or value.is_conj() or is_subclass:
            raise NotANode("it is given a tensor that is not plain")

        def index(method: str, d: int) -> Index:
            read = operator.methodcaller(method, d)
            return self._index(read(value), lambda xs: read(xs[place]), 1)

        shape, strides = [index("size", d) for d in range(value.ndim)], [ONE] * value.ndim
        sizes, steps = tuple(map(hint, value.shape)), tuple(map(hint, value.stride()))
        dense, their_dense = ONE, 1
        for d in sorted(range(value.ndim), key=lambda d: (steps[d] or 0, -d)):
            is_dense = sizes[d] == 1 or str(value.stride(d)) == str(their_dense)
            strides[d] = dense if is_dense else index("stride", d)
            if steps[d] and sizes[d] != 1:
                dense, their_dense = strides[d] * shape[d], value.stride(d) * value.size(d)
        kind = arrays.kind_of(torch.empty(0, device=value.device))
        in_bytes = tuple(step * value.itemsize for step in steps)
        layout = arrays.Layout(kind, DTYPES[value.dtype].numpy, sizes, in_bytes, 0)
        return Argument(layout, ArrayPattern(tuple(shape), tuple(strides)), place)

    def _index(self, number: Any, read: Callable[..., Any], low: int | None) -> Index:
        if (example := hint(number)) is None:
            raise NotANode("it is given a size that depends on data")
        if isinstance(number, int) or number.node.expr.is_number:
            return Index.of(example)
        if (key := number.node.expr) not in self._indices:
            self._indices[key] = integer("n", [example], low if example else None)
            self.readers |= dict.fromkeys(self._indices[key].symbols, read)
        return self._indices[key]


class _Reading(Invocation):
    def call(self, number: int, name: str, *_: Any) -> NoReturn:
        raise NotANode(f"it calls {name}, which Python has to run")


class _NoObjects(list[Any]):
    def __getitem__(self, _: Any) -> NoReturn:
        raise NotANode("its result is made from an object from outside it")


class Recorded:
    """Takes the place of a trace's epilogue, and keeps all that the graph needs of the trace."""

    def __init__(self, options: Options, state: State, results: Results) -> None:
        trace, inputs = context.current(), state.inputs
        if isinstance(results.epilogue, Epilogue) or state.schedule.has_program_effects:
            raise NotANode("it prints, draws from a generator or changes a Python object")
        if trace.has_unlearnt_calls or inputs.shared_patterns:
            raise NotANode("it has to be run to find what it gives")
        self.written, self.sizes, self.epilogue = inputs.written(), results.sizes, results.epilogue
        ends = [*results.outputs, *map(inputs.contents().__getitem__, self.written)]
        checks = [x for x in trace.graph.nodes if isinstance(x, g.Statement) and has_effect(x, x)]
        self.pure, self.leaves, _ = keep(name_of(state.objects[FUNCTION]), options, ends, checks)
        if not (ends and self.leaves):
            raise NotANode("it computes nothing from a tensor")
        # The backward pass reads these again, and no version counter guards them.
        kept = set(self.leaves).difference(self.written) if trace.derivatives else ()
        self.to_copy = {n for n in kept if isinstance(inputs.examples[n], np.ndarray)}
        # Those that the passes add are only for this trace's own program, which is never built.
        self.conditions, self.objects = list(trace.guards.conditions), state.objects

    def __call__(self, outcome: Outcome) -> Any:
        numbers = tuple(outcome.bindings[symbol] for symbol in self.pure.symbols)
        # Autograd saves them, and so needs a copy of what is about to be written.
        pairs = ((outcome.given[n], n in self.written) for n in self.leaves)
        given = tuple(x.clone() if is_written else x for x, is_written in pairs)
        outputs = _pure_operator.apply(self.pure, given, numbers)
        count = len(outputs) - len(self.written)
        for n, value in zip(self.written, outputs[count:], strict=True):
            outcome.given[n].copy_(value)
        outcome.outputs = outputs[:count]
        outcome.sizes = [_pure_operator.evaluate(x, dict(outcome.bindings)) for x in self.sizes]
        outcome.copy_constant = functools.partial(torch.tensor, device=given[0].device)
        return self.epilogue(outcome)


def trace_for_graph(
    function: Any, options: Options, args: Any, kwargs: Any, arguments: Arguments
) -> tuple[Recorded, Prologue, list[Any]]:
    """Trace a call whose arguments have been declared. Also gives its leaves."""
    record: Callable[[State, Results], Filler] = functools.partial(Recorded, options)

    def trace(is_differentiable: bool) -> tuple[Traced, list[Any]]:
        request = options.request(_Reading(function, args, kwargs), record=record)
        return trace_call(request._replace(is_differentiable=is_differentiable))

    def need_grad(values: Sequence[Any]) -> bool:
        is_tracked = any(isinstance(x, Tensor) and x.requires_grad for x in values)
        return is_tracked and torch.is_grad_enabled()

    traced, leaves = trace(is_differentiable := need_grad(arguments.values))
    if need_grad(leaves) and not is_differentiable:
        traced, leaves = trace(True)
    return cast(Recorded, traced.fill_result), traced.prologue, leaves


def stand_in_for(
    recorded: Recorded, leaves: Sequence[Any], arguments: Arguments
) -> Callable[..., Any]:
    """Guard the graph's sizes, and make the function of its values that gives the call's result.

    Each leaf that is not a number has to be an `Argument` by now.
    """
    readers, values = arguments.readers, arguments.values
    places = [leaf.place if isinstance(leaf, Argument) else None for leaf in leaves]
    tensors = {n: values[p] for n, p in enumerate(places) if p is not None}
    tensors = {n: x for n, x in tensors.items() if isinstance(x, Tensor)}
    if len({x.device for x in tensors.values()}) > 1:
        raise NotANode("its arrays are on different devices")
    if any(is_alias(x, tensors[n]) for n in recorded.written for m, x in tensors.items() if m != n):
        raise NotANode("it writes to a tensor that shares memory with another")
    bindings = {symbol: read(values) for symbol, read in readers.items()}
    are_in_range = all(symbol.low <= n <= symbol.high for symbol, n in bindings.items())
    if not (are_in_range and all(_holds(each, bindings) for each in recorded.conditions)):
        raise NotANode("its sizes are not those that it was traced for")

    def call(*given: Any) -> Any:
        found = [None if place is None else given[place] for place in places]
        bindings = {symbol: read(given) for symbol, read in readers.items()}
        return recorded(Outcome(found, _NoObjects(), bindings))

    return call


def _holds(condition: Condition, bindings: dict[Symbol, Any]) -> bool:
    """Test a condition on symbolic ints, which makes it a guard of the graph."""
    if isinstance(condition, Relation):
        excess = _pure_operator.evaluate(condition.excess, bindings)
        return bool(_RELATIONS[condition.sign](excess, 0))
    # Any other would fix its sizes, and only the type of a power depends on its operands' values.
    steps = (x.function for x in list_parts([condition.formula]) if isinstance(x, Computed))
    if isinstance(condition, HasType) and {pow, operator.pow}.isdisjoint(steps):
        return True
    return condition.holds({symbol: int(bindings[symbol]) for symbol in condition.symbols})
