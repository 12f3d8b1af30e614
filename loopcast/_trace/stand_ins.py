"""What a traced function sees in place of the modules and built-ins that would not call us back."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from loopcast._trace import scalars
from loopcast._trace.array import FUNCTIONS, TracedArray
from loopcast._trace.numpy_api.creation import UNDISPATCHED
from loopcast._trace.scalars import Scalar
from loopcast.codegen.errors import UnsupportedError

RANDOM_NUMBERS = (
    "random numbers would be drawn once, while compiling, and then repeated; "
    "draw them outside the compiled function and pass them in"
)


class ModuleView:
    """A module with some of its attributes replaced."""

    def __init__(self, module: ModuleType, replaced: Mapping[str, Any]) -> None:
        vars(self).update(replaced, __wrapped__=module)

    def __getattr__(self, name: str) -> Any:
        return stand_in(getattr(self.__wrapped__, name))


class _NoRandom:
    def __getattr__(self, name: str) -> Any:
        raise UnsupportedError(RANDOM_NUMBERS)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        raise UnsupportedError(RANDOM_NUMBERS)


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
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
            return _NoRandom()
        return ModuleView(value, {}) if value in (np, math) else value
    owner = getattr(value, "__self__", value) if type(value) is type(len) else value
    if type(owner).__module__.startswith(("numpy.random", "random", "_random")):
        return _NoRandom()
    if owner is math:
        return _on_numbers(value)
    return FUNCTIONS[value] if any(value is function for function in UNDISPATCHED) else value


def _isinstance(value: Any, kinds: Any) -> bool:
    if isinstance(value, TracedArray):
        return issubclass(value.dtype.type if value.is_scalar else np.ndarray, kinds)
    return isinstance(value.example if isinstance(value, Scalar) else value, kinds)


def _len(value: Any) -> Any:
    """`__len__` has to give a real int, which would tie the trace to one length."""
    return value.shape[0] if isinstance(value, TracedArray) and value.ndim else len(value)


BUILTINS = {**vars(builtins), "isinstance": _isinstance, "len": _len}
