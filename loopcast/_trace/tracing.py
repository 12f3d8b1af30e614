"""Runs a function on stand-ins, and collects all that later calls need."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loopcast._trace import frames, trees
from loopcast._trace import numpy_api as numpy_api
from loopcast._trace.array import Storage, TracedArray
from loopcast._trace.context import Trace
from loopcast._trace.guards import Bindings, Guards
from loopcast._trace.overlap import Clusters
from loopcast._trace.patterns import ArrayPattern, Pattern, match, sizes_in
from loopcast._trace.results import Filler, Results
from loopcast._trace.scalars import Scalar, size
from loopcast._trace.window import Window
from loopcast.codegen import dtypes
from loopcast.codegen.errors import InvalidTypeError, LoopcastError, UnsupportedError
from loopcast.codegen.graph.layout import new_axes, point
from loopcast.codegen.graph.nodes import Graph
from loopcast.codegen.graph.patterns import apply_patterns
from loopcast.codegen.index import Index, Symbol, total
from loopcast.codegen.operators import Array
from loopcast.codegen.promotion import Policy


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Traced:
    graph: Graph
    patterns: Sequence[Pattern]
    guards: Guards
    # For each of the graph's parameters, and each of its inputs: see `Trace`.
    parameters: list[Callable[[Bindings], Any]]
    sources: list[int | Array]
    # The numbers of the leaves that the function writes to.
    written: tuple[int, ...]
    fill_result: Filler

    def bind(self, leaves: Sequence[Any]) -> Bindings | None:
        """The value of each symbol, if this trace is right for the leaves."""
        bindings = match(self.patterns, leaves)
        return bindings if bindings is not None and self.guards.hold(bindings) else None


def name_of(function: Any) -> str:
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)


def trace_call(
    call: Call,
    leaves: Sequence[Any],
    patterns: Sequence[Pattern],
    policy: Policy,
    opaque: dict[int, object],
    clusters: Clusters = (),
) -> Traced:
    """`leaves` are the call's own, and then those of `overlap.shared_leaves`."""
    example = match(patterns, leaves)
    assert example is not None
    trace = Trace(policy, Guards(example))
    try:
        with trace.running():
            inputs = _Inputs(trace, leaves, patterns, clusters)
            results = Results(
                _run(call, trees.Substitution(inputs.next, opaque)), trace, inputs.arrays
            )
            written = inputs.written()
            replaced = apply_patterns(trace.graph, results.outputs)
    except LoopcastError as error:
        error.position = error.position or frames.position_of(error)
        raise
    nodes, outputs = tuple(trace.graph.nodes), tuple(replaced.get(n, n) for n in results.outputs)
    graph = Graph(name_of(call.function), sizes_in(patterns), nodes, outputs, tuple(results.sizes))
    parameters = [trace.parameters[node] for node in graph.parameters]
    sources = [trace.sources[node] for node in graph.inputs]
    return Traced(graph, patterns, trace.guards, parameters, sources, written, results.fill)


def _run(call: Call, substitution: trees.Substitution) -> Any:
    names = itertools.chain(_parameter_names(call), itertools.repeat("arg"))
    function = substitution.copy(call.function, "captured")
    args = [substitution.copy(arg, name) for arg, name in zip(call.args, names, strict=False)]
    kwargs = {name: substitution.copy(value, name) for name, value in call.kwargs.items()}
    try:
        return function(*args, **kwargs)
    except ValueError as error:
        # NumPy hides why a stand-in could not be stored in one of its own arrays.
        if isinstance(error.__cause__, UnsupportedError):
            raise error.__cause__.with_traceback(error.__traceback__) from None
        raise
    finally:
        substitution.settle()


def _parameter_names(call: Call) -> list[str]:
    try:
        signature = inspect.signature(call.function, follow_wrapped=False)
    except (TypeError, ValueError):
        return []
    try:
        signature.bind(*call.args, **call.kwargs)
    except TypeError as error:
        raise InvalidTypeError(f"{name_of(call.function)}{signature}: {error}") from None
    return [p.name for p in signature.parameters.values() if p.kind <= p.VAR_POSITIONAL]


class _Inputs:
    """Makes the stand-in for each leaf in turn."""

    def __init__(
        self, trace: Trace, leaves: Sequence[Any], patterns: Sequence[Pattern], clusters: Clusters
    ) -> None:
        self._trace, self._leaves, self._patterns = trace, leaves, patterns
        self._numbers = itertools.count()
        self.arrays: dict[int, TracedArray] = {}
        # For a leaf that overlaps others: the flat array, and where it starts in it.
        self._shared: dict[int, tuple[TracedArray, Index]] = {}
        extra = itertools.count(len(leaves) - sum(len(cluster) + 1 for cluster in clusters))
        for cluster in clusters:
            flat = self._array(next(extra), "shared")
            for member in cluster:
                start = patterns[next(extra)]
                assert isinstance(start, Index)
                self._shared[member] = flat, start

    def next(self, leaf: Any, name: str) -> Any:
        number = next(self._numbers)
        pattern = self._patterns[number]
        if isinstance(pattern, ArrayPattern):
            return self._array(number, name)
        if isinstance(pattern, Index):
            if isinstance(pattern.atom, Symbol) and pattern.atom.name == "k":
                pattern.atom.name = name
            return size(pattern)
        return Scalar(lambda b: b[pattern], name) if isinstance(pattern, Symbol) else leaf

    def _array(self, number: int, name: str) -> TracedArray:
        trace, leaf, pattern = self._trace, self._leaves[number], self._patterns[number]
        assert isinstance(pattern, ArrayPattern)
        if number in self._shared:
            (flat, start), axes = self._shared[number], new_axes(pattern.shape)
            steps = zip(pattern.strides, point(axes), strict=True)
            window = flat.window.through(axes, [start + total(s * i for s, i in steps)])
            storage = flat.storage
        else:
            try:
                dtype = dtypes.from_numpy(leaf.dtype)
            except InvalidTypeError as error:
                raise InvalidTypeError(f"{name}: {error.cause}") from None
            window = Window.whole(*pattern)
            node = trace.graph.input(name, dtype, *pattern, window.layout(trace.guards))
            trace.sources[node] = number
            trace.owned.add(node)
            storage = Storage(trace, node, node)
        self.arrays[number] = TracedArray(storage, window, leaf.flags.writeable)
        return self.arrays[number]

    def written(self) -> tuple[int, ...]:
        return tuple(n for n, a in self.arrays.items() if a.storage.node is not a.storage.input)


def needs_copy(array: Array) -> bool:
    """Whether native code cannot address it as it is."""
    is_whole = not any(stride % (array.itemsize or 1) for stride in array.strides)
    return not (array.dtype.isnative and array.flags.aligned and is_whole)


def addressable(leaf: Any) -> Any:
    if not (isinstance(leaf, np.ndarray) and needs_copy(leaf)):
        return leaf
    copy = leaf.astype(leaf.dtype.newbyteorder("="))
    copy.flags.writeable = leaf.flags.writeable
    return copy
