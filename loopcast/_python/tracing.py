"""Traces a call: runs the function on stand-ins, and collects all that later calls need."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from loopcast import _numpy as _numpy
from loopcast._calling import overlap
from loopcast._calling.epilogue import Filler, Found
from loopcast._calling.history import NO_PINS, Generaliser, History, Pins
from loopcast._calling.patterns import sizes_in, type_of
from loopcast._calling.prologue import (
    ARGUMENTS,
    FUNCTION,
    KEYWORDS,
    Finding,
    Invocation,
    Prologue,
    is_leaf,
    itself,
)
from loopcast._calling.record import TraceRecord
from loopcast._python import purity
from loopcast._python.control import OF_A_CUT_PATH, ends_path
from loopcast._python.deferred import Deferred, ends_of, throw
from loopcast._python.heap import borrowing
from loopcast._python.heap.census import Census, CensusChangedError, Growing
from loopcast._python.inputs import Declared, Inputs, Overlaps
from loopcast._python.interpreter import Frame, new_frame
from loopcast._python.results import Results
from loopcast._python.state import State
from loopcast._python.tiles import TilesMustFitError
from loopcast._python.unrolling import CannotUnrollError, Loop, Unrolling
from loopcast._symbolic import frames, limits, small_arrays
from loopcast._symbolic.aliases import AliasesNeededError
from loopcast._symbolic.array import NoLoweringError, TracedArray
from loopcast._symbolic.context import Trace
from loopcast._symbolic.finishing import finish_trace
from loopcast._symbolic.guards import Guards
from loopcast._symbolic.naming import name_of, parameter_names
from loopcast._symbolic.plugin import Plugins
from loopcast._symbolic.refusals import PackingNeededError
from loopcast._symbolic.scalars import Scalar
from loopcast.backends import arrays
from loopcast.codegen.errors import LoopcastError, Position, UnsupportedError
from loopcast.codegen.index import Symbol
from loopcast.codegen.promotion import Policy

# Each retry unrolls one more loop.
_MOST_RETRIES = 32
# Each finds one more container that grows, or one more type in one.
_MOST_CENSUSES = 200
# The interpreter takes about twenty of Python's frames for each of the user's.
_RECURSION_LIMIT = 8000
_tracers: list[int] = []


@dataclass(frozen=True, eq=False)
class Traced(TraceRecord):
    prologue: Prologue
    # The effects that are made even if the program raises, by the line at which it does.
    effects_before: Mapping[Position, Sequence[Filler]]
    raises: Mapping[tuple[Position | None, str], Filler]
    # The history that the next trace should have.
    seen: History
    has_loops: bool
    has_unlearnt_calls: bool


class Request(NamedTuple):
    """What to trace. `finish` is given the function's result, and gives the trace's."""

    invocation: Invocation
    policy: Policy = Policy.NUMPY
    plugins: Plugins = ()
    history: History | None = None
    finish: Callable[[Any], Any] = itself
    # Is told of each trace as it begins, since one that raises gives nothing.
    observe: Callable[[Trace], object] = itself
    # Gives what is traced in the place of each leaf.
    prepare: Callable[[Any], Any] = itself
    # Whether the program will be run, and so can do what comes before an exception.
    is_run: bool = False
    # Whether its back end could give it a heap.
    has_heap: bool = False
    pins: Pins = NO_PINS
    checks_indices: bool = True
    # Whether its back end runs arrays of the host on a CPU.
    is_for_cpu: bool = True
    # Keeps what has been traced, before any pass has run. Gives the epilogue.
    record: Callable[[State, Results], Filler] = lambda _, results: results.epilogue
    # Whether what it keeps may be differentiated.
    is_differentiable: bool = False


class _Attempt(NamedTuple):
    """The choices that a trace cannot change once it has begun."""

    census: Census
    unrolled: frozenset[Loop] = frozenset()
    follows_aliases: bool = False
    packing_lines: frozenset[Position | None] = frozenset()
    fitted_tiles: frozenset[Position | None] = frozenset()
    overlaps: Overlaps = Overlaps()
    hosted_loops: frozenset[Position | None] = frozenset()


class _Refusal(NamedTuple):
    error: UnsupportedError
    unrolling: Unrolling


def trace_call(request: Request) -> tuple[Traced, list[Any]]:
    """Trace a call, with a heap if that will do, and otherwise without. Also gives its leaves."""
    with _deep_recursion(), _leaving_contexts(request):
        censuses: list[Census] = []
        try:
            traced, leaves = _trace_unrolling(request, censuses)
        except UnsupportedError as refusal:
            if not request.has_heap:
                raise _pointing_to_cpu(request, refusal) from refusal.__cause__
            if not any(census.was_needed for census in censuses):
                raise
            # Python's own containers, and calls that are inlined, can hold anything.
            try:
                return _trace_unrolling(request._replace(has_heap=False), [])
            except UnsupportedError:
                raise refusal from None
        if traced.heap is not None and _is_on_gpu(leaves):
            return trace_call(request._replace(has_heap=False))
        return traced, leaves


def _is_on_gpu(leaves: Sequence[Any]) -> bool:
    given = (arrays.imported(leaf) for leaf in leaves if not isinstance(leaf, Declared))
    kinds = map(arrays.kind_of, filter(arrays.is_array, given))
    return any(isinstance(kind, arrays.GpuKind) for kind in kinds)


def _pointing_to_cpu(request: Request, refusal: UnsupportedError) -> UnsupportedError:
    """Say so if a heap would have done."""
    with contextlib.suppress(UnsupportedError):
        _trace_unrolling(request._replace(has_heap=True, observe=itself), [])
        refusal.cause += " (as it stands, this runs only under lc.jit on the CPU)"
    return refusal


def _trace_unrolling(request: Request, censuses: list[Census]) -> tuple[Traced, list[Any]]:
    """Trace with every loop kept, and if that is refused, with those unrolled that have to be."""
    unrolled, suspects, reported = frozenset[Loop](), list[Loop](), None
    trial: set[Loop] = set()
    for _ in range(_MOST_RETRIES):
        censuses.append(Census(request.has_heap))
        outcome = _trace_each_way(request, _Attempt(censuses[-1], unrolled | trial))
        if not isinstance(outcome, _Refusal):
            return outcome
        error, unrolling = outcome
        is_dead_end = isinstance(error, limits.TooLongError | CannotUnrollError)
        is_same = reported is not None and error.position == reported.position
        if reported is None or not (is_dead_end or (is_same and not unrolling.enclosing)):
            unrolled, reported = unrolled | trial, reported if is_same else error
            is_final = is_dead_end or isinstance(error, NoLoweringError)
            suspects = [] if is_final else unrolling.suspects(unrolled)
        elif isinstance(error, limits.TooLongError):
            too_long = f" (unrolled, the loop takes over {limits.MOST_OPERATIONS:,} operations)"
            reported.cause = reported.cause.removesuffix(too_long) + too_long
        if not suspects:
            break
        trial = {suspects.pop(0)}
    assert reported is not None
    raise reported


def _trace_each_way(request: Request, attempt: _Attempt) -> tuple[Traced, list[Any]] | _Refusal:
    """Try each way of making small arrays. If all are refused, gives the one that got furthest."""
    modes = [small_arrays.Mode.TRACED_IF_SYMBOLIC]
    choice, refusals = small_arrays.Attempt(modes[0]), list[_Refusal]()
    for mode in modes:
        unrolling = Unrolling(attempt.unrolled)
        try:
            with small_arrays.attempting(choice if not refusals else small_arrays.Attempt(mode)):
                return _trace_fully(request, attempt, unrolling)
        except UnsupportedError as error:
            if isinstance(error, limits.TooLongError) and attempt.census.inlined:
                error = next(iter(attempt.census.inlined.values()))  # why they were inlined
            refusals.append(_Refusal(error, unrolling))
            if len(refusals) == 1 and not isinstance(error, limits.TooLongError):
                modes += choice.alternatives
    return max(refusals, key=lambda refusal: refusal.unrolling.progress)


def _trace_fully(
    request: Request, attempt: _Attempt, unrolling: Unrolling
) -> tuple[Traced, list[Any]]:
    """Trace again where the trace itself shows that a result or an argument has an alias,
    that what a mask selects has to be an array, or that tiles have to fit."""
    try:
        traced, given = _trace_settled(request, attempt, unrolling)
    except AliasesNeededError:
        attempt.census.forget_kinds()
        return _trace_fully(request, attempt._replace(follows_aliases=True), unrolling)
    except PackingNeededError as error:
        if error.position in attempt.packing_lines:
            raise
        unrolling.enclosing, lines = {}, attempt.packing_lines | {error.position}
        return _trace_fully(request, attempt._replace(packing_lines=lines), unrolling)
    except TilesMustFitError as error:
        unrolling.enclosing, lines = {}, attempt.fitted_tiles | {error.position}
        return _trace_fully(request, attempt._replace(fitted_tiles=lines), unrolling)
    leaves = [None if isinstance(leaf, Declared) else arrays.imported(leaf) for leaf in given]
    written = [number for number in traced.written if leaves[number] is not None]
    if not (clusters := overlap.find_clusters(leaves, written)):
        return traced, given
    shared = _trace_settled(
        request, attempt._replace(overlaps=Overlaps(clusters, given)), unrolling
    )[0]
    return replace(shared, written=traced.written, clusters=clusters), given


def _trace_settled(
    request: Request, attempt: _Attempt, unrolling: Unrolling
) -> tuple[Traced, list[Any]]:
    """Trace until the census has all that the function keeps on the heap."""
    for _ in range(_MOST_CENSUSES):
        try:
            return _trace(request, attempt, unrolling)
        except CensusChangedError:
            unrolling.enclosing = {}
    raise UnsupportedError("the types in the containers here keep changing; convert them to one")


def _trace(request: Request, attempt: _Attempt, unrolling: Unrolling) -> tuple[Traced, list[Any]]:
    trace = Trace(request.policy, Guards({}), request.plugins)
    trace.operations_left, trace.follows_aliases = limits.MOST_OPERATIONS, attempt.follows_aliases
    trace.unrolling, generaliser = unrolling, Generaliser(request.history or {}, request.pins)
    trace.packing_lines, trace.hosted_loops = attempt.packing_lines, attempt.hosted_loops
    trace.census, trace.fitted_tiles = attempt.census.begin(), attempt.fitted_tiles
    trace.checks_indices = request.checks_indices
    trace.derivatives = ((Symbol("level"), False),) if request.is_differentiable else ()
    request.observe(trace)
    try:
        with trace.running():
            inputs = Inputs(generaliser, attempt.overlaps, request.prepare)
            trace.state = state = State(request.invocation, inputs)
            with new_frame(is_followed=True).running() as frame:
                results = Results(_run(request, frame, state), state.schedule.finish(), inputs)
            epilogue = request.record(state, results)
            state.tell_apart()
            trace.derivatives = ()
            written = inputs.written()
            heap = trace.pools and trace.pools.record()
        trace.state = trace.unrolling = trace.census = None
        trace.is_for_cpu = request.is_for_cpu and not _is_on_gpu(inputs.given)
        patterns, name = (
            [*inputs.patterns, *inputs.shared_patterns],
            name_of(state.objects[FUNCTION]),
        )
        graph = finish_trace(trace, name, sizes_in(patterns), results.outputs, results.sizes)
    except LoopcastError as error:
        error.position = error.position or frames.position_of(error)
        raise
    if (hosted := attempt.hosted_loops | trace.loops_to_host) != attempt.hosted_loops:
        # That is only faster, so a loop that needs to be one kernel stays one.
        with contextlib.suppress(UnsupportedError):
            return _trace(request, attempt._replace(hosted_loops=hosted), unrolling)
    parameters = [trace.parameters[node] for node in graph.parameters]
    sources = [trace.sources[node] for node in graph.inputs]
    prologue = Prologue((*state.steps,), [*map(type_of, inputs.examples)], patterns, trace.guards)
    record = graph, patterns, trace.guards, parameters, sources, written, epilogue
    return Traced(
        *record,
        prologue,
        state.schedule.effects_on_error,
        state.raises,
        generaliser.seen,
        unrolling.has_loops,
        trace.has_unlearnt_calls,
        heap=heap,
    ), inputs.given


def _run(request: Request, frame: Frame, state: State) -> Any:
    trace = frame.trace
    try:
        state.borrow = borrowing.stand_in
        result = request.finish(frame.invoke(*_read_call(state, *request.invocation.roots)))
    except Exception as error:
        # Whatever followed a refusal came of it, be it NumPy's own error or a handler's.
        if trace.refusal is not None and trace.refusal is not error:
            raise trace.refusal from None
        if trace.has_unlearnt_calls and isinstance(error, OF_A_CUT_PATH) and ends_path(error):
            return Deferred(throw, [error], "an exception")
        if isinstance(error, LoopcastError) or not (request.is_run and _has_effects(state, error)):
            raise
        # What the function did before it raised is done, as is the text of its message.
        return Deferred(throw, [error], "an exception")
    if trace.refusal is not None:
        raise trace.refusal
    return result


def _read_call(
    state: State, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, list[Any], dict[str, Any]]:
    def argument(name: str, value: Any, *lookup: Any) -> Any:
        # An array that no program can take is refused by name.
        return state.read(name, *lookup, finding=Finding.LEAF if is_leaf(value) else None)

    state.package = purity.package_of(getattr(function, "func", function))
    state.inputs.is_on_numpy = any(isinstance(x, np.ndarray) for x in (*args, *kwargs.values()))
    positional, named = Found(ARGUMENTS), Found(KEYWORDS)
    state.read("the number of arguments", tuple.__len__, positional, finding=Finding.EQUAL)
    state.read("the number of keywords", dict.__len__, named, finding=Finding.EQUAL)
    if len(kwargs) > 1:
        state.read("the list of keywords", tuple, named, finding=Finding.EQUAL)
    pairs = enumerate(zip(parameter_names(function, len(args)), args, strict=True))
    given = [argument(*pair, tuple.__getitem__, positional, n) for n, pair in pairs]
    options = {name: argument(name, x, dict.__getitem__, named, name) for name, x in kwargs.items()}
    return state.read(name_of(function), itself, Found(FUNCTION)), given, options


def _has_effects(state: State, error: Exception) -> bool:
    if type(error).__module__.startswith("loopcast."):
        return False
    has_values = any(
        isinstance(x, Deferred | TracedArray | Scalar | Growing) for x in ends_of(error)
    )
    has_effects = state.schedule.effects or state.schedule.has_program_effects
    return bool(has_values or has_effects or state.inputs.written())


@contextlib.contextmanager
def _leaving_contexts(request: Request) -> Iterator[None]:
    """If no epilogue is going to run, leave the context managers that the prologue has entered."""
    will_run = False
    try:
        yield
        will_run = request.is_run
    finally:
        while not will_run and request.invocation.entered:
            request.invocation.entered.popitem()[1].__exit__(None, None, None)


@contextlib.contextmanager
def _deep_recursion() -> Iterator[None]:
    _tracers.append(sys.getrecursionlimit())
    sys.setrecursionlimit(max(_tracers[-1], _RECURSION_LIMIT))
    try:
        yield
    finally:
        # The limit is the whole process's. The last trace to end has the one that the first found.
        sys.setrecursionlimit(_tracers.pop())
