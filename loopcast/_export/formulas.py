"""Compiles the arithmetic that Python would do on sizes and scalars, such as `1 / math.sqrt(d)`.

It becomes a small program of its own, which also says whether a case's answers hold. Like any
kernel, it fails where Python would raise, or where an int would outgrow 64 bits.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from loopcast._calling.prologue import Invocation
from loopcast._export.results import Record, flatten_result
from loopcast._numpy import number_calls
from loopcast._python.tracing import Request, trace_call
from loopcast._symbolic import scalars
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.formulas import (
    Answer,
    Bindings,
    Computed,
    Formula,
    HasType,
    Polynomial,
    Symbolic,
    list_parts,
)
from loopcast._symbolic.guards import Guards
from loopcast._symbolic.operands import as_array
from loopcast._symbolic.run_time import RunTimeNumber, converted, python_dtype
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import F64, WEAK_FLOAT, DType
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.ir.nodes import Program

_ROUNDINGS = (int, round)


class Formulas(NamedTuple):
    """A program that takes pointers: to each input, to a bool that says "holds", to each value."""

    program: Program
    inputs: list[Symbolic | Polynomial]


def compile_formulas(
    answers: Sequence[Answer | HasType], parameters: Sequence[Formula], example: Bindings
) -> Formulas | None:
    """Compile the answers and the computed parameters, if there are any."""
    values = [formula for formula in parameters if isinstance(formula, Computed)]
    if not (parts := list_parts([*(answer.formula for answer in answers), *values])):
        return None
    inputs = [part for part in parts if not isinstance(part, Computed)]

    def formulas(*arrays: TracedArray) -> list[Any]:
        numbers: dict[Formula, Any] = {
            given: _convert_like(given(example), array)
            for given, array in zip(inputs, arrays, strict=True)
        }
        holds: list[Any] = []
        for step in parts:
            if isinstance(step, Computed):
                operands = [numbers[x] if isinstance(x, Formula) else x for x in step.operands]
                if step.function is operator.pow and type(step(example)) is float:
                    if WEAK_FLOAT not in map(python_dtype, operands):
                        holds.append(operands[1] < 0)  # or else the power is an int
                    operands = [RunTimeNumber(converted(x, F64)) for x in operands]
                numbers[step] = _convert_like(step(example), _apply(step.function, operands))
        holds += [numbers[a.formula] == a.truth for a in answers if isinstance(a, Answer)]
        all_hold = functools.reduce(operator.and_, map(as_array, holds), as_array(True))
        return [all_hold, *(numbers[value] for value in values)]

    leaves = [np.zeros((), _dtype_of(given(example)).numpy) for given in inputs]
    call = Invocation(formulas, tuple(leaves), {})
    try:
        traced = trace_call(
            Request(call, finish=functools.partial(flatten_result, record=Record(Guards({}))))
        )[0]
        if len(traced.sources) > len(leaves):
            raise UnsupportedError("it needs a table")
    except UnsupportedError as error:
        raise UnsupportedError(
            f"the function's arithmetic on sizes and scalars cannot be done in C ({error.cause}); "
            "write numbers for them in the signature, or pass the result as an argument"
        ) from None
    return Formulas(lower(traced.graph), inputs)


def _dtype_of(number: Any) -> DType:
    return dtypes.strong(scalars.dtype_of(number))


def _convert_like(example: Any, value: Any) -> Any:
    """A stand-in of the example's type, whose value only the running program has."""
    array = converted(value, _dtype_of(example))
    return RunTimeNumber(array) if python_dtype(example) else array


def _apply(function: Any, operands: list[Any]) -> Any:
    """Take one step, as a kernel would on numbers that it has computed."""
    if isinstance(function, number_calls.NumberCall):
        on_stand_ins = functools.partial(number_calls.call, function.func)
        return dataclasses.replace(function, func=on_stand_ins)(*operands)
    is_math = getattr(function, "__self__", None) is math
    is_operator = getattr(function, "__module__", None) == operator.add.__module__
    if is_math or is_operator or function in _ROUNDINGS or isinstance(function, np.ufunc):
        return RunTimeNumber.compute(function, operands)
    return operands[0] if function is float else function(*operands)
