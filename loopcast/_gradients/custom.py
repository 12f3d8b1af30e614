"""`custom_vjp`: a function that states its own derivative."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

from loopcast._gradients.leaves import array_of, as_seed
from loopcast._gradients.trees import flatten, with_leaves
from loopcast._jit import Jitted
from loopcast._python.closures import Closure
from loopcast._python.containers import shallow
from loopcast._python.inner import InnerFunction
from loopcast._python.proxies import Wrapper, kind_of, real
from loopcast._python.transformed import Transformed
from loopcast._symbolic import context
from loopcast._symbolic.array import TracedArray
from loopcast._symbolic.derivatives import Backward, is_differentiating, with_rule
from loopcast._symbolic.mixed import Mixed
from loopcast._symbolic.naming import name_of
from loopcast._symbolic.run_time import RunTimeNumber
from loopcast.codegen.errors import InvalidTypeError


class custom_vjp(Transformed):
    """Give a function its own gradient, which `defvjp` states. Otherwise it is called as it is.

    nondiff_argnums: the places of arguments that have no gradient, such as functions and strings.
    """

    # A compiled function is compiled with its rule, which PyTorch's autograd then sees.
    _compiled: Jitted[..., Any] | None = None

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        if not callable(fun):
            raise InvalidTypeError(f"custom_vjp takes a function, not {fun!r}")
        functools.update_wrapper(self, real(fun), updated=())
        self.transform, self.function = _call, fun
        self.settings = (*map(operator.index, nondiff_argnums),), None, None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` gives the value and the residuals. `bwd(*nondiff, residuals, cotangent)`
        gives a tuple with a cotangent, or None, for each of the other arguments."""
        if not (callable(fwd) and callable(bwd)):
            raise InvalidTypeError("defvjp takes two functions")
        self.settings = self.settings[0], fwd, bwd
        if isinstance(self.function, Jitted):
            ruled = Transformed.of(_call, self.function, self.settings)
            vars(ruled)["__name__"] = name_of(self.function)
            self._compiled = Jitted(ruled, self.function._options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._compiled is not None:
            return self._compiled(*args, **kwargs)
        return super().__call__(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


def _call(
    function: Any,
    fixed: Sequence[Any],
    fwd: Any,
    bwd: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    if not context.is_tracing():
        return function(*args, **kwargs)
    interpreter, name = context.interpreter(), name_of(real(function))
    if not is_differentiating():
        return interpreter.invoke(function, [*args], kwargs)
    if fwd is None:
        raise InvalidTypeError(f"{name} has no rule yet; call {name}.defvjp(fwd, bwd)")
    args = _by_position(function, args, kwargs)
    fixed = sorted(map(operator.index, fixed))
    others = [place for place in range(len(args)) if place not in fixed]
    leaves, tree = flatten(tuple(args[place] for place in others))
    varying = {n: array_of(x, "an argument") for n, x in enumerate(leaves) if _may_vary(x)}
    trees = []

    def forward(detached: list[TracedArray]) -> tuple[Sequence[TracedArray], Backward]:
        for n, array in zip(varying, detached, strict=True):
            leaves[n] = RunTimeNumber(array) if isinstance(leaves[n], RunTimeNumber) else array
        copies = iter(leaves)
        given = [x if place in fixed else with_leaves(x, copies) for place, x in enumerate(args)]
        pair = shallow(interpreter.invoke(fwd, given, {}))
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InvalidTypeError(
                f"the forward rule of {name} must return the value and residuals"
            )
        results, form = flatten(pair[0])
        trees.append(form)

        def backward(cotangents: list[TracedArray]) -> list[Any]:
            with interpreter.control.in_body():
                given = [*(args[place] for place in fixed), pair[1], form.build(cotangents)]
                found = shallow(interpreter.invoke(bwd, given, {}))
            what = f"what the backward rule of {name} returns"
            if not (isinstance(found, tuple | list) and len(found) == len(others)):
                raise InvalidTypeError(
                    f"{what} must be a tuple of {len(others)}, one for each argument"
                )
            flat = [
                x
                for part, each in zip(tree.parts.values(), found, strict=True)
                for x in part.leaves_of(each, what, True)
            ]
            return [
                None if flat[n] is None else TracedArray.holding(as_seed(flat[n], x.read(), what))
                for n, x in zip(varying, detached, strict=True)
            ]

        return [array_of(result, f"a result of {name}") for result in results], backward

    results = with_rule(name, list(varying.values()), forward)
    return trees[0].build(results)


def _may_vary(leaf: Any) -> bool:
    is_computed = isinstance(leaf, TracedArray | RunTimeNumber | Mixed)
    return is_computed and array_of(leaf, "an argument").element.is_inexact


def _by_position(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    """The arguments with the defaults among them, as the rules take them."""
    if isinstance(function, InnerFunction):
        signature = function._parts[1]
    elif kind_of(function) is FunctionType:
        signature = Closure(function).signature(len(args))
    elif issubclass(kind_of(function), Wrapper):
        return _by_position(function.__wrapped__, args, kwargs)
    else:
        signature = inspect.signature(lambda *args, **kwargs: None)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise InvalidTypeError(
            f"a function with a rule cannot take {min(bound.kwargs)} by keyword alone"
        )
    return bound.args
