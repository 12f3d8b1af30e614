"""`jit`: finds or makes the compiled program for each call."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from loopcast._building.backends import load_backend, make_backend
from loopcast._building.building import build
from loopcast._building.locks import new_lock
from loopcast._building.runner import Run
from loopcast._building.segments import Segments
from loopcast._calling import overlap, trees
from loopcast._calling.compiled import BoundCall, CompiledTrace, trim
from loopcast._calling.dynamo import hide_from_dynamo
from loopcast._calling.journal import Journal, facts_of
from loopcast._calling.patterns import History, abstract, type_of
from loopcast._calling.shortcuts import MISS, Found, NoShortcutError, Shortcuts
from loopcast._calling.staging import stage
from loopcast._calling.tracing import (
    Call,
    ProvisionalTraceError,
    Traced,
    names_in,
    settled,
    trace_call,
)
from loopcast._lowered import Lowered
from loopcast._options import Options, backend_name
from loopcast._pickling import reduced
from loopcast._python.interpreter import branching
from loopcast._symbolic import context, frames
from loopcast._symbolic.naming import name_of
from loopcast._symbolic.plugin import Plugin
from loopcast.backends import arrays
from loopcast.codegen.errors import (
    InvalidTypeError,
    LoopcastError,
    OutOfMemoryError,
    UnsupportedError,
)
from loopcast.codegen.graph.lower import lower

if TYPE_CHECKING:
    from loopcast._calling.shortcuts.c_api import NativeFunction

P = ParamSpec("P")
R = TypeVar("R")

# Beyond these, the oldest are forgotten. The disk cache still has their builds.
_MOST_FAMILIES, _MOST_TRACES = 256, 64


class _Family:
    """The traces of calls with one structure, and the history of each list of leaf types."""

    def __init__(self) -> None:
        self.histories: dict[Hashable, History] = defaultdict(History)
        self.newest_first: tuple[CompiledTrace, ...] = ()

    def bind(self, leaves: Sequence[Any]) -> BoundCall | None:
        for trace in self.newest_first:
            if (bound := trace.bind(leaves)) is not None:
                return bound
        return None


class Jitted(trees.Wrapper, Generic[P, R]):
    """What `jit` returns. Call it as you would the function."""

    def __init__(self, function: Callable[P, R], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._options, self._entry = options, self._inlined(function)
        self._families: dict[Hashable, _Family] = defaultdict(_Family)
        self._notes: dict[int, object] = {}
        self._lock, self._shortcuts = new_lock(), Shortcuts()
        self._journal = Journal(name_of(function))
        load_backend(options.backend)

    def __repr__(self) -> str:
        return f"<loopcast.jit of {name_of(self.__wrapped__)}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return reduced(self, self._options, sys._getframe(1).f_globals.get("__name__", ""))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if context.is_tracing():
            return self._entry(*args, **kwargs)  # type: ignore[no-any-return]
        try:
            for shortcut in self._shortcuts.newest_first:
                if (result := shortcut(args, kwargs)) is not MISS:
                    return result  # type: ignore[no-any-return]
            return hide_from_dynamo(settled)(self._call, Call(self._entry, args, kwargs))  # type: ignore[no-any-return]
        except LoopcastError as error:
            error.position = error.position or frames.current_position()
            raise
        except MemoryError as error:
            cause = f"{str(error) or 'there is not enough memory'}; call it on smaller arrays"
            raise OutOfMemoryError(cause, frames.current_position()) from error

    def lower(self, *args: Any, backend: str | None = None, **kwargs: Any) -> Lowered:
        """Generate the source for a first call with these arguments. Nothing is built or run."""
        name = backend_name(backend or self._options.backend)
        with self._lock:
            traced, kind = settled(self._first_trace, Call(self._entry, args, kwargs))
        return Lowered(traced.graph, make_backend(name, self._options.math, kind))

    def _first_trace(self, call: Call) -> tuple[Traced, arrays.ArrayKind]:
        given = self._leaves(call.tree)
        leaves = list(map(stage, given))
        kind = self._array_kind(call, leaves)
        traced = self._trace(call, list(map(abstract, leaves)), History(), ())
        if clusters := overlap.find_clusters(given, traced.written):
            leaves += overlap.shared_leaves(given, clusters)
            traced = self._trace(call, list(map(abstract, leaves)), History(), clusters)
        return traced, kind

    def _leaves(self, tree: tuple[Any, ...]) -> list[Any]:
        return list(map(arrays.imported, trees.Flattened(tree, self._notes).leaves))

    def _array_kind(self, call: Call, leaves: Sequence[Any]) -> arrays.ArrayKind:
        """NumPy arrays that the function captures do not count: they are copied to the others."""
        others = [x for x in leaves if arrays.is_array(x) and not isinstance(x, np.ndarray)]
        passed = self._leaves(call.tree[1:]) if others else []
        return arrays.common_kind([*others, *filter(arrays.is_array, passed)])

    def _trace(
        self, call: Call, leaves: Sequence[Any], history: History, clusters: overlap.Clusters
    ) -> Traced:
        patterns, policy = history.generalise(leaves), self._options.promotion
        plugins = self._options.plugins
        traced = trace_call(
            call, leaves, patterns, policy, self._notes, clusters, plugins, branching
        )
        if traced.is_provisional:
            raise ProvisionalTraceError
        return traced

    def _call(self, call: Call) -> Any:
        flat = trees.Flattened(call.tree, self._notes)
        structure = flat.key, *call.kwargs
        family = self._families.get(structure)
        if family is None or (bound := family.bind(flat.leaves)) is None:
            with self._lock:
                bound = self._specialise(call, structure, flat.leaves)
        self._shortcuts.count(bound, functools.partial(_check_structure, call, flat))
        return bound.run()

    def _specialise(self, call: Call, structure: Hashable, leaves: Sequence[Any]) -> BoundCall:
        family = self._families[structure]
        trim(self._families, _MOST_FAMILIES)
        if (bound := family.bind(leaves)) is not None:  # another thread has traced it
            return bound
        given = list(map(arrays.imported, leaves))
        apart = (t for t in family.newest_first if not t.record.clusters and t.find_plan(given))
        trace = next(apart, None) or self._compile(call, structure, family, given, (), ())
        if clusters := overlap.find_clusters(given, written := trace.record.written):
            trace = self._compile(call, structure, family, given, clusters, written)
        bound = trace.bind(leaves)
        assert bound is not None
        return bound

    def _compile(
        self,
        call: Call,
        structure: Hashable,
        family: _Family,
        given: Sequence[Any],
        clusters: overlap.Clusters,
        written: tuple[int, ...],
    ) -> CompiledTrace:
        leaves = [abstract(stage(x)) for x in (*given, *overlap.shared_leaves(given, clusters))]
        kind = self._array_kind(call, given)
        # What works with constants may not with symbols, as when a library checks for an int.
        for history in (family.histories[clusters, *map(type_of, leaves)], History()):
            # Another trace may have added to the notes since this call was flattened.
            flat = trees.Flattened(call.tree, self._notes)
            if (flat.key, *call.kwargs) != structure:
                raise ProvisionalTraceError
            try:
                traced = self._trace(call, leaves, history, clusters)
                break
            except Exception as error:
                if not (history.has_varied and _may_come_of_symbols(error)):
                    raise
        self._journal.compiles(lambda: facts_of(flat, names_in(call), list(call.kwargs)))
        if clusters:
            traced = dataclasses.replace(traced, written=written, clusters=clusters)
        trace = CompiledTrace(traced, given, kind, lambda: self._build(traced, kind))
        family.newest_first = (trace, *family.newest_first)[:_MOST_TRACES]
        return trace

    def _build(self, traced: Traced, kind: arrays.ArrayKind) -> Run:
        options, graph = self._options, traced.graph
        how = options.backend, options.math, options.threads, kind, graph
        if graph.external_calls:
            return Segments(graph, lambda program: build(program, *how), kind)
        return build(lower(graph), *how)


def _may_come_of_symbols(error: Exception) -> bool:
    """The library's other errors are those that NumPy would raise."""
    is_final = isinstance(error, LoopcastError | ProvisionalTraceError)
    return isinstance(error, UnsupportedError) or not is_final


def _check_structure(call: Call, flat: trees.Flattened, f: NativeFunction) -> Found:
    try:
        keywords = trees.values_of(f.argument(1), call.kwargs, f).values()
        roots = [f.constant(call.function), *f.items(f.argument(0), call.args), *keywords]
        return trees.recognise(flat, roots, f), []
    except trees.UnrecognisableError:
        raise NoShortcutError from None


@overload
def jit(
    fn: Callable[P, R],
    *,
    backend: str = "auto",
    promotion: str = "numpy",
    math: str = "exact",
    threads: int | None = None,
    plugins: Sequence[Plugin] = (),
) -> Jitted[P, R]: ...
@overload
def jit(
    *,
    backend: str = "auto",
    promotion: str = "numpy",
    math: str = "exact",
    threads: int | None = None,
    plugins: Sequence[Plugin] = (),
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(
    fn: Callable[P, R] | None = None,
    *,
    backend: str = "auto",
    promotion: str = "numpy",
    math: str = "exact",
    threads: int | None = None,
    plugins: Sequence[Plugin] = (),
) -> Jitted[P, R] | Callable[[Callable[P, R]], Jitted[P, R]]:
    """Compile a NumPy function when it is called. Use it as `@jit`, `@jit(...)` or `jit(fn, ...)`.

    backend: "auto" (Triton for GPU arrays, else C++, or LLVM if there is no compiler), "cpp",
        "llvm", "triton", "triton-interpret", "reference", or the name of an installed one.
    promotion: the rules for mixed dtypes: "numpy", "torch", or "strict" (no implicit cast).
    math: "exact" (NumPy's bits) or "fast" (FMA, and float32 for 16-bit intermediates).
    threads: a count, or None for LOOPCAST_NUM_THREADS, OMP_NUM_THREADS or the cores available.
    plugins: your own lowerings, patterns and passes, each a `loopcast.plugins.Plugin`.
    """
    options = Options.checked(backend, promotion, math, threads, plugins)

    def decorate(function: Callable[P, R]) -> Jitted[P, R]:
        if not callable(function):
            raise InvalidTypeError(f"jit takes a function, not {function!r}; options go by keyword")
        return Jitted(function.__wrapped__ if type(function) is Jitted else function, options)

    return decorate if fn is None else decorate(fn)
