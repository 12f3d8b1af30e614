"""`jit`: finds or makes the compiled program for each call."""

from __future__ import annotations

import functools
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from loopcast._building.backends import load_backend, make_backend
from loopcast._building.building import build
from loopcast._building.locks import new_lock
from loopcast._building.runner import Run
from loopcast._building.segments import Segments
from loopcast._calling import overlap, trees
from loopcast._calling.dynamo import unseen
from loopcast._calling.journal import Journal, facts_of
from loopcast._calling.patterns import History, kind_of, outlined
from loopcast._calling.plan import Plan
from loopcast._calling.shortcuts import MISS, Shortcuts
from loopcast._calling.staging import addressable, origin_of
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
from loopcast._symbolic.guards import Bindings
from loopcast._symbolic.naming import name_of
from loopcast._symbolic.operands import check_array_type
from loopcast._symbolic.plugin import Plugin
from loopcast.backends import arrays
from loopcast.codegen.dtypes import exact_text
from loopcast.codegen.errors import (
    InvalidTypeError,
    LoopcastError,
    OutOfMemoryError,
    UnsupportedError,
)
from loopcast.codegen.graph.lower import lower

P = ParamSpec("P")
R = TypeVar("R")

# Beyond these, the oldest are forgotten. The disk cache still has their builds.
_MOST_PLANS, _MOST_FAMILIES, _MOST_TRACES = 1024, 256, 64


class _Family:
    """The traces of calls that differ only in their sizes, strides and scalars."""

    def __init__(self) -> None:
        self.history = History()
        self.runners: dict[Traced, Callable[[], Run]] = {}


class Jitted(trees.Wrapper, Generic[P, R]):
    """What `jit` returns. Call it as you would the function."""

    def __init__(self, function: Callable[P, R], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._options, self._entry = options, self._inlined(function)
        self._plans: dict[Hashable, Plan] = {}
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
            return unseen(settled)(self._call, Call(self._entry, args, kwargs))  # type: ignore[no-any-return]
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
        leaves = _checked(self._leaves(call.tree))
        kind = self._array_kind(call, leaves)
        traced = self._trace(call, list(map(outlined, leaves)), History(), ())
        if clusters := overlap.find_clusters(leaves, traced.written):
            leaves += overlap.shared_leaves(leaves, clusters)
            traced = self._trace(call, list(map(outlined, leaves)), History(), clusters)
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
        leaves = given = list(map(arrays.imported, flat.leaves))
        structure = flat.key, *call.kwargs
        # A plan is found by dtypes and strides, so one that is found has had those checked.
        plan = self._plans.get((structure, (), *map(_exactly, given)))
        if plan is None:
            leaves = _checked(given)
            plan = self._plan(call, structure, leaves, ())
        if not (written := plan.traced.written):
            return self._run(call, flat, plan, leaves, given)
        for number in written:
            overlap.check_distinct(given[number])
        copied = [number for number in written if leaves[number] is not given[number]]
        if clusters := overlap.find_clusters(given, written):
            if any(leaves[n] is not given[n] for cluster in clusters for n in cluster):
                raise UnsupportedError(
                    "arguments that overlap must be aligned and in native byte order"
                )
            shared = overlap.shared_leaves(leaves, clusters)
            leaves, given = [*leaves, *shared], [*given, *shared]
            plan = self._plan(call, structure, leaves, clusters)
        try:
            return self._run(call, flat, plan, leaves, given)
        finally:
            for number in copied:
                given[number][...] = leaves[number]

    def _run(
        self, call: Call, flat: trees.Flattened, plan: Plan, leaves: list[Any], given: list[Any]
    ) -> Any:
        if len(leaves) == len(flat.leaves) and all(map(operator.is_, leaves, flat.leaves)):
            self._shortcuts.count(call, flat, plan)
        return plan.run(leaves, given)

    def _plan(
        self, call: Call, structure: Hashable, leaves: Sequence[Any], clusters: overlap.Clusters
    ) -> Plan:
        key = structure, clusters, *map(_exactly, leaves)
        if (plan := self._plans.get(key)) is None:
            with self._lock:
                plan = self._new_plan(call, structure, leaves, clusters)
                self._plans[key] = plan
                _trim(self._plans, _MOST_PLANS)
        return plan

    def _new_plan(
        self, call: Call, structure: Hashable, leaves: Sequence[Any], clusters: overlap.Clusters
    ) -> Plan:
        kind, leaves = self._array_kind(call, leaves), list(map(outlined, leaves))
        family = self._families[structure, clusters, kind, *map(kind_of, leaves)]
        _trim(self._families, _MOST_FAMILIES)
        bindings: Bindings | None
        for traced, runner in family.runners.items():
            if (bindings := traced.bind(leaves)) is not None:
                return Plan(traced, bindings, runner, kind)
        # What works with constants may not with symbols, as when a library checks for an int.
        for history in (family.history, History()):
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
        if kind is not arrays.NUMPY and any(
            isinstance(leaves[number], np.ndarray) for number in traced.written
        ):
            raise UnsupportedError(
                f"the function writes to a NumPy array, but it is called on {kind}; "
                "make that array one of those too"
            )
        runner = family.runners[traced] = functools.cache(lambda: self._build(traced, kind))
        _trim(family.runners, _MOST_TRACES)
        return Plan(traced, traced.guards.example, runner, kind)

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


def _exactly(leaf: Any) -> object:
    if isinstance(leaf, np.ndarray):
        flags, form = leaf.flags, origin_of(leaf) or type(leaf)
        return form, leaf.dtype, leaf.shape, leaf.strides, flags.writeable, flags.aligned
    if arrays.is_array_type(type(leaf)):
        kind = arrays.kind_of(leaf)
        kind.check(leaf)
        layout = kind.describe(leaf)
        return kind, layout.dtype, layout.shape, layout.strides, layout.is_writeable
    return type(leaf), exact_text(leaf)


def _checked(leaves: Sequence[Any]) -> list[Any]:
    for leaf in leaves:
        check_array_type(leaf)
    return list(map(addressable, leaves))


def _trim(table: dict[Any, Any], most: int) -> None:
    if len(table) > most:
        del table[next(iter(table))]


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
