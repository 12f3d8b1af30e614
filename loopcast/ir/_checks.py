"""What both builders ask of their arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, ParamSpec, TypeVar

from numpy.typing import DTypeLike

from loopcast._options import one_of
from loopcast._symbolic import frames
from loopcast._symbolic.operands import as_dtype
from loopcast.codegen.dtypes import DType
from loopcast.codegen.errors import (
    IntegerOverflowError,
    InvalidTypeError,
    InvalidValueError,
    LoopcastError,
    UnsupportedError,
)
from loopcast.codegen.index import Index
from loopcast.codegen.ir import nodes as ir
from loopcast.codegen.operators import INSTRUCTIONS, OPERATORS

P = ParamSpec("P")
R = TypeVar("R")
Size = Index | int


def locate_errors(method: Callable[P, R]) -> Callable[P, R]:
    """Make a method's errors name the caller's line."""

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


def real_dtype(given: DTypeLike | DType) -> DType:
    dtype = given if isinstance(given, DType) else as_dtype(given)
    if dtype.is_complex:
        raise UnsupportedError(
            f"a program has no {dtype.numpy}; keep the real and the imaginary part as two "
            f"{dtype.part.numpy}, or use lc.jit"
        )
    return dtype


def pools_of(program: ir.Program) -> list[ir.Buffer]:
    return [p for p in program.all_params if isinstance(p, ir.Buffer) and p.role is ir.Role.POOL]


def refuse_heap(program: ir.Program) -> None:
    """Refuse pools and effects. Only a traced call has their memory, and addresses to trust."""
    bodies = program.body, *(function.body for function in program.functions)
    effects = [op for body in bodies for op in body.walk() if isinstance(op, ir.Effect)]
    found = [f"the pool {pool.name}" for pool in pools_of(program)[:1]]
    found += sorted({f"`{type(op).__name__.lower()}`" for op in effects})
    if found:
        raise UnsupportedError(
            f"{program.name} has {' and '.join(found)}, which only lc.jit can run, on the CPU; "
            "call the function that it was traced from",
            effects[0].position if effects else None,
        )


def check_operator(operator: str, operands: Sequence[object]) -> None:
    one_of("operator", operator, (name for name in OPERATORS if name not in INSTRUCTIONS))
    if (arity := OPERATORS[operator].arity) != len(operands):
        raise InvalidTypeError(f"{operator} takes {arity} operands, not {len(operands)}")
    for operand in operands:
        refuse_bool(operand)


def refuse_bool(operand: object) -> None:
    """Refuse a Python bool: `a == b` gives one, by comparing the objects, and builds nothing."""
    if isinstance(operand, bool):
        raise InvalidTypeError(
            f'{operand} is a Python bool; compare with apply("eq", a, b), or cast it to bool'
        )


def check_numbers(operator: str, operands: Sequence[object], taken: Sequence[DType]) -> None:
    """Check that the Python numbers among the operands suit `taken`, the operator's signature."""
    for operand, dtype in zip(operands, taken, strict=True):
        check_fits(operand, dtype)
    exponent = operands[-1]
    if operator == "pow" and taken[-1].is_integer and type(exponent) is int and exponent < 0:
        raise InvalidValueError(
            "an integer cannot be raised to a negative power; cast it to a float"
        )


def check_fits(operand: object, dtype: DType) -> None:
    if type(operand) is int and dtype.is_integer and not dtype.lowest <= operand <= dtype.highest:
        raise IntegerOverflowError(
            f"{operand} is out of bounds for {dtype.numpy}; use a wider dtype"
        )


def shape_of(given: Sequence[Size], sizes: Container[object]) -> tuple[Index, ...]:
    if not isinstance(given, tuple | list):
        raise InvalidTypeError(f"a shape is a tuple of sizes and ints, not {given!r}")
    shape = tuple(Index.of(n) if type(n) is int else of_type(n, Index, "a size") for n in given)
    for size in shape:
        if any(term.kind in ("//", "%") and term.right.bounds[0] < 1 for term in size.compounds):
            raise InvalidValueError(f"{size} divides by a size that may be 0")
        if not (size.is_nonnegative() and all(symbol in sizes for symbol in size.symbols)):
            raise InvalidValueError(
                f"{size} may be negative, or is not made of this builder's sizes"
            )
    return shape
