"""Keeps a refusal on the trace, so that an `except` in the user's code cannot hide it.

The uncompiled code would not have raised, so the handler is the wrong branch to compile.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from loopcast._symbolic import context
from loopcast._symbolic.operators import BINARY, COMPARISONS, UNARY
from loopcast.codegen.errors import UnsupportedError


class PackingNeededError(UnsupportedError):
    """The line at its position has to make an array of what a mask selects."""


def remember(error: UnsupportedError) -> UnsupportedError:
    if context.is_tracing() and (trace := context.current()).refusal is None:
        error.position = error.position or trace.locate()
        trace.refusal = error
    return error


def remembering(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except UnsupportedError as error:
            remember(error)
            raise

    return call


class Refused:
    """Stands for something that a trace may hold, but not use."""

    def __init__(self, cause: str) -> None:
        self._cause = cause

    def _error(self) -> UnsupportedError:
        return UnsupportedError(self._cause)

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise remember(self._error())

    def __getattr__(self, name: str) -> Any:
        self._refuse()


_OTHERS = (
    "call bool int float complex index round divmod rdivmod hash repr format "
    "len iter reversed contains getitem setitem delitem array array_ufunc array_function"
)
for _name in (*_OTHERS.split(), *COMPARISONS, *UNARY, *BINARY, *(f"r{name}" for name in BINARY)):
    setattr(Refused, f"__{_name}__", Refused._refuse)
