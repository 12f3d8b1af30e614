"""The trace in progress on this thread."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from loopcast._symbolic import frames
from loopcast._symbolic.formulas import Formula
from loopcast._symbolic.guards import Guards
from loopcast._symbolic.plugin import Plugins, lowerings_of
from loopcast._symbolic.scope import Scope
from loopcast.codegen.errors import Position, UnsupportedError
from loopcast.codegen.graph.builder import GraphBuilder
from loopcast.codegen.graph.nodes import Node
from loopcast.codegen.operators import Array
from loopcast.codegen.promotion import Policy

T = TypeVar("T")
_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


class Branching(Protocol):
    """Does to mixed values what the kernel language would, for code that is only traced."""

    def is_needed(self, value: Any) -> bool: ...
    def apply(self, function: Callable[..., Any], *operands: Any) -> Any: ...
    def invoke(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any: ...
    def attribute(self, owner: Any, name: str) -> Any: ...
    def subscript(self, owner: Any, key: Any) -> Any: ...
    def store(self, owner: Any, key: Any, value: Any) -> None: ...


class Trace:
    def __init__(self, policy: Policy, guards: Guards, plugins: Plugins = ()) -> None:
        self.policy, self.guards, self.plugins = policy, guards, plugins
        self.lowerings = lowerings_of(plugins)
        # The line being interpreted, for a function that is read from its source.
        self.position: Position | None = None
        self.scope = Scope(GraphBuilder(policy, self.locate), guards)
        # What each call passes for an input: the leaf with this number, or a constant.
        self.sources: dict[Node, int | Array] = {}
        # How each call computes a scalar parameter.
        self.parameters: dict[Node, Formula] = {}
        # The nodes that have been the contents of an array.
        self.owned: set[Node] = set()
        # Whether any value's type depends on the program's path, and what makes its branches.
        self.has_mixed = False
        self.branching: Callable[[], Branching] | None = None
        self.operations_left = math.inf
        # Whether variables say which argument they show: see `aliases`.
        self.follows_aliases = False
        # The first thing that could not be compiled, in case the user's code catches the error.
        self.refusal: UnsupportedError | None = None

    @property
    def graph(self) -> GraphBuilder:
        return self.scope.graph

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
    def running(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


def is_tracing() -> bool:
    return _current.get() is not None


def branching_for(*values: Any) -> Branching | None:
    """None unless there is a mixed value among them, or inside them."""
    trace = _current.get()
    if trace is None or not trace.has_mixed or trace.branching is None:
        return None
    branching = trace.branching()
    return branching if branching.is_needed(values) else None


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
