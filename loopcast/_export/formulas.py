"""Compiles the arithmetic that Python would do on sizes and scalars, such as `1 / math.sqrt(d)`.

It becomes a small program of its own, which also says whether a case's answers hold. They do not
where Python would raise, or where an int would outgrow 64 bits.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from loopcast._calling.patterns import ArrayPattern
from loopcast._calling.tracing import Call, trace_call
from loopcast._export.conditions import Computed, Formula, Given
from loopcast._export.results import Flattening
from loopcast._symbolic import scalars
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.operands import as_array
from loopcast._symbolic.run_time import RunTimeNumber, converted, python_dtype
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, F64, WEAK_FLOAT, WEAK_INT, DType
from loopcast.codegen.errors import UnsupportedError
from loopcast.codegen.graph.lower import lower
from loopcast.codegen.ir.nodes import Program
from loopcast.codegen.promotion import Policy

_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_ROUNDINGS = (int, round, math.floor, math.ceil, math.trunc)
_GROWING = (operator.add, operator.sub, operator.mul, operator.pow, operator.neg, operator.abs)


class Formulas(NamedTuple):
    """The program takes a pointer to each input, to a bool that says "holds", and to each value."""

    program: Program
    inputs: list[Given]


def dtype_of(formula: Formula) -> DType:
    return dtypes.strong(scalars.dtype_of(formula.example))


def compile_formulas(answers: Sequence[Computed], values: Sequence[Computed]) -> Formulas:
    inputs = [f for f in in_order([*answers, *values]) if isinstance(f, Given)]

    def formulas(*arrays: TracedArray) -> list[Any]:
        numbers: dict[Formula, Any] = {
            given: _like(given, array) for given, array in zip(inputs, arrays, strict=True)
        }
        holds: list[Any] = []
        for formula in in_order([*answers, *values]):
            if isinstance(formula, Computed):
                operands = [numbers[x] if isinstance(x, Formula) else x for x in formula.operands]
                numbers[formula] = _computed(formula, operands, holds)
        holds += [numbers[f] == bool(f.example) for f in answers if dtype_of(f) is BOOL]
        all_hold = functools.reduce(operator.and_, map(as_array, holds), as_array(True))
        return [all_hold, *(numbers[value] for value in values)]

    leaves = [np.zeros((), dtype_of(given).numpy) for given in inputs]
    call = Call(Flattening(formulas, lambda _: None), tuple(leaves), {})
    try:
        traced = trace_call(call, leaves, [ArrayPattern((), ())] * len(leaves), Policy.NUMPY, {})
        if len(traced.sources) > len(leaves):
            raise UnsupportedError("it needs a table")
    except UnsupportedError as error:
        raise UnsupportedError(
            f"the function's arithmetic on sizes and scalars cannot be done in C ({error.cause}); "
            "write numbers for them in the signature, or pass the result as an argument"
        ) from None
    return Formulas(lower(traced.graph), inputs)


def in_order(formulas: Sequence[Formula]) -> list[Formula]:
    """These and all their parts, each once and after its operands."""
    found: dict[Formula, None] = {}
    # It does not recurse, since `t += dt` in a loop makes long chains.
    pending = list(reversed(formulas))
    while pending:
        formula = pending.pop()
        operands = formula.operands if isinstance(formula, Computed) else ()
        if missing := [x for x in operands if isinstance(x, Formula) and x not in found]:
            pending += [formula, *missing]
        else:
            found[formula] = None
    return list(found)


def _like(formula: Formula, value: Any) -> Any:
    """A stand-in of the example's type, whose value only the running program has."""
    array = converted(value, dtype_of(formula))
    return RunTimeNumber(array) if python_dtype(formula.example) else array


def _computed(formula: Computed, operands: list[Any], holds: list[Any]) -> Any:
    function, kind = formula.function, python_dtype(formula.example)
    if function is operator.pow and kind is WEAK_FLOAT:
        if WEAK_FLOAT not in map(python_dtype, operands):
            holds.append(operands[1] < 0)  # or else the power is an int
        operands = [RunTimeNumber(converted(x, F64)) for x in operands]
    if function is float:
        result = operands[0]
    elif _is_tracers(function):
        result = RunTimeNumber.compute(function, operands)
    else:
        result = function(*operands)
    result = _like(formula, result)
    if kind in (WEAK_INT, WEAK_FLOAT):
        holds += _where_python_agrees(function, kind, operands, result)
    return result


def _is_tracers(function: Any) -> bool:
    is_math = getattr(function, "__self__", None) is math
    is_operator = getattr(function, "__module__", None) == operator.add.__module__
    return is_math or is_operator or function in _ROUNDINGS or isinstance(function, np.ufunc)


def _where_python_agrees(function: Any, kind: DType, operands: list[Any], result: Any) -> list[Any]:
    """Python raises, or goes on to larger ints, where the compiled arithmetic gives a number."""
    floats: list[Any] = [converted(x, F64) for x in operands]
    if function in _DIVISIONS:
        return [floats[1] != 0]
    if kind is WEAK_FLOAT:
        if function is not operator.pow and getattr(function, "__self__", None) is not math:
            return []
        are_finite = functools.reduce(np.logical_and, map(np.isfinite, floats))
        return [np.isfinite(converted(result, F64)) | ~are_finite]
    if function in (operator.lshift, operator.rshift):
        is_kept = (result >> operands[1]) == operands[0] if function is operator.lshift else True
        return [floats[1] >= 0, is_kept]
    if function in _ROUNDINGS or function in _GROWING:
        estimate = function(*floats) if function in _GROWING else floats[0]
        # A result that has wrapped is a multiple of 2**64 away from its estimate.
        return [abs(estimate - converted(result, F64)) < 2.0**62, abs(estimate) <= 2.0**63]
    return []
