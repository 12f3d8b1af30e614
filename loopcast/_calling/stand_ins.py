"""What a traced function sees in place of the modules and built-ins that would not call us back."""

from __future__ import annotations

import builtins
import functools
import math
import sys
from collections.abc import Callable, Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from loopcast._numpy import number_calls
from loopcast._numpy.creation import UNDISPATCHED
from loopcast._numpy.index_tricks import INDEX_TRICKS
from loopcast._numpy.masks import Selected
from loopcast._symbolic import bytecode, context, mixed, refusals, run_time, scalars
from loopcast._symbolic.array import FUNCTIONS, TracedArray
from loopcast._symbolic.scalars import Scalar
from loopcast.codegen.dtypes import F64
from loopcast.codegen.errors import InvalidTypeError

RANDOM_NUMBERS = (
    "random numbers would be drawn once, while compiling, and then repeated; "
    "draw them outside the compiled function and pass them in, or use lc.random"
)


class ModuleView:
    """A module with some of its attributes replaced."""

    def __init__(self, module: ModuleType, replaced: Mapping[str, Any]) -> None:
        vars(self).update(replaced, __wrapped__=module)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__wrapped__, name)
        new = stand_in(value)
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


_NUMERIC_MODULES = ("numpy", "numpy.linalg", "ml_dtypes")
_STRIDE_TRICKS = ("numpy.lib", "numpy.lib.stride_tricks")


def is_numpys(function: Any) -> bool:
    is_named = getattr(function, "__module__", None) in _NUMERIC_MODULES
    return (is_named or isinstance(function, np.ufunc)) and _takes_numbers(function)


def _takes_numbers(value: Any) -> bool:
    if isinstance(value, type):
        return issubclass(value, np.number | np.bool_) or value.__name__ == "bfloat16"
    return callable(value)


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if branching := context.branching_for(args):
            return branching.invoke(call, [*args], kwargs)
        if not kwargs and any(map(run_time.is_run_time, args)):
            return run_time.math_function(function, args)
        if not kwargs and any(isinstance(x, Scalar) for x in args):
            result = scalars.computed(function, *args)
            return (
                result if isinstance(getattr(result, "example", 0), int | float) else result.pin()
            )
        return function(*args, **kwargs)

    return call


def stand_in(value: Any) -> Any:
    """Most values stand for themselves."""
    if isinstance(value, ModuleType):
        if value.__name__ in ("numpy.random", "random"):
            return refusals.Refused(RANDOM_NUMBERS)
        is_viewed = value is math or value.__name__ in (*_NUMERIC_MODULES, *_STRIDE_TRICKS)
        return ModuleView(value, {}) if is_viewed else value
    owner = getattr(value, "__self__", value) if type(value) is type(len) else value
    if type(owner).__module__.startswith(("numpy.random", "random", "_random")):
        return refusals.Refused(RANDOM_NUMBERS)
    if value is np.isscalar:
        return _isscalar
    if owner is math:
        return _on_numbers(value)
    if any(value is function for function in (*UNDISPATCHED, np.lib.stride_tricks.as_strided)):
        return FUNCTIONS[value]
    return INDEX_TRICKS.get(id(value), value)


def _type_of(value: Any) -> type:
    """The type that the uncompiled code would see."""
    if isinstance(value, TracedArray | Scalar):
        return value.real_type()
    if isinstance(value, refusals.Refused):
        value._refuse()
    return ModuleType if isinstance(value, ModuleView) else type(value)


class _TypeMeta(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        found = _type_of(args[0]) if len(args) == 1 else type(*args, **kwargs)
        return cls if found is type else found

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, type)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, type)


class _Type(type, metaclass=_TypeMeta):
    """Stands for `type`, as a function and as a class."""


def _isinstance(value: Any, kinds: Any) -> bool:
    return issubclass(_type_of(value), kinds) if _is_stand_in(value) else isinstance(value, kinds)


def _is_stand_in(value: object) -> bool:
    return isinstance(value, TracedArray | Scalar | refusals.Refused)


def _isscalar(element: Any) -> bool:
    return _type_of(element) is not np.ndarray if _is_stand_in(element) else np.isscalar(element)


def _hasattr(value: Any, name: str) -> bool:
    return name in dir(_type_of(value)) if _is_stand_in(value) else hasattr(value, name)


def _import(*args: Any, **kwargs: Any) -> Any:
    return stand_in(builtins.__import__(*args, **kwargs))


def _len(value: Any) -> Any:
    """`__len__` has to give a real int, which would tie the trace to one length."""
    has_shape = isinstance(value, TracedArray | Selected) and value.ndim
    return value.shape[0] if has_shape else len(value)


def _converted(kind: type, *args: Any, **kwargs: Any) -> Any:
    if branching := context.branching_for(args):
        return branching.invoke(kind, [*args], kwargs)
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
    if branching := context.branching_for(args):
        return branching.invoke(function, [*args], {})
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


_CALLED: dict[str, Callable[..., Any]] = {
    "float": _converted,
    "int": _converted,
    "max": _extremum,
    "min": _extremum,
}


class Builtins(dict[str, Any]):
    """Some take a stand-in where they are called, and elsewhere are themselves."""

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if name in _CALLED and bytecode.is_loading_callee(sys._getframe(1)):
            return functools.partial(_CALLED[name], value)
        return value


BUILTINS = {
    **vars(builtins),
    "isinstance": _isinstance,
    "len": _len,
    "type": _Type,
    "hasattr": _hasattr,
    "__import__": _import,
    "globals": refusals.Refused("globals() hides what the function reads; name the variable"),
}
