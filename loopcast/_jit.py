"""`jit`: finds or makes the compiled program for each call."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, TypeVar, cast, overload

import numpy as np

from loopcast._building.backends import HEAP_BACKEND_NAMES, load_backend, make_backend
from loopcast._building.building import Compiler
from loopcast._building.collection import without_collection
from loopcast._building.locks import new_lock
from loopcast._building.runner import Run
from loopcast._building.segments import FinishedError, Segments
from loopcast._calling.compiled import BoundCall, CompiledTrace, Plan, trim
from loopcast._calling.dynamo import hide_from_dynamo
from loopcast._calling.epilogue import Filler, Outcome, is_plain
from loopcast._calling.history import History, Pins
from loopcast._calling.journal import Journal, facts_of
from loopcast._calling.prologue import Invocation
from loopcast._calling.setups import setups_of
from loopcast._calling.shortcuts import MISS, Found, NoShortcutError, Shortcuts
from loopcast._calling.specialising import Traces
from loopcast._lowered import Lowered
from loopcast._numpy.external import UnforeseenError
from loopcast._options import Options, backend_name
from loopcast._pandas import engine
from loopcast._pickling import reduced
from loopcast._python.deferred import throw
from loopcast._python.interpreter import call_function
from loopcast._python.proxies import Wrapper
from loopcast._python.reading import source_of
from loopcast._python.tracing import Request, Traced, trace_call
from loopcast._symbolic import context, frames
from loopcast._symbolic.naming import name_of
from loopcast._symbolic.plugin import Plugin
from loopcast.backends import arrays
from loopcast.codegen.errors import (
    InvalidTypeError,
    LoopcastError,
    OutOfMemoryError,
    Position,
    UnsupportedError,
)
from loopcast.codegen.graph.lower import lower

if TYPE_CHECKING:
    from loopcast._calling.shortcuts.c_api import NativeFunction

P = ParamSpec("P")
R = TypeVar("R")

# Beyond these, the oldest are forgotten. The disk cache still has their builds.
_MOST_FAMILIES, _MOST_TRACES = 256, 64
_MOST_LESSONS = 256


DEFAULTS = Options.checked("auto", "numpy", "exact", None)
# While it is set, a compiled function is only its Python function.
IS_DISABLED = ContextVar("is_disabled", default=False)


class _Match(NamedTuple):
    """A trace that is right for a call, what its prologue has found, and the call, ready to run."""

    traced: Traced
    found: Outcome
    bound: BoundCall

    @property
    def plan(self) -> Plan:
        return self.bound.plan


class _Family(NamedTuple):
    """The traces of the calls whose arguments have the same types."""

    traces: Traces
    history: History


class _Traces(NamedTuple):
    """All that has been traced of a function."""

    families: dict[Hashable, _Family]
    # The function's own exceptions, which stand for the checks that its programs stop with.
    raises: dict[tuple[Position | None, str], Filler]
    lock: Any


def _bind(call: Invocation, program: CompiledTrace) -> _Match | None:
    traced = cast(Traced, program.record)
    if (found := traced.prologue.run(call)) and (bound := program.bind(found.given)):
        return _Match(traced, found, bound)
    return None


class Jitted(Wrapper, Generic[P, R]):
    """What `jit` returns. Call it as you would the function."""

    def __init__(self, function: Callable[P, R], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._options = options
        self._traces, self._shortcuts = _Traces({}, {}, new_lock()), Shortcuts()
        self._journal = Journal(name_of(function))
        load_backend(options.backend)
        if type(function) is FunctionType and not str(function.__module__).startswith("loopcast."):
            source_of(function.__code__)  # now, since its file may be edited before the first call

    def __repr__(self) -> str:
        return f"<loopcast.jit of {name_of(self.__wrapped__)}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return reduced(self, self._options, sys._getframe(1).f_globals.get("__name__", ""))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __set_name__(self, owner: type, name: str) -> None:
        """`torch.compile` takes a module only if its `forward` is a plain function."""

        def forward(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs)

        module = getattr(sys.modules.get("torch.nn"), "Module", ())
        if name == "forward" and issubclass(owner, module):
            vars(forward).update(__signature__=inspect.signature(self.__wrapped__))
            setattr(owner, name, forward)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if context.is_tracing():
            return call_function(self.__wrapped__, args, kwargs)  # type: ignore[no-any-return]
        if IS_DISABLED.get():
            return self.__wrapped__(*args, **kwargs)  # type: ignore[no-any-return]
        try:
            for shortcut in self._shortcuts.newest_first:
                if (result := shortcut(args, kwargs)) is not MISS:
                    return result  # type: ignore[no-any-return]
            return hide_from_dynamo(Jitted._call)(self, args, kwargs)  # type: ignore[no-any-return]
        except LoopcastError as error:
            if (instead := error.instead) is not None:
                error.instead = None
                frames.call_from(error.position or frames.current_position())(_raise, [instead], {})
            if error.position and (own := self._traces.raises.get((error.position, error.cause))):
                if isinstance(raised := own(Outcome((), ())), LoopcastError):
                    raised.position = error.position
                frames.call_from(error.position)(throw, [raised], {})
            error.position = error.position or frames.current_position()
            raise
        except MemoryError as error:
            cause = f"{str(error) or 'there is not enough memory'}; call it on smaller arrays"
            raise OutOfMemoryError(cause, frames.current_position()) from error

    def lower(self, *args: Any, backend: str | None = None, **kwargs: Any) -> Lowered:
        """Generate the source for a first call with these arguments.

        Nothing is built or run, unless an external call has results that only it can tell.
        """
        options = self._options._replace(
            backend=(name := backend_name(backend or self._options.backend))
        )
        call = Invocation(self.__wrapped__, args, kwargs)
        traced, kind = trace_and_learn(call, options, has_heap=name in HEAP_BACKEND_NAMES)
        return Lowered(traced.graph, make_backend(name, options.math, kind))

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _learning(self._run, Invocation(self.__wrapped__, args, kwargs))

    def _run(self, call: Invocation) -> Any:
        _, args, kwargs = call.roots
        key = *map(_sort_of, args), *kwargs, *map(_sort_of, kwargs.values())
        if (family := self._traces.families.get(key)) is None:
            with self._traces.lock:
                new = _Family(Traces(self._traces.lock, _MOST_TRACES), {})
                family = self._traces.families.setdefault(key, new)
                trim(self._traces.families, _MOST_FAMILIES)
        given, traces = (*args, *kwargs.values()), family.traces
        bind, make = (
            functools.partial(_bind, call),
            functools.partial(self._specialise, call, family),
        )
        match = traces.find(given, bind) or traces.add(given, bind, make)
        if match.plan.open_numbers:
            match = traces.improve(match, given, bind, make)
        traced, found, bound = match
        if not traces.is_watching(bound.plan):
            self._shortcuts.count(bound, functools.partial(_write_prologue, match))
        try:
            return bound.run(found.objects, call)
        except LoopcastError as error:
            found.bindings = bound.plan.bindings
            for effect in traced.effects_before.get(error.position, ()):  # type: ignore[arg-type]
                effect(found)
            raise

    def _specialise(self, call: Invocation, family: _Family, pins: Pins) -> _Match:
        options = self._options
        request = options.request(call, history=family.history, is_run=True)
        request = request._replace(has_heap=options.backend in HEAP_BACKEND_NAMES, pins=pins)
        try:
            with without_collection():
                traced, leaves = self._trace(request)
        except Exception as error:
            # What works with constants may not with symbols, as when a library checks for an int.
            if not (family.history and _may_come_of_symbols(error)):
                raise
            traced, leaves = self._trace(request._replace(history=None))
        else:
            family.history.update(traced.seen)
        self._traces.raises.update(traced.raises)
        kind, prologue = _array_kind(call, leaves), traced.prologue
        setups = setups_of(traced.graph, options.compiler(kind))
        program = CompiledTrace(traced, leaves, kind, lambda: self._build(traced, kind), setups)
        found, bound = prologue.run(call), program.bind(leaves)
        assert found is not None and bound is not None
        self._journal.compiles(lambda: facts_of(prologue.steps, found.objects), pins)
        return _Match(traced, found, bound)

    def _trace(self, request: Request) -> tuple[Traced, list[Any]]:
        """Trace a call, and trace it for autograd if it reads a tensor that needs a gradient."""
        _, args, kwargs = request.invocation.roots
        if not _need_grad([*args, *kwargs.values()]):
            traced, leaves = trace_call(request)
            if not _need_grad(leaves):
                return traced, leaves
        from loopcast.torch._autograd import record

        recorder = functools.partial(record, self._options)
        return trace_call(request._replace(record=recorder, is_differentiable=True))

    def _build(self, traced: Traced, kind: arrays.ArrayKind) -> Run:
        build = self._options.compiler(kind, graph := traced.graph).build
        return Segments(graph, build, kind) if graph.external_calls else build(lower(graph))


def _call_in_graph(self: Jitted[..., Any], *args: Any, **kwargs: Any) -> Any:
    """What Dynamo traces in the place of a call."""
    from loopcast.torch._jit_calls import add_call

    return add_call(self, args, kwargs)


def _bind_in_graph(self: Jitted[..., Any], instance: object, owner: type | None = None) -> Any:
    return self if instance is None else functools.partial(self, instance)


vars(Jitted.__call__).update(_torchdynamo_inline=_call_in_graph)
vars(Jitted.__get__).update(_torchdynamo_inline=_bind_in_graph)


def _need_grad(values: Sequence[Any]) -> bool:
    return any(arrays.kind_of(x).needs_grad(x) for x in values if arrays.is_array(x))


def trace_and_learn(
    call: Invocation, options: Options, has_heap: bool
) -> tuple[Traced, arrays.ArrayKind]:
    """Trace a call. Where only an external call can tell its results, run it and undo that."""

    def trace(call: Invocation) -> tuple[Traced, arrays.ArrayKind]:
        request = options.request(call)._replace(has_heap=has_heap)
        traced, leaves = trace_call(request)
        kind = _array_kind(call, leaves)
        if traced.has_unlearnt_calls:
            compiler = Compiler("auto", options.math, options.threads, kind, traced.graph)
            rehearsal = Segments(traced.graph, compiler.build, kind).rehearse
            with contextlib.suppress(FinishedError):
                setups = setups_of(traced.graph, compiler)
                bound = CompiledTrace(traced, leaves, kind, lambda: rehearsal, setups).bind(leaves)
                found, call.reports_made = traced.prologue.run(call), sys.maxsize
                assert bound is not None and found is not None
                bound.run(found.objects, call)
        return traced, kind

    return _learning(trace, call)


def _learning(attempt: Callable[[Invocation], R], call: Invocation) -> R:
    """Try again whenever an external call has given what its program was not traced for."""
    call.lessons, attempts = {}, 0
    while True:
        try:
            return attempt(call)
        except UnforeseenError as error:
            if (attempts := attempts + 1) > _MOST_LESSONS:
                raise error.as_refusal() from None
            error.teach(call.lessons)


def _raise(error: BaseException) -> None:
    """Raise what the user's code did, as if nothing of ours had come between."""
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context


def _sort_of(argument: Any) -> Hashable:
    """A little about an argument, by which to find the few traces that a call may fit."""
    kind: Any = type(argument)
    if kind is np.ndarray:
        return argument.dtype, argument.ndim
    sort: Hashable = argument if kind is bool else kind
    return sort


def _array_kind(call: Invocation, leaves: Sequence[Any]) -> arrays.ArrayKind:
    """The kind of array that the program runs on. NumPy's are copied to it, unless passed."""
    _, args, kwargs = call.roots
    found = (x for x in map(arrays.imported, leaves) if not isinstance(x, np.ndarray))
    passed = map(arrays.imported, (*args, *kwargs.values()))
    return arrays.common_kind(filter(arrays.is_array, (*found, *passed)))


def _may_come_of_symbols(error: Exception) -> bool:
    """Whether tracing with constants might avoid an error. Our others are those of NumPy."""
    return isinstance(error, UnsupportedError) or not isinstance(error, LoopcastError)


def _write_prologue(match: _Match, f: NativeFunction) -> Found:
    from loopcast._calling.shortcuts.reads import write_prologue  # which imports llvmlite

    if any(match.traced.effects_before.values()):
        raise NoShortcutError
    leaves, objects = write_prologue(match.traced.prologue, match.found.objects, f)
    return leaves, [] if is_plain(match.traced.fill_result) else objects


@overload
def jit(
    fn: Callable[P, R],
    *,
    backend: str = "auto",
    promotion: str = "numpy",
    math: str = "exact",
    threads: int | None = None,
    autotune: bool = False,
    bounds: str = "checked",
    plugins: Sequence[Plugin] = (),
) -> Jitted[P, R]: ...
@overload
def jit(
    *,
    backend: str = "auto",
    promotion: str = "numpy",
    math: str = "exact",
    threads: int | None = None,
    autotune: bool = False,
    bounds: str = "checked",
    plugins: Sequence[Plugin] = (),
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(
    fn: Callable[P, R] | None = None,
    *,
    backend: str = "auto",
    promotion: str = "numpy",
    math: str = "exact",
    threads: int | None = None,
    autotune: bool = False,
    bounds: str = "checked",
    plugins: Sequence[Plugin] = (),
) -> Jitted[P, R] | Callable[[Callable[P, R]], Jitted[P, R]]:
    """Compile a function when it is called. Use it as `@jit`, `@jit(...)` or `jit(fn, ...)`.

    backend: "auto" (Triton for GPU arrays, else C++, or LLVM if there is no compiler), "cpp",
        "llvm", "triton", "triton-interpret", "reference", or the name of an installed one.
    promotion: the rules for mixed dtypes: "numpy", "torch", or "strict" (no implicit cast).
    math: "exact" (NumPy's bits) or "fast" (FMA, and float32 for 16-bit intermediates).
    threads: a count, or None for LOOPCAST_NUM_THREADS, OMP_NUM_THREADS or the cores available.
    autotune: whether the first call times a few schedules. The cache keeps the fastest.
    bounds: "checked" (an index out of range raises IndexError) or "unchecked" (you vouch for each).
    plugins: your own lowerings, patterns and passes, each a `loopcast.plugins.Plugin`.
    """
    options = Options.checked(backend, promotion, math, threads, plugins, autotune, bounds)

    def decorate(function: Callable[P, R]) -> Jitted[P, R]:
        if not callable(function):
            raise InvalidTypeError(f"jit takes a function, not {function!r}; options go by keyword")
        return Jitted(function.__wrapped__ if isinstance(function, Jitted) else function, options)

    vars(decorate).update(vars(jit))
    return decorate if fn is None else decorate(fn)


vars(jit).update(__pandas_udf__=engine)
