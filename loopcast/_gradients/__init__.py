"""Gradients, with JAX's conventions. docs/guide/gradients.md explains them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType, MethodType
from typing import Any

from loopcast._calling.compiled import trim
from loopcast._gradients import transforms
from loopcast._jit import DEFAULTS, IS_DISABLED, Jitted
from loopcast._options import Options, checked_flag
from loopcast._python.transformed import Transformed, on_stand_ins
from loopcast._symbolic import context
from loopcast._symbolic.naming import name_of
from loopcast.codegen.errors import InvalidTypeError

Function = Callable[..., Any]
ArgNums = int | Sequence[int]
_MOST_REMEMBERED = 256
# Such a function is often made anew for each call, and then takes up the traces of its like.
_traces: dict[Hashable, Any] = {}


class _Derived(Transformed):
    """A derivative, which has no meaning as plain Python. It is compiled wherever it is called."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if context.is_tracing():
            return super().__call__(*args, **kwargs)
        options = _options_of(self.function)
        options = options._replace(backend="reference") if IS_DISABLED.get() else options
        token = IS_DISABLED.set(False)
        try:
            return _compiled(self, options)(*args, **kwargs)
        finally:
            IS_DISABLED.reset(token)


def _layers(function: Any) -> list[Any]:
    """A function, and those that it is made from."""
    if isinstance(function, Transformed):
        return [function.transform, *_layers(function.function)]
    if isinstance(function, Jitted):
        return [function._options, *_layers(function.__wrapped__)]
    if isinstance(function, MethodType | functools.partial):
        return _layers(function.__func__ if isinstance(function, MethodType) else function.func)
    return [function.__code__ if isinstance(function, FunctionType) else type(function)]


def _options_of(function: Any) -> Options:
    return next((layer for layer in _layers(function) if isinstance(layer, Options)), DEFAULTS)


def _compiled(function: Transformed, options: Options) -> Jitted[..., Any]:
    compiled: Jitted[..., Any] = Jitted(function, options)
    # A trace checks all of the function that it has read, so any key would be safe.
    compiled._traces = _traces.setdefault((options, *_layers(function)), compiled._traces)
    trim(_traces, _MOST_REMEMBERED)
    return compiled


def _derived(transform: Function, fun: Any, *settings: Any) -> Any:
    if not callable(fun):
        raise InvalidTypeError(f"{transform.__name__} takes a function, not {fun!r}")
    derived = _Derived.of(transform, fun, settings)
    if context.is_tracing():
        return derived
    functools.update_wrapper(derived, fun, updated=())
    vars(derived)["__name__"] = f"{transform.__name__}_of_{name_of(fun)}"
    return _compiled(derived, _options_of(fun))


def _settings(argnums: Any, has_aux: Any) -> tuple[Any, bool]:
    places = tuple(argnums) if isinstance(argnums, Sequence) else argnums
    if not all(
        hasattr(n, "__index__") for n in (places if isinstance(places, tuple) else [places])
    ):
        raise InvalidTypeError(f"argnums is {argnums!r}; give an int or a tuple of them")
    return places, checked_flag("has_aux", has_aux)


def grad(fun: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Jitted[..., Any]:
    """Make the compiled gradient of a function that returns one real number.

    argnums: the place of the argument to differentiate by, or a tuple of places. Each may be an
        array, a float, or a nested container of them, and its gradient is like it.
    has_aux: whether `fun` returns `(value, aux)`. The result is then `(gradient, aux)`.
    """
    return _derived(transforms.grad, fun, *_settings(argnums, has_aux))  # type: ignore[no-any-return]


def value_and_grad(fun: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Jitted[..., Any]:
    """Like `grad`, but the result is `(value, gradient)`, or `((value, aux), gradient)`."""
    return _derived(transforms.value_and_grad, fun, *_settings(argnums, has_aux))  # type: ignore[no-any-return]


def jacobian(fun: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Jitted[..., Any]:
    """Like `grad`, for a function of any real results. Each block has the result's dimensions and
    then the argument's. It takes a pass for each element of whichever side has fewer."""
    return _derived(transforms.jacobian, fun, *_settings(argnums, has_aux))  # type: ignore[no-any-return]


@on_stand_ins
def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """Give `fun(*primals)`, its derivative in the direction of `tangents`, and then any aux."""
    return _derived(transforms.jvp, fun, checked_flag("has_aux", has_aux))(primals, tangents)


@on_stand_ins
def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> Any:
    """Give `fun(*primals)`, its pullback, and then any aux.

    The pullback takes a cotangent that is like the value, and gives a tuple with one for each
    argument. It keeps copies of all that the function has read.
    """
    call = _derived(transforms.vjp, fun, checked_flag("has_aux", has_aux))
    value, pull_back, inputs, *aux = call(*primals)
    pullback = _Derived.of(pull_back, inputs, ())
    if not context.is_tracing():
        vars(pullback)["__name__"] = f"pullback_of_{name_of(fun)}"
        return value, _compiled(pullback, call._options), *aux
    return value, pullback, *aux
