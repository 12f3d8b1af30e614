"""The table of lowerings."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import fx

F = TypeVar("F", bound=Callable[..., Any])

# A stand-in for a tensor.
Array = Any

# They say where a result lies, which its traced tensor says too.
_PLACEMENT = ("layout", "device", "pin_memory", "memory_format", "non_blocking", "requires_grad")


class Category(enum.Enum):
    """What cutting a graph into regions has to know about an operator."""

    VIEW = enum.auto()
    COPY = enum.auto()
    ELEMENTWISE = enum.auto()
    PRODUCT = enum.auto()
    BATCHED_PRODUCT = enum.auto()
    # It also takes a `seed`.
    RANDOM = enum.auto()
    OTHER = enum.auto()


def _always(*_: Any, **__: Any) -> bool:
    return True


def _never(*_: Any, **__: Any) -> bool:
    return False


class Lowering(NamedTuple):
    """How an operator is compiled. `lower` takes stand-ins, and `accepts` fake tensors."""

    lower: Callable[..., Any]
    category: Category = Category.OTHER
    accepts: Callable[..., Any] = _always
    # Whether it checks values as it runs.
    checks: bool = False
    takes_complex: bool = False
    # Whether ATen was measured to be faster on a CPU, for these fake tensors.
    is_slower: Callable[..., Any] = _never


LOWERINGS: dict[Any, Lowering] = {}


def overloads(names: str) -> Iterator[Any]:
    for name in names.split():
        space, _, overload = name.rpartition("::")
        path = overload.split(".") if "." in overload else [overload, "default"]
        yield functools.reduce(getattr, [space or "aten", *path], torch.ops)


def lowers(
    names: str,
    category: Category = Category.OTHER,
    when: Callable[..., Any] = _always,
    checks: bool = False,
    is_slower: Callable[..., Any] = _never,
) -> Callable[[F], F]:
    """Register the lowering of some overloads, such as "add.Tensor neg prims::iota"."""

    def register(function: F) -> F:
        for operator in overloads(names):
            LOWERINGS[operator] = Lowering(function, category, when, checks, is_slower=is_slower)
        return function

    return register


def arguments_of(node: fx.Node) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Give a node's arguments with every default, and by position wherever the schema allows."""
    target: Any = node.target
    args, kwargs = list(node.args), dict(node.kwargs)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return tuple(args), kwargs
    for parameter in target._schema.arguments[len(args) :]:
        value = kwargs.pop(parameter.name, parameter.default_value)
        if not parameter.kwarg_only:
            args.append(value)
        elif parameter.name not in _PLACEMENT:
            kwargs[parameter.name] = value
    return tuple(args), kwargs
