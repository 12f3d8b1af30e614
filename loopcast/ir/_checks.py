"""What both builders ask of their arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, ParamSpec, TypeVar

from loopcast._options import one_of
from loopcast._trace import frames
from loopcast.codegen.errors import InvalidTypeError, InvalidValueError, LoopcastError
from loopcast.codegen.index import Index
from loopcast.codegen.operators import INSTRUCTIONS, OPERATORS

P = ParamSpec("P")
R = TypeVar("R")
Size = Index | int


def located(method: Callable[P, R]) -> Callable[P, R]:
    """Its errors name the caller's line."""

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return method(*args, **kwargs)
        except LoopcastError as error:
            error.position = error.position or frames.current_position()
            raise

    return call


def of_type(given: Any, kind: type[R], wanted: str) -> R:
    if not isinstance(given, kind):
        raise InvalidTypeError(f"{wanted} is needed here, not a {type(given).__name__}")
    return given


def check_operator(operator: str, count: int) -> None:
    one_of("operator", operator, (name for name in OPERATORS if name not in INSTRUCTIONS))
    if (arity := OPERATORS[operator].arity) != count:
        raise InvalidTypeError(f"{operator} takes {arity} operands, not {count}")


def shape_of(given: Sequence[Size], sizes: Container[object]) -> tuple[Index, ...]:
    if not isinstance(given, tuple | list):
        raise InvalidTypeError(f"a shape is a tuple of sizes and ints, not {given!r}")
    shape = tuple(Index.of(n) if type(n) is int else of_type(n, Index, "a size") for n in given)
    for size in shape:
        if not (size.is_nonnegative() and all(symbol in sizes for symbol in size.symbols)):
            raise InvalidValueError(
                f"{size} may be negative, or is not made of this builder's sizes"
            )
    return shape
