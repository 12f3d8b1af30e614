"""Functions of the library that take the user's functions, and see their arguments as stand-ins."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, Self, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Transformed:
    """A function that is made from another, as a gradient is. A trace reads just these parts."""

    # Takes the function, the settings, and the arguments of a call as a tuple and a dict.
    transform: Callable[..., Any]
    function: Any
    settings: tuple[Any, ...]

    @classmethod
    def of(cls, transform: Callable[..., Any], function: Any, settings: tuple[Any, ...]) -> Self:
        made = object.__new__(cls)
        made.transform, made.function, made.settings = transform, function, settings
        return made

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.transform(self.function, *self.settings, args, kwargs)


def on_stand_ins(function: F) -> F:
    """Have a trace call it with proxies and mixed values as they are."""
    vars(function)["is_on_stand_ins"] = True
    return function


def takes_stand_ins(function: Any) -> bool:
    is_marked = type(function) is FunctionType and "is_on_stand_ins" in vars(function)
    return is_marked or isinstance(function, Transformed)
