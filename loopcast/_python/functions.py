"""Python's built-in functions, where their arguments are known only to the running program."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopcast._python.control import Truth
from loopcast._python.heap.census import Growing
from loopcast._python.iterables import Range, range_steps
from loopcast._python.kinds import is_scalar
from loopcast._python.stand_ins import array_extremum
from loopcast._symbolic import complex_math, context, mixed, run_time, scalars, text
from loopcast._symbolic.array import FUNCTIONS, TracedArray
from loopcast._symbolic.limits import elements
from loopcast._symbolic.operands import as_array
from loopcast._symbolic.run_time import RunTimeNumber, converted, is_run_time, python_int
from loopcast._symbolic.scalars import Scalar
from loopcast.codegen import dtypes
from loopcast.codegen.dtypes import BOOL, F64, I64
from loopcast.codegen.errors import InvalidValueError, UnsupportedError
from loopcast.codegen.index import Index


def truth(value: Any) -> Truth:
    if isinstance(value, RunTimeNumber):
        return value if type(value.example) is bool else truth(operator.ne(value, 0))
    if isinstance(value, text.Text | Growing):
        return truth(value._length)
    if not isinstance(value, TracedArray):
        return bool(value)
    if value.ndim and value.size != 1:
        raise InvalidValueError(
            "the truth of an array is ambiguous; use .any(), .all() or np.where"
        )
    return RunTimeNumber(converted(value, BOOL))


def at_run_time(number: Any) -> RunTimeNumber:
    dtype = run_time.python_dtype(number)
    assert dtype is not None
    return RunTimeNumber(converted(number, dtypes.strong(dtype) if dtype.is_inexact else I64))


def is_picked(value: Any) -> bool:
    """Whether it is or holds a number, an array or text that only the running program has."""
    if type(value) is tuple:
        return any(map(is_picked, value))
    return is_run_time(value) or isinstance(value, text.Text | mixed.Mixed)


def is_among(value: Any, collection: Any) -> Truth:
    if isinstance(collection, range) and (is_run_time(value) or isinstance(value, Scalar)):
        collection = Range(range_steps(collection.start, collection.stop, collection.step))
    if isinstance(collection, Range):
        start, stop, step = (python_int(Index.of(x)) for x in collection.steps[:3])
        rising, falling = (start <= value) & (value < stop), (stop < value) & (value <= start)
        is_inside = (step > 0) & rising | (step < 0) & falling
        return truth(is_inside & ((value - start) % step == 0))
    if isinstance(collection, TracedArray) or (
        isinstance(collection, np.ndarray) and is_run_time(value)
    ):
        return truth((as_array(collection) == value).any())
    if text.is_text(collection) and (is_picked(value) or isinstance(collection, text.Text)):
        return truth(text.contains(collection, value))
    if isinstance(collection, tuple | list | set | frozenset | dict) and any(
        map(is_picked, [value, *collection])
    ):
        apply = context.interpreter().apply
        answers = (context.interpreter().truth(apply(operator.eq, value, x)) for x in collection)
        return functools.reduce(operator.or_, answers, False)
    return value in collection


def takes_only_values(function: Any) -> bool:
    """Whether it gives the same for a Python number as for a NumPy one of that value."""
    function = getattr(function, "__wrapped__", function)
    return function in (bool, int, float) or getattr(function, "__self__", None) is math


def only_holds(function: Any) -> bool:
    """Whether it never looks at the items that it is given, which may then be mixed values."""
    is_method = type(getattr(function, "__self__", None)) in (list, dict)
    if is_method:
        return function.__name__ in ("append", "extend", "insert", "update", "setdefault", "get")
    is_record = isinstance(function, type) and issubclass(function, tuple)
    return is_record or function in (list, dict, zip, enumerate, reversed)


def makes_array_of_numbers(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether it is `np.array` of nested lists of numbers, of which some are mixed."""
    is_maker = function in (FUNCTIONS[np.array], FUNCTIONS[np.asarray]) and 1 <= len(args) <= 2
    if not (is_maker and kwargs.keys() <= {"dtype"} and isinstance(args[0], tuple | list)):
        return False
    return any(True for _ in mixed.mixed_in(args[0])) and all(map(is_scalar, elements(args[0])))


def is_same(a: Any, b: Any) -> Truth:
    """`is`, which for Python's bools is a question about their values."""
    return truth(a == b) if run_time.python_dtype(a) is run_time.python_dtype(b) is BOOL else a is b


def with_fewer_choices(function: Any, args: list[Any]) -> list[Any]:
    """The arguments, without the choices of mixed ones that make no difference to a function."""
    if takes_only_values(function):
        return list(mixed.by_value(args, keeps_category=function in (math.gcd, math.isqrt)))
    if len(args) == 1 and getattr(function, "nin", 0) == 1:
        return [mixed.as_arrays(args[0])]
    if (
        isinstance(function, np.ufunc)
        and function.signature is None
        and len(args) == function.nin == 2
    ):
        first = mixed.meeting(*args)
        return [first, mixed.meeting(args[1], first)]
    if isinstance(function, type) and issubclass(function, np.generic) and len(args) == 1:
        return [mixed.as_stored(args[0], dtypes.from_numpy(np.dtype(function)))]
    return args


def on_run_time_values(function: Any, args: Sequence[Any]) -> Any:
    """The result of a built-in that would otherwise need values, or `NotImplemented`."""
    function = getattr(function, "__wrapped__", function)
    if function in (min, max) and len(args) == 1 and isinstance(args[0], TracedArray):
        return array_extremum(function, args[0])
    if function in (any, all) and args and isinstance(args[0], TracedArray):
        return truth(args[0].any(0) if function is any else args[0].all(0))
    if function in (any, all) and args and isinstance(args[0], tuple | list):
        either = operator.or_ if function is any else operator.and_
        return functools.reduce(either, map(truth, args[0]), function is all)
    if function is sum and args and isinstance(args[0], TracedArray):
        return sum(args[1:], args[0].sum(0, args[0].dtype.type if args[0].dtype != bool else None))
    if function in (ord, chr) and len(args) == 1 and is_picked(args[0]):
        return (text.code_of if function is ord else text.character)(args[0])
    if function is bool and args and isinstance(args[0], Growing):
        return truth(*args)
    if not any(is_run_time(x) or isinstance(x, Scalar) for x in args):
        return NotImplemented
    if not any(map(is_run_time, args)):
        return scalars.computed(function, *args) if function in (float, complex) else NotImplemented
    if function is complex:
        return complex_math.join(*args)
    if getattr(function, "__self__", None) is cmath:
        return complex_math.call(function, args)
    if function is bool:
        return truth(*args)
    if function is float:
        return RunTimeNumber(converted(args[0], F64))
    if function is pow and len(args) == 3:
        raise UnsupportedError("pow with a modulus is not supported; square and multiply in a loop")
    if function in (math.gcd, math.isqrt):
        return NotImplemented  # see `prelude`
    if function in (int, round) or getattr(function, "__self__", None) is math:
        return run_time.math_function(function, args)
    return NotImplemented
