"""Runs a function on stand-ins, and collects all that later calls need."""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from loopcast._calling import trees
from loopcast._calling.overlap import Clusters
from loopcast._calling.patterns import ArrayPattern, Pattern, is_writeable, match, sizes_in
from loopcast._calling.record import TraceRecord
from loopcast._calling.results import Results
from loopcast._calling.staging import origin_of
from loopcast._symbolic import frames, limits, small_arrays
from loopcast._symbolic.aliases import AliasesNeededError
from loopcast._symbolic.array import Storage, TracedArray
from loopcast._symbolic.context import Branching, Trace
from loopcast._symbolic.finishing import finish_trace
from loopcast._symbolic.formulas import Symbolic
from loopcast._symbolic.guards import Guards
from loopcast._symbolic.naming import name_of
from loopcast._symbolic.plugin import Plugins
from loopcast._symbolic.run_time import python_int
from loopcast._symbolic.scalars import NumpyInteger, Scalar
from loopcast._symbolic.window import Window
from loopcast.codegen import dtypes
from loopcast.codegen.errors import InvalidTypeError, LoopcastError, UnsupportedError
from loopcast.codegen.graph.layout import new_axes, point
from loopcast.codegen.index import Index, Symbol, total
from loopcast.codegen.promotion import Policy

T = TypeVar("T")
R = TypeVar("R")

# Each provisional trace learns something, and a function has only so much to teach.
_MOST_ATTEMPTS = 16


class ProvisionalTraceError(Exception):
    """The call has to be flattened and traced again."""


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def tree(self) -> tuple[Any, ...]:
        return self.function, *self.args, *self.kwargs.values()


@dataclass(frozen=True, eq=False)
class Traced(TraceRecord):
    # Right for this call alone. It added to the notes, so the next trace will know better.
    is_provisional: bool


def trace_call(
    call: Call,
    leaves: Sequence[Any],
    patterns: Sequence[Pattern],
    policy: Policy,
    notes: dict[int, object],
    clusters: Clusters = (),
    plugins: Plugins = (),
    branching: Callable[[], Branching] | None = None,
) -> Traced:
    """`leaves` are the call's own, and then those of `overlap.shared_leaves`.

    `notes` must be those that the leaves were found with. Tracing may add to them.
    """

    before = {identity: copy.copy(note) for identity, note in notes.items()}

    def restore_notes() -> None:
        notes.clear()
        notes.update({identity: copy.copy(note) for identity, note in before.items()})

    def attempted(attempt: small_arrays.Attempt) -> Traced:
        given = call, leaves, patterns, policy, notes, clusters, plugins, branching
        with small_arrays.attempting(attempt):
            with contextlib.suppress(AliasesNeededError):
                return _trace(*given, follows_aliases=False)
            restore_notes()
            return _trace(*given, follows_aliases=True)

    first = small_arrays.Attempt(small_arrays.Mode.TRACED_IF_SYMBOLIC)
    try:
        return attempted(first)
    except limits.TooLongError:
        raise
    except UnsupportedError:
        for mode in first.alternatives:
            restore_notes()
            # If no way works, the first refusal is the one to report.
            with contextlib.suppress(UnsupportedError):
                return attempted(small_arrays.Attempt(mode))
        raise


def _trace(
    call: Call,
    leaves: Sequence[Any],
    patterns: Sequence[Pattern],
    policy: Policy,
    notes: dict[int, object],
    clusters: Clusters,
    plugins: Plugins,
    branching: Callable[[], Branching] | None,
    follows_aliases: bool,
) -> Traced:
    example = match(patterns, leaves)
    assert example is not None
    trace = Trace(policy, Guards(example), plugins)
    trace.branching = branching
    trace.operations_left, trace.follows_aliases = limits.MOST_OPERATIONS, follows_aliases
    try:
        with trace.running():
            inputs = _Inputs(trace, leaves, patterns, clusters)
            substitution = trees.Substitution(call.tree, names_in(call), inputs.next, notes)
            returned = substitution.run(lambda: _run(call, substitution.tree, trace))
            results = Results(returned, trace, inputs.arrays)
            substitution.reveal(results.types)
            written = inputs.written()
        name = name_of(call.function)
        graph = finish_trace(trace, name, sizes_in(patterns), results.outputs, results.sizes)
    except LoopcastError as error:
        error.position = error.position or frames.position_of(error)
        raise
    parameters = [trace.parameters[node] for node in graph.parameters]
    sources = [trace.sources[node] for node in graph.inputs]
    substitution.commit()
    return Traced(
        graph,
        patterns,
        trace.guards,
        parameters,
        sources,
        written,
        results.fill,
        substitution.has_learnt,
    )


def _run(call: Call, tree: tuple[Any, ...], trace: Trace) -> Any:
    function, *values = tree
    count = len(call.args)
    try:
        result = function(*values[:count], **dict(zip(call.kwargs, values[count:], strict=True)))
    except Exception as error:
        # Whatever followed a refusal came of it, be it NumPy's own error or a handler's.
        if trace.refusal is None or trace.refusal is error:
            raise
        raise trace.refusal from None
    if trace.refusal is not None:
        raise trace.refusal
    return result


def names_in(call: Call) -> list[str]:
    """One for each value of its tree."""
    names = itertools.chain(_parameter_names(call), itertools.repeat("arg"))
    return ["captured", *itertools.islice(names, len(call.args)), *call.kwargs]


def _parameter_names(call: Call) -> list[str]:
    try:
        signature = inspect.signature(call.function, follow_wrapped=False)
    except (TypeError, ValueError):
        return []
    try:
        signature.bind(*call.args, **call.kwargs)
    except TypeError as error:
        bare = [
            p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...)
            for p in signature.parameters.values()
        ]
        text = str(inspect.Signature(bare)).replace("=Ellipsis", "=...")
        raise InvalidTypeError(f"{name_of(call.function)}{text}: {error}") from None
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
            if isinstance(leaf, np.integer):
                return NumpyInteger(pattern, type(leaf), name)
            return python_int(pattern)
        return Scalar(Symbolic(pattern), name) if isinstance(pattern, Symbol) else leaf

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
            if origin := origin_of(leaf):
                storage.is_swapped, storage.has_other_strides = origin
        self.arrays[number] = TracedArray(storage, window, is_writeable(leaf))
        return self.arrays[number]

    def written(self) -> tuple[int, ...]:
        return tuple(n for n, a in self.arrays.items() if a.storage.node is not a.storage.input)


def settled(attempt: Callable[[T], R], argument: T) -> R:
    """Repeats it for as long as it raises `ProvisionalTraceError`."""
    for _ in range(_MOST_ATTEMPTS):
        try:
            return attempt(argument)
        except ProvisionalTraceError:
            continue
    raise UnsupportedError(
        "the state that the function uses is different each time that it is traced; "
        "pass in the values that it needs"
    )
