"""What a traced function sees in place of the modules and built-ins that would not call us back."""

from __future__ import annotations

import cmath
import functools
import math
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FrameType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from loopcast._numpy import number_calls
from loopcast._numpy.creation import UNDISPATCHED
from loopcast._numpy.index_tricks import INDEX_TRICKS
from loopcast._numpy.masks import Selected
from loopcast._python import purity
from loopcast._python.heap.census import Growing
from loopcast._python.proxies import Bound, Proxy, is_outside, kind_of, real
from loopcast._symbolic import bytecode, complex_math, context, mixed, refusals, run_time, scalars
from loopcast._symbolic.array import FUNCTIONS, TracedArray
from loopcast._symbolic.scalars import Scalar
from loopcast._symbolic.text import Text, length_of
from loopcast.codegen.dtypes import F64
from loopcast.codegen.errors import InvalidTypeError


class ModuleView:
    """One of the modules whose functions are pure, with stand-ins for those that need one."""

    def __init__(self, module: ModuleType) -> None:
        self.__wrapped__ = module

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__wrapped__, name)
        state, is_definition = (
            context.current().state,
            callable(value) or isinstance(value, ModuleType),
        )
        is_other = state is not None and is_definition and not purity.is_pure(value)
        new = state.constant(value) if is_other else stand_in(value)
        # Only where it is called, so that `dtype=np.float32` and `f is np.sum` see the real one.
        is_numpys = self.__wrapped__.__name__ in _NUMERIC_MODULES and _takes_numbers(value)
        if new is value and is_numpys and bytecode.is_loading_callee(sys._getframe(1)):
            return functools.partial(number_calls.call, value)
        if isinstance(value, np.ufunc):
            method = bytecode.next_attribute(sys._getframe(1))
            if method in ("reduce", "accumulate", "outer"):
                call = functools.partial(number_calls.call_method, getattr(value, method))
                return SimpleNamespace(**{method: call})
        return new


_view = functools.cache(ModuleView)
_NUMERIC_MODULES = ("numpy", "numpy.linalg", "ml_dtypes")


def is_numpys(function: Any) -> bool:
    is_named = getattr(function, "__module__", None) in _NUMERIC_MODULES
    return (is_named or isinstance(function, np.ufunc)) and _takes_numbers(function)


def _takes_numbers(value: Any) -> bool:
    if isinstance(value, type):
        return issubclass(value, np.number | np.bool_) or value.__name__ == "bfloat16"
    return callable(value)


@functools.cache
def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if interpreter := context.interpreter_for(args):
            return interpreter.invoke(call, [*args], kwargs)
        if not kwargs and any(map(run_time.is_run_time, args)):
            is_real = function.__module__ == "math"
            return (run_time.math_function if is_real else complex_math.call)(function, args)
        if not kwargs and any(isinstance(x, Scalar) for x in args):
            result = scalars.computed(function, *args)
            return result if scalars.is_number(getattr(result, "example", 0)) else result.pin()
        return function(*args, **kwargs)

    call.original = function  # type: ignore[attr-defined]
    return call


def stand_in(value: Any) -> Any:
    """What stands for a library's constant, function or module. Most stand for themselves."""
    if isinstance(value, ModuleType):
        return _view(value) if purity.is_pure(value) else value
    if id(value) in _REPLACED:
        return _REPLACED[id(value)]
    if isinstance(value, BuiltinFunctionType) and any(value.__self__ is m for m in (math, cmath)):
        return _on_numbers(value)
    if any(value is function for function in (*UNDISPATCHED, np.lib.stride_tricks.as_strided)):
        return FUNCTIONS[value]
    return INDEX_TRICKS.get(id(value), value)


def type_of(value: Any) -> type:
    """The type that the uncompiled code would see."""
    if isinstance(value, TracedArray | Scalar):
        return value.real_type()
    if isinstance(value, Text | Growing):
        return value.stands_for
    if isinstance(value, refusals.Refused):
        value._refuse()
    if isinstance(value, context.Interpreted) and not isinstance(value, Proxy):
        return type_of(context.interpreter().resolve(value))
    return _STOOD_FOR.get(type(value)) or getattr(type(value), "stands_for", kind_of(value))


_STOOD_FOR: dict[type, type] = {ModuleView: ModuleType, Bound: MethodType}


class _TypeMeta(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1:
            return type(*args, **kwargs)
        state, found = context.current().state, type_of(args[0])
        return stand_in(found) if state is None else state.constant(found)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, type)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, type)


class _Type(type, metaclass=_TypeMeta):
    """Stands for `type`, as a function and as a class."""


def _classes(kinds: Any) -> Any:
    return tuple(map(_classes, kinds)) if type(kinds) is tuple else real(kinds)


def _isinstance(value: Any, kinds: Any) -> bool:
    if is_outside(value):
        return isinstance(real(value), _classes(kinds))
    return (
        _issubclass(type_of(value), kinds)
        if _is_stand_in(value)
        else isinstance(value, _classes(kinds))
    )


def _issubclass(kind: Any, kinds: Any) -> bool:
    return issubclass(real(kind), _classes(kinds))


def _is_stand_in(value: object) -> bool:
    return isinstance(value, refusals.Refused) or type_of(value) is not type(value)


def _isscalar(element: Any) -> bool:
    if isinstance(element, TracedArray | Scalar):
        return type_of(element) is not np.ndarray
    return np.isscalar(real(element))


def _hasattr(value: Any, name: str) -> bool:
    if isinstance(value, TracedArray | Scalar | refusals.Refused):
        return name in dir(type_of(value))
    return hasattr(value, name)


def _id(value: Any) -> Any:
    state = context.current().state
    return id(value) if state is None else state.identify(value)


def length(value: Any) -> Any:
    """`__len__` has to give a real int, which would tie the trace to one length."""
    if isinstance(value, Proxy) and hasattr(type(value), "__len__"):
        return context.interpreter().call_special(value, "__len__")
    if isinstance(value, Growing):
        return value._length
    has_shape = isinstance(value, TracedArray | Selected) and value.ndim
    return value.shape[0] if has_shape else length_of(value)


def _converted(kind: Any, *args: Any, **kwargs: Any) -> Any:
    if interpreter := context.interpreter_for(args):
        return interpreter.invoke(kind, [*args], kwargs)
    if kind is complex and any(map(run_time.is_run_time, args)):
        return complex_math.join(*args, **kwargs)
    if len(args) != 1 or kwargs or not run_time.is_run_time(value := args[0]):
        return kind(*args, **kwargs)
    if isinstance(value, TracedArray) and value.ndim:
        raise InvalidTypeError(f"only a 0-d array can be converted to {kind.__name__}; index it")
    if kind is float:
        return run_time.RunTimeNumber(run_time.converted(value, F64))
    return run_time.math_function(int, [value.item() if isinstance(value, TracedArray) else value])


def _extremum(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Python's `max` or `min`, without the branch that it would take on an array's element."""
    if kwargs or not args:
        return function(*args, **kwargs)
    if interpreter := context.interpreter_for(args):
        return interpreter.invoke(function, [*args], {})
    a = args[0]
    if len(args) == 1 and isinstance(a, TracedArray) and a.ndim == 1 and a.size:
        return array_extremum(function, a)
    values = list(a) if len(args) == 1 else args
    if not (all(map(_is_one_number, values)) and any(map(run_time.is_run_time, values))):
        return function(values)
    pair = functools.partial(mixed.extremum, function is max)
    return functools.reduce(
        lambda a, b: _extremum(function, a, b) if isinstance(a, mixed.Mixed) else pair(a, b), values
    )


def array_extremum(function: Callable[..., Any], a: TracedArray) -> Any:
    """No comparison with a NaN is true, so `max` and `min` give one only from the first place."""
    extreme = (np.fmax if function is max else np.fmin).reduce(a)
    return np.where(a[0] != a[0], a[0], extreme)[()]


def _is_one_number(value: Any) -> bool:
    return value.is_scalar if isinstance(value, TracedArray) else scalars.is_number(value)


def as_loaded(value: Any, frame: FrameType) -> Any:
    """For a function that Python runs: some built-ins take stand-ins where they are called."""
    for function, call in (
        (float, _converted),
        (int, _converted),
        (complex, _converted),
        (max, _extremum),
        (min, _extremum),
    ):
        if value is function and bytecode.is_loading_callee(frame):
            return functools.partial(call, value)
    return value


def _hiding(name: str) -> refusals.Refused:
    return refusals.Refused(f"{name}() hides what the function reads; name the variables")


_REPLACEMENTS: dict[Any, Any] = {
    isinstance: _isinstance,
    issubclass: _issubclass,
    len: length,
    id: _id,
    type: _Type,
    hasattr: _hasattr,
    np.isscalar: _isscalar,
    **{function: _hiding(function.__name__) for function in (globals, locals, exec)},
}
_REPLACED = {id(original): new for original, new in _REPLACEMENTS.items()}
# By the id of what stands for it.
ORIGINALS = {id(new): original for original, new in _REPLACEMENTS.items()}
