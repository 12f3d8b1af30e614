"""Source positions, and the errors that point at them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Position(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int
    text: str = ""


class LoopcastError(Exception):
    """The base of every error that loopcast raises.

    Each is also the built-in exception that NumPy raises for the same mistake.
    """

    # What the user's code has raised, if a program has stopped with this error in its place.
    instead: BaseException | None = None

    def __init__(self, cause: str, position: Position | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.position = position

    def __str__(self) -> str:
        if self.position is None:
            return self.cause
        file, line, text = self.position
        return f"{file}:{line}: {self.cause}" + (f"\n    {text}" if text else "")


def summarise(error: BaseException) -> str:
    """Name an exception, with its message if it has one."""
    return type(error).__name__ + (f": {error}" if str(error) else "")


class InvalidTypeError(LoopcastError, TypeError):
    """An operand or argument has a type that the operation does not take."""


class InvalidValueError(LoopcastError, ValueError):
    """A shape, option or other value is not one that the operation takes."""


class NotANumberError(InvalidValueError):
    """A NaN is stored in an integer."""


class OutOfRangeError(LoopcastError, IndexError):
    """An index lies outside its array."""


class MissingKeyError(LoopcastError, KeyError):
    """A dict or a set lacks a key."""


class InvalidAxisError(LoopcastError, np.exceptions.AxisError):
    """An array has no such dimension."""


class IntegerOverflowError(LoopcastError, OverflowError):
    """A Python integer does not fit the dtype that it has to take."""


class DivisionByZeroError(LoopcastError, ZeroDivisionError):
    """A Python number is divided by zero."""


class UnassignedError(LoopcastError, UnboundLocalError):
    """A variable is read on a path that has not assigned it."""


class MissingAttributeError(LoopcastError, AttributeError):
    """A value lacks an attribute on the path that the program has taken."""


class OperatorError(LoopcastError, RuntimeError):
    """An operator meets a value for which PyTorch raises a RuntimeError."""


class OutOfMemoryError(LoopcastError, MemoryError):
    """There is no room for a result or a temporary."""


NO_MEMORY = "there is not enough memory"


class TooDeepError(LoopcastError, RecursionError):
    """A function calls itself more deeply than Python would allow."""


class UnsupportedError(LoopcastError, TypeError, NotImplementedError):
    """Valid Python that loopcast cannot compile."""


class NoDerivativeError(UnsupportedError):
    """A gradient would have to pass through something that has no derivative here."""


class RaceError(LoopcastError, ValueError):
    """Iterations of a parallel loop touch one element, and one of them writes it."""


class ParseError(LoopcastError, ValueError):
    """IR text or a signature is malformed."""


class VerifyError(LoopcastError):
    """A program breaks a rule of the IR."""


class BackendError(LoopcastError, RuntimeError):
    """A back end cannot build or run here: its compiler or its device is missing or broken."""


# What a check can raise as the program runs, each with the built-in that names it in IR text.
CHECK_ERRORS: dict[type[LoopcastError], str] = {
    InvalidValueError: "ValueError",
    OutOfRangeError: "IndexError",
    IntegerOverflowError: "OverflowError",
    DivisionByZeroError: "ZeroDivisionError",
    UnassignedError: "UnboundLocalError",
    OperatorError: "RuntimeError",
    InvalidTypeError: "TypeError",
    MissingAttributeError: "AttributeError",
    OutOfMemoryError: "MemoryError",
    MissingKeyError: "KeyError",
    TooDeepError: "RecursionError",
}
