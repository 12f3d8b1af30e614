"""The trace in progress on this thread."""

from __future__ import annotations

import contextlib
import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from loopcast._symbolic import frames
from loopcast._symbolic.formulas import Formula
from loopcast._symbolic.guards import Guards
from loopcast._symbolic.plugin import Plugins, lowerings_of
from loopcast._symbolic.scope import Scope
from loopcast.codegen.errors import (
    CHECK_ERRORS,
    InvalidValueError,
    LoopcastError,
    OutOfRangeError,
    Position,
    UnsupportedError,
)
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.index import Index, Symbol
from loopcast.codegen.promotion import Policy

T = TypeVar("T")
_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


class Interpreted:
    """A stand-in for a Python value other than an array or a number."""

    __slots__ = ()


class Interpreter(Protocol):
    """What stand-ins hand an operation to, if Python's own rules will not do for it."""

    control: Any

    def is_needed(self, value: Any) -> bool: ...
    def apply(self, function: Callable[..., Any], *operands: Any) -> Any: ...
    def invoke(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any: ...
    def attribute(self, owner: Any, name: str) -> Any: ...
    def subscript(self, owner: Any, key: Any) -> Any: ...
    def store(self, owner: Any, key: Any, value: Any) -> None: ...
    def call_special(self, owner: Any, name: str, *args: Any) -> Any: ...
    def resolve(self, value: Any) -> Any: ...

    def truth(self, value: Any) -> Any: ...

    def as_ints(self, value: Any, may_be_other: bool = False) -> Any: ...


class _Builder(GraphBuilder):
    def check(
        self,
        index: Index,
        size: Index,
        dimension: int | None,
        cause: str = "",
        error: type[LoopcastError] = InvalidValueError,
    ) -> None:
        if dimension is None or current().checks_indices:
            current().may_raise(error if dimension is None else OutOfRangeError)
            super().check(index, size, dimension, cause, error)


class Trace:
    def __init__(self, policy: Policy, guards: Guards, plugins: Plugins = ()) -> None:
        # The library registers the lowerings. Being built on this module, it is imported late.
        importlib.import_module("loopcast.kernels")
        self.policy, self.guards, self.plugins = policy, guards, plugins
        self.lowerings = lowerings_of(plugins)
        # The line being interpreted, for a function that is read from its source.
        self.position: Position | None = None
        self.scope = Scope(self.new_graph(), guards)
        # What each call passes for an input: the leaf with this number, a constant or a pool.
        self.sources: dict[Node, Any] = {}
        # How each call computes a scalar parameter.
        self.parameters: dict[Node, Formula] = {}
        # The nodes that have been the contents of an array.
        self.owned: set[Node] = set()
        # The Python front end's: its innermost function, and its `State` and `Unrolling`.
        self.interpreter: Interpreter | None = None
        self.state: Any = None
        self.unrolling: Any = None
        # And its `Census` and `Pools`.
        self.census: Any = None
        self.pools: Any = None
        # Whether NumPy may be given a mixed value or a proxy by code that is not interpreted.
        self.needs_interpreter = False
        # What each `try` around the current line catches.
        self.handled: list[Any] = []
        # Off in a library kernel whose indices lie in `range(size)` and whose ints cannot overflow.
        self.is_checked = True
        # Off where the author vouches for every index. One that is negative still counts back.
        self.checks_indices = True
        # Off inside a loop with `vectorize=False`.
        self.vectorises = True
        # The loops whose tiles have to lie within the arrays that they slice: see `tiles`.
        self.fitted_tiles: frozenset[Position | None] = frozenset()
        self.run_time_bools = 0
        self.has_optionals = False
        # Whether some path has ended at an external call: see `external`.
        self.has_unlearnt_calls = False
        # Those in which a mask gives an array: see `masks`.
        self.packing_lines: frozenset[Position | None] = frozenset()
        # The loops that run on the host so that others inside get threads, and those that should.
        self.hosted_loops: frozenset[Position | None] = frozenset()
        self.loops_to_host: set[Position | None] = set()
        self.operations_left = math.inf
        # The level of each derivative around the current line, and whether it may be a forward one.
        self.derivatives: tuple[tuple[Symbol, bool], ...] = ()
        self.is_for_cpu = True
        # Whether variables say which argument they show: see `aliases`.
        self.follows_aliases = False
        # The first thing that could not be compiled, in case the user's code catches the error.
        self.refusal: UnsupportedError | None = None

    @property
    def graph(self) -> GraphBuilder:
        return self.scope.graph

    def new_graph(self) -> GraphBuilder:
        return _Builder(self.policy, self.locate)

    def may_raise(self, error: type[Exception]) -> None:
        """Note that the running program may raise here, where no handler would see it."""
        if self.state is not None:
            self.state.schedule.note_possible_error()
        if issubclass(error, tuple(self.handled)):
            name = CHECK_ERRORS.get(error, "an error")  # type: ignore[arg-type]
            self.refusal = self.refusal or UnsupportedError(
                f"the running program may raise {name} here, which the function could not catch; "
                "test for the case with if, or catch it in the caller",
                self.locate(),
            )
            raise self.refusal

    def locate(self) -> Position:
        return self.position or frames.current_position()

    def assigned_name(self) -> str:
        return "" if self.position else frames.assigned_name()

    def by_plugin(self, function: object, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """What a plug-in makes of a call, or `NotImplemented`. It may use what it replaces."""
        if (lowering := self.lowerings.pop(function, None)) is None:
            return NotImplemented
        try:
            return lowering(*args, **kwargs)
        finally:
            self.lowerings[function] = lowering

    @contextlib.contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    @contextlib.contextmanager
    def promoting(self, policy: Policy) -> Iterator[None]:
        outer = self.policy
        self.policy = self.graph.policy = policy
        try:
            yield
        finally:
            self.policy = self.graph.policy = outer

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


def is_tracing() -> bool:
    return _current.get() is not None


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For calling the user's code on real values."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


def interpreter() -> Interpreter:
    found = current().interpreter
    assert found is not None
    return found


def interpreter_for(*values: Any) -> Interpreter | None:
    """None unless there is a mixed value or a list's proxy among them, or inside them."""
    trace = _current.get()
    if trace is None or not trace.needs_interpreter or trace.interpreter is None:
        return None
    return trace.interpreter if trace.interpreter.is_needed(values) else None


def without_lowerings(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call loopcast's own code. Which of NumPy's functions it uses is no business of plug-ins."""
    if (trace := _current.get()) is None or not trace.lowerings:
        return function(*args, **kwargs)
    lowerings, trace.lowerings = trace.lowerings, {}
    try:
        return function(*args, **kwargs)
    finally:
        trace.lowerings = lowerings


def current(expected: Trace | None = None) -> Trace:
    trace = _current.get()
    if trace is None or expected not in (None, trace):
        raise UnsupportedError(
            "this value belongs to a compiled function that has returned, or to another thread; "
            "return it from that function instead of keeping it",
            frames.current_position(),
        )
    return trace


def graph() -> GraphBuilder:
    return current().graph


def scope() -> Scope:
    return current().scope


def guards() -> Guards:
    return current().guards
