"""`kernel`: like `jit`, for a function that is read from its source."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, ParamSpec, TypeVar, overload

from loopcast._calling import trees
from loopcast._jit import Jitted
from loopcast._options import Options
from loopcast._python.interpreter import interpret
from loopcast._python.source import source_of
from loopcast._symbolic.plugin import Plugin
from loopcast.codegen.errors import InvalidTypeError

P = ParamSpec("P")
R = TypeVar("R")


class _Interpreted(trees.Wrapper):
    """What a trace calls in the place of a kernel."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return interpret(self.__wrapped__, args, kwargs)

    def _inlined(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return _Interpreted(function)


class Kernel(Jitted[P, R]):
    """What `kernel` returns. Call it as you would the function."""

    def _inlined(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return _Interpreted(function)


@overload
def kernel(
    fn: Callable[P, R],
    *,
    backend: str = "auto",
    promotion: str = "numpy",
    math: str = "exact",
    threads: int | None = None,
    plugins: Sequence[Plugin] = (),
) -> Kernel[P, R]: ...
@overload
def kernel(
    *,
    backend: str = "auto",
    promotion: str = "numpy",
    math: str = "exact",
    threads: int | None = None,
    plugins: Sequence[Plugin] = (),
) -> Callable[[Callable[P, R]], Kernel[P, R]]: ...
def kernel(
    fn: Callable[P, R] | None = None,
    *,
    backend: str = "auto",
    promotion: str = "numpy",
    math: str = "exact",
    threads: int | None = None,
    plugins: Sequence[Plugin] = (),
) -> Kernel[P, R] | Callable[[Callable[P, R]], Kernel[P, R]]:
    """Compile a function of explicit loops from its source. The options are those of `jit`."""
    options = Options.checked(backend, promotion, math, threads, plugins)

    def decorate(function: Callable[P, R]) -> Kernel[P, R]:
        plain = function.__wrapped__ if isinstance(function, Jitted) else function
        if not isinstance(plain, FunctionType):
            raise InvalidTypeError(f"kernel takes a function written with def, not {function!r}")
        if not plain.__module__.startswith("loopcast."):
            source_of(plain.__code__)  # now, since its file may be edited before the first call
        return Kernel(plain, options)

    return decorate if fn is None else decorate(fn)
