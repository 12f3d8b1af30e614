"""Runs `try`, `with`, `raise` and `assert`.

Handlers work on the errors that are raised while tracing. The running program has no handlers, so a
line in which it may raise an error that one would catch is refused.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from loopcast._python.deferred import throw
from loopcast._python.heap.callbacks import call_back
from loopcast._python.heap.pools import has_heap
from loopcast._python.kinds import JUMP_FLAGS, Hidden
from loopcast._python.proxies import Proxy, kind_of, real
from loopcast._python.statements import Statements
from loopcast._symbolic import context
from loopcast._symbolic.formulas import Symbolic
from loopcast.codegen.errors import CHECK_ERRORS, LoopcastError, OperatorError, UnsupportedError


def check_error_modes() -> None:
    """Refuse to go on where the function has asked NumPy to raise on overflow and the like."""
    state, modes = context.current().state, np.geterr()
    if state and modes != state.error_modes and {*modes.values()} - {"ignore", "warn"}:
        raise UnsupportedError(
            "np.errstate cannot make the program raise; test its results with np.isfinite"
        )


class Handlers(Statements):
    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Try():
                self.finishing(node.finalbody, lambda: self.attempt(node))
            case ast.With(items, body):
                self.managed(items, body)
            case ast.Raise(None):
                raise  # the handler that is being interpreted is inside one of ours
            case ast.Raise(ast.expr() as error, cause):
                self.throw(self.evaluate(error), *[self.evaluate(cause)] if cause else [])
            case ast.Assert(test, message) if __debug__:
                arguments = [message] if message else []

                def fail() -> None:
                    self.throw(self.invoke(AssertionError, self.items(arguments), {}))

                self.control.branch(
                    self.test(test), lambda: None, fail, self.source.live_after[node]
                )
            case ast.Assert():
                pass
            case _:
                super().statement(node)

    def throw(self, error: Any, *cause: Any) -> None:
        error = self.trace.state.pin(error) if isinstance(error, Proxy) else error
        error = error() if isinstance(error, type) else error
        if cause:
            error.__cause__ = real(*cause)
        if not (self.is_at_run_time and self.is_followed):
            raise error
        # The program stops with an error of ours, and the call raises this one in its place.
        self.trace.may_raise(type(error))
        if has_heap() and not self.trace.state.is_constant(error):
            call_back(throw, [error], {})
            return
        text = self.trace.state.note_raise(error)
        kinds = (kind for kind, name in CHECK_ERRORS.items() if name == type(error).__name__)
        self.trace.scope.refuse(
            self.trace.graph.constant(True), text, next(kinds, OperatorError), guards_memory=True
        )

    def is_catchable(self, error: Exception) -> bool:
        """Whether the uncompiled code would have raised it, here and whatever the values."""
        if isinstance(error, UnsupportedError):
            return isinstance(error, AttributeError) and self.trace.refusal is None
        is_signal = type(error).__module__.startswith("loopcast.")
        if (is_signal and not isinstance(error, LoopcastError)) or self.trace.refusal:
            return False
        if error is self.control.around.uncertain:
            raise UnsupportedError(
                f"an error inside a loop or a branch of the program cannot be caught: {error}"
            ) from None
        return True

    @contextlib.contextmanager
    def handling(self, kinds: Any) -> Iterator[None]:
        self.trace.handled.append(kinds)
        try:
            yield
        finally:
            self.trace.handled.pop()

    def pin_numbers(self, error: Exception) -> None:
        """Go on after one of NumPy's errors only in calls whose sizes and numbers are these."""
        for symbol in [*self.trace.guards.example] if isinstance(error, LoopcastError) else ():
            self.trace.guards.pin_formula(Symbolic(symbol))

    def attempt(self, node: ast.Try) -> None:
        kinds = [self.evaluate(h.type) if h.type else BaseException for h in node.handlers]
        try:
            with self.handling((*kinds,)):
                self.block(node.body)
        except Exception as error:
            pairs = zip(node.handlers, kinds, strict=True)
            handler = next((h for h, kind in pairs if isinstance(error, kind)), None)
            if handler is None or not self.is_catchable(error):
                raise
            self.pin_numbers(error)
            if handler.name:
                self.control.write(handler.name, error)
            self.block(handler.body)
        else:
            self.unless_skipped(node.body[-1], node.orelse)

    def clean_up(self) -> Callable[[], contextlib.AbstractContextManager[None]]:
        """What to trace a `finally` or an `__exit__` in, for the block that begins here."""
        if self.trace.state is None:
            return contextlib.nullcontext
        schedule = self.trace.state.schedule
        return functools.partial(schedule.cleaning_up, schedule.error_count)

    def finishing(self, final: Sequence[ast.stmt], body: Callable[[], None]) -> None:
        cleaning_up = self.clean_up()
        try:
            body()
        except Exception as error:
            if not (final and self.is_catchable(error)):
                raise
            self.resume(final)
            if self.control.variables[Hidden.SKIPS] is False:
                raise
        else:
            flags = {flag: self.control.variables[flag] for flag in JUMP_FLAGS}
            with cleaning_up():
                self.resume(final)
            if (skips := self.control.variables[Hidden.SKIPS]) is False:
                self.control.variables.update(flags.items())
            elif skips is not True:
                raise UnsupportedError("a jump out of `finally` cannot depend on array values")

    def managed(self, items: Sequence[ast.withitem], body: Sequence[ast.stmt]) -> None:
        if not items:
            self.block(body)
            return
        manager = self.evaluate(items[0].context_expr)
        if hasattr(kind_of(manager), "acquire"):
            raise UnsupportedError(
                "a lock would not be held while the program runs; take it in the caller"
            )
        leave = self.attribute(manager, "__exit__")
        entered = self.invoke(self.attribute(manager, "__enter__"), [], {})
        cleaning_up = self.clean_up()
        try:
            check_error_modes()
            if items[0].optional_vars is not None:
                self.assign(items[0].optional_vars, entered)
            with self.handling(manager._exceptions if type(manager) is contextlib.suppress else ()):  # type: ignore[attr-defined]
                self.managed(items[1:], body)
        except BaseException as error:
            if not (isinstance(error, Exception) and self.is_catchable(error)):
                # The trace is given up. `trace_call` leaves what is from outside.
                if not isinstance(manager, Proxy):
                    with contextlib.suppress(Exception):
                        self.invoke(leave, [None] * 3, {})
                raise
            if not self.invoke(leave, [type(error), error, None], {}):
                raise
            self.pin_numbers(error)
        else:
            with cleaning_up():
                self.invoke(leave, [None] * 3, {})
