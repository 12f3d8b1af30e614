"""Calls of NumPy's functions on numbers, which NumPy would not hand over to a stand-in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopcast._symbolic import context, scalars, small_arrays
from loopcast._symbolic.array import FUNCTIONS, TracedArray
from loopcast._symbolic.limits import elements
from loopcast._symbolic.operands import NUMPY_DTYPES, as_array, as_dtype, as_returned, filling
from loopcast._symbolic.scalars import Scalar


def resolve(value: Any, number_of: Callable[[Scalar], Any] = Scalar.pin) -> Any:
    """A number or a nested sequence, with a real number for each stand-in."""
    if isinstance(value, list | tuple) and any(isinstance(x, Scalar) for x in elements(value)):
        kind = type(value)
        return getattr(kind, "_make", kind)(resolve(item, number_of) for item in value)
    return number_of(value) if isinstance(value, Scalar) else value


def made_from_numbers(result: Any) -> Any:
    """A new real array, or else a stand-in with its contents: see `small_arrays`."""
    if type(result) is tuple:
        return tuple(map(made_from_numbers, result))
    is_traceable = type(result) is np.ndarray and result.dtype in NUMPY_DTYPES
    if is_traceable and small_arrays.should_trace(is_symbolic=False):
        return as_array(result).copy("C" if result.flags.c_contiguous else "F")
    return result


@dataclass(frozen=True, eq=False)
class NumberCall:
    """A call as a function of the stand-ins among its arguments, for a step of a formula."""

    func: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __call__(self, *numbers: Any) -> Any:
        remaining = iter(numbers)
        args, values = resolve([self.args, [*self.kwargs.values()]], lambda _: next(remaining))
        return self.func(*args, **dict(zip(self.kwargs, values, strict=True)))


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if interpreter := context.interpreter_for(args, kwargs):
        return interpreter.invoke(function, [*args], kwargs)
    given = list(elements([args, *kwargs.values()]))
    if any(isinstance(x, TracedArray) for x in given):
        return _on_arrays(function, args, kwargs)
    symbolic = [x for x in given if isinstance(x, Scalar)]
    if not all(x.is_known for x in symbolic):
        if isinstance(function, type):
            return _on_arrays(function, args, kwargs)
        return FUNCTIONS.get(function, function)(*args, **kwargs)
    evaluate = NumberCall(function, args, kwargs)
    has_arrays = any(isinstance(x, np.ndarray) for x in given)
    if has_arrays and isinstance(function, np.ufunc):
        return function(*args, **kwargs)
    # Only a call that sees nothing which can change may be repeated later.
    is_pure = all(x is None or scalars.is_number(x) or isinstance(x, _OPTIONS) for x in given)
    if symbolic and is_pure and scalars.is_number(evaluate(*(x.example for x in symbolic))):
        return scalars.computed(evaluate, *symbolic)
    result = evaluate(*(x.pin() for x in symbolic))
    return made_from_numbers(result) if is_pure and context.is_tracing() else result


_OPTIONS = (str, type, np.dtype, range)


def _on_arrays(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if isinstance(function, type) and len(args) == 1 and not kwargs:
        if isinstance(args[0], Scalar):
            dtype = as_dtype(function)
            return TracedArray.holding(context.graph().copy(filling(args[0], (), dtype), dtype))
        cast = as_array(args[0]).astype(function)
        return as_returned(cast)
    # NumPy looks for stand-ins neither inside a list nor among the indices of `take`.
    if isinstance(function, np.ufunc):
        args = tuple(map(_stack, args))
    elif args and function in FUNCTIONS and function not in _TAKE_SEQUENCES:
        args = _stack(args[0]), *args[1:]
        if not any(isinstance(x, TracedArray) for x in args):
            args = tuple(map(_stack, args))
    return (FUNCTIONS[np.take] if function is np.take else function)(*args, **kwargs)


_TAKE_SEQUENCES = (
    *(np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, np.block),
    *(np.select, np.lexsort, np.histogramdd, np.ravel_multi_index, np.linalg.multi_dot),
)


def _stack(value: Any) -> Any:
    has_arrays = any(isinstance(x, TracedArray) for x in elements(value))
    return as_array(value) if has_arrays else value


def call_method(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of a ufunc, as in `np.maximum.reduce([a, b, c])`."""
    return method(*map(_stack, args), **kwargs)
